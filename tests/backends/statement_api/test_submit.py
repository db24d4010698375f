"""Submitted statements on a server that has only Databricks' API."""

import pytest

from cloudfetch_dbapi import (
    NotSupportedError,
    OperationalError,
    ProgrammingError,
    StatementStatus,
)
from tests.backends.statement_api.warehouse import (
    EVERYTHING,
    as_json,
    in_state,
    json_reply,
)
from tests.support.proxy import Reply


@pytest.mark.parametrize("features", [(), EVERYTHING])
def test_it_runs_outside_the_session_and_is_neither_cancelled_nor_released(warehouse, features):
    warehouse.allow(*features)
    rows = warehouse.serve_links(3)
    warehouse.states[:0] = [in_state("PENDING"), in_state("PENDING"), in_state("RUNNING")]
    with warehouse.connect(catalog="main", schema="sales") as sender:
        assert sender.submit("SELECT ?", [1]) == "s1"
    assert warehouse.submitted == [
        {
            "statement": "SELECT :p1",
            "parameters": [{"name": "p1", "type": "INT", "value": "1"}],
            "warehouse_id": warehouse.ran[0]["warehouse_id"],
            "catalog": "main",
            "schema": "sales",
            "format": "ARROW_STREAM",
            "disposition": "EXTERNAL_LINKS",
            "wait_timeout": "0s",
            "on_wait_timeout": "CONTINUE",
        }
    ]
    assert not warehouse.seen("GET", "/statements/s1")
    with warehouse.connect() as other:
        assert other.status("s1") == StatementStatus("RUNNING")
        assert other.attach("s1").fetchall() == rows
        assert other.status("s1") == StatementStatus("SUCCEEDED", row_count=30)
    assert not warehouse.seen("POST", "/cancel") + warehouse.seen("DELETE", "/statements")


def test_it_is_compressed_once_the_server_has_taken_that(warehouse):
    warehouse.allow(*EVERYTHING)
    with warehouse.connect() as connection:
        connection.execute("SELECT 1")
        connection.submit("SELECT 2")
    assert warehouse.ran[-1]["result_compression"] == "LZ4_FRAME"


def test_it_does_without_links_where_they_are_disabled(warehouse):
    warehouse.has_links = False
    with warehouse.connect() as connection:
        assert connection.attach(connection.submit("SELECT 1")).fetchall() == [(1,)]
    assert [request["disposition"] for request in warehouse.ran] == ["INLINE"]


def test_it_follows_use_and_refuses_to_lose_a_time_zone(warehouse):
    warehouse.allow(*EVERYTHING)
    warehouse.states = [as_json(dict.fromkeys("abc", "STRING"), [["other", "b", "UTC"]])]
    with warehouse.connect(catalog="main", schema="a") as connection:
        connection.execute("USE other.b")
        connection.submit("SELECT 1")
        assert (warehouse.ran[-1]["catalog"], warehouse.ran[-1]["schema"]) == ("other", "b")
        connection.execute("SET TIME ZONE 'UTC'")
        with pytest.raises(NotSupportedError, match="time zone"):
            connection.submit("SELECT 1")


def test_a_statement_that_needs_a_session_is_refused(cursor, warehouse):
    with pytest.raises(NotSupportedError, match="no effect"):
        cursor.connection.submit("CREATE TEMP VIEW v AS SELECT 1")
    assert not warehouse.ran


def test_a_failure_is_seen_later(cursor, warehouse):
    error = {"error_code": "BAD_REQUEST", "message": "[PARSE_SYNTAX_ERROR] SQLSTATE: 42601"}
    warehouse.states = [in_state("PENDING"), in_state("FAILED", error=error)]
    status = cursor.connection.status(cursor.connection.submit("SELEC"))
    assert (status.state, status.error.sqlstate) == ("FAILED", "42601")
    with pytest.raises(ProgrammingError, match="PARSE_SYNTAX_ERROR"):
        cursor.connection.attach("s1")


def test_a_write_is_counted_by_attach_and_not_as_one_row(cursor, warehouse):
    warehouse.states = [as_json({"num_affected_rows": "BIGINT"}, [["7"]])]
    statement_id = cursor.connection.submit("DELETE FROM t")
    assert cursor.connection.status(statement_id) == StatementStatus("SUCCEEDED")
    assert cursor.connection.attach(statement_id).rowcount == 7


def test_a_write_whose_reply_is_lost_is_not_sent_again(cursor, warehouse):
    warehouse.fail_first("/statements$", Reply(502))
    with pytest.raises(OperationalError) as raised:
        cursor.connection.submit("DELETE FROM t")
    assert (raised.value.sqlstate, len(warehouse.submitted)) == ("08007", 1)


def test_a_timeout_ends_only_the_wait_and_the_id_cancels(warehouse):
    warehouse.states = [in_state("RUNNING")]
    with warehouse.connect(timeout=0.1) as connection:
        with pytest.raises(OperationalError, match="timeout"):
            connection.attach("s1")
        assert not warehouse.seen("POST", "/cancel")
        connection.cancel(statement_id="s1")
        assert len(warehouse.seen("POST", "/statements/s1/cancel")) == 1


def test_a_state_that_the_api_lacks_is_an_error(cursor, warehouse):
    warehouse.fail_first("/statements/s1", json_reply(in_state("SLEEPING")))
    with pytest.raises(OperationalError, match="does not follow the Statement API"):
        cursor.connection.status("s1")


def test_a_standard_client_can_use_our_endpoint_in_the_same_way(standard):
    statement_id = standard.connection.submit("SELECT i FROM range(?) t(i)", [3])
    assert standard.connection.attach(statement_id).fetchall() == [(0,), (1,), (2,)]
    assert standard.connection.status(statement_id).row_count == 3
