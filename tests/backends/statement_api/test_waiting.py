"""A warehouse that is unavailable for minutes, and one whose sessions expire."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import sqlalchemy as sa

from cloudfetch_dbapi import OperationalError
from cloudfetch_dbapi._util.cancel import CancelToken
from cloudfetch_dbapi.backends.statement_api import databricks
from cloudfetch_dbapi.net import retry
from tests.backends.statement_api.warehouse import EVERYTHING, TOKEN, as_json, in_state, json_reply
from tests.support import eventually
from tests.support.databricks import HTTP_PATH
from tests.support.proxy import RESET, Reply

WRITE = "INSERT INTO t VALUES (1)"
COME_BACK = Reply(503, b"", {"Retry-After": "30"})


@pytest.fixture
def clock(monkeypatch):
    """The time of the retries, which passes only as they sleep."""
    clock = SimpleNamespace(now=0.0)

    def sleep(cancel, seconds):
        clock.now += seconds

    monkeypatch.setattr(retry, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(CancelToken, "sleep", sleep)
    return clock


@pytest.mark.parametrize("route", ["/sessions", "/statements", "/s1"])
def test_it_outlasts_five_minutes_and_a_fault_after_them(warehouse, clock, route):
    warehouse.states.insert(0, in_state("PENDING"))
    warehouse.fail_first(f"{route}$", *[COME_BACK] * 10, *[RESET] * (route != "/statements"))
    with warehouse.connect() as connection:
        connection.cursor().execute(WRITE)
    assert 300 < clock.now < 360
    assert len(warehouse.ran) == 1


@pytest.mark.parametrize(
    ("fault", "options", "limit"),
    [
        (COME_BACK, {}, 900),
        (Reply(429, b"", {"Retry-After": "30"}), {}, 900),
        (COME_BACK, {"retry_timeout": 100}, 100),
        (COME_BACK, {"retry_timeout": "1h"}, 3600),
        (Reply(503, b"", {"Retry-After": "1"}), {"retry_timeout": 30}, 30),
        (Reply(503), {}, 30),
    ],
)
def test_when_it_gives_up(warehouse, clock, fault, options, limit):
    with warehouse.connect(**options) as connection:
        warehouse.fault = lambda request: fault
        with pytest.raises(OperationalError, match="gave up"):
            connection.cursor().execute("SELECT 1")
    assert max(limit - 35, limit / 2) < clock.now < limit


def test_the_clock_starts_at_the_first_fault(warehouse, cursor, clock):
    def slow_to_fail(request):
        clock.now += 60
        warehouse.fault = lambda request: None
        return Reply(503)

    warehouse.fault = slow_to_fail
    assert cursor.execute("SELECT 1").fetchall() == [(1,)]


@pytest.mark.parametrize(
    ("sql", "route", "sqlstate"),
    [
        ("SELECT 1", "/statements", "57014"),
        ("SELECT 1", "/s1", "57014"),
        (WRITE, "/statements", "57014"),
        (WRITE, "/s1", "08007"),
    ],
)
def test_a_cancel_ends_the_wait(warehouse, cursor, monkeypatch, sql, route, sqlstate):
    monkeypatch.setattr(databricks, "_WRITE_GRACE", 0.2)
    warehouse.states = [in_state("RUNNING")]
    warehouse.fault = lambda request: COME_BACK if route in request.url else None
    with ThreadPoolExecutor() as pool:
        running = pool.submit(cursor.execute, sql)
        eventually(lambda: any(route in request.url for request in warehouse.requests))
        cursor.cancel()
        with pytest.raises(OperationalError, match="cancelled") as caught:
            running.result(timeout=25)
    assert caught.value.sqlstate == sqlstate


def test_a_timeout_ends_the_wait(warehouse):
    with warehouse.connect(timeout=0.2) as connection:
        warehouse.fault = lambda request: COME_BACK
        with pytest.raises(OperationalError, match="timeout of 0.2 s"):
            connection.cursor().execute("SELECT 1")


@pytest.mark.parametrize(
    "failure",
    [
        json_reply({"error_code": "NOT_FOUND", "message": "The handle is gone."}, 404),
        json_reply({"message": "Token is expired"}, 403),
        json_reply(in_state("FAILED", sql_state="HY000")),
    ],
)
def test_any_failed_ping_replaces_the_connection(warehouse, failure):
    warehouse.allow(*EVERYTHING)
    columns = {"catalog": "STRING", "namespace": "STRING"}
    warehouse.states = [as_json(columns, [["main", "default"]])]
    url = f"cloudfetch_spark://token:{TOKEN}@127.0.0.1:{warehouse.server_port}"
    engine = sa.create_engine(f"{url}?http_path={HTTP_PATH}", pool_pre_ping=True)
    engine.connect().close()

    def opened():
        return len(warehouse.seen("POST", "/sessions"))

    warehouse.fault = lambda request: failure if request.sql and opened() == 1 else None
    with engine.connect() as connection:
        assert connection.scalar(sa.text("SELECT catalog")) == "main"
    assert opened() == 2
    engine.dispose()
