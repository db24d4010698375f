"""A result that is still open when its connection's next statement comes, on DuckDB."""

import threading
import uuid
from contextlib import ExitStack, closing
from functools import partial
from urllib.parse import urlencode

import pyarrow as pa
import pytest
import sqlalchemy

import cloudfetch_dbapi as cf
from cloudfetch_dbapi.endpoint.engines.duckdb import session as duckdb_session
from cloudfetch_dbapi.endpoint.statements import sessions
from tests.support import eventually
from tests.support.servers import serve

PACED = {"inline_threshold": 0, "chunk_size": 500_000, "read_ahead": 1_000_000}
ENDLESS = "FROM range(10000000000)"  # a test that drained this would time out
SPARSE = "FROM range(1000000000000000) WHERE range < 800000 OR hash(range) = 1"
ROWS = 2_000_000
LARGE = f"FROM range({ROWS})"

SERVED = pytest.param("served", marks=pytest.mark.slow)
everywhere = pytest.mark.parametrize("url", ["embedded", SERVED], indirect=True)


@pytest.fixture
def url(request):
    if getattr(request, "param", "") == "served":
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in PACED.items()]
        with serve(*flags) as endpoint:
            yield endpoint.url
    else:
        yield f"cloudfetch:///:memory:{uuid.uuid4().hex}?{urlencode(PACED)}"


@pytest.fixture
def connect(url):
    # With more memory, a cursor would fetch all of a LARGE result unasked.
    connect = partial(cf.connect, url, memory_limit="2MB")
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(closing(connect(**options)))


@pytest.fixture
def other(connect):
    connection = connect(autocommit=True)
    connection.execute("CREATE TABLE t AS SELECT 1 AS i")
    return connection


@pytest.fixture
def connection(connect, other):
    return connect()


@pytest.fixture
def waits(caplog):
    """The reasons that have been logged for draining."""
    return lambda: [record.args[1] for record in caplog.records if "unread result" in record.msg]


def look(connection, sql=ENDLESS):
    cursor = connection.execute(sql)
    assert cursor.fetchmany(10) == [(i,) for i in range(10)]
    return cursor


def read_on(cursor):
    assert cursor.fetchmany(400_000) == [(i,) for i in range(10, 400_010)]


def read_rest(cursor):
    assert cursor.fetchall_arrow().column(0).equals(pa.chunked_array([pa.arange(10, ROWS)]))


def value(connection, sql):
    return connection.execute(sql).fetchone()[0]


@everywhere
@pytest.mark.parametrize("autocommit", [False, True])
def test_statements_commits_and_rollbacks_go_on(connect, other, autocommit, waits):
    connection, cursors = connect(autocommit=autocommit), []
    for step in connection.commit, connection.rollback, lambda: None:
        cursors.append(look(connection))
        step()
        assert value(connection, "SELECT count(*) FROM t") == 1
    connection.execute("INSERT INTO t VALUES (2)")
    assert value(other, "SELECT count(*) FROM t") == 1 + autocommit
    connection.commit()
    assert value(other, "SELECT count(*) FROM t") == 2
    read_on(cursors[0])
    read_on(cursors[2])
    assert waits() == []


@everywhere
def test_leaving_a_block_of_sqlalchemy(url):
    engine = sqlalchemy.create_engine(url)
    with engine.connect() as connection:
        result = connection.exec_driver_sql(ENDLESS)
        assert len(result.fetchmany(10)) == 10
    with engine.connect() as connection:
        assert connection.exec_driver_sql("SELECT 1").scalar() == 1
    assert result.fetchone() == (10,)
    engine.dispose()


def test_the_rows_are_those_of_the_query_s_start(connection, other, waits):
    other.execute(f"CREATE TABLE big AS {LARGE}")
    cursor = look(connection, "FROM big")
    connection.execute("UPDATE big SET range = -1 WHERE range % 1000 = 0; DROP TABLE big; COMMIT")
    assert waits() == []
    read_rest(cursor)


@pytest.mark.slow
class TestSnapshot:
    def test_it_holds_over_a_commit_after_the_query(self, connection, other, waits):
        cursor = look(connection)
        cursor.fetchmany(1_000_000)
        other.execute("INSERT INTO t VALUES (2)")
        assert value(connection, "SELECT count(*) FROM t") == 1
        connection.commit()
        assert value(connection, "SELECT count(*) FROM t") == 2
        assert waits() == []

    def test_amid_commits_it_is_kept_from_the_first_rows(self, connect, other, waits, monkeypatch):
        monkeypatch.setattr(duckdb_session, "_LARGE_RESULT", 2**60)
        connection = connect()
        other.execute("INSERT INTO t VALUES (2)")
        cursor = look(connection, LARGE)
        other.execute("INSERT INTO t VALUES (3)")
        assert (value(connection, "SELECT count(*) FROM t"), waits()) == (2, [])
        read_rest(cursor)

    def test_it_holds_over_a_commit_after_the_move(self, connection, other):
        other.execute("ATTACH ':memory:' AS second; CREATE TABLE second.u (i INT)")
        cursor = look(connection, f"SELECT range FROM ({LARGE}) WHERE range NOT IN (FROM second.u)")
        connection.execute("SET VARIABLE v = 1")
        other.execute("INSERT INTO t VALUES (2); INSERT INTO second.u VALUES (2)")
        assert value(connection, "SELECT count(*) FROM (FROM t UNION ALL FROM second.u)") == 1
        read_rest(cursor)

    @pytest.mark.parametrize(
        "write",
        [
            lambda other: other.execute("INSERT INTO t VALUES (2)"),
            lambda other: other.execute("BEGIN; INSERT INTO t VALUES (2); COMMIT"),
            lambda other: other.execute("WITH w AS (INSERT INTO t VALUES (2)) SELECT 1"),
            lambda other: other.cursor().executemany("INSERT INTO t VALUES (?)", [[2], [3]]),
            lambda other: other.load("t", pa.table({"i": [2]})),
        ],
    )
    def test_a_commit_before_the_query_means_draining(self, connection, other, waits, write):
        assert value(connection, "SELECT count(*) FROM t") == 1
        write(other)
        cursor = look(connection, LARGE)
        assert value(connection, "SELECT count(*) FROM t") == 1
        assert waits() == ["another session has committed since the transaction took its snapshot"]
        read_rest(cursor)

    def test_a_read_only_transaction_stays_so(self, connection):
        connection.execute("BEGIN READ ONLY")
        _cursor = look(connection)
        with pytest.raises(cf.DatabaseError, match="read-only"):
            connection.execute("INSERT INTO t VALUES (2)")


class TestState:
    @everywhere
    def test_it_moves_with_the_session(self, connection, waits):
        connection.execute("""CREATE SCHEMA "a b"; CREATE TABLE "a b".u AS SELECT 7; COMMIT""")
        connection.execute(
            """USE "a b"; SET TimeZone = 'Asia/Tokyo'; SET VARIABLE n = NULL::INT;
            SET VARIABLE "it's" = {'a': ['x, y', 'NULL', NULL], 'b': 0.1::DOUBLE + 0.2}"""
        )
        state = """SELECT *, current_setting('TimeZone'), getvariable('it''s'),
            typeof(getvariable('n')) FROM u"""
        before, cursors = connection.execute(state).fetchall(), []
        for step in connection.commit, lambda: None:
            cursors.append(look(connection))
            step()
            assert connection.execute(state).fetchall() == before
        assert waits() == []

    def test_the_options_and_a_setting_of_the_session_move(self, connect, other):
        other.execute("CREATE SCHEMA s")
        connection = connect(schema="s")
        _first = look(connection)
        connection.execute("SET integer_division = true")
        _second = look(connection)
        assert connection.execute("SELECT current_schema(), 7 / 2").fetchall() == [("s", 3)]

    def test_a_setting_from_a_query_and_a_variable_from_another_zone(self, connection, waits):
        connection.execute("SET VARIABLE v = to_timestamp(7)")
        connection.execute("SELECT 1")
        connection.execute("SET TimeZone = 'Asia/Tokyo'")
        connection.execute("FROM enable_profiling(format = 'no_output')")
        _cursor = look(connection, LARGE)
        state = "SELECT epoch(getvariable('v')), current_setting('enable_profiling')"
        assert (connection.execute(state).fetchall(), waits()) == ([(7, "no_output")], [])

    @pytest.mark.parametrize("url", [SERVED], indirect=True)
    def test_the_sandbox_moves(self, connection):
        _cursor = look(connection)
        for sql in "FROM read_text('pyproject.toml')", "SET enable_progress_bar_print = true":
            with pytest.raises(cf.ProgrammingError) as caught:
                connection.execute(sql)
            assert caught.value.sqlstate == "42501"
            connection.rollback()

    @pytest.mark.parametrize(
        ("setup", "check", "reason"),
        [
            ("CREATE TEMP TABLE x AS SELECT 5; COMMIT", "FROM x", "temporary objects"),
            ("CREATE TEMP VIEW x AS SELECT 5; COMMIT", "FROM x", "temporary objects"),
            ("CREATE TEMP MACRO x() AS 5; COMMIT", "SELECT x()", "temporary objects"),
            ("CREATE TEMP TYPE x AS INT; COMMIT", "SELECT 5::x", "temporary objects"),
            ("CREATE TEMP SEQUENCE x START 5; COMMIT", "SELECT nextval('x')", "temporary objects"),
            ("PREPARE x AS SELECT 5", "EXECUTE x", "prepared statements"),
            ("SET VARIABLE x = 5::VARIANT", "SELECT getvariable('x')::INT", "VARIANT"),
            ("SELECT setseed(0.5)", "SELECT 5", "seed"),
            ("SELECT now()", "SELECT 5", "read the time"),
            ("UPDATE t SET i = 5", "FROM t", "uncommitted writes"),
            ("WITH w AS (UPDATE t SET i = 5) SELECT 1", "FROM t", "uncommitted writes"),
        ],
    )
    def test_what_cannot_move_means_draining(self, connection, waits, setup, check, reason):
        if (first := connection.execute(setup)).description:
            first.fetchall()  # or the next statement might have to wait for this result too
        cursor = look(connection, LARGE)
        assert value(connection, check) == 5
        (logged,) = waits()
        assert reason in logged
        read_rest(cursor)

    def test_a_commit_of_writes_drains(self, connection, other):
        connection.load("t", pa.table({"i": [2]}))
        cursor = look(connection, LARGE)
        connection.commit()
        assert value(other, "SELECT count(*) FROM t") == 2
        read_rest(cursor)

    def test_a_dropped_temporary_table_counts_only_if_it_comes_back(self, connection, waits):
        connection.execute("CREATE TEMP TABLE x AS SELECT 5; COMMIT; DROP TABLE x; SELECT 1")
        connection.rollback()
        _first = look(connection, LARGE)
        connection.execute("DROP TABLE x; COMMIT")
        _second = look(connection)
        assert value(connection, "SELECT 1") == len(waits()) == 1

    def test_parameters_are_no_obstacle(self, connection, waits):
        cursor = connection.execute("FROM range(?)", [10**10])
        assert value(connection, "SELECT 1") == 1
        assert (cursor.fetchone(), waits()) == ((0,), [])


@pytest.mark.slow
class TestStatementsThatAnOldSnapshotHinders:
    @pytest.fixture
    def url(self, tmp_path):
        return f"cloudfetch:///{tmp_path}/a.duckdb?{urlencode(PACED)}"

    @pytest.mark.parametrize(
        "sql",
        [
            "CHECKPOINT",
            "FORCE CHECKPOINT",
            "CREATE UNIQUE INDEX x ON t (i)",
            "ALTER TABLE t ALTER i SET NOT NULL",
        ],
    )
    def test_they_drain_only_if_they_must(self, connect, other, waits, sql):
        connection = connect(autocommit=True)
        cursor = look(connection, LARGE)
        connection.execute("INSERT INTO t VALUES (2)")
        connection.execute(sql)
        assert waits() == []
        other.execute("DROP INDEX IF EXISTS x; UPDATE t SET i = i + 10")
        other.execute(sql)
        assert len(waits()) == 1
        read_rest(cursor)

    def test_overwriting_a_file_that_is_being_read(self, connection, tmp_path):
        for part, rows in enumerate([f"0, {ROWS - 5}", f"{ROWS - 5}, {ROWS}"]):
            connection.execute(f"COPY (FROM range({rows})) TO '{tmp_path}/{part}.parquet'")
        cursor = look(connection, f"FROM '{tmp_path}/*.parquet'")
        connection.execute(f"COPY (FROM range(1)) TO '{tmp_path}/1.parquet'")
        read_rest(cursor)

    def test_detaching_a_database_that_is_being_read(self, connect, tmp_path):
        connection, attach = connect(autocommit=True), f"ATTACH '{tmp_path}/b.duckdb'"
        connection.execute(f"{attach}; CREATE TABLE b.big AS {LARGE}")
        cursor = look(connection, "FROM b.big")
        connection.execute(f"DETACH b; {attach}")
        read_rest(cursor)


def test_the_number_of_results_is_bounded(connection, waits, monkeypatch):
    monkeypatch.setattr(sessions, "MOST_SET_ASIDE", 2)
    cursors = [look(connection, LARGE) for _ in range(4)]
    assert waits() == ["the session already has 2 unread results"]
    for cursor in cursors:
        read_rest(cursor)


def test_a_wait_can_be_cancelled(connect, waits):
    connection = connect()
    connection.execute("CREATE TEMP TABLE x AS SELECT 5")
    first, second = look(connection), connection.cursor()
    canceller = threading.Thread(target=lambda: (eventually(waits), second.cancel()))
    canceller.start()
    with pytest.raises(cf.OperationalError, match="cancelled"):
        second.execute("FROM x")
    canceller.join()
    read_on(first)
    first.close()
    assert value(connection, "FROM x") == 5


@everywhere
@pytest.mark.parametrize("end", ["close", "cancel"])
def test_ending_the_result_frees_its_connection_and_spares_the_transaction(connection, other, end):
    count = "FROM duckdb_connection_count()"
    before = value(other, count)
    cursor = look(connection)
    connection.execute("INSERT INTO t VALUES (2)")
    getattr(cursor, end)()
    eventually(lambda: value(other, count) == before)
    connection.commit()
    assert value(other, "SELECT count(*) FROM t") == 2


def test_closing_a_scan_that_finds_no_more_rows(connection, waits):
    cursor = look(connection, SPARSE)
    cursor.fetchmany(500_000)
    cursor.close()
    assert (value(connection, "SELECT 1"), waits()) == (1, [])


def test_closing_the_connection_ends_them_all(connection, other):
    count = "FROM duckdb_connection_count()"
    before = value(other, count)
    _cursors = [look(connection) for _ in range(3)]
    connection.close()
    assert value(other, count) == before - 1
