"""A signal handler that raises while the driver waits, as Celery's soft time limit does."""

import time
from contextlib import closing

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import cloudfetch_dbapi as cf
from tests.support.databricks import standard_only
from tests.support.proxy import STALL
from tests.support.signals import EXCEPTIONS, interrupted

SLOW = "SELECT count(*) FROM range(100000000000000) t(i) WHERE hash(i) = 0"


def sent(proxy, sql):
    return lambda: any(sql in (request.sql or "") for request in proxy.requests)


@pytest.mark.parametrize("kind", [*EXCEPTIONS, cf.OperationalError])
def test_the_exception_arrives_and_the_query_stops(proxied, proxy, kind):
    cursor = proxied(autocommit=True, timeout=60).cursor()
    with interrupted(kind, when=sent(proxy, SLOW)):
        cursor.execute(SLOW)
    assert cursor.connection.cursor().execute("SELECT 1").fetchall() == [(1,)]


@pytest.mark.parametrize("kind", EXCEPTIONS)
def test_on_an_embedded_database(kind):
    with closing(cf.connect(timeout=60)) as connection:
        cursor, due = connection.cursor(), time.monotonic() + 0.3
        with interrupted(kind, when=lambda: time.monotonic() > due):
            cursor.execute(SLOW)
        connection.rollback()
        assert connection.cursor().execute("SELECT 1").fetchall() == [(1,)]


@pytest.mark.parametrize("kind", EXCEPTIONS)
def test_on_a_server_without_our_extensions(proxied, proxy, kind):
    proxy.rule = standard_only
    cursor = proxied(autocommit=True, timeout=60).cursor()
    with interrupted(kind, when=lambda: any(r.method == "GET" for r in proxy.requests)):
        cursor.execute(f"CREATE TEMP TABLE t AS {SLOW}")
    assert cursor.connection.cursor().execute("SELECT 1").fetchall() == [(1,)]


@pytest.mark.parametrize("kind", EXCEPTIONS)
def test_in_executemany(proxied, proxy, kind):
    cursor = proxied(autocommit=True, timeout=60).cursor().execute("CREATE TEMP TABLE t (i BIGINT)")
    with interrupted(kind, when=sent(proxy, SLOW)):
        cursor.executemany(f"INSERT INTO t {SLOW} AND i > ?", [[1], [2]])
    assert cursor.connection.cursor().execute("FROM t").fetchall() == []


@pytest.mark.parametrize("kind", EXCEPTIONS)
def test_in_the_statement_of_a_load(proxied, proxy, kind):
    connection = proxied(autocommit=True)
    connection.cursor().execute("CREATE TEMP TABLE t (i BIGINT)")
    proxy.once(lambda request: request.sql == "LOAD", lambda request: STALL)
    with interrupted(kind, when=sent(proxy, "LOAD")):
        connection.load("t", pa.table({"i": [1]}))
    late = next(request for request in proxy.requests if request.sql == "LOAD")
    assert late.forward().status == 400
    assert connection.cursor().execute("FROM t").fetchall() == []


@pytest.mark.parametrize("kind", EXCEPTIONS)
def test_while_a_load_reads_its_data(proxied, kind):
    reading = []

    def batches():
        yield pa.record_batch({"i": [1]})
        reading.append(True)
        for _ in range(6000):
            time.sleep(0.01)

    connection = proxied(autocommit=True)
    connection.cursor().execute("CREATE TEMP TABLE t (i BIGINT)")
    with interrupted(kind, when=lambda: reading):
        connection.load("t", batches())
    assert connection.cursor().execute("FROM t").fetchall() == []


@pytest.mark.parametrize("kind", EXCEPTIONS)
def test_while_a_load_reads_a_file(tmp_path, monkeypatch, kind):
    reading = []

    def read_slowly(*args, **keywords):
        reading.append(True)
        for _ in range(6000):
            time.sleep(0.01)

    pq.write_table(pa.table({"i": [1]}), tmp_path / "a.parquet")
    monkeypatch.setattr(pq.ParquetFile, "iter_batches", read_slowly)

    def load():
        reading.clear()
        with closing(cf.connect()) as connection, interrupted(kind, when=lambda: reading):
            connection.load("t", tmp_path / "a.parquet", "create")

    load()
    try:
        raise LookupError
    except LookupError:  # as in a program that loads the file when a first attempt has failed
        load()


def test_an_error_while_the_exception_is_handled_is_its_own(proxied, proxy):
    cursor = proxied(autocommit=True, timeout=60).cursor()
    with interrupted(TimeoutError, when=sent(proxy, SLOW)):
        try:
            cursor.execute(SLOW)
        except TimeoutError:
            with pytest.raises(cf.ProgrammingError):
                cursor.execute("SELEKT")
            raise


@pytest.mark.parametrize("kind", EXCEPTIONS)
@pytest.mark.parametrize("arrives", [False, True])
def test_in_a_commit(proxied, proxy, kind, arrives):
    connection, held = proxied(), []

    def hold(request):
        held.append(arrives and request.forward())
        return STALL

    connection.cursor().execute("CREATE TEMP TABLE t AS SELECT 1")
    proxy.once(lambda request: request.sql == "COMMIT", hold)
    with interrupted(kind, when=lambda: held):
        connection.commit()
    with pytest.raises(cf.OperationalError, match="outcome is unknown"):
        connection.rollback()
    tables = connection.cursor().execute("FROM duckdb_tables() WHERE temporary").fetchall()
    assert len(tables) == arrives
