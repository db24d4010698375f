"""What the operator's token may do."""

import json

import pytest

import cloudfetch_dbapi
from cloudfetch_dbapi.endpoint.http import operator_calls
from tests.support import eventually
from tests.support.front_door import API, NORTH, OPERATOR, SOUTH


@pytest.fixture
def sessions(door):
    tokens = {"north": NORTH, "south": SOUTH}
    ids = {
        name: door.json("POST", f"{API}/sessions", token)["session_id"]
        for name, token in tokens.items()
    }
    yield ids
    for name, session in ids.items():
        door.ask("DELETE", f"{API}/sessions/{session}", tokens[name])


def listed(door, token):
    found = door.json("GET", f"{API}/sessions", token)["sessions"]
    return {(item["tenant"], item["session_id"]) for item in found}


def test_it_lists_and_ends_the_sessions_of_every_tenant(door, sessions):
    assert listed(door, OPERATOR) >= set(sessions.items())
    assert {tenant for tenant, _ in listed(door, NORTH)} == {"north"}
    end = f"{API}/sessions/{sessions['south']}/end"
    assert door.ask("POST", end, NORTH).status == 404
    assert door.ask("POST", end, OPERATOR).status == 200
    assert listed(door, OPERATOR) & set(sessions.items()) == {("north", sessions["north"])}
    assert door.ask("POST", f"{API}/sessions/{'0' * 32}/end", OPERATOR).status == 404


def test_its_list_names_the_node(start):
    assert start(node=7).json("GET", f"{API}/sessions", OPERATOR)["node"] == 7


def test_it_cancels_a_statement_of_any_tenant(door):
    body = {"statement": "SELECT sum(hash(range)) FROM range(1e13::BIGINT)", "wait_timeout": "0s"}
    path = (
        f"{API}/statements/" + door.json("POST", f"{API}/statements", SOUTH, body)["statement_id"]
    )
    assert door.ask("POST", f"{path}/cancel", OPERATOR).status == 200
    assert door.json("GET", f"{path}?wait=20", SOUTH)["status"]["state"] == "CANCELED"


def test_a_stuck_tenant_is_named_and_hides_no_other(door, sessions, monkeypatch):
    monkeypatch.setattr(operator_calls, "_ANSWER_TIME", 0.3)
    door.south.stalled |= {"list_sessions", "end_session"}

    def listing():
        answer = door.json("GET", f"{API}/sessions", OPERATOR)
        return answer["unavailable"] == ["south"] and answer["sessions"]

    def refusal():
        reply = door.ask("POST", f"{API}/sessions/{sessions['south']}/end", OPERATOR)
        assert reply.status == 503
        return json.loads(reply.data)["message"]

    # On a busy machine, north too may miss so short a time.
    assert sessions["north"] in [item["session_id"] for item in eventually(listing)]
    eventually(lambda: refusal().endswith("did not answer: south"))


def test_it_can_run_no_sql_and_read_no_result(door):
    with pytest.raises(cloudfetch_dbapi.Error, match="use a tenant's token"):
        cloudfetch_dbapi.connect(door.url(OPERATOR))
    assert door.ask("POST", f"{API}/statements", OPERATOR, {"statement": "SELECT 1"}).status == 403
    assert door.ask("GET", f"{API}/statements/{'0' * 32}", OPERATOR).status == 403
    assert not door.north.calls + door.south.calls
