"""A session behaves as one of PostgreSQL's own."""

import datetime
import ipaddress
import uuid
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pandas
import psycopg
import pytest
from psycopg.types.json import Json, Jsonb
from psycopg.types.multirange import Multirange
from psycopg.types.range import Range

import cloudfetch_dbapi as driver
from tests.support import eventually

pytestmark = pytest.mark.servers

ENDLESS = "SELECT generate_series(1, 1e12::int8)"
PAUSING = {"chunk_size": "1MB", "read_ahead": "2MB", "memory_limit": "2MB"}
WRITER = """CREATE OR REPLACE FUNCTION stored(n int) RETURNS text LANGUAGE sql
    AS $$ INSERT INTO t VALUES (n) RETURNING repeat('x', 100000) $$"""


def one(connection, sql, parameters=None):
    [(value,)] = connection.cursor().execute(sql, parameters).fetchall()
    return value


def states(admin):
    """Return the state of each of our connections to the database."""
    sql = """SELECT state FROM pg_stat_activity
        WHERE application_name = 'cloudfetch' AND datname = current_database()"""
    return [state for (state,) in admin.execute(sql)]


class TestParameters:
    @pytest.mark.parametrize(
        ("value", "kind"),
        [
            (None, "int"),
            (True, "bool"),
            (10**40, "numeric"),
            (0.1, "float8"),
            (Decimal("1e-50"), "numeric"),
            ("it's ? :n $1 %s \\", "text"),
            (b"\0\xff", "bytea"),
            (datetime.date(1, 1, 1), "date"),
            (datetime.time(1, 2, 3, 4), "time"),
            (datetime.datetime(2020, 1, 2, tzinfo=datetime.timezone.utc), "timestamptz"),
            (datetime.timedelta(-1, 2, 3), "interval"),
            (uuid.UUID(int=7), "uuid"),
            ([[1, None], [2, 3]], "int[]"),
            ([], "text[]"),
            ({"a": [1, None]}, "jsonb"),
            ([{"a": 1}], "jsonb[]"),
            (ipaddress.ip_interface("10.1.2.3/8"), "inet"),
            (Range(Decimal("1.5"), None, "()"), "numrange"),
            (Range(empty=True), "daterange"),
            (Multirange([Range(1, 2), Range(5, 7)]), "int4multirange"),
        ],
        ids=repr,
    )
    def test_a_value_comes_back(self, connection, value, kind):
        assert one(connection, f"SELECT ?::{kind}", [value]) == value

    def test_psycopgs_json_wrappers_give_the_type(self, connection):
        sql = "SELECT ?->>'a', pg_typeof(?)"
        assert connection.cursor().execute(sql, [Jsonb({"a": 1}), Json(1)]).fetchone() == (
            "1",
            "json",
        )

    def test_the_server_binds_them(self, connection):
        sql = "SELECT current_query() WHERE ? <> ''"
        assert "secret" not in one(connection, sql, ["secret"])

    @pytest.mark.parametrize(
        ("sql", "parameters"),
        [
            ("""SELECT '{"a": 1}'::jsonb ? 'a'""", None),
            ("SELECT ? ? ?", [{"a": 1}, "a"]),
            ("SELECT ?::jsonb ?| ? AND NOT ? ?& ?", [Jsonb(["a"]), ["a"], {"a": 1}, ["a", "b"]]),
            ("SELECT ? @? '$.a ? (@ > 0)'", [{"a": 1}]),
            ("SELECT groups ? ? FROM (SELECT ? AS groups) s LIMIT?OFFSET?", ["a", {"a": 1}, 1, 0]),
            ("SELECT $1 ? $2 AND $2 = 'a'", [{"a": 1}, "a"]),
            ("SELECT :doc ? :key AND :key::text = 'a'", {"doc": {"a": 1}, "key": "a", "unused": 1}),
            ("SELECT (ARRAY[1, 2])[1:n] = ARRAY[:n::int] FROM (SELECT 1 AS n) s", {"n": 1}),
        ],
    )
    def test_markers_live_beside_jsonbs_operators(self, connection, sql, parameters):
        assert one(connection, sql, parameters) is True

    @pytest.mark.parametrize(
        ("sql", "parameters", "error", "message"),
        [
            ("SELECT ?, ?", [1], driver.ProgrammingError, "takes 2 parameters, but was given 1"),
            ("SELECT $1", None, driver.ProgrammingError, "takes 1 parameter, but was given 0"),
            ("SELECT ?", ["a\0"], driver.DataError, "NUL"),
            ("SELECT ?", [[1, "a"]], driver.DataError, "mixed types"),
            ("SELECT ?", [pandas.Timestamp(1)], driver.DataError, "fraction of a microsecond"),
            ("SELECT '\0'", None, driver.ProgrammingError, "NUL"),
            ("COPY t FROM STDIN", None, driver.NotSupportedError, "use `load`"),
            ("SELECT 1; copy (TABLE t) to stdout", None, driver.NotSupportedError, "a query"),
            ("SET client_encoding = 'LATIN1'", None, driver.NotSupportedError, "always Unicode"),
        ],
    )
    def test_a_refusal_spares_the_transaction(
        self, connection, table, sql, parameters, error, message
    ):
        cursor = connection.cursor().execute("INSERT INTO t VALUES (1)")
        with pytest.raises(error, match=message):
            cursor.execute(sql, parameters)
        assert one(connection, "SELECT 'ž'") == "ž"
        connection.commit()
        assert table() == [1]

    @pytest.mark.parametrize("autocommit", [False, True])
    @pytest.mark.parametrize("bad", [1, "a\0"])
    def test_executemany_stores_all_or_nothing(self, connect, table, autocommit, bad):
        cursor = connect(autocommit=autocommit).cursor()
        with pytest.raises(driver.DatabaseError):
            cursor.executemany("INSERT INTO t VALUES (?)", [[1], [2], [bad]])
        if not autocommit:
            with pytest.raises(driver.InternalError, match="rolled back"):
                cursor.connection.commit()
        assert table() == []

    def test_a_large_executemany_is_still_inserts(self, connection, table):
        rows = [{"i": i + 0.25} for i in range(12_000)]  # which COPY would refuse
        assert connection.cursor().executemany("INSERT INTO T VALUES (:i)", rows).rowcount == 12_000
        connection.commit()
        assert table() == list(range(12_000))


class TestErrors:
    @pytest.mark.parametrize(
        "sql",
        [
            "SELECT 1 / 0",
            "SELECT 1 / (500000 - i) FROM generate_series(1, 600000) i",
            "SELEC",
            "TABLE absent",
            "INSERT INTO t VALUES (1), (1)",
            "TABLE pg_authid",
            "COPY t FROM '/etc/hostname'",
            "DO $$ BEGIN RAISE 'no' USING DETAIL = 'because', HINT = 'try'; END $$",
            "FETCH absent",
            "ROLLBACK TO absent",
            "VACUUM",
            "SET LOCAL statement_timeout = 50; SELECT pg_sleep(60)",
        ],
    )
    def test_they_are_postgresqls_own(self, connection, source, table, decoder, sql):
        with psycopg.connect(source) as peer, pytest.raises(psycopg.Error) as theirs:
            peer.execute(sql)
        cursor = connection.cursor().execute("SELECT 1")
        with pytest.raises(driver.Error) as ours:
            cursor.execute(sql).fetchall()
        assert (ours.value.sqlstate, str(ours.value)) == (theirs.value.sqlstate, str(theirs.value))
        assert isinstance(theirs.value, getattr(psycopg, type(ours.value).__name__))
        with pytest.raises(driver.InternalError, match="current transaction is aborted"):
            cursor.execute("SELECT 1")
        connection.rollback()
        assert one(connection, "SELECT 1") == 1

    def test_a_commit_after_a_failure_says_that_nothing_was_stored(self, connection, table):
        cursor = connection.cursor().execute("INSERT INTO t VALUES (1)")
        with pytest.raises(driver.DataError):
            cursor.execute("SELECT 1 / 0")
        with pytest.raises(driver.InternalError, match=r"rolled back.*division by zero"):
            connection.commit()
        assert table() == []

    def test_a_deferred_constraint_fails_the_commit(self, connection):
        cursor = connection.cursor()
        cursor.execute("CREATE TEMP TABLE d (i int UNIQUE DEFERRABLE INITIALLY DEFERRED)")
        cursor.execute("INSERT INTO d VALUES (1), (1)")
        with pytest.raises(driver.IntegrityError):
            connection.commit()
        assert one(connection, "SELECT to_regclass('d')") is None

    @pytest.mark.parametrize("autocommit", [False, True])
    @pytest.mark.parametrize(
        "sql",
        [
            "INSERT INTO t VALUES (1) RETURNING 'infinity'::date AS d",
            "SELECT stored(1), 'infinity'::date AS d",
        ],
    )
    def test_a_row_that_cannot_be_read_undoes_its_write(
        self, connect, peer, table, autocommit, sql
    ):
        peer.execute(WRITER)
        cursor = connect(autocommit=autocommit).cursor()
        with pytest.raises(driver.DataError, match="'d' holds an infinite"):
            cursor.execute(sql)
        if not autocommit:
            with pytest.raises(driver.InternalError, match="rolled back"):
                cursor.connection.commit()
        assert table() == []

    def test_a_script_that_has_committed_says_so(self, connect, table):
        cursor = connect(autocommit=True).cursor()
        with pytest.raises(driver.DataError, match="has taken effect"):
            cursor.execute("INSERT INTO t VALUES (1); SELECT 'infinity'::date")
        assert table() == [1]


class TestTransactions:
    def test_savepoints(self, connection, table):
        cursor = connection.cursor().execute("INSERT INTO t VALUES (1)")
        cursor.execute("SAVEPOINT a").execute("INSERT INTO t VALUES (2)")
        with pytest.raises(driver.DataError):
            cursor.execute("SELECT 1 / 0")
        cursor.execute("ROLLBACK TO a").execute("INSERT INTO t VALUES (3)")
        assert table() == []
        connection.commit()
        assert table() == [1, 3]

    @pytest.mark.parametrize("autocommit", [False, True])
    def test_the_users_own_begin(self, connect, table, autocommit):
        connection = connect(autocommit=autocommit)
        cursor = connection.cursor().execute("BEGIN ISOLATION LEVEL SERIALIZABLE")
        assert one(connection, "SHOW transaction_isolation") == "serializable"
        cursor.execute("INSERT INTO t VALUES (1)")
        connection.rollback()
        assert table() == []

    def test_autocommit_leaves_no_transaction_open(self, connect, admin, peer, table):
        peer.execute(WRITER)
        cursor = connect(autocommit=True).cursor()
        for sql in ["SELECT stored(1)", "VACUUM t", "INSERT INTO t VALUES (2) RETURNING i"]:
            cursor.execute(sql)
            eventually(lambda: states(admin) == ["idle"])
        assert table() == [1, 2]

    def test_statements_that_must_be_outside_a_transaction(self, connect, table):
        cursor = connect(autocommit=True).cursor().execute("/* returning customers */ VACUUM t")
        cursor.execute("""DO $$ DECLARE x int;
            BEGIN INSERT INTO t VALUES (1) RETURNING i INTO x; COMMIT; END $$""")
        cursor.execute("BEGIN").execute("DELETE FROM t").execute("; rollback")
        assert table() == [1]

    def test_settings_and_temporary_tables_last(self, connect):
        connection = connect(autocommit=True)
        connection.cursor().execute("SET work_mem = '9MB'; CREATE TEMP TABLE x AS SELECT 7")
        assert one(connection, "SHOW work_mem") == "9MB"
        assert one(connection, "TABLE x") == 7

    def test_a_snapshot_can_be_exported(self, connection):
        assert one(connection, "SELECT pg_export_snapshot()").count("-") == 2

    def test_closing_rolls_back_and_disconnects(self, connection, table, admin):
        connection.cursor().execute("INSERT INTO t VALUES (1)").execute(ENDLESS).fetchone()
        connection.close()
        assert table() == []
        eventually(lambda: not states(admin))

    def test_statements_of_other_kinds(self, connection, table):
        cursor = connection.cursor()
        assert cursor.execute("INSERT INTO t SELECT generate_series(1, 9000)").rowcount == 9000
        assert (cursor.execute("-- nothing").description, cursor.rowcount) == (None, -1)
        assert cursor.execute("SELECT * INTO TEMP copied FROM t WHERE i < 3").rowcount == 2
        assert cursor.execute("SELECT 1; SELECT 2").fetchall() == [(2,)]
        assert one(connection, "EXPLAIN (FORMAT JSON) SELECT 1")[0]["Plan"]["Node Type"] == "Result"
        cursor.execute("DECLARE c CURSOR FOR TABLE t ORDER BY i")
        assert cursor.execute("FETCH 2 c").fetchall() == [(1,), (2,)]
        cursor.execute("PREPARE p (int) AS SELECT $1 + 1")
        assert one(connection, "EXECUTE p (1)") == 2
        cursor.execute("CREATE PROCEDURE pg_temp.p(INOUT n int) LANGUAGE sql AS 'SELECT n * 2'")
        assert one(connection, "CALL pg_temp.p(?)", [21]) == 42
        assert cursor.execute("DELETE FROM t WHERE false RETURNING *").fetchall() == []
        gone = "WITH gone AS (DELETE FROM t RETURNING i) SELECT i, '::1'::inet FROM gone ORDER BY i"
        assert [i for i, _ in cursor.execute(gone)] == list(range(1, 9001))

    def test_the_options_catalog_and_schema(self, connect, peer, database):
        peer.execute('CREATE SCHEMA IF NOT EXISTS "Odd, name"')
        connection = connect(catalog=database, schema="Odd, name")
        connection.rollback()
        assert one(connection, "SELECT current_schema()") == "Odd, name"
        with pytest.raises(driver.ProgrammingError, match="no schema 'absent'"):
            connect(schema="absent")
        with pytest.raises(driver.ProgrammingError, match="cannot be 'postgres'"):
            connect(catalog="postgres")


class TestStopping:
    @pytest.mark.parametrize(
        "sql", ["SELECT pg_sleep(600)", "DO 'BEGIN PERFORM pg_sleep(600); END'"]
    )
    def test_cancel(self, connect, admin, decoder, sql):
        cursor = connect(autocommit=True).cursor()
        with ThreadPoolExecutor(1) as pool:
            running = pool.submit(cursor.execute, sql)
            eventually(lambda: states(admin) == ["active"])
            cursor.cancel()
        with pytest.raises(driver.OperationalError, match="cancelled"):
            running.result()
        eventually(lambda: states(admin) == ["idle"])
        assert cursor.execute("SELECT 1").fetchall() == [(1,)]

    def test_the_option_timeout(self, connect, admin):
        with pytest.raises(driver.OperationalError, match="timeout of 0.2 s"):
            connect(timeout=0.2, autocommit=True).cursor().execute("SELECT pg_sleep(600)")
        assert states(admin) == ["idle"]

    @pytest.mark.parametrize("autocommit", [False, True])
    def test_an_unread_result_is_given_up_and_the_transaction_goes_on(
        self, connect, table, decoder, autocommit
    ):
        connection = connect(autocommit=autocommit, **PAUSING)
        cursor = connection.cursor().execute("INSERT INTO t VALUES (1)")
        assert cursor.execute(ENDLESS).fetchone() == (1,)
        cursor.execute("INSERT INTO t VALUES (2)")
        connection.commit()
        assert table() == [1, 2]

    @pytest.mark.parametrize("autocommit", [False, True])
    def test_a_query_with_effects_has_them_all_however_little_is_read(
        self, connect, peer, table, autocommit
    ):
        peer.execute(WRITER)
        connection = connect(autocommit=autocommit, **PAUSING)
        rows = "repeat('x', 100000) FROM generate_series(1, 300) i"
        cursor = connection.cursor()
        cursor.execute(f"SELECT CASE WHEN i > 290 THEN STORED (i) END, {rows}")
        cursor.execute(f"SELECT set_config('app.t', '5', false), {rows}")
        cursor.execute(f"SET work_mem = '9MB'; SELECT {rows}").close()
        assert (
            one(connection, "SELECT current_setting('app.t') || current_setting('work_mem')")
            == "59MB"
        )
        connection.commit()
        assert table() == list(range(291, 301))

    def test_writes_that_a_view_hides_are_not_lost_in_silence(self, connect, peer, table):
        peer.execute(WRITER)
        connection = connect(**PAUSING)
        with connection.cursor() as cursor:
            cursor.execute("CREATE VIEW v AS SELECT stored(i) FROM generate_series(1, 1000000) i")
            cursor.execute("TABLE v").fetchone()
        with pytest.raises(driver.InternalError, match="closed before its end"):
            connection.commit()
        assert table() == []

    def test_a_commit_first_stores_a_result_that_is_still_open(self, connect):
        connection = connect(**PAUSING)
        cursor = connection.cursor()
        cursor.execute("SELECT repeat('x', 100000) FROM generate_series(1, 900)")
        connection.commit()
        assert len(cursor.fetchall()) == 900

    @pytest.mark.parametrize(("read_ahead", "state"), [(None, "idle"), ("5MB", "active")])
    def test_a_result_is_stored_ahead_of_a_slow_reader(self, connect, admin, read_ahead, state):
        limits = {"memory_limit": "2MB", "chunk_size": "1MB", "read_ahead": read_ahead}
        cursor = connect(autocommit=True, **limits).cursor()
        cursor.execute("SELECT repeat('x', 10000) FROM generate_series(1, 60000)").fetchone()
        waits = """SELECT 1 FROM pg_stat_activity WHERE application_name = 'cloudfetch'
            AND state = %s AND wait_event IN ('ClientRead', 'ClientWrite')"""
        eventually(lambda: admin.execute(waits, [state]).fetchall())
        assert sum(map(len, cursor.arrow_reader())) == 59_999
