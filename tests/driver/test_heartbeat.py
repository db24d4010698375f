"""Which connections have a heartbeat, how they share it, and what it does after a fault."""

import asyncio
import json
import threading
import time

import pytest

import cloudfetch_dbapi as cf
from cloudfetch_dbapi import aio
from cloudfetch_dbapi._util import tokens
from cloudfetch_dbapi.backends.statement_api import heartbeat, leases
from tests.support import eventually, servers
from tests.support.listing import sessions
from tests.support.proxy import RESET, Reply


@pytest.fixture(scope="module")
def url():
    with servers.serve_in_process() as url:
        yield url


@pytest.fixture(scope="module")
def hasty_url():
    """An endpoint with a short lease, for the tests that wait for beats or pauses."""
    with servers.serve_in_process(lease=1.2) as url:
        yield url


def threads():
    return {thread for thread in threading.enumerate() if thread.name == "cloudfetch-heartbeat"}


def without_token(url):
    return url.replace(f"token:{servers.TOKEN}@", "")


def is_connect(request):
    return request.url.endswith("/sessions")


def test_connections_share_one_until_the_last_closes(url, proxy):
    async def use_a_third():
        async with await aio.connect(url, proxy=proxy.url) as third:
            await third.execute("SELECT 1")

    before = threads()
    first = cf.connect(url, proxy=proxy.url)
    with cf.connect(url, proxy=proxy.url) as second:
        first.close()
        asyncio.run(use_a_third())
        assert second.execute("SELECT 1").fetchall() == [(1,)]
        eventually(lambda: len(proxy.held) == len(threads() - before) == 1)
    eventually(lambda: not proxy.held and threads() <= before)
    with cf.connect(url, proxy=proxy.url):
        eventually(lambda: proxy.held)
    leases = [json.loads(r.body)["cloudfetch"]["lease_id"] for r in proxy.requests if is_connect(r)]
    # The old lease may have a session whose close was lost, so it is not used again.
    assert leases[0] == leases[1] == leases[2] != leases[3]
    assert {request.url.rpartition("/")[2] for request in proxy.heartbeats} == set(leases)


def test_there_is_none_when_embedded_or_not_announced(url, proxy):
    def hide(reply):
        reply["cloudfetch"]["features"].remove("leases")

    proxy.once(is_connect, lambda request: request.forward().edit_json(hide))
    before = threads()
    with cf.connect(), cf.connect(url, proxy=proxy.url):
        assert threads() <= before
    assert not proxy.heartbeats


def test_a_warehouse_is_sent_nothing_about_leases(url, proxy):
    cf.connect(url, proxy=proxy.url, http_path="/sql/1.0/warehouses/abc").close()
    assert json.loads(proxy.requests[0].body) == {"warehouse_id": "abc"}
    assert "Cloudfetch-Node" not in proxy.requests[0].headers
    assert not proxy.heartbeats


def test_far_from_the_endpoint_a_spare_socket_opens_beside_the_first(url, proxy, monkeypatch):
    def hold_back_until_both_are_here(request):
        eventually(lambda: len(proxy.requests) >= 2)
        if is_connect(request):
            eventually(lambda: "cloudfetch-socket" not in {t.name for t in threading.enumerate()})

    monkeypatch.setattr(leases, "is_loopback", lambda host: False)
    proxy.rule = hold_back_until_both_are_here
    with cf.connect(url, proxy=proxy.url) as connection:
        assert connection.execute("SELECT 1").fetchall() == [(1,)]
        eventually(lambda: proxy.held)
        assert proxy.connections == 1  # besides the heartbeat's, so the statement opened none


def test_a_connect_that_is_sent_again_opens_one_session(url, proxy):
    before = set(sessions(url))
    proxy.once(is_connect, lambda request: request.forward() and RESET, times=2)
    with cf.connect(url, proxy=proxy.url) as connection:
        assert set(sessions(url)) - before == {connection.session_id}


def test_a_request_is_replaced_before_the_endpoint_would_end_it(hasty_url, proxy, monkeypatch):
    monkeypatch.setattr(heartbeat, "_REQUEST_LIFE", 0.05)
    before = threads()
    with cf.connect(hasty_url, proxy=proxy.url):
        eventually(lambda: len(proxy.heartbeats) >= 3)
        monkeypatch.undo()
        eventually(lambda: len(proxy.held) == len(threads() - before) == 1)


def test_a_refused_token_is_replaced(url, proxy):
    given = iter([servers.TOKEN, "the-second-token"])
    proxy.heartbeat_rule = lambda request: Reply(401) if len(proxy.heartbeats) == 1 else RESET
    with cf.connect(without_token(url), proxy=proxy.url, token=lambda: next(given, servers.TOKEN)):
        eventually(lambda: len(proxy.heartbeats) > 1)
    assert proxy.heartbeats[1].headers["Authorization"] == "Bearer the-second-token"


def test_the_token_function_is_left_alone_while_the_token_works(url, proxy, monkeypatch):
    callers = set()

    def token():
        callers.add(threading.current_thread())
        return servers.TOKEN

    monkeypatch.setattr(tokens, "_REUSE_SECONDS", 0)
    with cf.connect(without_token(url), proxy=proxy.url, token=token):
        eventually(lambda: proxy.cut_heartbeats() or len(proxy.heartbeats) > 1)
    assert callers == {threading.current_thread()}


def test_a_sibling_with_no_new_token_does_not_hold_up_one_that_has(url, proxy):
    def carries_the_new_one(request):
        return request.headers["Authorization"] == "Bearer the-second-token"

    given = iter([servers.TOKEN, "the-second-token"])
    with (
        cf.connect(without_token(url), proxy=proxy.url, token=lambda: next(given, servers.TOKEN)),
        cf.connect(url, proxy=proxy.url),
    ):
        eventually(lambda: proxy.held)
        proxy.heartbeat_rule = lambda request: RESET if carries_the_new_one(request) else Reply(401)
        proxy.cut_heartbeats()
        eventually(lambda: any(map(carries_the_new_one, proxy.heartbeats)), 10)


@pytest.mark.slow
@pytest.mark.parametrize("fault", [RESET, Reply(200), Reply(404), Reply(503)])
def test_a_lasting_fault_brings_no_storm(hasty_url, proxy, fault):
    proxy.heartbeat_rule = lambda request: fault
    began = time.monotonic()
    with cf.connect(hasty_url, proxy=proxy.url, autocommit=True) as connection:
        eventually(lambda: connection.execute("SELECT 1") and len(proxy.heartbeats) >= 8)
        # In each twelfth of the lease, one try after a pause and one for a statement, at most.
        assert len(proxy.heartbeats) <= 3 + 2 * (time.monotonic() - began) / 0.1
        proxy.heartbeat_rule = lambda request: None
        eventually(lambda: proxy.held)
