"""What an error claims about a write, when the connection is cut or the endpoint is killed."""

from contextlib import ExitStack, closing

import pyarrow as pa
import pytest
import sqlalchemy as sa

import cloudfetch_dbapi as cf
from cloudfetch_dbapi.sql import DUCKDB
from tests.support import eventually, servers
from tests.support.proxy import RESET, Reply

INSERT = "INSERT INTO t VALUES (1)"


def commit(connection):
    connection.cursor().execute(INSERT)
    connection.commit()


def commit_as_sql(connection):
    connection.cursor().execute(INSERT).execute("/* at last */ commit;")


def commit_in_a_script(connection):
    connection.cursor().execute(f"SELECT ';'; {INSERT}; COMMIT")


def autocommitted(write):
    def run(connection):
        connection.autocommit = True
        write(connection)

    return run


# For each way to store a row: how to do it, and the SQL of the request that stores it.
WRITES = {
    "commit": (commit, "COMMIT"),
    "sql": (commit_as_sql, "commit;"),
    "script": (commit_in_a_script, "COMMIT"),
    "insert": (autocommitted(lambda c: c.cursor().execute(INSERT)), "INSERT"),
    "returning": (autocommitted(lambda c: c.cursor().execute(INSERT + " RETURNING i")), "INSERT"),
    "many": (
        autocommitted(lambda c: c.cursor().executemany("INSERT INTO t VALUES (?)", [[1]])),
        "INSERT",
    ),
    "load": (autocommitted(lambda c: c.load("t", pa.table({"i": [1]}))), "LOAD"),
}


def finish(request):
    """Forward a statement, and return its reply once the endpoint has run it to its end."""
    while b'"SUCCEEDED"' not in (reply := request.forward()).body:
        assert reply.status == 200
    return reply


def running(reply):
    reply["status"] = {"state": "RUNNING"}
    del reply["result"]


def assert_unknown(call, *args):
    with pytest.raises(cf.OperationalError, match="outcome is unknown") as caught:
        call(*args)
    assert caught.value.sqlstate == "08007"
    assert "rolled back" not in str(caught.value)


def assert_rolled_back(call, *args):
    with pytest.raises(cf.OperationalError, match="was rolled back") as caught:
        call(*args)
    assert caught.value.sqlstate == "08006"


def from_request(sql, first, later):
    """Make a proxy rule: `first` answers the request that holds `sql`, and `later` all after it."""
    seen = []

    def rule(request):
        if seen:
            return later(request)
        if sql in (request.sql or ""):
            seen.append(request)
            return first(request)
        return None

    return rule


@pytest.fixture
def cut(proxied):
    """A connection that gives up soon, with an empty table `t`."""
    connection = proxied(retry_timeout=1.5)
    connection.cursor().execute("CREATE TEMP TABLE t (i INT)")
    connection.commit()
    return connection


def rows(connection):
    return connection.cursor().execute("FROM t").fetchall()


class Killable:
    """An endpoint on a database file with an empty table `t`."""

    def __init__(self, stack, folder):
        self._stack = stack
        self._flags = ["--database", folder / "a.duckdb", "--store", folder / "store"]
        self.process = stack.enter_context(servers.serve(*self._flags))
        self.connect(autocommit=True).cursor().execute("CREATE TABLE t (i INT)")

    def connect(self, **options):
        return self._stack.enter_context(closing(cf.connect(self.process.url, **options)))

    def kill(self):
        self.process.popen.kill()
        self.process.popen.wait()

    def restart(self):
        self.kill()
        started = servers.serve(*self._flags, port=self.process.port)
        self.process = self._stack.enter_context(started)


@pytest.fixture
def endpoint(tmp_path):
    with ExitStack() as stack:
        yield Killable(stack, tmp_path)


@pytest.mark.parametrize("write", WRITES)
def test_a_refusal_of_the_retry_says_nothing_of_the_first_try(cut, proxy, write):
    run, sql = WRITES[write]
    proxy.rule = from_request(sql, lambda r: finish(r) and RESET, lambda r: Reply(401))
    assert_unknown(run, cut)
    proxy.rule = lambda request: None
    assert rows(cut) == [(1,)]


@pytest.mark.parametrize(
    ("first", "later", "is_stored"),
    [
        (lambda r: RESET, RESET, False),
        (lambda r: finish(r) and RESET, RESET, True),
        (lambda r: finish(r) and Reply(504), Reply(429), True),
        (lambda r: finish(r) and Reply(200, b"<html>"), RESET, True),
        (lambda r: finish(r) and Reply(200, b"{}"), RESET, True),
        (lambda r: finish(r).edit_json(running), Reply(404), True),
    ],
    ids=["request", "reply", "gateway", "garbled", "empty", "poll"],
)
@pytest.mark.parametrize("then", ["commit", "rollback"])
def test_a_commit_cut_at_any_step_stays_in_doubt(cut, proxy, first, later, is_stored, then):
    proxy.rule = from_request("COMMIT", first, lambda request: later)
    assert_unknown(commit, cut)
    proxy.rule = lambda request: None
    assert_unknown(getattr(cut, then))
    cut.rollback()
    assert rows(cut) == ([(1,)] if is_stored or then == "commit" else [])


def test_new_work_after_a_doubt_commits_as_usual(cut, proxy):
    proxy.rule = from_request("COMMIT", lambda r: finish(r) and RESET, lambda r: Reply(401))
    assert_unknown(commit, cut)
    proxy.rule = lambda request: None
    commit(cut)
    assert rows(cut) == [(1,), (1,)]


def test_a_commit_that_was_refused_is_in_no_doubt(cut, proxy):
    proxy.once(lambda request: request.sql == "COMMIT", lambda request: Reply(401))
    with pytest.raises(cf.OperationalError) as caught:
        commit(cut)
    assert caught.value.sqlstate == "28000"
    cut.rollback()
    assert rows(cut) == []


def test_a_lost_query_is_in_no_doubt(cut, proxy):
    proxy.rule = lambda request: RESET
    with pytest.raises(cf.OperationalError) as caught:
        cut.cursor().execute("SELECT 'INSERT; COMMIT'")
    assert caught.value.sqlstate == "08006"


def test_a_write_that_was_given_up_cannot_arrive_after_the_rollback(cut, proxy):
    proxy.rule = lambda request: RESET if request.sql == INSERT else None
    assert_unknown(cut.cursor().execute, INSERT)
    cut.rollback()
    late = next(request for request in proxy.requests if request.sql == INSERT)
    assert late.forward().status == 400
    assert rows(cut) == []


def test_a_stored_write_whose_rows_fail_is_not_reported_as_failed(cut, proxy):
    def cancelled(request):
        return finish(request).edit_json(lambda reply: reply.update(status={"state": "CANCELED"}))

    proxy.once(lambda request: request.sql, cancelled)
    assert_unknown(WRITES["returning"][0], cut)
    assert rows(cut) == [(1,)]


@pytest.mark.parametrize(
    ("write", "step"),
    [
        ("commit", "sent"),
        ("commit", "durable"),
        ("commit", "polled"),
        ("sql", "durable"),
        ("insert", "durable"),
        ("load", "durable"),
    ],
)
def test_a_restart_during_a_write(endpoint, proxy, write, step):
    def restart(request):
        reply = None if step == "sent" else finish(request)
        endpoint.restart()
        return reply.edit_json(running) if step == "polled" else RESET

    run, sql = WRITES[write]
    connection = endpoint.connect(proxy=proxy.url, retry_timeout=180)
    proxy.once(lambda request: sql in (request.sql or ""), restart)
    assert_unknown(run, connection)
    if connection.autocommit:
        connection.rollback()
    else:
        for call in [connection.rollback, connection.commit, lambda: rows(connection)]:
            assert_unknown(call)
    assert rows(endpoint.connect()) == ([] if step == "sent" else [(1,)])


def test_a_restart_before_the_commit_is_a_rollback(endpoint):
    connection = endpoint.connect(retry_timeout=1.5)
    connection.cursor().execute(INSERT)
    endpoint.kill()
    with pytest.raises(cf.OperationalError, match="cannot reach") as caught:
        connection.commit()
    assert caught.value.sqlstate == "08006"
    endpoint.restart()
    assert_rolled_back(connection.commit)
    assert_rolled_back(connection.commit)
    assert rows(endpoint.connect()) == []


def test_a_restart_during_a_write_in_a_transaction_is_a_rollback(endpoint, proxy):
    connection = endpoint.connect(proxy=proxy.url, retry_timeout=180)
    proxy.once(lambda r: r.sql == INSERT, lambda r: finish(r) and (endpoint.restart() or RESET))
    assert_rolled_back(connection.cursor().execute, INSERT)
    assert_rolled_back(connection.commit)
    assert rows(endpoint.connect()) == []


def test_without_transactions_a_lost_session_undoes_no_write(proxied, proxy):
    def as_spark_does(reply):
        reply["cloudfetch"]["transactions"] = False

    proxy.once(lambda request: True, lambda request: request.forward().edit_json(as_spark_does))
    connection = proxied()
    ended = b'{"sql_state": "08006", "message": "ended; any open transaction was rolled back"}'
    proxy.rule = from_request(INSERT, lambda request: RESET, lambda request: Reply(404, ended))
    assert_unknown(connection.cursor().execute, INSERT)
    with pytest.raises(cf.NotSupportedError, match="stays written"):
        connection.rollback()


def test_an_executemany_that_has_stored_some_batches(endpoint):
    def parameters():
        for i in range(150_000):
            yield [i]
        endpoint.kill()

    connection = endpoint.connect(autocommit=True, retry_timeout=6)
    assert_unknown(connection.cursor().executemany, "INSERT INTO t VALUES (?)", parameters())


def test_sqlalchemy_reports_the_doubt_and_drops_the_connection(linked_endpoint, proxy):
    engine = sa.create_engine(linked_endpoint.url, connect_args={"proxy": proxy.url})
    with pytest.raises(sa.exc.OperationalError) as caught, engine.begin() as connection:
        connection.exec_driver_sql("CREATE TEMP TABLE t (i INT)")
        proxy.rule = from_request("COMMIT", lambda r: finish(r) and RESET, lambda r: Reply(401))
    proxy.rule = lambda request: None
    assert (caught.value.orig.sqlstate, caught.value.connection_invalidated) == ("08007", True)
    with engine.begin() as connection:
        assert connection.exec_driver_sql("SELECT 1").scalar() == 1
    engine.dispose()


def test_sqlalchemy_keeps_its_connection_when_the_endpoint_is_busy():
    with servers.serve("--max-running", "1") as endpoint, closing(cf.connect(endpoint.url)) as busy:
        engine = sa.create_engine(endpoint.url, connect_args={"timeout": 3})
        with engine.connect() as connection:
            connection.exec_driver_sql("CREATE TEMP TABLE t (i INT)")
            endless = busy.submit("SELECT sum(hash(i)) FROM range(1000000000000000) t(i)")
            eventually(lambda: busy.status(endless).percent_done is not None)
            with pytest.raises(sa.exc.OperationalError, match="after its timeout") as caught:
                connection.exec_driver_sql(INSERT)
            assert caught.value.orig.sqlstate == "57014"
            assert not caught.value.connection_invalidated
            busy.cancel(statement_id=endless)
            assert connection.exec_driver_sql("FROM t").all() == []
        engine.dispose()


def test_a_busy_endpoint_gets_no_more_than_the_default_retry_timeout(proxied, proxy):
    cursor = proxied().cursor()
    proxy.once(lambda request: request.sql, lambda request: Reply(429, b"", {"Retry-After": "40"}))
    with pytest.raises(cf.OperationalError, match="HTTP 429"):
        cursor.execute("SELECT 1")


@pytest.mark.parametrize(
    ("reply", "sqlstate"),
    [
        (Reply(429), "53000"),
        (Reply(503, b'{"error_code": "X", "message": "later", "sql_state": "57P03"}'), "57P03"),
        (Reply(500, b'{"message": "broken. SQLSTATE: XX000"}'), "XX000"),
        (Reply(409, b'{"sql_state": "40001"}'), "40001"),
        (Reply(502), "08006"),
    ],
)
def test_a_refusal_keeps_its_sqlstate(cut, proxy, reply, sqlstate):
    proxy.rule = lambda request: reply
    with pytest.raises(cf.DatabaseError) as caught:
        cut.cursor().execute("SELECT 1")
    assert caught.value.sqlstate == sqlstate


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("", "is_undoable"),
        ("(select copy from ads);", "is_undoable"),
        (r"SELECT 'C:\', $a$; DROP x$a$, E'\'; END' -- ; COMMIT", "is_undoable"),
        ("EXPLAIN SELECT CASE WHEN a THEN 1 END", "is_undoable"),
        ("WITH x AS (SELECT 1) INSERT INTO t FROM x", "writes is_undoable"),
        ("EXPLAIN ANALYZE CREATE TABLE u AS FROM t", "writes is_undoable"),
        (r"SELECT 'C:\'; DELETE FROM t WHERE s = ''", "writes is_undoable"),
        ("COPY t TO 'a.csv'", "writes"),
        ("EXECUTE prepared", "writes"),
        ("begin; update t set i = 1; end", "writes begins commits ends_transaction"),
        ("-- why\nabort", "is_undoable ends_transaction"),
    ],
)
def test_the_effects_of_sql(sql, expected):
    assert [
        name for name, holds in vars(DUCKDB.effects_of(sql)).items() if holds
    ] == expected.split()
