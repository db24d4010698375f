"""Superset on Flight SQL servers."""

import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import cloudfetch_dbapi
from tests.support import eventually, flight_servers
from tests.support.flight import FlightServer
from tests.support.superset import Database

pytestmark = [pytest.mark.servers, pytest.mark.timeout(900)]

DAYS = [date(2024, 1, 1), date(2024, 1, 31), date(2024, 2, 1)]
PLACES = pa.table({"id": [1, 2, 3], "Place name": ["L'Aquila", None, "Oslo"], "day": DAYS})


@pytest.fixture(scope="module")
def server():
    with FlightServer() as server:
        yield server


@pytest.fixture(scope="module", params=["duckdb", "roapi", "sail"])
def served(request, client, server, tmp_path_factory):
    """A database, and the schema and name of a table that holds PLACES."""
    file, table = tmp_path_factory.mktemp("flight") / "places.parquet", f"places_{request.param}"
    pq.write_table(PLACES, file)
    if request.param == "duckdb":
        server.database.execute(f"CREATE TABLE {table} AS FROM '{file}'")
        yield Database(client, server.url), "main", table
    elif request.param == "roapi":
        with flight_servers.roapi(**{table: file}) as roapi:
            yield Database(client, roapi.url), "public", table
    else:
        with flight_servers.sail() as sail:
            with cloudfetch_dbapi.connect(sail.url) as connection:
                connection.cursor().execute(f"CREATE TABLE {table} USING parquet LOCATION '{file}'")
            yield Database(client, sail.url), "default", table


def test_schemas_tables_and_columns_are_listed(served):
    database, schema, table = served
    assert schema in database.names("schemas")
    assert database.names("tables", schema_name=schema) == {table}
    metadata = database.get("table_metadata", name=table, schema=schema)
    columns = [(column["name"], column["type"]) for column in metadata["columns"]]
    assert columns == [("id", "BIGINT"), ("Place name", "VARCHAR"), ("day", "DATE")]
    preview = sorted(database.rows(metadata["selectStar"], schema=schema))
    assert preview[0] == (1, "L'Aquila", "2024-01-01")


@pytest.mark.parametrize(("nulls", "ids"), [("FIRST", [2, 1, 3]), ("LAST", [1, 3, 2])])
def test_a_select_keeps_its_meaning(served, nulls, ids):
    database, schema, table = served
    rows = database.rows(
        f"SELECT id, trim(BOTH 'x' FROM 'xax') AS a, position('b' IN 'ab') AS b, 'c\nd' AS c"
        f" FROM {schema}.{table} ORDER BY nullif(id, 2) NULLS {nulls}"
    )
    assert rows == [(id, "a", 2, "c\nd") for id in ids]


def test_a_chart_quotes_names_as_the_server_does(served):
    database, schema, table = served
    dataset = database.dataset(table, schema=schema)
    place = {"col": "Place name", "op": "==", "val": "L'Aquila"}
    rows = dataset.chart_data(columns=["Place name"], metrics=["count"], filters=[place])
    assert rows == [("L'Aquila", 1)]
    assert dataset.counts("day", "P1M") == {datetime(2024, 1, 1): 2, datetime(2024, 2, 1): 1}


def test_row_level_security_reaches_a_subquery(client, server):
    server.database.execute("CREATE SCHEMA rls; CREATE TABLE rls.guarded AS FROM range(5) t(n)")
    database = Database(client, server.url)
    rule = {"name": "small", "filter_type": "Base", "clause": "n < 2", "roles": []}
    client.post("rowlevelsecurity/", tables=[database.dataset("guarded", schema="rls").id], **rule)
    sql = "SELECT 10 + (SELECT count(*) FROM rls.guarded) AS n"
    assert database.dataset("counted", sql=sql, schema="rls").chart_data(columns=["n"]) == [(12,)]


def test_stop_cancels_the_call(client, server):
    database = Database(client, f"{server.url}?timeout=240")  # turns a hang into a failure
    name = uuid.uuid4().hex[:10]
    engine = server.database.cursor().execute("CREATE SEQUENCE turns")
    endless = "SELECT max(nextval('turns')) FROM range(1000000000000000)"
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(database.execute, endless, client_id=name)
        eventually(lambda: engine.execute("SELECT nextval('turns') > 100000").fetchone()[0], 120)
        client.post("query/stop", client_id=name)
        assert reply.result(120)["status"] == "stopped"
    eventually(lambda: not server.running.is_set())
