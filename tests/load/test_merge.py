"""Merges and `add_columns` on DuckDB, and their refusal where a server lacks them."""

import re
from uuid import UUID

import pyarrow as pa
import pytest

from cloudfetch_dbapi import (
    DataError,
    NotSupportedError,
    OperationalError,
    ProgrammingError,
    connect,
)
from tests.backends.statement_api.warehouse import Warehouse
from tests.support import ROOT
from tests.support.flight import FlightServer
from tests.support.servers import serve
from tests.support.tools import released_python

from .merge_cases import OLD, MergeCases

DATA = pa.table({"id": [1]})


class TestOnDuckDB(MergeCases):
    def test_the_tables_collation_compares_the_keys(self, merge, query):
        query("CREATE TABLE t (id TEXT COLLATE nocase, v INT); INSERT INTO t VALUES ('a', 0)")
        with pytest.raises(DataError, match="occurs 2 times"):
            merge({"id": ["b", "B"]})
        merge({"id": ["A"], "v": [1]})
        assert query("FROM t") == [("a", 1)]

    def test_a_bad_key_leaves_the_transaction_open_and_clean(self, connection, merge, rows, query):
        connection.autocommit = False
        merge({"id": [3]})
        with pytest.raises(DataError):
            merge({"id": [4, 4]})
        connection.commit()
        assert rows() == [*OLD, (3, None, 7)]
        assert query("SHOW TABLES") == [("t",)]

    def test_a_new_column_keeps_the_type_of_a_result(self, connection, merge, rows, types):
        result = connection.cursor().execute("SELECT 1 AS id, ? AS u", [UUID(int=1)])
        merge(result.fetchall_arrow(), add_columns=True)
        assert types()["u"] == "UUID"


@pytest.mark.parametrize(
    ("mode", "key", "message"),
    [
        ("merge", None, "needs a key"),
        ("merge", [], "needs a key"),
        ("merge", 0, "a column's name or a list"),
        ("merge", [0], "a column's name or a list"),
        ("merge", ["v"], "the data has no column 'v' for the key"),
        ("append", ["id"], "only for the mode 'merge'"),
    ],
)
def test_bad_arguments(connection, query, mode, key, message):
    query("CREATE TABLE t (id INT, v INT)")
    with pytest.raises(ProgrammingError, match=message):
        connection.load("t", DATA, mode, key=key)


def assert_refused(connection):
    for options in [{"mode": "merge", "key": "id"}, {"add_columns": True}]:
        unread = iter([DATA])
        with pytest.raises(NotSupportedError, match=r"have no (merge|add_columns)"):
            connection.load("t", unread, **options)
        assert list(unread) == [DATA]


def test_databricks_is_not_asked():
    with Warehouse() as warehouse, warehouse.connect() as connection:
        assert_refused(connection)
    assert {request["statement"] for request in warehouse.ran} == {"SELECT * FROM `t` LIMIT 0"}


def test_a_flight_sql_server_is_not_asked():
    with FlightServer() as server, connect(server.url) as connection:
        connection.load("t", DATA, "create", add_columns=True)
        assert_refused(connection)
        assert connection.execute("FROM t").fetchall() == [(1,)]


@pytest.fixture
def other(connection):
    with connect("cloudfetch:///:memory:load", schema="s") as other:
        yield other


@pytest.mark.parametrize("constraint", ["", ", UNIQUE (id, v)"])
def test_two_merges_at_once_cannot_insert_one_key(connection, other, query, constraint):
    query(f"CREATE TABLE t (id INT, v INT {constraint})")
    other.load("T", DATA, "merge", key="id")
    with pytest.raises(OperationalError, match="another transaction is merging") as caught:
        connection.load("s.t", DATA, "merge", key="id")
    assert caught.value.sqlstate == "40001"
    other.commit()
    connection.load("t", DATA, "merge", key="id")
    assert query("SELECT id FROM t") == [(1,)]
    assert query("FROM duckdb_sequences()") == []


def test_a_merge_fails_if_its_transaction_is_too_old_to_see_another(connection, other, query):
    query("CREATE TABLE t (id INT)")
    other.execute("INSERT INTO t VALUES (2)")
    connection.load("t", DATA, "merge", key="id")
    with pytest.raises(OperationalError, match="since this one began"):
        other.load("t", DATA, "merge", key="id")
    other.rollback()


def test_merges_run_at_once_if_the_key_is_unique(connection, other, query):
    query("CREATE TABLE t (id INT PRIMARY KEY)")
    other.load("t", DATA, "merge", key="id")
    connection.load("t", pa.table({"id": [2]}), "merge", key="id")
    other.commit()
    assert query("FROM t ORDER BY id") == [(1,), (2,)]


@pytest.mark.parametrize(
    ("setup", "table"),
    [
        ("CREATE TEMP TABLE t (id INT)", "t"),
        ("ATTACH ':memory:' AS o; CREATE TABLE o.t (id INT)", "o.t"),
    ],
)
def test_a_table_in_another_database(setup, table):
    with connect(autocommit=True) as connection:
        connection.execute(setup)
        connection.load(table, DATA, "merge", key="id")
        assert connection.execute(f"FROM {table}").fetchall() == [(1,)]


def test_the_examples_in_the_docs_run():
    names = {}
    for example in re.findall(r"```python\n(.*?)```", (ROOT / "docs/merge.md").read_text(), re.S):
        exec(example, names)
    with names["connection"] as connection:
        assert connection.execute("FROM customers ORDER BY id").fetchall() == [
            (1, "Ada", "Bergen", None),
            (2, "Bo", "Lima", "gold"),
            (3, "Cy", "Pune", None),
        ]


def test_through_a_served_endpoint(remote):
    connection = remote()
    connection.load("t", DATA, "create")
    connection.load("t", pa.table({"id": [1, 2], "v": [3, 4]}), "merge", key="id", add_columns=True)
    assert connection.cursor().execute("FROM t ORDER BY id").fetchall() == [(1, 3), (2, 4)]


@pytest.mark.servers
def test_the_released_endpoint_is_not_asked():
    with serve(python=released_python()) as server, connect(server.url) as connection:
        connection.load("t", DATA, "create")
        assert_refused(connection)
        connection.cursor().executemany("INSERT INTO t VALUES (?)", [(2,)] * 200)
        assert connection.execute("SELECT sum(id) FROM t").fetchall() == [(401,)]
