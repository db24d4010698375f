"""Markers from other drivers, and parameters in a script, get errors that say what to do."""

from contextlib import ExitStack, closing

import pytest

from cloudfetch_dbapi import DatabaseError, ProgrammingError, connect
from tests.backends.statement_api.warehouse import Warehouse, in_state
from tests.support.flight import FlightServer
from tests.support.servers import serve_in_process

PERCENT = [
    ("SELECT %s", [1], r"write \? in place of %s"),
    ("SELECT 1 WHERE 1 = %s AND 2 IN (%s)", (1, 2), r"write \? in place of %s"),
    ("SELECT '%s'", ["a"], r"write \? in place of %s, with no quotes"),
    ("SELECT %s, ?", [1, 2], r"write \? in place of %s"),
    ("SELECT 1 LIMIT %d", [1], r"write \? in place of %d"),
    ("SELECT %(day)s", {"day": 1}, r"write :day in place of %\(day\)s"),
]
SCRIPTS = [
    ("SELECT ?; SELECT ?", [1, 2], "each statement in an execute of its own"),
    ("SELECT ?; SELECT ';'; -- the end", [1], "each statement in an execute of its own"),
]


@pytest.fixture(
    scope="module",
    params=[
        "embedded",
        "served",
        "flight",
        "databricks",
        pytest.param("postgresql", marks=pytest.mark.servers),
    ],
)
def connection(request):
    with ExitStack() as stack:
        url, options, opener = "cloudfetch://", {}, connect
        if request.param == "served":
            url = stack.enter_context(serve_in_process())
        elif request.param == "flight":
            url = stack.enter_context(FlightServer()).url
        elif request.param == "postgresql":
            server = request.getfixturevalue("postgresql")
            url, options = "cloudfetch_postgresql://", {"source": server.url(server.new_database())}
        elif request.param == "databricks":
            warehouse = stack.enter_context(Warehouse())
            error = {"message": "[PARSE_SYNTAX_ERROR] Syntax error. SQLSTATE: 42601"}
            warehouse.states = [in_state("FAILED", error=error)]
            opener = lambda url, **options: warehouse.connect(**options)  # noqa: E731
        yield stack.enter_context(closing(opener(url, autocommit=True, **options)))


@pytest.mark.parametrize(("sql", "parameters", "advice"), PERCENT + SCRIPTS)
def test_the_error_says_what_to_do(connection, sql, parameters, advice):
    with pytest.raises(ProgrammingError, match=advice) as raised:
        connection.execute(sql, parameters)
    assert "given 0" not in str(raised.value)


def test_executemany_says_so_too(connection):
    with pytest.raises(ProgrammingError, match=r"write \? in place of %s"):
        connection.cursor().executemany("INSERT INTO t VALUES (%s, %s)", [(1, 2)] * 2000)


@pytest.mark.parametrize(
    ("sql", "parameters"),
    [
        ("SELECT %s", None),
        ("SELECT ? LIKE '%s'", [1, 2]),
        ("SELECT ? %s FROM missing", [1]),
        ("SELECT $1 LIKE '%s' FROM missing", [1]),
        ("SELECT ?, ';'; -- the end", [1, 2]),
        ("SELECT 'a' LIKE '%s' FROM missing", {"unused": 1}),
    ],
)
def test_other_mistakes_get_no_advice(sql, parameters):
    with connect() as connection, pytest.raises(DatabaseError) as raised:
        connection.execute(sql, parameters)
    assert "in place of" not in str(raised.value) and "of its own" not in str(raised.value)


def test_what_the_engine_takes_still_runs():
    with connect() as connection:
        assert connection.execute("SELECT ? %s FROM (SELECT 4 s)", [7]).fetchall() == [(3,)]
        assert connection.execute("SELECT 1; SELECT ?", [7]).fetchall() == [(7,)]
