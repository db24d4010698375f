"""The driver needs only the published API, and does without whatever else a server refuses."""

from itertools import combinations

import pytest

import cloudfetch_dbapi
from cloudfetch_dbapi import NotSupportedError, OperationalError
from tests.backends.statement_api.warehouse import EVERYTHING, Warehouse, in_state, json_reply
from tests.support.databricks import HTTP_PATH
from tests.support.proxy import RESET, Reply

WRITE = "INSERT INTO t VALUES (1)"
MALFORMED = json_reply({"error_code": "BAD_REQUEST", "message": "a value is malformed"}, 400)
FEATURES = ["sessions", "session_id", "lz4", "release"]


def statements(warehouse):
    return [request["statement"] for request in warehouse.ran]


@pytest.mark.parametrize(
    "fields",
    [
        {"disposition": "INLINE_OR_EXTERNAL_LINKS", "format": "ARROW_STREAM"},
        {"format": "ARROW_STREAM"},
        {"result_compression": "LZ4_FRAME"},
        {"session_id": "session-1"},
        {"wait_timeout": "4s"},
        {"parameters": [{"ordinal": 1, "value": "1"}]},
        {"parameters": [{"name": "a", "type": "BASE64"}]},
        {"cloudfetch": {}},
    ],
)
def test_the_stand_in_is_strict(warehouse, fields):
    request = {"statement": "SELECT 1", "warehouse_id": "w1"}
    assert not warehouse.bad_field(request)
    assert warehouse.bad_field(request | fields) in fields


@pytest.mark.parametrize("states", [[], ["FAILED"], ["PENDING", "FAILED"]])
@pytest.mark.parametrize("has_links", [True, False])
@pytest.mark.parametrize("allowed", [c for n in range(5) for c in combinations(FEATURES, n)])
def test_it_uses_what_is_allowed_and_remembers_what_is_not(
    warehouse, caplog, allowed, has_links, states
):
    warehouse.allow(*allowed)
    warehouse.has_links, warehouse.refusal_states = has_links, states
    rows = warehouse.serve_links(2) if has_links else [(1,)]
    has_session = {"sessions", "session_id"} <= set(allowed)
    with warehouse.connect(catalog="main", schema="sales") as connection:
        cursor = connection.cursor()
        assert cursor.execute("SELECT ?", [1]).fetchall() == rows
        refused = len(warehouse.submitted) - 1
        cursor.execute("SELECT 2").execute("SELECT 3").execute(WRITE).close()
        assert connection.session_id == ("session-1" if has_session else None)
    assert statements(warehouse) == ["SELECT :p1", "SELECT 2", "SELECT 3", WRITE]
    assert len(warehouse.submitted) == refused + 4
    for request in warehouse.ran:
        place = [request.get(key) for key in ("session_id", "catalog", "schema")]
        assert place == (["session-1", None, None] if has_session else [None, "main", "sales"])
    for request in warehouse.ran[:3]:
        assert request["disposition"] == ("EXTERNAL_LINKS" if has_links else "INLINE")
        assert ("result_compression" in request) == (has_links and "lz4" in allowed)
    if has_links:
        assert len(warehouse.seen("DELETE", "/statements")) == (3 if "release" in allowed else 1)
    assert caplog.text.count("refuses external links") == (not has_links)
    agents = {r.headers["User-Agent"] for r in warehouse.requests if not r.is_store}
    assert agents == {"cloudfetch"}


@pytest.mark.parametrize("allowed", [[], ["sessions"]])
@pytest.mark.parametrize("status", [400, 403, 404, 405, 410, 422, 501])
def test_any_status_of_refusal(warehouse, status, allowed):
    warehouse.allow(*allowed)
    warehouse.refusal_status = status
    with warehouse.connect() as connection:
        cursor = connection.cursor().execute(WRITE).execute("SELECT 1").execute("SELECT 2")
        assert cursor.fetchall() == [(1,)]
    assert statements(warehouse) == [WRITE, "SELECT 1", "SELECT 2"]
    assert len(warehouse.seen("DELETE", "/statements")) == 1


@pytest.mark.parametrize(
    "refusal",
    [Reply(404, b"<html>"), Reply(403), json_reply({"message": "No. SQLSTATE: 0A000"}, 400)],
)
def test_any_form_of_refusal(warehouse, refusal):
    warehouse.fail_first("/sessions", refusal)
    with warehouse.connect() as connection:
        assert connection.cursor().execute("SELECT 1").fetchall() == [(1,)]


@pytest.mark.parametrize("status", [401, 403])
def test_a_refused_login_is_no_refused_session(warehouse, status):
    warehouse.fault = lambda request: Reply(status)
    with pytest.raises(OperationalError, match="check the token"):
        warehouse.connect()


@pytest.mark.parametrize("fault", [RESET, Reply(500), Reply(200, b"<html>"), Reply(302)])
def test_only_a_refusal_leads_to_another_form(warehouse, fault):
    warehouse.allow(*EVERYTHING)
    with warehouse.connect() as connection:
        warehouse.fail_first("/statements$", fault)
        with pytest.raises(OperationalError):
            connection.cursor().execute("CALL pay_salaries()")
    assert len(warehouse.submitted) == 1


def test_a_statement_with_a_fault_of_its_own_costs_no_feature(warehouse):
    warehouse.allow(*EVERYTHING)
    warehouse.fault = lambda request: MALFORMED if request.sql == "SELECT bad" else None
    with warehouse.connect() as connection:
        for _ in range(2):
            warehouse.requests.clear()
            with pytest.raises(OperationalError, match="malformed"):
                connection.cursor().execute("SELECT bad")
            connection.cursor().execute("SELECT 1")
            assert {"session_id", "result_compression"} <= warehouse.ran[-1].keys()
    assert len(warehouse.submitted) == 2  # once the server has taken a form, no other is tried


def test_a_session_that_has_been_used_is_never_dropped_in_silence(warehouse):
    warehouse.allow(*EVERYTHING)
    with warehouse.connect() as connection:
        cursor = connection.cursor().execute("USE sales")
        warehouse.allowed.remove("session_id")
        with pytest.raises(OperationalError, match="session has ended") as caught:
            cursor.execute(WRITE)
    assert caught.value.sqlstate == "08003"
    assert statements(warehouse) == ["USE sales"]


def failed(message, **status):
    return in_state("FAILED", error={"error_code": "BAD_REQUEST", "message": message}, **status)


@pytest.mark.parametrize("states", [["FAILED"], ["PENDING", "FAILED"]])
def test_a_write_that_fails_for_its_session_goes_without(warehouse, states):
    warehouse.allow("sessions")
    warehouse.refusal_states = states
    with warehouse.connect(autocommit=True) as connection:
        connection.cursor().execute(WRITE)
    assert statements(warehouse) == [WRITE]


@pytest.mark.parametrize(
    ("sql", "failure"),
    [
        ("CALL pay()", failed("External links are disabled")),
        ("CALL pay()", failed("Session variables are not supported", sql_state="0A000")),
        ("SELECT f()", failed("f is unknown in [`system`.`session`, system.session]")),
        ("SELECT 1", failed("Timed out while making an external link")),
    ],
)
def test_a_statement_that_may_have_run_is_not_sent_again(warehouse, sql, failure):
    warehouse.allow(*EVERYTHING)
    warehouse.states = [in_state("RUNNING"), failure]
    with warehouse.connect() as connection, pytest.raises(cloudfetch_dbapi.DatabaseError):
        connection.cursor().execute(sql)
    assert statements(warehouse) == [sql]


def test_a_query_that_fails_in_every_form_costs_no_feature(warehouse):
    warehouse.allow(*EVERYTHING)
    failure = json_reply(failed("Unknown column session_id", sql_state="42703"))
    warehouse.fault = lambda request: failure if request.sql == "SELECT session_id" else None
    with warehouse.connect() as connection:
        for _ in range(2):
            with pytest.raises(cloudfetch_dbapi.ProgrammingError):
                connection.cursor().execute("SELECT session_id")
            connection.cursor().execute("SELECT 1")
            assert {"session_id", "result_compression"} <= warehouse.ran[-1].keys()


@pytest.mark.parametrize(
    ("sql", "message", "sqlstate"),
    [(WRITE, "Session 1 has expired", "08003"), ("FROM sessions", "sessions not found", None)],
)
def test_a_failed_statement_can_tell_that_its_session_has_ended(warehouse, sql, message, sqlstate):
    warehouse.allow(*EVERYTHING)
    with warehouse.connect() as connection:
        cursor = connection.cursor().execute("USE sales")
        warehouse.states = [failed(message)]
        with pytest.raises(cloudfetch_dbapi.DatabaseError, match=message) as caught:
            cursor.execute(sql)
    assert caught.value.sqlstate == sqlstate
    assert statements(warehouse) == ["USE sales", sql]


STATEFUL = [
    "USE sales",
    "/* first */ use catalog main;",
    "SET TIME ZONE 'UTC'",
    "SET ansi_mode = false",
    "SET tag = 1",
    "SET VAR x = 1",
    "RESET",
    "DECLARE x INT",
    "CREATE TEMP VIEW v AS SELECT 1",
    "create or replace global temporary view v as select 1",
    "CREATE TEMPORARY FUNCTION f() RETURN 1",
    "CACHE TABLE c AS SELECT 1",
    "BEGIN",
    "BEGIN TRANSACTION;",
    "START TRANSACTION",
    "EXECUTE IMMEDIATE 'USE sales'",
]


def test_with_no_session_what_needs_one_is_an_error(warehouse, cursor):
    for sql in STATEFUL:
        with pytest.raises(NotSupportedError, match="no session"):
            cursor.execute(sql)
    assert not warehouse.submitted
    cursor.connection.rollback()
    stateless = ["SET", "SET -v", "SET TAG ON TABLE t k = v", "CREATE TABLE temp (a INT)"]
    stateless += ["BEGIN ATOMIC DELETE FROM t; END", "SELECT 'USE x'"]
    for sql in stateless:
        cursor.execute(sql)
    cursor.connection.commit()
    assert statements(warehouse) == stateless


def test_what_needs_a_session_is_never_sent_without_it(warehouse):
    warehouse.allow("sessions")
    with warehouse.connect() as connection:
        for sql in STATEFUL:
            with pytest.raises(OperationalError, match="session_id is not supported"):
                connection.cursor().execute(sql)
    assert not warehouse.ran


@pytest.mark.parametrize("sql", ["SHOW TABLES", "DESCRIBE t", "USE sales", WRITE])
def test_a_short_report_takes_one_request(sql):
    with Warehouse() as warehouse:
        warehouse.allow(*EVERYTHING)
        with warehouse.connect() as connection:
            connection.cursor().execute(sql).close()
            assert len(warehouse.requests) == 2  # with the one for the session
    assert warehouse.ran[0]["disposition"] == "INLINE"


def test_our_endpoint_is_known_by_its_reply_and_not_by_the_options(served, proxy):
    proxy.rule = lambda request: None
    with cloudfetch_dbapi.connect(served.url, http_path=HTTP_PATH, proxy=proxy.url) as connection:
        assert connection.cursor().execute("SELECT ?", [[1]]).fetchall() == [([1],)]
    with pytest.raises(cloudfetch_dbapi.DatabaseError, match="missing"):
        cloudfetch_dbapi.connect(served.url, http_path=HTTP_PATH, catalog="missing")
