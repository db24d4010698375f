import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, nullcontext, suppress
from urllib.parse import urlencode

import pytest

import cloudfetch_dbapi as cf
from tests.conftest import LINKED
from tests.support import eventually
from tests.support.big import BIG, COMPLETE, ENDLESS
from tests.support.servers import serve_in_process

HUGE = "SELECT i, md5(i::VARCHAR) FROM range(10000000000) t(i)"


@pytest.fixture(params=["embedded", "served"])
def url(request):
    embedded = nullcontext(f"cloudfetch:///:memory:{uuid.uuid4().hex}?{urlencode(LINKED)}")
    database = serve_in_process(**LINKED) if request.param == "served" else embedded
    with database as url, cf.connect(url, autocommit=True) as holder:
        holder.cursor().execute("CREATE TABLE t (i INT PRIMARY KEY)")
        yield url


@pytest.fixture
def connection(url):
    with closing(cf.connect(url)) as connection:
        yield connection


def stored(url):
    with cf.connect(url) as connection:
        return [i for (i,) in connection.cursor().execute("FROM t ORDER BY i")]


def test_a_write_is_seen_only_after_its_commit(url, connection, cursor):
    cursor.execute("INSERT INTO t VALUES (1)")
    assert stored(url) == []
    connection.commit()
    cursor.execute("INSERT INTO t VALUES (2)")
    connection.rollback()
    cursor.execute("INSERT INTO t VALUES (3)")
    connection.close()
    assert stored(url) == [1]


def test_a_with_block_commits_unless_it_raises(url):
    with cf.connect(url) as connection:
        connection.cursor().execute("INSERT INTO t VALUES (1)")
    with suppress(KeyError), cf.connect(url) as connection:
        connection.cursor().execute("INSERT INTO t VALUES (2)")
        raise KeyError
    assert connection.closed
    assert stored(url) == [1]


def test_turning_autocommit_on_commits(url, connection, cursor):
    cursor.execute("INSERT INTO t VALUES (1)")
    connection.autocommit = True
    cursor.execute("INSERT INTO t VALUES (2)")
    assert stored(url) == [1, 2]


@pytest.mark.parametrize("bad", ["INSERT INTO t VALUES (1)", "FROM absent", "SELECT 'a'::INT", "X"])
def test_after_a_failure_commit_stores_the_row_or_raises(url, connection, cursor, bad):
    cursor.execute("INSERT INTO t VALUES (1)")
    with pytest.raises(cf.DatabaseError):
        cursor.execute(bad)
    try:
        connection.commit()
    except cf.InternalError as error:
        assert "rolled back" in str(error)
        assert stored(url) == []
    else:
        assert stored(url) == [1]


def test_a_result_is_whole_after_a_commit_in_its_middle(connection, cursor):
    rows = cursor.execute(BIG).fetchmany(10)
    connection.commit()
    assert rows + cursor.fetchall() == COMPLETE


def test_closing_a_running_query_spares_the_transaction(url, connection, cursor):
    cursor.execute("INSERT INTO t VALUES (1)")
    cursor.execute(HUGE).fetchone()
    assert cursor.rowcount == -1
    cursor.close()
    connection.commit()
    assert stored(url) == [1]


def test_a_query_that_fails_late_raises_from_the_fetch(cursor):
    cursor.execute("SELECT if(i < 3000000, i, error('late')) FROM range(4000000) t(i)")
    for _ in range(2):
        with pytest.raises(cf.DatabaseError):
            cursor.fetchall_arrow()


def test_begin_and_an_idle_commit_cost_no_request(proxied, proxy):
    connection = proxied()
    proxy.requests.clear()
    connection.commit()
    connection.rollback()
    connection.cursor().execute("CREATE TEMP TABLE t (i INT)")
    connection.commit()
    connection.commit()
    assert [request.sql for request in proxy.requests] == ["CREATE TEMP TABLE t (i INT)", "COMMIT"]


@pytest.mark.parametrize("through", ["cursor", "connection", "another connection"])
def test_a_second_thread_cancels(url, connection, cursor, through):
    with ThreadPoolExecutor() as pool, cf.connect(url) as other:
        cancel = {
            "cursor": cursor.cancel,
            "connection": connection.cancel,
            "another connection": lambda: other.cancel(connection.session_id),
        }[through]
        running = pool.submit(cursor.execute, ENDLESS)
        eventually(lambda: cancel() or running.done())
    with pytest.raises(cf.OperationalError, match="cancelled"):
        running.result()
    connection.rollback()
    assert cursor.execute("SELECT 1").fetchall() == [(1,)]


@pytest.mark.parametrize("through", ["cursor", "connection"])
def test_a_cancel_between_the_requests_of_executemany_is_not_lost(connection, cursor, through):
    def rows():
        yield from ((i,) for i in range(150_000))
        (cursor if through == "cursor" else connection).cancel()

    with pytest.raises(cf.OperationalError, match="cancelled"):
        cursor.executemany("INSERT INTO t VALUES (?)", rows())
    assert cursor.execute("SELECT count(*) FROM t").fetchone() == (100_000,)


def test_a_cancelled_result_does_not_look_finished(cursor):
    cursor.execute(BIG).fetchone()
    cursor.cancel()
    with pytest.raises(cf.OperationalError, match="cancelled"):
        cursor.fetchone()


def test_timeout_stops_the_engine(url):
    with cf.connect(url, timeout=0.3, autocommit=True) as connection:
        with pytest.raises(cf.OperationalError, match="timeout of 0.3 s"):
            connection.cursor().execute(ENDLESS)
        assert stored(url) == []


def test_threads_share_a_connection(connection):
    start = threading.Barrier(4)

    def work(n):
        start.wait()
        cursor = connection.cursor()
        return [cursor.execute("SELECT ?", [n + i]).fetchone()[0] for i in range(10)]

    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(work, range(0, 40, 10)))
    assert [value for answer in answers for value in answer] == list(range(40))
