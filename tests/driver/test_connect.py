import subprocess
import sys
from dataclasses import fields

import pytest

import cloudfetch_dbapi as cf
from cloudfetch_dbapi.options import Options, parse_options
from tests.support import ROOT
from tests.support.servers import free_port


def test_an_option_is_a_keyword_or_a_query_key():
    options = parse_options("cloudfetch://token:a%2Fb@h:1?memory_limit=64MB&timeout=2min", {})
    assert (options.token, options.memory_limit, options.timeout) == ("a/b", 64_000_000, 120)
    assert parse_options("cloudfetch://?max_streams=2", {"max_streams": 3}).max_streams == 3


@pytest.mark.parametrize(
    ("rest", "tls"),
    [
        ("sql.example", True),
        ("sql.example?tls=false", False),
        ("localhost", False),
        ("[::1]:1", False),
        ("127.0.0.1?tls=true", True),
    ],
)
def test_tls_is_on_unless_the_host_is_loopback(rest, tls):
    assert parse_options(f"cloudfetch://{rest}", {}).uses_tls is tls


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("postgresql://token:SECRET@127.0.0.1", "scheme"),
        ("sales.duckdb", "cloudfetch:///sales.duckdb"),
        ("cloudfetch://token:SECRET@127.0.0.1:port", "port"),
        ("cloudfetch://token:SECRET/x@127.0.0.1", "percent-encode"),
        ("cloudfetch://token:SECRET%0A@127.0.0.1", "line break"),
        ("cloudfetch://token:SECRET@127.0.0.1/db/main", "one name"),
        ("cloudfetch://token:SECRET@127.0.0.1?chunk_size=1MB", "embedded"),
        ("cloudfetch_spark://", "no host"),
        ("cloudfetch+nothing://127.0.0.1", "nothing"),
        ("cloudfetch://?memory_limt=1", "nearest is 'memory_limit'"),
        ("cloudfetch://?memory_limit=lots", "memory_limit.*256MB"),
        ("cloudfetch://?max_streams=0", "max_streams"),
        ("cloudfetch://?autocommit=maybe", "true or false"),
        ("cloudfetch://?read_only", "true or false"),
        ("cloudfetch://?timeout=", "expected a time"),
        ("cloudfetch://token:SECRET@127.0.0.1:0", "port"),
        ("cloudfetch://?read_only=true&read_only=false", "'read_only' two values"),
        ("cloudfetch://127.0.0.1?schema=a&schema=b", "'schema' two values"),
        ("cloudfetch://?http_path=/sql/1.0/warehouses/1&token=SECRET", "has no host"),
        ("cloudfetch:///s3://bucket/a.duckdb", "not a URL"),
        ("cloudfetch:///a.duckdb&read_only=true", r"\?read_only="),
        ("cloudfetch:///a.duckdb ", "ends with a space"),
        ("cloudfetch:///a%00.duckdb", "null"),
    ],
)
def test_a_bad_url_names_its_fault_and_not_the_token(url, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(cf.InterfaceError, match=cause) as caught:
        cf.connect(url)
    assert "SECRET" not in str(caught.value)


@pytest.mark.parametrize("name", ["timeout", "retry_timeout", "memory_limit", "max_streams"])
@pytest.mark.parametrize("value", [float("nan"), float("inf"), -1, 0, True, "", b"1", [1]])
def test_a_bad_number_is_refused(name, value):
    with pytest.raises(cf.InterfaceError, match=f"bad value for option '{name}'"):
        cf.connect(**{name: value})


@pytest.mark.parametrize("huge", [sys.maxsize, 1e30, "9" * 400])
def test_a_huge_limit_is_no_limit(huge):
    names = ["timeout", "retry_timeout", "memory_limit", "chunk_size", "link_life", "result_life"]
    with cf.connect(inline_threshold=0, **dict.fromkeys(names, huge)) as connection:
        assert connection.cursor().execute("SELECT 1").fetchall() == [(1,)]


@pytest.mark.parametrize(
    ("url", "warning"),
    [
        ("cloudfetch://h?timeout=1&timeout=2", "'timeout' more than once"),
        ("cloudfetch://h?schema=", "'schema' is ignored: it is blank"),
        ("cloudfetch://h?allowed_locations=a", "'allowed_locations' is ignored"),
        ("cloudfetch+flight://h?client_secret=SECRET", "'client_secret' is ignored"),
        ("cloudfetch://?token=SECRET", "'token' is ignored: the URL has no host"),
        ("cloudfetch+flight://h?codec=zstd", "'codec' is ignored"),
        ("cloudfetch://h?http_path=/sql/1.0/warehouses/1&codec=none", "'codec' is ignored"),
        ("cloudfetch://?tls=true", "'tls' is ignored"),
    ],
)
def test_an_option_with_no_effect_warns(url, warning):
    with pytest.warns(UserWarning, match=warning) as caught:
        parse_options(url, {})
    assert "SECRET" not in str(caught[0].message)


@pytest.mark.filterwarnings("error")
def test_options_that_agree_are_quiet():
    assert parse_options("cloudfetch://h?schema=a&schema=a&proxy=", {"schema": "b"}).schema == "b"
    url = "cloudfetch:///:memory:agree"
    with cf.connect(url), cf.connect(url, read_only=False, chunk_size="20MB", tls=False) as second:
        assert tables(second) == []


def test_an_unreachable_endpoint_is_named():
    port = free_port()
    with pytest.raises(cf.OperationalError, match=f"cannot reach the endpoint at 127.0.0.1:{port}"):
        cf.connect(f"cloudfetch://127.0.0.1:{port}")


def test_the_wrong_scheme_or_tls_setting_is_named(linked_endpoint):
    with pytest.raises(cf.InterfaceError, match="runs duckdb"):
        cf.connect(linked_endpoint.url.replace("cloudfetch", "cloudfetch_spark"))
    with pytest.raises(cf.OperationalError, match="does not speak TLS"):
        cf.connect(linked_endpoint.url, tls=True)


def tables(connection):
    return connection.cursor().execute("SHOW TABLES").fetchall()


def test_memory_databases_are_shared_by_name_only():
    for url, seen in [("cloudfetch://", []), ("cloudfetch:///:memory:shared", [("t",)])]:
        with cf.connect(url, autocommit=True) as first, cf.connect(url) as second:
            first.cursor().execute("CREATE TABLE t (i INT)")
            assert tables(second) == seen
        with cf.connect(url) as later:
            assert tables(later) == []


def test_a_file_keeps_its_data_and_the_endpoint_leaves_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with cf.connect("cloudfetch:///my%20sales.duckdb") as connection:
        cursor = connection.cursor().execute("CREATE TABLE t AS FROM range(500000)")
        cursor.execute("FROM t", keep=True)
    assert [path.name for path in tmp_path.iterdir()] == ["my sales.duckdb"]
    with cf.connect(f"cloudfetch:///{tmp_path}/my sales.duckdb", read_only=True) as connection:
        assert tables(connection) == [("t",)]


def test_a_file_that_is_no_database_is_left_alone(tmp_path):
    (path := tmp_path / "notes.duckdb").write_text("notes")
    with pytest.raises(cf.OperationalError, match="notes.duckdb"):
        cf.connect(f"cloudfetch:///{path}")
    assert path.read_text() == "notes"


def test_catalog_and_schema_are_quoted():
    url = "cloudfetch:///:memory:catalogs"
    with cf.connect(url, autocommit=True) as first:
        first.cursor().execute("""ATTACH ':memory:' AS "my-catalog" """)
        first.cursor().execute('CREATE SCHEMA "my-catalog"."a ""b"')
        with cf.connect(url, catalog="my-catalog", schema='a "b') as second:
            cursor = second.cursor().execute("SELECT current_catalog(), current_schema()")
            assert cursor.fetchone() == ("my-catalog", 'a "b')


def test_importing_the_driver_loads_no_server_library():
    script = "import sys, cloudfetch_dbapi; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"duckdb", "uvicorn", "starlette", "obstore", "pandas", "rich"} & set(loaded)


def test_the_docs_list_every_option_and_public_name():
    options, api = ((ROOT / "docs" / name).read_text() for name in ("options.md", "api.md"))
    assert [f.name for f in fields(Options) if f.metadata and f"`{f.name}`" not in options] == []
    members = [name for kind in (cf.Connection, cf.Cursor, cf.Partition) for name in vars(kind)]
    public = [name for name in [*cf.__all__, *members] if not name.startswith("_")]
    assert [name for name in public if f"`{name}" not in api] == []
