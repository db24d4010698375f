"""Transactions that the user's SQL opens, on a server with no extensions."""

import pytest

from cloudfetch_dbapi import NotSupportedError, OperationalError, ProgrammingError
from tests.backends.statement_api.warehouse import in_state, json_reply
from tests.support.proxy import RESET

WRITE = "INSERT INTO t VALUES (1)"


@pytest.fixture
def connection(warehouse):
    warehouse.allow("sessions", "session_id")
    connection = warehouse.connect()
    yield connection
    connection.close()


def sent(warehouse):
    return [request["statement"] for request in warehouse.submitted]


def fail(warehouse, sql, sqlstate):
    failure = json_reply(in_state("FAILED", sql_state=sqlstate))
    warehouse.fault = lambda request: failure if request.sql == sql else None


@pytest.mark.parametrize(("end", "rows"), [("commit", [(1,)]), ("rollback", [])])
def test_on_a_real_engine(standard, end, rows):
    connection = standard.connection
    standard.execute("CREATE TEMP TABLE t (a INT)")
    connection.commit()
    standard.execute("BEGIN TRANSACTION").execute(WRITE)
    getattr(connection, end)()
    standard.execute("BEGIN TRANSACTION")  # which fails if the first is still open
    assert standard.execute("FROM t").fetchall() == rows


@pytest.mark.parametrize("autocommit", [True, False])
@pytest.mark.parametrize("end", ["commit", "rollback"])
@pytest.mark.parametrize("begin", ["BEGIN TRANSACTION", "-- go\nbegin work;", "START TRANSACTION"])
def test_the_end_is_sent_once(warehouse, connection, begin, end, autocommit):
    connection.autocommit = autocommit
    connection.cursor().execute(begin).execute(WRITE)
    getattr(connection, end)()
    connection.rollback()
    connection.commit()
    assert sent(warehouse) == [begin, WRITE, end.upper()]


@pytest.mark.parametrize("end", ["COMMIT", "rollback transaction;"])
def test_an_end_in_sql_is_not_repeated(warehouse, connection, end):
    connection.cursor().execute("BEGIN TRANSACTION").execute(WRITE).execute(end)
    connection.rollback()
    connection.commit()
    assert sent(warehouse)[2:] == [end]


def test_with_the_servers_autocommit_off_each_statement_opens_one(warehouse, connection):
    cursor = connection.cursor().execute("SET AUTOCOMMIT = FALSE")
    for end in connection.commit, connection.rollback:
        cursor.execute(WRITE)
        end()
    cursor.execute("SET AUTOCOMMIT = TRUE").execute(WRITE)
    connection.commit()
    assert sent(warehouse)[1:] == [
        WRITE,
        "COMMIT",
        WRITE,
        "ROLLBACK",
        "SET AUTOCOMMIT = TRUE",
        WRITE,
    ]


def test_a_begin_that_fails_opens_nothing(warehouse, connection):
    fail(warehouse, "BEGIN TRANSACTION", "42601")
    with pytest.raises(ProgrammingError):
        connection.cursor().execute("BEGIN TRANSACTION")
    connection.commit()
    assert sent(warehouse) == ["BEGIN TRANSACTION"]


def test_a_write_before_the_begin_cannot_be_rolled_back(warehouse, connection):
    connection.cursor().execute(WRITE).execute("BEGIN TRANSACTION")
    with pytest.raises(NotSupportedError, match="stays written"):
        connection.rollback()
    assert sent(warehouse)[-1] == "ROLLBACK"


def test_a_commit_that_fails_is_rolled_back(warehouse, connection):
    connection.cursor().execute("BEGIN TRANSACTION").execute(WRITE)
    fail(warehouse, "COMMIT", "40001")
    with pytest.raises(OperationalError) as caught:
        connection.commit()
    assert caught.value.sqlstate == "40001"
    assert sent(warehouse)[2:] == ["COMMIT", "ROLLBACK"]


def test_a_commit_whose_reply_is_lost_has_an_unknown_outcome(warehouse, connection):
    connection.cursor().execute("BEGIN TRANSACTION").execute(WRITE)
    warehouse.fail_first("/statements$", RESET)
    with pytest.raises(OperationalError, match="outcome is unknown") as caught:
        connection.commit()
    assert caught.value.sqlstate == "08007"
    assert sent(warehouse)[2:] == ["COMMIT"]


def test_closing_rolls_back_though_the_session_cannot_be_deleted(warehouse, connection):
    connection.cursor().execute("BEGIN TRANSACTION").execute(WRITE)
    connection.close()
    assert warehouse.ran[-1].items() >= {("statement", "ROLLBACK"), ("session_id", "session-1")}
