"""Opening, listing and ending sessions, draining, nodes, and requests with only a grant."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from cloudfetch_dbapi.endpoint.api import routes
from tests.support import eventually
from tests.support.big import BIG, ENDLESS

pytestmark = pytest.mark.slow

REQUEST = "a" * 32


def hold(monkeypatch, owner, name):
    """Make a method wait for an event. Return the event, and a list of the calls so far."""
    method, go, calls = getattr(owner, name), threading.Event(), []

    def held(*arguments, **options):
        calls.append(arguments)
        go.wait(30)
        return method(*arguments, **options)

    monkeypatch.setattr(owner, name, held)
    return go, calls


def test_parallel_connects_keep_to_the_limit_and_a_resent_one_takes_no_place(start, monkeypatch):
    endpoint = start(max_sessions=2)
    with pytest.raises(endpoint.Refused, match="absent"):
        endpoint.call("POST", "/sessions", {"catalog": "absent"})
    go, connects = hold(monkeypatch, endpoint.tenant.engine, "connect")
    with ThreadPoolExecutor(12) as pool:
        copies = [pool.submit(endpoint.open, request_id=REQUEST) for _ in range(3)]
        eventually(lambda: connects)
        others = [pool.submit(endpoint.open) for _ in range(9)]
        eventually(lambda: sum(each.done() for each in others) == 8)
        go.set()
    assert sum("limit of 2 sessions" in str(each.exception()) for each in others) == 8
    assert {each.result() for each in copies} == {endpoint.open(request_id=REQUEST)}
    assert len(connects) == len(endpoint.sessions()) == 2
    endpoint.call("DELETE", f"/sessions/{REQUEST}")
    assert len(endpoint.sessions()) == 1


@pytest.mark.parametrize("log_sql", [False, True])
def test_sessions_and_submitted_statements_are_listed_and_ended(start, log_sql):
    endpoint = start(log_sql=log_sql)
    session = endpoint.open(client="report.py")
    paused = endpoint.start(session, "FROM range(1000000000000)", "paused")
    submitted = endpoint.start(None, ENDLESS, "running", keep=True, submitted_by=session)
    own, alone = endpoint.sessions().values()
    wanted = {"tenant": "default", "client": "report.py", "address": "127.0.0.1"}
    assert own.items() >= (wanted | {"session_id": session, "state": "paused"}).items()
    assert alone.items() >= (wanted | {"state": "submitted"}).items()
    assert own["statements"][0]["rows"] > 0
    assert alone["statements"][0].get("sql") == (ENDLESS if log_sql else None)
    for each in (own, alone):
        endpoint.call("POST", f"/sessions/{each['session_id']}/end")
    assert "an operator ended it" in endpoint.outcome(submitted)["error"]["message"]
    with pytest.raises(endpoint.Refused, match="08006.*an operator ended it"):
        endpoint.call("GET", f"/statements/{paused}/result/links")
    with pytest.raises(endpoint.Refused, match="08006.*an operator ended it"):
        endpoint.start(None, "SELECT 1", submitted_by=session)
    eventually(lambda: not endpoint.sessions() and not endpoint.files())


def test_draining_spares_reads_and_transactions_alone(start):
    endpoint = start()
    idle, writer, reader = (endpoint.open() for _ in range(3))
    endpoint.run(idle, "SELECT 1")
    assert not endpoint.tenant.is_busy
    endpoint.run(writer, "CREATE TABLE t (i INT)", autocommit=False)
    unread = endpoint.start(reader, BIG, wait=30)
    endpoint.tenant.drain()
    for refused in (endpoint.open, lambda: endpoint.start(None, "SELECT 1")):
        with pytest.raises(endpoint.Refused, match="503.*stopping"):
            refused()
    with pytest.raises(endpoint.Refused, match="08006.*stopping"):
        endpoint.run(idle, "SELECT 1")
    endpoint.run(writer, "INSERT INTO t VALUES (1)")
    endpoint.run(writer, "COMMIT")
    assert endpoint.run(reader, "FROM t") == [1]
    assert endpoint.tenant.is_busy
    endpoint.call("DELETE", f"/statements/{unread}")
    eventually(lambda: not endpoint.tenant.is_busy)


def test_a_node_is_in_ids_and_in_a_folder_s_links(start):
    endpoint = start(node=0x1A2)
    opened = endpoint.call("POST", "/sessions")
    reply = endpoint.send(opened["session_id"], BIG, statement_id=None, wait=30)
    assert opened["cloudfetch"]["node"] == 418
    assert opened["session_id"][:4] == reply["statement_id"][:4] == "01a2"
    upload = endpoint.call("POST", f"/loads/{REQUEST}/chunks/0", {"byte_count": 1})
    for link in [upload, *reply["result"]["external_links"]]:
        assert link["http_headers"] == {"Cloudfetch-Node": "418"}


def test_a_bad_index_or_id_is_refused_with_its_rule(start):
    endpoint = start()
    for method, path in [
        ("GET", f"/statements/{REQUEST}/result/chunks"),
        ("GET", f"/shares/default/{REQUEST}/chunks"),
        ("POST", f"/loads/{REQUEST}/chunks"),
    ]:
        for index in ["9" * 5000, "-1", "%D9%A1"]:
            with pytest.raises(endpoint.Refused, match="400.*at most 18 digits"):
                endpoint.call(method, f"{path}/{index}")
    for name in ("lease_id", "request_id"):
        with pytest.raises(endpoint.Refused, match=f"400.*{name}.*32 lower-case"):
            endpoint.open(**{name: "x"})


def test_a_large_request_is_parsed_while_others_are_answered(start, monkeypatch):
    endpoint = start()
    session = endpoint.open()
    go, calls = hold(monkeypatch, routes, "parse_body")
    with ThreadPoolExecutor() as pool:
        large = pool.submit(endpoint.run, session, f"SELECT len('{'x' * 100_000}')")
        eventually(lambda: calls)
        assert endpoint.run(session, "SELECT 1") == [1]
        assert not large.done()
        go.set()
    assert large.result() == [100_000]


def test_wrong_grants_cost_the_store_little(start, monkeypatch):
    first, second = start(node=1), start(node=2)
    kept = first.start(first.open(), BIG, keep=True, wait=30)
    grant = first.call("POST", f"/statements/{kept}/keep")["grant"]
    go, reads = hold(monkeypatch, second.tenant.storage, "restore")

    def share(statement_id, token):
        return second.call("GET", f"/shares/default/{statement_id}/chunks/0", token=token)

    go.set()
    with pytest.raises(second.Refused, match="401"):
        share(REQUEST, "not a grant")
    assert (REQUEST,) not in reads
    for _ in range(5):
        with pytest.raises(second.Refused, match="401"):
            share(kept, "wrong")
    assert share(kept, grant)["external_links"]
    assert reads.count((kept,)) <= 2  # the first sweep may read it too
