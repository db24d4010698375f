"""A scan on several connections gives the rows that one connection would."""

import logging
import threading
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pyarrow.compute as pc
import pytest

import cloudfetch_dbapi as driver
from tests.support import eventually
from tests.support.postgresql import USER, pgbouncer, replica_of

pytestmark = pytest.mark.servers

ROWS = 30_000  # 7 to a page, so five ranges
FILL = f"""SELECT i, 100 AS balance, timestamptz '2020-01-01' + i * interval '1 hour' AS at,
    repeat('x', 1000) AS pad FROM generate_series(1, {ROWS}) i"""
ALL = [(i,) for i in range(1, ROWS + 1)]
PAUSING = {"chunk_size": "100kB", "read_ahead": "100kB", "memory_limit": "100kB"}


@pytest.fixture(scope="module", autouse=True)
def tables(peer, admin):
    peer.execute(f"""
        CREATE TABLE big AS {FILL}; CREATE INDEX ON big ((-i)); CREATE TABLE accounts AS TABLE big;
        CREATE MATERIALIZED VIEW stored AS TABLE big; CREATE VIEW seen AS TABLE big;
        CREATE TABLE guarded AS TABLE big; CREATE POLICY p ON guarded
            USING (i <= current_setting('app.most', true)::int);
        ALTER TABLE guarded ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
        CREATE TABLE parent AS TABLE big; CREATE TABLE child () INHERITS (parent);
        INSERT INTO child (i) VALUES (0);
        CREATE FUNCTION twice(n int) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT 2 * n';
        CREATE FUNCTION mislabelled(int) RETURNS text IMMUTABLE LANGUAGE plpgsql
            AS $$ BEGIN RETURN current_setting('app.x', true); END $$;
        CREATE DOMAIN checked AS int CHECK (current_setting('app.x', true) <> '');
        CREATE FUNCTION pid(int, int) RETURNS int STABLE LANGUAGE plpgsql
            AS 'BEGIN RETURN pg_backend_pid(); END';
        CREATE OPERATOR ### (leftarg = int, rightarg = int, function = pid);
        ANALYZE""")
    admin.execute(f"""
        CREATE TABLE private AS TABLE big; GRANT SELECT (i) ON private TO {USER};
        CREATE ROLE analyst; GRANT analyst TO {USER}; GRANT SELECT ON big TO analyst""")


@pytest.fixture
def scans(caplog):
    """Returns the number of connections of each parallel scan so far."""
    caplog.set_level(logging.DEBUG, "cloudfetch.endpoint")
    return lambda: [record.args[1] for record in caplog.records if "a scan of" in record.msg]


def backends(admin):
    sql = """SELECT pid FROM pg_stat_activity WHERE application_name = 'cloudfetch'
        AND datname = current_database() AND backend_type = 'client backend'
        ORDER BY backend_start"""
    return [pid for (pid,) in admin.execute(sql)]


def rows_of(connection, sql, parameters=None):
    return connection.cursor().execute(sql, parameters).fetchall()


@pytest.mark.parametrize(
    ("sql", "parameters"),
    [
        ("SELECT i FROM big", None),
        ("TABLE big;", None),
        ('SELECT b.i, twice(i), point(i, 1) FROM ONLY public."big" AS b -- all', None),
        ("SELECT i FROM big WHERE i % 7 = ? OR i % 11 = ? -- some", [1, 2]),
        ("SELECT i IS DISTINCT FROM 1 FROM big b WHERE i % 20000 = 0", None),
        ("SELECT i FROM big WHERE pad = ''", None),
        (
            "SELECT at::text, date_trunc('day', at), (i / 3.0)::numeric(9, 2) FROM big",
            None,
        ),
        ("SELECT i FROM stored", None),
    ],
)
def test_a_plain_scan_is_read_in_parallel(connect, scans, admin, decoder, sql, parameters):
    parallel, serial = connect(), connect(scan_connections=1)
    for connection in (parallel, serial):
        connection.cursor().execute("""SET TimeZone = 'Asia/Tokyo'; SET LOCAL DateStyle = 'German';
            SET max_parallel_workers_per_gather = 0""")
    assert rows_of(parallel, sql, parameters) == rows_of(serial, sql, parameters)
    assert scans() == [4]
    eventually(lambda: len(backends(admin)) == 2)


def test_the_number_of_connections_is_a_setting(connect, scans):
    for size in (1, 2, 64):
        assert rows_of(connect(scan_connections=size), "SELECT i FROM big") == ALL
    assert scans() == [2, 5]


@pytest.mark.parametrize(
    ("before", "sql"),
    [
        ("DELETE FROM big WHERE i = 1", "SELECT i FROM big"),
        (f"CREATE TEMP TABLE big AS {FILL} WHERE i > 1; COMMIT", "SELECT i FROM big"),
        ("CREATE TEMP TABLE big AS SELECT 0 AS i; COMMIT", "SELECT i FROM big"),
        ("SET app.most = 10", "SELECT i FROM guarded"),
        ("SET ROLE analyst", "SELECT i FROM big"),
        ("SET TRANSACTION ISOLATION LEVEL SERIALIZABLE", "SELECT i FROM big"),
        ("BEGIN ISOLATION LEVEL REPEATABLE READ; SAVEPOINT a", "SELECT i FROM big"),
        ("LOCK big", "SELECT i FROM big"),
        ("SELECT setseed(0.5)", "SELECT random() FROM big"),
        ("CREATE TEMP SEQUENCE s; COMMIT", "SELECT nextval('s') FROM big"),
        ("SET app.x = 1", "SELECT current_setting('app.x') FROM big"),
        ("SET app.x = 1", "SELECT mislabelled(i) FROM big"),
        ("SET app.x = 1", "SELECT i::checked FROM big"),
        ("SET app.x = 1; SET search_path = ''", "SELECT i::public.checked FROM public.big"),
        ("", "SELECT ('now' || left(pad, 0))::timestamptz > at FROM big"),
        ("", "SELECT now() > at FROM big"),
        ("", "SELECT i FROM big WHERE at < CURRENT_TIMESTAMP + interval '100 years'"),
        ("", "SELECT at < 'now' FROM big"),
        ("", "SELECT pid(i, i) > 0 FROM big"),
        ("", "SELECT (i ### i) > 0 FROM big"),
        ("", "SELECT i FROM private"),
        ("", "SELECT i FROM seen"),
        ("", "SELECT i FROM parent"),
        ("", "SELECT i FROM big WHERE -i = -5"),
        ("", "SELECT i FROM big LIMIT 3"),
        ("", "SELECT i FROM big ORDER BY i DESC"),
        ("", "SELECT DISTINCT balance FROM big"),
        ("", "SELECT count(*) FROM big"),
        ("", "SELECT row_number() OVER () FROM big"),
        ("", "SELECT (SELECT max(i) FROM big) FROM big"),
        ("", "SELECT i FROM big TABLESAMPLE SYSTEM (1) REPEATABLE (1)"),
        ("", "SELECT i FROM big, (VALUES (1)) v"),
        ("", "SELECT i FROM big FOR SHARE"),
    ],
)
def test_any_other_query_stays_on_its_own_connection(connection, source, scans, before, sql):
    with psycopg.connect(source) as peer:
        peer.execute(before)
        expected = peer.execute(sql).fetchall()
        peer.rollback()
    connection.cursor().execute(before)
    assert rows_of(connection, sql) == expected
    assert scans() == []


def test_updates_during_a_scan_neither_double_nor_lose_a_row(connect, source, scans):
    done = threading.Event()

    def transfer():
        count = 0
        with psycopg.connect(source, autocommit=True) as writer:
            while not done.is_set():
                count += 1
                # Each update moves rows from all over the table, and keeps the sum.
                change = "balance + CASE WHEN i <= %(half)s THEN 1 ELSE -1 END"
                sql = f"UPDATE accounts SET balance = {change} WHERE i %% 1000 = %(part)s"
                writer.execute(sql, {"half": ROWS // 2, "part": count % 1000})
        return count

    cursor = connect(autocommit=True).cursor()
    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(transfer)
        try:
            tables = [cursor.execute("SELECT * FROM accounts").fetchall_arrow() for _ in range(12)]
        finally:
            done.set()
    for table in tables:
        assert sorted(table["i"].to_pylist()) == list(range(1, ROWS + 1))
        assert pc.sum(table["balance"]).as_py() == 100 * ROWS
    assert scans() == [4] * 12
    assert writing.result() > 1 and not tables[0].equals(tables[-1])


@pytest.mark.parametrize(("level", "added"), [("REPEATABLE READ", 0), ("READ COMMITTED", 1)])
def test_the_snapshot_is_the_one_that_the_level_promises(connection, peer, scans, level, added):
    connection.cursor().execute(f"SET TRANSACTION ISOLATION LEVEL {level}").execute("SELECT 1")
    peer.execute("INSERT INTO accounts (i) VALUES (0)")
    try:
        assert len(rows_of(connection, "SELECT i FROM accounts")) == ROWS + added
    finally:
        peer.execute("DELETE FROM accounts WHERE i = 0")
    assert scans() == [4]


def test_waiting_ddl_does_not_deadlock_a_scan(connection, source, admin, scans):
    rows_of(connection, "SELECT 1 FROM big LIMIT 1")
    with psycopg.connect(source) as other, ThreadPoolExecutor(1) as pool:
        pool.submit(other.execute, "LOCK big")
        eventually(lambda: admin.execute("SELECT 1 FROM pg_locks WHERE NOT granted").fetchall())
        rows = rows_of(connection, "SELECT i FROM big")
        connection.rollback()
    assert (rows, scans()) == (ALL, [])


def test_it_makes_do_with_the_connections_that_it_gets(connect, admin, database, scans):
    eventually(lambda: not backends(admin))
    admin.execute(f"ALTER DATABASE {database} CONNECTION LIMIT 5")  # two are the tests' own
    try:
        assert rows_of(connect(), "SELECT i FROM big") == ALL
    finally:
        admin.execute(f"ALTER DATABASE {database} CONNECTION LIMIT -1")
    assert scans() == [2]


def test_an_error_in_one_range_aborts_the_transaction(connection, admin, scans):
    with pytest.raises(driver.DataError, match="division by zero"):
        rows_of(connection, "SELECT 1 / (i - 29000) FROM big")
    with pytest.raises(driver.InternalError, match="aborted.*division by zero"):
        rows_of(connection, "SELECT 1")
    assert scans() == [4]
    eventually(lambda: len(backends(admin)) == 1)


WIDE = "SELECT repeat(pad, 30) FROM big"  # far more than the queues hold


@pytest.mark.parametrize("stop", ["close", "cancel"])
def test_stopping_ends_every_connection(connect, admin, scans, stop):
    connection = connect(autocommit=True, **PAUSING)
    cursor = connection.cursor().execute(WIDE)
    assert len(backends(admin)) == 5
    getattr(cursor, stop)()
    eventually(lambda: len(backends(admin)) == 1)
    assert rows_of(connection, "SELECT 1") == [(1,)]


def test_a_lost_connection_is_an_error_and_the_session_goes_on(connect, admin, scans):
    connection = connect(autocommit=True, **PAUSING)
    cursor = connection.cursor().execute(WIDE)
    admin.execute("SELECT pg_terminate_backend(%s)", [backends(admin)[2]])
    with pytest.raises(driver.OperationalError, match="in a parallel scan.* was lost"):
        cursor.fetchall_arrow()
    assert rows_of(connection, "SELECT 1") == [(1,)]


def test_the_servers_timeouts_apply_as_on_one_connection(connect, scans):
    connection = connect(autocommit=True, **PAUSING)
    cursor = connection.cursor().execute("SET idle_in_transaction_session_timeout = '500ms'")
    cursor.execute("SELECT repeat(pad, 5) FROM big")
    threading.Event().wait(1.5)
    assert len(cursor.fetchall_arrow()) == ROWS
    assert rows_of(connection, "SHOW idle_in_transaction_session_timeout") == [("500ms",)]

    cursor.execute("SET statement_timeout = '3s'").execute("SELECT repeat(pad, 5) FROM big")
    threading.Event().wait(3)
    with pytest.raises(driver.OperationalError, match="statement timeout"):
        cursor.fetchall_arrow()
    assert scans() == [4, 4]


@pytest.mark.parametrize(("pool_size", "expected"), [(8, [4]), (2, [])])
def test_through_pgbouncer(connect, postgresql, database, scans, pool_size, expected):
    with pgbouncer(postgresql, database, pool_size) as source:
        connection = connect(source=source, schema="public")
        assert rows_of(connection, "SELECT i FROM big") == ALL
        connection.close()
    assert scans() == expected


def test_on_a_read_replica(connect, postgresql, database, scans):
    with replica_of(postgresql) as replica:
        connection = connect(source=replica.url(database))
        assert rows_of(connection, "SELECT pg_is_in_recovery()") == [(True,)]
        assert rows_of(connection, "SELECT i FROM big") == ALL
        connection.rollback()
        connection.cursor().execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
        assert rows_of(connection, "SELECT i FROM big") == ALL
        with pytest.raises(driver.InternalError, match="read-only transaction"):
            connection.cursor().execute("DELETE FROM big")
        connection.close()
    assert scans() == [4, 4]
