"""SQL Lab: results, SQL that survives Superset's rewriting, the schema browser, and Stop."""

import re
import uuid
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from itertools import dropwhile

import pytest

from tests.support import eventually
from tests.support.databricks import standard_only
from tests.support.proxy import FaultProxy
from tests.support.servers import serve
from tests.support.superset import Database, Refused

pytestmark = [pytest.mark.servers, pytest.mark.timeout(900)]


def test_a_large_result_arrives_by_links(client, endpoint):
    sql = "SELECT id, repeat('x', 500) || id AS filler FROM range(10000) AS t(id) ORDER BY id"
    with FaultProxy() as proxy:
        database = Database(client, f"{endpoint.served.url}?proxy={proxy.url}")
        rows = database.rows(sql, queryLimit=10_000)
    assert rows == [(n, f"{'x' * 500}{n}") for n in range(10_000)]
    assert any(request.is_store for request in proxy.requests)


def test_the_row_limit_applies(endpoint):
    sql = "SELECT id FROM range(1000) AS t(id) ORDER BY id"
    reply = endpoint.database.execute(sql, queryLimit=3)
    assert reply["data"] == [{"id": 0}, {"id": 1}, {"id": 2}]


def test_an_empty_result_keeps_its_columns(endpoint):
    reply = endpoint.database.execute("SELECT 1.5 AS a, 2.5 AS a WHERE false")
    assert reply["data"] == []
    columns = [(column["name"], column["type"]) for column in reply["columns"]]
    assert columns == [("a", "DECIMAL(2,1)"), ("a__1", "DECIMAL(2,1)")]


def test_a_script_writes_and_commits(endpoint):
    endpoint.database.execute("CREATE TABLE written (n INT); INSERT INTO written VALUES (1), (2)")
    assert endpoint.run("SELECT n FROM written ORDER BY n") == [(1,), (2,)]


def test_a_failed_script_leaves_nothing(duckdb):
    with pytest.raises(Refused):
        duckdb.database.execute("CREATE TABLE half (n INT); INSERT INTO half VALUES ('x')")
    assert "half" not in duckdb.database.names("tables", schema_name="main")


# A write that Superset does not know, and a query that counts 1 once it is stored.
HIDDEN_WRITES = {
    "CREATE TYPE mood AS ENUM ('ok')": "duckdb_types() WHERE type_name = 'mood'",
    "/* why */ drop type old_mood": (
        "range(1) WHERE 'old_mood' NOT IN (SELECT type_name FROM duckdb_types())"
    ),
    "CREATE MACRO rows_of(n) AS TABLE FROM range(n)": (
        "duckdb_functions() WHERE function_name = 'rows_of'"
    ),
    "COMMENT ON TABLE hidden IS 'kept'": "duckdb_tables() WHERE comment = 'kept'",
    "EXPLAIN ANALYZE INSERT INTO hidden VALUES (1)": "hidden WHERE n = 1",
    "PREPARE p AS INSERT INTO hidden VALUES ($1); EXECUTE p(2)": "hidden WHERE n = 2",
    "PREPARE p AS WITH s AS (SELECT 3) INSERT INTO hidden FROM s; EXECUTE p": "hidden WHERE n = 3",
    "COPY FROM DATABASE original TO replica": "duckdb_tables() WHERE database_name = 'replica'",
}


@pytest.fixture
def no_dml(client, duckdb):
    duckdb.run("CREATE OR REPLACE TABLE hidden (n INT)")
    duckdb.run("CREATE OR REPLACE TYPE old_mood AS ENUM ('ok')")
    duckdb.run("ATTACH ':memory:' AS original; ATTACH ':memory:' AS replica")
    duckdb.run("CREATE TABLE original.copied (n INT)")
    yield Database(client, duckdb.served.url, allow_dml=False)
    duckdb.run("DETACH original; DETACH replica")


@pytest.mark.parametrize("sql", HIDDEN_WRITES)
def test_every_write_is_committed_if_allowed_and_else_refused(duckdb, no_dml, sql):
    stored = f"SELECT count(*) FROM {HIDDEN_WRITES[sql]}"
    with pytest.raises(Refused, match="DML_NOT_ALLOWED_ERROR"):
        no_dml.execute(f"{sql}; COMMIT")
    assert duckdb.run(stored) == [(0,)]
    duckdb.database.execute(sql)
    assert duckdb.run(stored) == [(1,)]


@pytest.mark.parametrize(
    "sql",
    [
        "EXPLAIN INSERT INTO hidden VALUES (9)",
        "EXPLAIN ANALYZE SELECT 'DROP' AS comment",
        "PREPARE p AS SELECT 1; EXECUTE p",
        "CALL pragma_table_info('hidden')",
        "WITH t AS (SELECT 1 AS merge) SELECT merge FROM t; -- the end",
    ],
)
def test_a_read_is_not_taken_for_a_write(no_dml, sql):
    assert no_dml.rows(sql)


def test_a_failed_script_undoes_a_write_that_superset_does_not_know(duckdb):
    with pytest.raises(Refused, match="nonesuch"):
        duckdb.database.execute("CREATE TYPE undone AS ENUM ('a'); SELECT nonesuch")
    assert duckdb.run("FROM duckdb_types() WHERE type_name = 'undone'") == []


def test_duckdb_sql_keeps_its_meaning(duckdb):
    rows = duckdb.database.rows(
        "SELECT n, 7 // 2, list_transform([1], lambda x: x + 1)[1], '50%:a?',"
        " date_diff('day', DATE '2024-01-01', DATE '2024-01-31')"
        " FROM (VALUES (1), (NULL)) t(n) ORDER BY n NULLS FIRST"
    )
    assert rows == [(None, 3, 2, "50%:a?", 30), (1, 3, 2, "50%:a?", 30)]


def test_spark_sql_keeps_its_meaning(spark):
    rows = spark.database.rows(
        r"""SELECT `a b`, "text", 'it\'s', transform(array(1), x -> x + 1)[0]"""
        " FROM VALUES (NULL), (1) t(`a b`) ORDER BY `a b` NULLS LAST"
    )
    assert rows == [(1, "text", "it's", 2), (None, "text", "it's", 2)]


def test_spark_is_sent_its_functions_as_written(spark):
    rows = spark.database.rows(
        """SELECT date_add(DATE '2024-01-01', 1) AS a, get_json_object('{"b": 2}', '$.b') AS b,"""
        " to_char(7, '000') AS c, 1.25BD AS d, typeof(parse_json('1')) AS e,"
        " datediff(DATE '2024-01-03', DATE '2024-01-01') IN (SELECT 2) AS f"
    )
    assert rows == [("2024-01-02", "2", "007", Decimal("1.25"), "variant", True)]


def test_a_path_into_a_variant_runs_on_spark(spark):
    document = '{"store": {"bicycle": "red", "a b": [4, 5]}}'
    spark.run(f"CREATE VIEW documents AS SELECT parse_json('{document}') AS raw")
    sql = "SELECT raw:store.bicycle::string AS a, raw:store['a b'][1]::int AS b FROM documents"
    assert spark.database.rows(sql) == [("red", 5)]


NUMBER, TEXT, TEMPORAL, BOOLEAN = range(4)  # Superset's generic types
UUID = "550e8400-e29b-41d4-a716-446655440000"
VALUES = {
    "true": (True, BOOLEAN),
    "200::UTINYINT": (200, NUMBER),
    "5::HUGEINT": (5, NUMBER),
    "18446744073709551615::UBIGINT": ("18446744073709551615", NUMBER),
    f"'{2**127 - 1}'::HUGEINT": (str(2**127 - 1), NUMBER),
    f"'{10**50}'::BIGNUM": (str(10**50), NUMBER),
    "12345678901234567890.123456789": (Decimal("12345678901234567890.123456789"), NUMBER),
    "1.5::DOUBLE": (1.5, NUMBER),
    "'é'": ("é", TEXT),
    f"'{UUID}'::UUID": (UUID, TEXT),
    "'b'::ENUM('a', 'b')": ("b", TEXT),
    "'abc'::BLOB": ("abc", TEXT),
    "'[1]'::JSON": ("[1]", TEXT),
    "DATE '2024-02-29'": ("2024-02-29", TEMPORAL),
    "TIMESTAMP '2024-02-29 01:02:03.000004'": ("2024-02-29T01:02:03.000004", TEMPORAL),
    "TIMESTAMP '9999-12-31 00:00:00'": ("9999-12-31T00:00:00", TEMPORAL),
    "TIMESTAMPTZ '2024-02-29 03:00:00+02'": ("2024-02-29T01:00:00+00:00", TEMPORAL),
    "TIME '01:02:03'": ("01:02:03", TEXT),
    "'01:02:03+02'::TIMETZ": ("01:02:03+02:00", TEXT),
    "INTERVAL 36 HOUR": ("1 days 12:00:00", TEXT),
    "INTERVAL '14 months 2 days'": ("14 months, 2 days, 0:00:00", TEXT),
    f"[{2**100}, NULL]": (f"[{2**100}, null]", TEXT),
    "{'a': 1.10, 'b': ['é', 'x\"y']}": ('{"a": 1.10, "b": ["é", "x\\"y"]}', TEXT),
    "MAP {DATE '2024-01-01': true}": ('{"2024-01-01": true}', TEXT),
}

# Values that Python cannot hold.
ODD_TIMES = {
    "'2024-02-29 01:02:03.123456789'::TIMESTAMP_NS": "2024-02-29 01:02:03.123456789",
    "'2024-02-29 03:00:00.000000001+02'::TIMESTAMPTZ_NS": "2024-02-29 01:00:00.000000001+00:00",
    "'infinity'::DATE": "infinity",
    "'-infinity'::TIMESTAMP": "-infinity",
    "'infinity'::TIMESTAMPTZ": "infinity",
    "'12345-01-02'::DATE": "12345-01-02",
    "'12345-01-02 03:04:00'::TIMESTAMP": "12345-01-02 03:04:00",
    "'24:00:00'::TIME": "24:00:00",
    "'24:00:00+02'::TIMETZ": "24:00:00+02",
    "'01:02:03.000000004'::TIME_NS": "01:02:03.000000004",
    "['infinity'::DATE, '2024-02-29', NULL]": '["infinity", "2024-02-29", null]',
    "{'until': 'infinity'::DATE, 'n': 1}": '{"until": "infinity", "n": 1}',
}


def test_times_that_python_cannot_hold_are_shown_as_text(duckdb):
    columns = ", ".join(f"{sql} AS c{n}" for n, sql in enumerate(ODD_TIMES))
    duckdb.run(f"""
        CREATE TABLE odd AS SELECT 1 AS n, TIMESTAMP '2024-02-29' AS usual, {columns};
        INSERT INTO odd (n, c2) VALUES (2, '2024-02-29')""")
    first, second = duckdb.database.rows("SELECT * FROM odd ORDER BY n")
    assert first == (1, "2024-02-29T00:00:00", *ODD_TIMES.values())
    assert second[:6] == (2, None, None, None, "2024-02-29", None)


def test_another_value_that_python_cannot_hold_is_an_error(duckdb):
    with pytest.raises(Refused, match="structs or maps as keys"):
        duckdb.database.execute("SELECT MAP {{'a': 1}: 2} AS m")


def test_the_path_names_the_default_catalog(client, duckdb):
    duckdb.run("ATTACH ':memory:' AS by_path")
    database = Database(client, f"{duckdb.served.url.rstrip('/')}/by_path")
    assert database.rows("SELECT current_catalog()") == [("by_path",)]
    assert database.rows("SELECT current_catalog()", catalog="memory") == [("memory",)]
    duckdb.run("DETACH by_path")


def test_every_type_is_shown_exactly(duckdb):
    columns = ", ".join(f"{sql} AS c{n}" for n, sql in enumerate(VALUES))
    duckdb.run(f"CREATE TABLE kinds AS SELECT {columns}; INSERT INTO kinds DEFAULT VALUES")
    reply = duckdb.database.execute("SELECT * FROM kinds")
    values, nulls = (row.values() for row in reply["data"])
    kinds = [column["type_generic"] for column in reply["columns"]]
    assert dict(zip(VALUES, zip(values, kinds, strict=True), strict=True)) == VALUES
    assert set(nulls) == {None}

    reflected = duckdb.database.dataset("kinds", schema="main").columns
    assert [reflected[f"c{n}"]["type_generic"] for n in range(len(VALUES))] == kinds
    preview = duckdb.database.get("table_metadata", name="kinds", schema="main")["selectStar"]
    assert duckdb.database.execute(preview)["data"] == reply["data"]


def test_spark_types_are_shown_exactly(spark):
    spark.run(
        "CREATE TABLE spark_kinds AS SELECT 1Y AS tiny, 1.10 AS exact, 'a' AS text,"
        " TIMESTAMP_NTZ '2024-01-01 01:02:03' AS moment, array(1, 2) AS list,"
        " map('a', 1) AS pairs, named_struct('a', DATE '2024-01-01') AS record"
    )
    reply = spark.database.execute("SELECT * FROM spark_kinds")
    plain = [1, Decimal("1.10"), "a", "2024-01-01T01:02:03"]
    assert [*reply["data"][0].values()] == [*plain, "[1, 2]", '{"a": 1}', '{"a": "2024-01-01"}']
    kinds = {column["name"]: column["type_generic"] for column in reply["columns"]}
    assert [*kinds.values()] == [NUMBER, NUMBER, TEXT, TEMPORAL, TEXT, TEXT, TEXT]
    reflected = spark.database.dataset("spark_kinds", schema="default").columns
    assert {name: column["type_generic"] for name, column in reflected.items()} == kinds


@pytest.mark.parametrize(
    ("sql", "kind", "named"),
    [
        ("SELECT nonesuch FROM range(1)", "COLUMN_DOES_NOT_EXIST_ERROR", "nonesuch"),
        ("SELECT * FROM nonesuch", "TABLE_DOES_NOT_EXIST_ERROR", "nonesuch"),
        ("CREATE TABLE nonesuch.t (n INT)", "SCHEMA_DOES_NOT_EXIST_ERROR", "nonesuch"),
        ("SELECT 1 FROM range(1) CONNECT BY 1 = 1", "SYNTAX_ERROR", "CONNECT"),
        ("SELECT CAST('50%s' AS INT)", "GENERIC_DB_ENGINE_ERROR", "50%s"),
    ],
)
def test_an_error_has_its_kind_and_the_engines_words(endpoint, sql, kind, named):
    with pytest.raises(Refused) as caught:
        endpoint.database.execute(sql)
    error = caught.value.error
    assert error["error_type"] == kind
    assert named in error["message"]
    assert "cloudfetch" not in error["message"]


def test_schemas_tables_and_columns_are_listed(endpoint):
    endpoint.run("CREATE SCHEMA shop")
    endpoint.run("CREATE TABLE shop.orders (id BIGINT, total DECIMAL(9, 2))")
    endpoint.run("CREATE VIEW shop.large AS SELECT * FROM shop.orders WHERE total > 100")
    database = endpoint.database
    assert endpoint.catalog in database.names("catalogs")
    assert {"shop", endpoint.schema} <= database.names("schemas")
    assert database.names("tables", schema_name="shop") == {"orders", "large"}
    columns = database.get("table_metadata", name="orders", schema="shop")["columns"]
    assert [(c["name"], c["type"]) for c in columns] == [("id", "BIGINT"), ("total", "DECIMAL")]
    assert database.rows("SELECT count(*) FROM orders", schema="shop") == [(0,)]
    assert "date_trunc" in database.get("function_names")["function_names"]


def test_another_catalog_can_be_chosen(client, duckdb):
    duckdb.run("""ATTACH ':memory:' AS "Old data" """)
    duckdb.run("""CREATE SCHEMA "Old data".y2020; CREATE SCHEMA current_year""")
    duckdb.run("""CREATE TABLE "Old data".y2020.archived AS SELECT 7 AS n""")
    database = Database(client, f"{duckdb.served.url}?catalog=memory&schema=current_year")
    assert database.names("catalogs") == {"memory", "Old data"}
    assert database.names("schemas", catalog="Old data") == {"main", "y2020"}
    assert database.names("tables", catalog_name="Old data", schema_name="y2020") == {"archived"}
    where = {"catalog": "Old data", "schema": "y2020"}
    assert database.rows("SELECT n FROM archived", **where) == [(7,)]
    assert database.dataset("archived", **where).chart_data(columns=["n"]) == [(7,)]
    assert database.rows("SELECT current_schema()") == [("current_year",)]


def test_listing_a_missing_schema_gives_the_engines_words(duckdb):
    with pytest.raises(Refused, match="nonesuch") as caught:
        duckdb.database.names("tables", schema_name="nonesuch")
    assert "cloudfetch_dbapi" not in caught.value.text
    assert "sqlalche" not in caught.value.text


def stop_an_endless_query(client, endpoint, rule=lambda request: None):
    """Return the URLs that were asked for."""
    endless = "SELECT max(hash(id)) FROM range(1000000000000000) AS t(id)"
    name, before = uuid.uuid4().hex[:10], len(endpoint.logged())

    def is_polled():  # which happens only once the endpoint has said that the statement runs
        after = list(dropwhile(lambda r: "1000000" not in (r.sql or ""), proxy.requests))
        return any(r.method == "GET" and "/statements/" in r.url for r in after)

    with FaultProxy() as proxy, ThreadPoolExecutor() as pool:
        proxy.rule = rule
        # The timeout only turns a hang into a failure.
        database = Database(client, f"{endpoint.served.url}?proxy={proxy.url}&timeout=240")
        reply = pool.submit(database.execute, endless, client_id=name)
        eventually(is_polled, 120)
        client.post("query/stop", client_id=name)
        assert reply.result(120)["status"] == "stopped"
    eventually(lambda: "CANCELED" in [line["state"] for line in endpoint.logged()[before:]], 120)
    return [request.url for request in proxy.requests]


def test_stop_ends_the_query_from_another_connection(client, endpoint):
    urls = stop_an_endless_query(client, endpoint)
    assert any(re.search(r"/sessions/\w+/cancel", url) for url in urls)
    assert endpoint.database.rows("SELECT 1 AS one") == [(1,)]


def test_stop_works_on_a_server_without_our_extensions(client, spark):
    urls = stop_an_endless_query(client, spark, standard_only)
    assert not any(re.search(r"/sessions/\w+/cancel", url) for url in urls)


def test_a_query_that_is_stopped_in_celerys_queue_never_runs(client, duckdb):
    duckdb.run("CREATE TABLE queued (n INT)")
    database = Database(client, duckdb.served.url, allow_run_async=True)
    names = [uuid.uuid4().hex[:10] for _ in range(2)]
    stopped, last = (
        database.execute(f"INSERT INTO queued VALUES ({n})", client_id=name, runAsync=True)
        for n, name in enumerate(names)
    )

    def status(reply):
        return client.get(f"query/{reply['query']['queryId']}")["result"]["status"]

    client.post("query/stop", client_id=names[0])
    with client.celery_worker() as worker:
        worker.wait_for(lambda: status(last) == "success", 600)
    assert status(stopped) == "stopped"
    assert duckdb.run("FROM queued") == [(1,)]


def test_an_endpoint_that_is_down_is_reported_as_that(client):
    with serve() as served:
        database = Database(client, f"{served.url}?retry_timeout=1")
        dataset = database.dataset("before_the_outage", sql="SELECT 1 AS n")
    for where in ({}, {"catalog": "memory", "schema": "main"}):
        with pytest.raises(Refused) as caught:
            database.execute("SELECT 1", **where)
        assert caught.value.error["error_type"] == "CONNECTION_HOST_DOWN_ERROR"
        assert caught.value.error["message"].startswith("cannot reach the endpoint")
    for ask in (
        lambda: database.names("tables", schema_name="main"),
        lambda: database.get("table_metadata", name="t", schema="main"),
        lambda: dataset.chart_data(columns=["n"]),
    ):
        with pytest.raises(Refused, match="cannot reach the endpoint"):
            ask()
