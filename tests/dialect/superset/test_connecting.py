"""Adding a database: what is offered, what is refused, and what the user is told."""

import json
from dataclasses import fields

import pytest
import trustme

from cloudfetch_dbapi.options import Options
from sqlalchemy_dialect.superset.guard import ALLOWED_OPTIONS
from tests.support.servers import TOKEN, free_port, serve
from tests.support.superset import Database, Refused

pytestmark = [pytest.mark.servers, pytest.mark.timeout(900)]

# The driver's options that Superset refuses. Any other must be in ALLOWED_OPTIONS.
LOCAL_OPTIONS = {
    "auth_type",
    "profile",
    "ca_file",
    "cert_file",
    "key_file",
    "progress",
    "read_only",
    "inline_threshold",
    "chunk_size",
    "link_life",
    "result_life",
    "read_ahead",
    "conf",
    "source",
    "scan_connections",
}


def refusal(client, url, **settings):
    with pytest.raises(Refused) as caught:
        client.post("database/test_connection/", sqlalchemy_uri=url, **settings)
    return caught.value.error


def plain(**options):
    return {"extra": json.dumps({"engine_params": {"connect_args": options}})}


def secure(**options):
    return {"masked_encrypted_extra": json.dumps({"connect_args": options})}


def test_the_specs_are_found_by_entry_point(client):
    offered = {item["engine"]: item for item in client.get("database/available/")["databases"]}
    assert offered["cloudfetch"]["name"] == "Cloud Fetch (DuckDB)"
    assert offered["cloudfetch_spark"]["name"] == "Cloud Fetch (Spark)"
    assert offered["cloudfetch_flight"]["name"] == "Cloud Fetch (Flight SQL)"


def test_every_option_has_been_judged():
    options = {option.name for option in fields(Options) if option.metadata}
    assert options - LOCAL_OPTIONS == ALLOWED_OPTIONS


@pytest.mark.parametrize(
    "url",
    [
        "cloudfetch://",
        "cloudfetch:///:memory:",
        "cloudfetch:///:memory:shared",
        "cloudfetch:///{file}",
        "cloudfetch+dbapi:///{file}",
        "cloudfetch://token:secret@/{file}",
        "cloudfetch://:8815/{file}",
        "cloudfetch://\t/{file}",
        "cloudfetch://\t?autocommit=true",
        "cloudfetch://?host=127.0.0.1",
        "cloudfetch_spark:///{file}",
        "cloudfetch+flight:///{file}",
    ],
)
def test_an_embedded_url_is_refused(client, tmp_path, url):
    url = url.format(file=tmp_path / "made.duckdb")
    error = refusal(client, url)
    assert "run `cloudfetch serve`" in error["message"]
    assert error["error_type"] == "DATABASE_SECURITY_ACCESS_ERROR"
    with pytest.raises(Refused):
        Database(client, url)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", [*sorted(LOCAL_OPTIONS), "url", "database", "host"])
def test_a_local_option_is_refused_wherever_it_is_given(client, duckdb, name):
    url, value = duckdb.served.url, "cloudfetch://"
    for error in [
        refusal(client, f"{url}?{name}={value}"),
        refusal(client, url, **plain(**{name: value})),
        refusal(client, url, **secure(**{name: value})),
    ]:
        assert error["message"].startswith(f"option '{name}' is not allowed in Superset")


def test_editing_a_database_does_not_get_round_the_check(client, duckdb, tmp_path):
    database = Database(client, duckdb.served.url)
    for change in [
        {"sqlalchemy_uri": f"cloudfetch:///{tmp_path}/made.duckdb"},
        plain(url=f"cloudfetch:///{tmp_path}/made.duckdb"),
    ]:
        with pytest.raises(Refused):  # by the edit, or else by the query
            client.put(f"database/{database.id}", **change)
            database.execute("SELECT 1")
    assert not list(tmp_path.iterdir())


def test_sql_cannot_read_a_file(duckdb, tmp_path):
    (tmp_path / "private.csv").write_text("a\n1\n")
    with pytest.raises(Refused, match="Permission Error"):
        duckdb.database.execute(f"SELECT * FROM read_csv('{tmp_path}/private.csv')")


def test_plain_and_secure_options_add_up(client, duckdb):
    duckdb.run("CREATE SCHEMA chosen")
    url = f"cloudfetch://127.0.0.1:{duckdb.served.port}"
    database = Database(client, url, **plain(schema="chosen"), **secure(token=TOKEN))
    assert database.rows("SELECT current_schema()") == [("chosen",)]
    assert database.rows("SELECT current_schema()", schema="main") == [("main",)]


def test_the_root_certificate_is_trusted(client, tmp_path):
    authority, pem = trustme.CA(), tmp_path / "server.pem"
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    with serve("--tls-cert", pem) as served:
        url = f"{served.url}?tls=true"
        assert "certificate" in refusal(client, url)["message"]
        database = Database(client, url, server_cert=authority.cert_pem.bytes().decode())
        assert database.rows("SELECT 1 AS one") == [(1,)]


def test_a_wrong_token_is_explained(client, duckdb):
    error = refusal(client, duckdb.served.url.replace(TOKEN, "mistaken"))
    assert error["error_type"] == "CONNECTION_ACCESS_DENIED_ERROR"
    assert error["message"] == (
        f"the endpoint at 127.0.0.1:{duckdb.served.port} answered HTTP 401: "
        "the token is missing or wrong"
    )


def test_a_closed_port_is_explained(client):
    error = refusal(client, f"cloudfetch://token:{TOKEN}@127.0.0.1:{free_port()}")
    assert error["error_type"] == "CONNECTION_HOST_DOWN_ERROR"
    assert error["message"].startswith("cannot reach the endpoint")
    assert TOKEN not in json.dumps(error) + client.process.log
