"""Running a statement on a server with no extensions: once, and to a known end."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import cloudfetch_dbapi
from cloudfetch_dbapi import InterfaceError, NotSupportedError, OperationalError
from tests.backends.statement_api.warehouse import as_json, in_state, json_reply
from tests.support import eventually
from tests.support.databricks import standard_only
from tests.support.proxy import RESET, STALL, Reply
from tests.support.signals import EXCEPTIONS, interrupted

WRITE = "INSERT INTO t VALUES (1)"
STARTING = json_reply({"error_code": "TEMPORARILY_UNAVAILABLE", "message": "starting"}, 503)
CHANGED = as_json({"num_affected_rows": "BIGINT"}, [["7"]])


def cancels(warehouse):
    return warehouse.seen("POST", "/cancel$")


def test_it_waits_for_a_warehouse_to_start(warehouse):
    warehouse.fail_first("/sessions", STARTING, STARTING)
    warehouse.states[:0] = [in_state("PENDING")] * 4 + [in_state("RUNNING")]
    with warehouse.connect() as connection:
        warehouse.fail_first("/statements/s1", RESET, Reply(502))
        assert connection.cursor().execute("SELECT 1").fetchall() == [(1,)]
    assert len(warehouse.ran) == 1


@pytest.mark.parametrize("sql", ["SELECT 1", WRITE])
@pytest.mark.parametrize(
    "fault", [RESET, Reply(500), Reply(502), Reply(504), Reply(200, b'{"status":1}', cut_at=3)]
)
def test_a_statement_that_may_have_run_is_not_sent_again(warehouse, cursor, sql, fault):
    warehouse.fail_first("/statements$", fault)
    with pytest.raises(OperationalError, match="may have run"):
        cursor.execute(sql)
    assert len(warehouse.submitted) == 1
    assert cursor.execute("SELECT 1").fetchall() == [(1,)]


@pytest.mark.parametrize("refusal", [Reply(429), STARTING, Reply(503, b"", {"Retry-After": "0"})])
def test_a_statement_that_was_put_off_is_sent_again(warehouse, cursor, refusal):
    warehouse.fail_first("/statements$", refusal)
    cursor.execute(WRITE)
    assert len(warehouse.submitted) == 2


def test_a_bare_503_repeats_only_a_read(warehouse, cursor):
    warehouse.fail_first("/statements$", Reply(503), Reply(503))
    with pytest.raises(OperationalError, match="may have run"):
        cursor.execute(WRITE)
    assert cursor.execute("SELECT 1").fetchall() == [(1,)]
    assert len(warehouse.submitted) == 3


def test_a_write_whose_reply_is_lost_happens_once(served, proxy):
    def lose_reply(request):
        standard_only(request)
        return (request.forward() and RESET) if request.sql == WRITE else None

    proxy.rule = lose_reply
    with cloudfetch_dbapi.connect(served.url, proxy=proxy.url) as connection:
        cursor = connection.cursor().execute("CREATE TEMP TABLE t (a INT)")
        with pytest.raises(OperationalError, match="may have run"):
            cursor.execute(WRITE)
        assert cursor.execute("FROM t").fetchall() == [(1,)]


def test_rowcount_is_the_rows_that_a_write_changed(warehouse, cursor):
    warehouse.states = [CHANGED]
    assert cursor.execute("DELETE FROM t").rowcount == 7
    assert cursor.fetchall() == [(7,)]
    assert cursor.execute("SELECT 7 AS num_affected_rows").rowcount == 1


def test_a_write_whose_count_is_out_of_reach_has_still_succeeded(warehouse, cursor):
    warehouse.serve_links(1, rows=1)
    warehouse.states[0]["manifest"]["schema"] = CHANGED["manifest"]["schema"]
    warehouse.fault = lambda request: Reply(404) if "/store/" in request.url else None
    assert cursor.execute(WRITE).rowcount == -1


@pytest.mark.parametrize("sql", ["SELECT 1", WRITE])
def test_cancel_from_another_thread(warehouse, cursor, sql):
    warehouse.states = [in_state("RUNNING")]
    with ThreadPoolExecutor() as pool:
        running = pool.submit(cursor.execute, sql)
        eventually(lambda: warehouse.seen("GET", "/s1"))
        cursor.cancel()
        warehouse.states = [in_state("CANCELED")]
        with pytest.raises(OperationalError, match="cancelled"):
            running.result()
    assert cancels(warehouse)


def test_a_cancel_that_comes_before_the_id_is_sent_after_it(warehouse, cursor):
    warehouse.states = [in_state("RUNNING")]
    warehouse.fault = lambda request: cursor.cancel() if request.sql else None
    with pytest.raises(OperationalError, match="cancelled"):
        cursor.execute("SELECT 1")
    assert cancels(warehouse)


@pytest.mark.parametrize("kind", EXCEPTIONS)
def test_a_query_that_is_interrupted_before_it_has_an_id_is_cancelled(warehouse, cursor, kind):
    warehouse.states, may_reply = [in_state("RUNNING")], threading.Event()

    def hold(request):
        may_reply.wait(30)

    warehouse.fault = hold
    with interrupted(kind, when=lambda: warehouse.submitted):
        cursor.execute("SELECT 1")
    cursor.close()
    may_reply.set()
    cursor.connection.close()
    assert cancels(warehouse)


def test_closing_the_connection_ends_the_wait_for_an_id(warehouse, cursor):
    warehouse.fault = lambda request: STALL
    with ThreadPoolExecutor() as pool:
        running = pool.submit(cursor.execute, "SELECT 1")
        eventually(lambda: warehouse.submitted)
        cursor.connection.close()
        with pytest.raises(InterfaceError, match="closed"):
            running.result(timeout=10)


def test_a_timeout_stops_a_query_on_a_real_engine(served, proxy):
    with cloudfetch_dbapi.connect(served.url, proxy=proxy.url, timeout=0.2) as connection:
        with pytest.raises(OperationalError, match="timeout of 0.2 s"):
            connection.cursor().execute("SELECT sum(hash(i)) FROM range(1e12::BIGINT) t(i)")
        eventually(lambda: "state=CANCELED" in served.log)


def test_a_write_that_outruns_its_cancel_has_succeeded(warehouse):
    running, warehouse.states = json_reply(in_state("RUNNING")), [CHANGED]
    with warehouse.connect(timeout=0.2) as connection:
        warehouse.fault = lambda request: None if cancels(warehouse) else running
        assert connection.cursor().execute(WRITE).fetchall() == [(7,)]


def test_closing_the_connection_ends_a_wait(warehouse, cursor):
    warehouse.states = [in_state("PENDING")]
    with ThreadPoolExecutor() as pool:
        running = pool.submit(cursor.execute, "SELECT 1")
        eventually(lambda: warehouse.seen("GET", "/s1"))
        cursor.connection.close()
        with pytest.raises(InterfaceError, match="closed"):
            running.result()
    assert cancels(warehouse)


@pytest.mark.parametrize(
    ("reply", "kind", "message"),
    [
        (in_state("CLOSED"), OperationalError, "expired"),
        (in_state("FAILED", sql_state="22012"), cloudfetch_dbapi.DataError, "failed"),
        (in_state("FAILED", error={"error_code": "IO_ERROR"}), OperationalError, "failed"),
        ({"statement_id": "s1"}, OperationalError, "lacks 'status'"),
        ({"statement_id": "s1", "status": []}, OperationalError, "wrong shape"),
    ],
)
def test_failures(warehouse, cursor, reply, kind, message):
    warehouse.states = [reply]
    with pytest.raises(kind, match=message):
        cursor.execute("SELECT 1")


@pytest.mark.parametrize(
    ("flag", "kind", "message"),
    [
        ("truncated", OperationalError, "truncated"),
        ("is_volume_operation", NotSupportedError, "move the file"),
    ],
)
def test_a_success_that_is_not_the_whole_story(warehouse, cursor, flag, kind, message):
    warehouse.states[0]["manifest"][flag] = True
    with pytest.raises(kind, match=message):
        cursor.execute("SELECT 1")


@pytest.mark.parametrize("reply", [as_json({"a": "INT"}, [["1"]]), as_json({"a": "INT"}, [])])
def test_closed_with_the_result_is_success(warehouse, cursor, reply):
    warehouse.states = [reply | in_state("CLOSED")]
    assert len(cursor.execute("SELECT a").fetchall()) == reply["manifest"]["total_row_count"]


def test_closed_without_the_rows_is_no_empty_result(warehouse, cursor):
    warehouse.states = [as_json({"a": "INT"}, [["1"]]) | in_state("CLOSED") | {"result": {}}]
    with pytest.raises(OperationalError, match="expired"):
        cursor.execute("SELECT a")


@pytest.mark.parametrize(
    ("report", "count"), [(CHANGED, 7), (CHANGED | {"result": {}}, -1), ({}, -1)]
)
def test_a_write_that_is_closed_has_succeeded(warehouse, cursor, report, count):
    warehouse.states = [in_state("PENDING"), report | in_state("CLOSED")]
    assert cursor.execute(WRITE).rowcount == count
    assert cursor.executemany("DELETE FROM t WHERE a = ?", [[1], [2]]).rowcount == max(
        2 * count, -1
    )


def test_a_kept_result_is_not_released_and_can_be_attached(warehouse, cursor):
    rows = warehouse.serve_links(3)
    statement_id = cursor.execute("SELECT i", keep=True).statement_id
    cursor.close()
    with cursor.connection.attach(statement_id) as attached:
        assert attached.fetchall() == rows
    assert [request["disposition"] for request in warehouse.submitted] == ["EXTERNAL_LINKS"]
    assert not warehouse.seen("DELETE", "")


def test_another_session_cannot_be_cancelled(cursor):
    with pytest.raises(NotSupportedError, match="cancel"):
        cursor.connection.cancel("session-2")
