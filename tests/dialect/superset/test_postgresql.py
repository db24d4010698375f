"""Superset on an endpoint in front of PostgreSQL. Superset's environment has no psycopg."""

import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timezone
from decimal import Decimal
from functools import partial

import pytest

from tests.support import eventually
from tests.support.postgresql import serve
from tests.support.superset import Database, Refused

from .conftest import Endpoint
from .test_charts import CLOCK_CHANGES, GRAINS, MOMENTS
from .test_connecting import plain, refusal, secure
from .test_sql_lab import BOOLEAN, NUMBER, TEMPORAL, TEXT, UUID

pytestmark = [pytest.mark.servers, pytest.mark.timeout(900)]


@pytest.fixture(scope="module")
def endpoint(client, postgresql):
    name = postgresql.new_database()
    with postgresql.admin() as admin:  # so that a chart which depends on the zone is wrong
        admin.execute(f"ALTER DATABASE {name} SET timezone = 'America/New_York'")
    with serve(postgresql.url(name)) as served:
        yield Endpoint(client, served, name, "public")


def test_the_spec_is_offered_in_its_own_name_only(client):
    offered = {item["name"]: item for item in client.get("database/available/")["databases"]}
    assert offered["Cloud Fetch (PostgreSQL)"]["engine"] == "cloudfetch_postgresql"
    assert offered["Cloud Fetch (PostgreSQL)"]["available_drivers"] == ["dbapi"]
    assert "dbapi" not in offered["PostgreSQL"]["available_drivers"]


def test_superset_does_not_connect_to_a_source_itself(client, endpoint, postgresql):
    source, served = postgresql.url(endpoint.catalog), endpoint.served.url
    for error in [
        refusal(client, "cloudfetch_postgresql://", **plain(source=source)),
        refusal(client, f"{served}?source=dbname"),
        refusal(client, served, **plain(source=source)),
        refusal(client, served, **secure(source=source)),
    ]:
        assert error["error_type"] == "DATABASE_SECURITY_ACCESS_ERROR"


def test_schemas_tables_and_columns_are_listed(endpoint):
    endpoint.run(
        'CREATE SCHEMA "Shop 1"; CREATE TABLE "Shop 1".orders (id serial PRIMARY KEY, tags text[]);'
        ' CREATE VIEW "Shop 1".plain AS SELECT 1;'
        ' CREATE MATERIALIZED VIEW "Shop 1".kept AS SELECT 1'
    )
    database = endpoint.database
    assert database.names("catalogs") == {endpoint.catalog}
    assert {"Shop 1", "public"} <= database.names("schemas")
    assert database.names("tables", schema_name="Shop 1") == {"orders", "plain", "kept"}
    metadata = database.get("table_metadata", name="orders", schema="Shop 1")
    assert [column["longType"] for column in metadata["columns"]] == ["INTEGER", "ARRAY"]
    where = {"catalog": endpoint.catalog, "schema": "Shop 1"}
    assert database.rows("SELECT count(*) FROM orders", **where) == [(0,)]
    assert "date_trunc" in database.get("function_names")["function_names"]


@pytest.mark.parametrize(
    "sql",
    [
        """SELECT j ? 'a', j ?| ARRAY['z'], j ?& '{a}', j @? '$.a', j @@ '$.b == 2', j -> 'a' ->> 0,
            j #>> '{a,0}', (j - 'a' #- '{b}')::text, j @> '{"b": 2}', j['a'][0]::int
            FROM (SELECT '{"a": [1], "b": 2}'::jsonb AS j) t""",
        """SELECT '{"a": 1}'::jsonb ? 'a' AND '{"a": "x"}'::json ->> 'a' IN (SELECT 'x')""",
        """SELECT '{"a": 1}'::jsonb @? (SELECT '$.a'::jsonpath), '{}'::jsonb @? '$.a'""",
        "SELECT '1.5'::numeric(3)::int, 7 / 2, 2 ^ 3, 5 # 1, 7 % 4, 'A' ~* 'a', 'ab' ^@ 'a'",
        "SELECT 2 ^ (SELECT 3), 7 / (SELECT 2), 5 # (SELECT 1), 'a' || (SELECT NULL::text)",
        "SELECT 'ab' ^@ (SELECT 'a'), inet '10.0.0.1' <<= (SELECT inet '10.0.0.0/8')",
        "BEGIN READ ONLY; SAVEPOINT a; RELEASE SAVEPOINT a; SHOW transaction_read_only",
        "SELECT (SELECT 1.5)::int, to_char((SELECT 7), '000'), log((SELECT 100))::int",
        r"SELECT E'a\nb', 'c\d', $x$it's; 50%s :a ?$x$, U&'\00e9', B'01'::text",
        "SELECT ('{1,2}'::int[])[2:]::text",
        "SELECT to_char(DATE '2024-03-01', 'FMMonth IW'), date_part('dow', DATE '2024-03-01')",
        "SELECT DISTINCT ON (n % 2) n FROM generate_series(1, 4) n ORDER BY n % 2, n DESC",
        "SELECT string_agg(n::text, ',' ORDER BY n DESC) FILTER (WHERE n > 1)"
        " FROM unnest(ARRAY[1, 2, 3]) WITH ORDINALITY t(n, i)",
        *(
            f"SELECT n FROM (VALUES (1), (NULL), (2)) t(n) ORDER BY n {direction} {nulls}"
            for direction in ("", "ASC", "DESC")
            for nulls in ("", "NULLS FIRST", "NULLS LAST")
        ),
    ],
)
def test_a_query_keeps_its_meaning(endpoint, sql):
    assert endpoint.database.rows(sql) == endpoint.run(sql)


def test_an_extensions_operator_is_not_translated(endpoint):
    endpoint.run("CREATE OPERATOR <=> (FUNCTION = int4mi, LEFTARG = int, RIGHTARG = int)")
    assert endpoint.database.rows("SELECT 5 <=> (SELECT 2)") == [(3,)]


FILE = "SELECT relfilenode FROM pg_class WHERE relname = '{}'"
ROWS = "TABLE hidden"
# A write, and a query whose answer it changes.
WRITES = {
    "DO $$ BEGIN INSERT INTO hidden VALUES (2); END $$": ROWS,
    "/* why */ call add_row()": ROWS,
    "WITH gone AS (DELETE FROM hidden RETURNING n) SELECT * FROM gone": ROWS,
    "EXPLAIN (ANALYZE, BUFFERS) UPDATE hidden SET n = 2": ROWS,
    "EXPLAIN ANALYZE WITH w AS (UPDATE hidden SET n = 2) SELECT 1": ROWS,
    "PREPARE p (int) AS INSERT INTO hidden VALUES ($1); EXECUTE p(2)": ROWS,
    "INSERT INTO hidden VALUES (1) ON CONFLICT (n) DO UPDATE SET n = excluded.n + 1": ROWS,
    "MERGE INTO hidden USING (SELECT 1 AS m) s ON n = m WHEN MATCHED THEN DELETE": ROWS,
    "TRUNCATE hidden RESTART IDENTITY": ROWS,
    "SELECT n INTO made FROM hidden": FILE.format("made"),
    "EXPLAIN ANALYZE SELECT 1 INTO made": FILE.format("made"),
    "REINDEX TABLE hidden": FILE.format("hidden_pkey"),
    "CLUSTER hidden USING hidden_pkey": FILE.format("hidden"),
    "CLUSTER writes.hidden": FILE.format("hidden"),
    "REFRESH MATERIALIZED VIEW stale": "TABLE stale",
    "ANALYZE hidden": "SELECT n_distinct FROM pg_stats WHERE tablename = 'hidden'",
    "COMMENT ON COLUMN hidden.n IS 'a'": "SELECT col_description('hidden'::regclass, 1)",
    "GRANT SELECT ON hidden TO PUBLIC": "SELECT relacl FROM pg_class WHERE relname = 'hidden'",
    "CREATE TYPE made AS ENUM ('a')": "SELECT to_regtype('made')",
    "CREATE DOMAIN made AS int CHECK (VALUE > 0)": "SELECT to_regtype('made')",
    "CREATE FUNCTION made() RETURNS int LANGUAGE sql AS $$ SELECT 1; $$": (
        "SELECT to_regproc('made')"
    ),
    "ALTER TABLE hidden ADD m text DEFAULT 1::text": ROWS,
    "DROP PROCEDURE add_row()": "SELECT to_regproc('add_row')",
}


@pytest.fixture(scope="module")
def no_dml(client, endpoint):
    return Database(client, endpoint.served.url, allow_dml=False)


@pytest.fixture
def ask(endpoint):
    """Runs a query in a new schema of things to write to."""
    endpoint.run(
        "DROP SCHEMA IF EXISTS writes CASCADE; CREATE SCHEMA writes; SET search_path = writes;"
        " CREATE TABLE hidden (n int PRIMARY KEY); ALTER TABLE hidden CLUSTER ON hidden_pkey;"
        " CREATE MATERIALIZED VIEW stale AS TABLE hidden; INSERT INTO hidden VALUES (1);"
        " CREATE PROCEDURE add_row() LANGUAGE sql AS 'INSERT INTO hidden VALUES (2)'"
    )
    return lambda query: endpoint.run(f"SET search_path = writes; {query}")


@pytest.mark.parametrize("sql", WRITES)
def test_every_write_is_committed_if_allowed_and_else_refused(endpoint, no_dml, ask, sql):
    before = ask(WRITES[sql])
    with pytest.raises(Refused, match="DML_NOT_ALLOWED_ERROR"):
        no_dml.execute(f"{sql}; COMMIT", schema="writes")
    assert ask(WRITES[sql]) == before
    endpoint.database.execute(sql, schema="writes")
    assert ask(WRITES[sql]) != before


@pytest.mark.parametrize(
    "sql",
    [
        "VACUUM (FULL) hidden",
        "LOCK hidden",
        "LOCK TABLE hidden IN SHARE MODE",
        "NOTIFY news, 'a'",
        "COPY hidden FROM 'nowhere'",
        "REASSIGN OWNED BY a TO b",
        "SECURITY LABEL ON TABLE hidden IS 'a'",
        "IMPORT FOREIGN SCHEMA a FROM SERVER b INTO c",
        "REVOKE ALL ON hidden FROM PUBLIC",
        "PREPARE TRANSACTION 'a'",
        "COMMIT PREPARED 'a'",
    ],
)
def test_other_commands_count_as_writes(no_dml, sql):
    with pytest.raises(Refused, match="DML_NOT_ALLOWED_ERROR"):
        no_dml.execute(sql)


@pytest.mark.parametrize(
    "sql",
    [
        "EXPLAIN INSERT INTO hidden VALUES (9)",
        "EXPLAIN ANALYZE SELECT 'a INTO b', $$ DELETE FROM c $$, E' INTO ' AS comment",
        "PREPARE p AS SELECT 1 AS load; EXECUTE p",
        "SELECT n AS cluster FROM hidden FOR UPDATE",
        "SHOW timezone",
    ],
)
def test_a_read_is_not_taken_for_a_write(no_dml, ask, sql):
    assert no_dml.rows(sql, schema="writes")


@pytest.mark.parametrize(
    ("sql", "reason"),
    [
        ("SELECT pg_read_file('nowhere')", "disallowed function"),
        ("SELECT * FROM pg_roles", "disallowed table"),
    ],
)
def test_what_superset_forbids_on_postgresql_is_forbidden(endpoint, sql, reason):
    with pytest.raises(Refused, match=f"(?i){reason}"):
        endpoint.database.execute(sql)


def test_a_command_that_no_transaction_may_be_around_runs_with_autocommit(client, endpoint, ask):
    before = ask(FILE.format("hidden"))
    Database(client, f"{endpoint.served.url}?autocommit=true").execute("VACUUM FULL writes.hidden")
    assert ask(FILE.format("hidden")) != before


def test_the_cost_of_a_query_is_estimated(client, endpoint):
    reply = client.post("sqllab/estimate/", database_id=endpoint.database.id, sql="SELECT 1")
    assert reply["result"] == [{"Start-up cost": "0.0", "Total cost": "0.01"}]


VALUES = {
    "true": (True, BOOLEAN),
    "2::smallint": (2, NUMBER),
    "12345678901234567890.123456789": (Decimal("12345678901234567890.123456789"), NUMBER),
    "1.5::real": (1.5, NUMBER),
    "1.5::float8": (1.5, NUMBER),
    "'é'::varchar(3)": ("é", TEXT),
    f"'{UUID}'::uuid": (UUID, TEXT),
    "'high'::interest": ("high", TEXT),
    "'abc'::bytea": ("abc", TEXT),
    """'{"a": 0.12345678901234567890}'::jsonb""": ('{"a": 0.12345678901234567890}', TEXT),
    "'true'::json": ("true", TEXT),
    "DATE '2024-02-29'": ("2024-02-29", TEMPORAL),
    "TIMESTAMP '2024-02-29 01:02:03.000004'": ("2024-02-29T01:02:03.000004", TEMPORAL),
    "'01:02:03+02'::timetz": ("01:02:03+02:00", TEXT),
    "INTERVAL '14 months 2 days'": ("14 months, 2 days, 0:00:00", TEXT),
    "ARRAY[[1, NULL]]": ("[[1, null]]", TEXT),
    "int4range(1, 5)": ("[1,5)", TEXT),
    "'{[2024-01-01,)}'::datemultirange": ("{[2024-01-01,)}", TEXT),
    "'10.0.0.1/8'::inet": ("10.0.0.1/8", TEXT),
}


def test_times_that_python_cannot_hold_are_shown_as_text(endpoint):
    sql = "SELECT '12345-01-02'::date AS a, '24:00'::time AS b, '[1.10]'::jsonb AS c"
    assert endpoint.database.rows(sql) == [("12345-01-02", "24:00:00", "[1.10]")]


def test_infinite_values_are_shown_as_text(endpoint):
    sql = """
        SELECT n, d::date AS "Valid to", DATE '2024-02-29' AS usual, '-infinity'::timestamptz AS t,
            tsrange('2024-02-29', 'infinity') AS span
        FROM (VALUES (1, '2024-02-29'), (2, 'infinity'), (3, NULL)) v(n, d)
        ORDER BY n DESC; -- why"""
    rest = "2024-02-29", "-infinity", '["2024-02-29 00:00:00",infinity)'
    expected = [(3, None, *rest), (2, "infinity", *rest), (1, "2024-02-29", *rest)]
    assert endpoint.database.rows(sql) == expected


def test_an_infinite_value_after_the_first_chunk_is_shown_as_text(endpoint):
    sql = """
        SELECT n, CASE n WHEN 40 THEN DATE 'infinity' END AS d, repeat('x', 700000) AS wide
        FROM generate_series(1, 40) n"""
    rows = [row[:2] for row in endpoint.database.rows(sql)]
    assert rows == [(n, "infinity" if n == 40 else None) for n in range(1, 41)]


def test_a_write_that_returns_an_infinite_value_is_not_run_again(endpoint):
    endpoint.run("CREATE TABLE endless (n serial, d date)")
    with pytest.raises(Refused, match="holds an infinite date"):
        endpoint.database.execute("INSERT INTO endless (d) VALUES ('infinity') RETURNING d")
    assert endpoint.run("SELECT last_value, (SELECT count(*) FROM endless) FROM endless_n_seq") == [
        (1, 0)
    ]


def test_a_query_whose_function_writes_is_not_run_again(endpoint):
    endpoint.run("CREATE TABLE calls (n serial)")
    body = "INSERT INTO calls DEFAULT VALUES RETURNING DATE 'infinity'"
    endpoint.run(f"CREATE FUNCTION counted() RETURNS date LANGUAGE sql AS $${body}$$")
    with pytest.raises(Refused, match="holds an infinite date"):
        endpoint.database.execute("SELECT counted()")
    assert endpoint.run("SELECT last_value FROM calls_n_seq") == [(1,)]


def test_every_type_is_shown_exactly(endpoint):
    columns = ", ".join(f"{sql} AS c{n}" for n, sql in enumerate(VALUES))
    endpoint.run("CREATE TYPE interest AS ENUM ('high')")
    endpoint.run(f"CREATE TABLE pg_kinds AS SELECT {columns}; INSERT INTO pg_kinds DEFAULT VALUES")
    reply = endpoint.database.execute("SELECT * FROM pg_kinds")
    values, nulls = (row.values() for row in reply["data"])
    kinds = [column["type_generic"] for column in reply["columns"]]
    assert dict(zip(VALUES, zip(values, kinds, strict=True), strict=True)) == VALUES
    assert set(nulls) == {None}

    dataset = endpoint.database.dataset("pg_kinds", schema="public")
    reflected = dataset.columns
    assert [reflected[f"c{n}"]["type_generic"] for n in range(len(VALUES))] == kinds
    assert set(dataset.chart_data(columns=["c16"])) == {("[1,5)",), (None,)}


@pytest.mark.parametrize(
    ("sql", "kind", "named"),
    [
        ("SELECT nonesuch", "COLUMN_DOES_NOT_EXIST_ERROR", "nonesuch"),
        ("SELECT * FROM nonesuch", "TABLE_DOES_NOT_EXIST_ERROR", "nonesuch"),
        ("CREATE TABLE nonesuch.t (n INT)", "SCHEMA_DOES_NOT_EXIST_ERROR", "nonesuch"),
        ("SELECT 1 FROM pg_class CONNECT BY 1 = 1", "SYNTAX_ERROR", "BY"),
        ("SELECT CAST('50%s' AS INT)", "GENERIC_DB_ENGINE_ERROR", "50%s"),
    ],
)
def test_an_error_has_its_kind_and_postgresqls_words(endpoint, sql, kind, named):
    with pytest.raises(Refused) as caught:
        endpoint.database.execute(sql)
    assert caught.value.error["error_type"] == kind
    assert named in caught.value.error["message"]


def test_stop_ends_the_query_in_postgresql(client, endpoint):
    name = uuid.uuid4().hex[:10]
    running = "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND datname = ?"
    with ThreadPoolExecutor() as pool:
        sql = "SELECT \"pg_sleep_for\"('4 minutes')"  # the end only turns a hang into a failure
        reply = pool.submit(endpoint.database.execute, sql, client_id=name)
        eventually(lambda: endpoint.run(running, [endpoint.catalog]), 120)
        client.post("query/stop", client_id=name)
        assert reply.result(120)["status"] == "stopped"
    eventually(lambda: not endpoint.run(running, [endpoint.catalog]))


TIMES = [*MOMENTS, *CLOCK_CHANGES]


@pytest.fixture(scope="module")
def events(endpoint):
    endpoint.run(
        "CREATE TABLE pg_events AS SELECT zoned, zoned AT TIME ZONE 'UTC' AS naive,"
        " (zoned AT TIME ZONE 'UTC')::date AS day,"
        " floor(extract(epoch FROM zoned))::int AS seconds,"
        " (extract(epoch FROM zoned) * 1000)::bigint AS millis, 'it''s 50% \\ :odd?' AS cluster"
        " FROM unnest(?) AS zoned",
        [[moment.replace(tzinfo=timezone.utc) for moment in TIMES]],
    )
    dataset = endpoint.database.dataset("pg_events", schema="public")
    dataset.set_date_formats(seconds="epoch_s", millis="epoch_ms")
    return dataset


@pytest.mark.parametrize("grain", GRAINS)
def test_a_grain_has_the_same_periods_in_any_zone(events, grain):
    for column in ("zoned", "naive"):
        assert events.counts(column, grain) == Counter(map(GRAINS[grain], TIMES))


@pytest.mark.parametrize("column", ["zoned", "naive", "day", "seconds", "millis"])
def test_each_kind_of_time_column_takes_a_grain_and_a_range(events, column):
    inside = [m for m in TIMES if datetime(2024, 1, 10) <= m < datetime(2024, 3, 11)]
    counts = events.counts(column, "P1D", during="2024-01-10 : 2024-03-11")
    assert counts == Counter(map(GRAINS["P1D"], inside))


@pytest.mark.parametrize("column", ["zoned", "naive", "seconds", "millis"])
def test_the_sessions_zone_does_not_move_a_filter(events, column):
    during = "2024-03-10T02:30:00 : 2024-03-10T06:30:00"
    assert events.counts(column, None, during) == Counter(CLOCK_CHANGES[:2])


def test_a_filter_keeps_its_text_and_may_start_like_a_command(events):
    odd = {"col": "cluster", "op": "IN", "val": ["it's 50% \\ :odd?"]}
    extras = {"where": "cluster IS NOT NULL"}
    rows = events.chart_data(columns=["cluster"], metrics=["count"], filters=[odd], extras=extras)
    assert rows == [("it's 50% \\ :odd?", len(TIMES))]


def test_an_upload_creates_extends_or_replaces_a_table(endpoint):
    upload = partial(endpoint.database.upload, "Up.loaded", schema="public")
    read = 'SELECT * FROM "Up.loaded" ORDER BY 1'
    text = "id,name,day\n1,\"Zoë, 'Z'\",2024-02-29\n"
    upload(text, column_dates="day")
    with pytest.raises(Refused, match="Table already exists"):
        upload(text)
    with pytest.raises(Refused, match="seven"):
        upload("id\n3\nseven\n", already_exists="append")
    upload("id\n2\n", already_exists="append")
    assert endpoint.run(read) == [(1, "Zoë, 'Z'", datetime(2024, 2, 29)), (2, None, None)]
    upload("c\ntrue\n", already_exists="replace")
    assert endpoint.run(read) == [(True,)]
