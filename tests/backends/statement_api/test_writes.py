"""Parameters, executemany, commit and rollback, where the server has no extensions."""

from datetime import date, datetime, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import pytest

import cloudfetch_dbapi
from cloudfetch_dbapi import NotSupportedError, OperationalError, ProgrammingError
from cloudfetch_dbapi.sql import SPARK
from tests.backends.statement_api.warehouse import in_state
from tests.support.proxy import RESET, Reply

WRITE = "INSERT INTO t VALUES (1)"


def inserts(proxy):
    return [request.sql for request in proxy.requests if (request.sql or "").startswith("INSERT")]


def test_parameters_come_back(standard):
    moment = datetime(2020, 1, 2, 3, 4, 5, 6)
    values = (None, True, 2**40, 0.1, Decimal("1.50"), "it's ?", b"\x00\xff", date(2020, 1, 2))
    values += (moment, moment.replace(tzinfo=timezone.utc))
    assert standard.execute(f"SELECT {', '.join('?' * 10)}", values).fetchall() == [values]
    named = standard.execute("SELECT ':b', :b, :b /* :b */, :u", {"b": b"x", "u": UUID(int=0)})
    assert named.fetchall() == [(":b", b"x", b"x", str(UUID(int=0)))]


@pytest.mark.parametrize(
    ("sql", "sent"),
    [
        ("SELECT ?, ?", "SELECT :p1, :p2"),
        ("SELECT 5-?, '-?', raw:field, ?", "SELECT 5- :p1, '-?', raw:field, :p2"),
        ("SELECT ?::INT, a::INT, ?:b", "SELECT :p1::INT, a::INT, :p2:b"),
        ("SELECT 1 WHERE?AND(a)LIMIT?", "SELECT 1 WHERE :p1 AND(a)LIMIT :p2"),
        ("SELECT a?::INT, '1' ?::INT, ??::INT, ?", "SELECT a?::INT, '1' ?::INT, :p1?::INT, :p2"),
        (
            "SELECT `?`, \"?\", 'it\\'s ?', ?, r'\\', ?",
            "SELECT `?`, \"?\", 'it\\'s ?', :p1, r'\\', :p2",
        ),
        ("SELECT /* ? /* ? */ ? */ ? -- ?\n, ?", "SELECT /* ? /* ? */ ? */ :p1 -- ?\n, :p2"),
        ("SELECT raw :a, raw:['?'], ?, a[?]", "SELECT raw :a, raw:['?'], :p1, a[:p2]"),
        ("SELECT :p1, :P_2, ?, ?", "SELECT :p1, :P_2, :p__1, :p__2"),
    ],
)
def test_positional_markers_are_named(warehouse, cursor, sql, sent):
    cursor.execute(sql, [-1, "x"])
    (request,) = warehouse.ran
    assert request["statement"] == sent
    assert [item["value"] for item in request["parameters"]] == ["-1", "x"]
    assert all(f":{item['name']}" in sent for item in request["parameters"])


@pytest.mark.parametrize("sql", ["SELECT ?", "SELECT ?, ?, ?", "SELECT :a, :b", "SELECT '?', ?"])
def test_the_wrong_number_of_values_sends_nothing(warehouse, cursor, sql):
    with pytest.raises(ProgrammingError, match="2 values were given"):
        cursor.execute(sql, [1, 2])
    assert not warehouse.submitted


@pytest.mark.parametrize("value", [[1], {"a": 1}, timedelta(1), 2**64])
def test_a_parameter_that_the_api_lacks_sends_nothing(warehouse, cursor, value):
    with pytest.raises(NotSupportedError, match="parameter 'v'"):
        cursor.executemany("UPDATE t SET a = :v", [{"v": 1}, {"v": value}])
    assert not warehouse.submitted


def test_executemany_inserts_many_rows_a_request(standard, proxy):
    rows = [(i, None if i % 7 else bytes([i % 256])) for i in range(1000)]
    standard.execute("CREATE TEMP TABLE t (a INT, b BLOB)")
    assert standard.executemany("INSERT INTO t VALUES (?, ?); -- ?", rows).rowcount == 1000
    assert len(inserts(proxy)) == 8
    assert max(sql.count(":p") for sql in inserts(proxy)) == 256
    assert standard.execute("FROM t ORDER BY a").fetchall() == rows
    assert standard.executemany("DELETE FROM t WHERE a < ?", [[10], [10], [15]]).rowcount == 15


def test_rows_of_unlike_types_go_apart(standard, proxy):
    standard.execute("CREATE TEMP TABLE t (a DECIMAL(38, 1), b DECIMAL(38, 1))")
    values = [1, None, 2**62 + 1, 0.5]
    standard.executemany("INSERT INTO t VALUES (:v, -(:v))", [{"v": v, "x": 0} for v in values])
    assert len(inserts(proxy)) == 2
    assert standard.execute("FROM t").fetchall() == [(v, v and -v) for v in values]


@pytest.mark.parametrize("row", [[1], [1, 2, 3], {"a": 1}])
def test_a_row_of_the_wrong_length_sends_nothing(warehouse, cursor, row):
    with pytest.raises(ProgrammingError, match="a row has"):
        cursor.executemany("INSERT INTO t VALUES (?, ?)", [[1, 2], row])
    assert not warehouse.submitted


@pytest.mark.parametrize(
    "sql",
    [
        "INSERT OVERWRITE t VALUES (?)",
        "INSERT INTO t REPLACE WHERE a = 1 VALUES (?)",
        "INSERT INTO t PARTITION (p = ?) VALUES (?)",
        "INSERT INTO t VALUES (?), (?)",
        "INSERT INTO t VALUES (?) ON CONFLICT DO NOTHING",
        "INSERT INTO t VALUES ((SELECT max(a) FROM t), ?)",
        "INSERT INTO t VALUES ?",
        "INSERT INTO t VALUES",
    ],
)
def test_inserts_whose_rows_cannot_be_joined(sql):
    assert SPARK.repeatable_insert(sql) is None


@pytest.mark.parametrize(
    ("sql", "reads"),
    [
        ("/* insert */ -- drop\n (select 1)", True),
        ("WITH a AS (SELECT 'insert', `delete`) SELECT * FROM a", True),
        ("DESCRIBE TABLE t", True),
        ("USE sales", True),
        ("WITH a AS (SELECT 'it\\'s') INSERT INTO t SELECT * FROM a", False),
        ("FROM a INSERT INTO t SELECT *", False),
        ("/* /* */ SELECT */ DELETE FROM t", False),
        ("SET TAG ON TABLE t k = v", False),
        ("CREATE TABLE t AS SELECT 1", False),
        ("EXECUTE IMMEDIATE 'SELECT 1'", False),
    ],
)
def test_what_counts_as_a_read(sql, reads):
    assert SPARK.is_read(sql) is reads


@pytest.fixture(params=["unannounced", "announced"])
def connection(request, served, proxy):
    """With no transactions: once as on Databricks, and once as our endpoint says of Spark."""

    def deny(request):
        if request.url.endswith("/sessions"):
            return request.forward().edit_json(lambda r: r["cloudfetch"].update(transactions=False))
        return None

    if request.param == "announced":
        proxy.rule = deny
    with cloudfetch_dbapi.connect(served.url, proxy=proxy.url) as connection:
        connection.cursor().execute("CREATE TEMP TABLE t (a INT)")
        connection.commit()
        yield connection


def test_rollback_after_a_write_raises_once(connection, proxy):
    cursor = connection.cursor().execute(WRITE).execute("SELECT 1")
    sent = len(proxy.requests)
    with pytest.raises(NotSupportedError, match="no transactions"):
        connection.rollback()
    connection.rollback()
    connection.commit()
    assert len(proxy.requests) == sent
    assert cursor.execute("FROM t").fetchall() == [(1,)]


def test_rollback_with_nothing_to_undo_does_nothing(connection):
    cursor = connection.cursor().execute("SELECT 1")
    connection.rollback()
    with pytest.raises(ProgrammingError):
        cursor.execute("INSERT INTO missing VALUES (1)")
    connection.rollback()
    connection.autocommit = True
    cursor.execute(WRITE)
    connection.rollback()


def test_a_write_that_is_in_doubt_or_half_done_counts(warehouse, cursor):
    warehouse.fail_first("/statements$", RESET)
    warehouse.states += [in_state("FAILED", sql_state="40001")]
    for _ in range(2):
        with pytest.raises(OperationalError):
            cursor.executemany("DELETE FROM t WHERE a = ?", [[1], [2]])
        with pytest.raises(NotSupportedError):
            cursor.connection.rollback()


def test_a_server_that_goes_away_within_executemany_has_stored_some_rows(warehouse):
    away = Reply(503, b"", {"Retry-After": "60"})
    with warehouse.connect(retry_timeout=5, autocommit=True) as connection:
        warehouse.fault = lambda request: away if warehouse.ran else None
        with pytest.raises(OperationalError, match="outcome is unknown") as caught:
            connection.cursor().executemany("DELETE FROM t WHERE a = ?", [[1], [2]])
    assert caught.value.sqlstate == "08007"
