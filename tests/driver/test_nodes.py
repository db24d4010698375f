"""The driver's part in routing: its header and ids, and its retries behind a balancer."""

import json
import pickle
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from urllib.parse import urlsplit

import pyarrow as pa
import pytest

import cloudfetch_dbapi as cf
from tests.conftest import LINKED
from tests.support import cli, eventually, servers
from tests.support.big import BIG, COMPLETE, ENDLESS
from tests.support.listing import sessions
from tests.support.proxy import RESET, Reply

HEADER = "Cloudfetch-Node"


@pytest.fixture(scope="module")
def nodes():
    """The URLs of two nodes. They share nothing, so a request to the wrong one fails."""
    with ExitStack() as stack:
        serve = partial(servers.serve_in_process, lease=6, **LINKED)
        yield {node: stack.enter_context(serve(node=node)) for node in (1, 26)}


class Balancer:
    """A rule for the proxy that routes by the header. New sessions go to the node `chosen`."""

    def __init__(self, nodes, proxy):
        self.nodes, self.chosen = nodes, 1
        self.url = f"{nodes[1]}?proxy={proxy.url}&autocommit=true"
        proxy.rule = self.route
        proxy.heartbeat_rule = self.redirect_heartbeat

    def route(self, request, node=None):
        wanted = request.headers[HEADER]
        node = node or (self.chosen if wanted == "any" else int(wanted))
        return replace(request, url=self._url(request, node)).forward()

    def redirect_heartbeat(self, request):
        request.url = self._url(request, int(request.headers[HEADER]))

    def connect(self, node):
        self.chosen = node
        return cf.connect(self.url)

    def _url(self, request, node):
        return urlsplit(request.url)._replace(netloc=self.nodes[node].partition("@")[2]).geturl()


@pytest.fixture
def balancer(nodes, proxy):
    return Balancer(nodes, proxy)


def test_every_request_of_a_session_names_its_node(balancer, proxy):
    with balancer.connect(26) as connection:
        connection.load("t", pa.table({"i": range(100_000)}), mode="replace")
        cursor = connection.execute("FROM t ORDER BY i")
        assert cursor.fetchall() == COMPLETE
        assert connection.session_id[:4] == cursor.statement_id[:4] == "001a"
        partitions = pickle.loads(pickle.dumps(connection.execute(BIG).partitions()))
    assert sum(partition.read().num_rows for partition in partitions) == len(COMPLETE)
    first, *others = [request.headers[HEADER] for request in proxy.requests + proxy.heartbeats]
    assert (first, set(others)) == ("any", {"26"})
    assert {request.method for request in proxy.requests if request.is_store} == {"GET", "PUT"}


def test_another_node_s_ids_are_found(balancer, nodes, proxy):
    with balancer.connect(26) as owner, balancer.connect(1) as other:
        assert other.attach(owner.submit(BIG)).fetchall() == COMPLETE
        endless = owner.submit(ENDLESS)
        assert other.status(endless).state == "RUNNING"
        other.cancel(statement_id=endless)
        eventually(lambda: other.status(endless).state == "CANCELED")
        other.cancel(owner.session_id)
        assert proxy.requests[-1].headers[HEADER] == "26"
        eventually(lambda: {each.headers[HEADER] for each in proxy.heartbeats} == {"1", "26"})


def test_the_sessions_command_finds_a_node(balancer, nodes, proxy):
    with balancer.connect(26) as connection:
        words, session = ["sessions", "--url", balancer.url], connection.session_id
        listed = cli.succeed(*words, "--node", 26).out
        assert session in listed and listed.endswith("on node 26)\n")
        cli.succeed(*words, "--end", session)
        assert session not in sessions(nodes[26])
    proxy.rule = lambda request: balancer.route(request, 1)
    assert "node 1 answered in place of node 26" in cli.fail(*words, "--node", 26)


def test_a_submitted_write_does_not_run_again_on_another_node(balancer, proxy):
    with balancer.connect(1) as first, balancer.connect(26) as backup:
        for connection in (first, backup):
            connection.execute("CREATE TABLE once (i INTEGER)")
        tries = iter([lambda request: balancer.route(request) and Reply(502)])
        proxy.rule = lambda r: next(tries, lambda request: balancer.route(request, 26))(r)
        with pytest.raises(cf.OperationalError) as raised:
            first.submit("INSERT INTO once VALUES (1)")
        proxy.rule = balancer.route
        assert raised.value.sqlstate == "08007"
        eventually(lambda: first.execute("FROM once").fetchall() == [(1,)])
        assert backup.execute("FROM once").fetchall() == []


def test_a_connect_goes_on_after_a_node_refuses_it(balancer, proxy):
    refusal = {"error_code": "TEMPORARILY_UNAVAILABLE", "message": "stopping", "sql_state": "08006"}
    refusals = [Reply(503, json.dumps(refusal).encode(), {"retry-after": 0}), Reply(503)]
    proxy.rule = lambda request: refusals.pop() if refusals else balancer.route(request)
    with balancer.connect(26) as connection:
        assert connection.execute("SELECT 1").fetchall() == [(1,)]
    assert [request.headers[HEADER] for request in proxy.requests[:4]] == [*["any"] * 3, "26"]


@pytest.mark.slow
def test_a_connect_that_is_sent_again_elsewhere_leaves_no_session(balancer, nodes, proxy):
    with balancer.connect(1) as sibling:
        tries = iter([lambda request: balancer.route(request, 1) and RESET])
        proxy.rule = lambda request: next(tries, balancer.route)(request)
        with balancer.connect(26) as connection:
            eventually(lambda: list(sessions(nodes[1])) == [sibling.session_id])
            assert connection.execute("SELECT 1").fetchall() == [(1,)]
