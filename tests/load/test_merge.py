"""Merges and `add_columns` on DuckDB, and their refusal where a server lacks them."""

import re
from uuid import UUID

import pyarrow as pa
import pytest

from cloudfetch_dbapi import DataError, NotSupportedError, ProgrammingError, connect
from tests.support import ROOT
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


@pytest.mark.parametrize("takes_uploads", [True, False])
def test_a_server_that_would_ignore_them_is_not_asked(
    connection, query, monkeypatch, takes_uploads
):
    backend = connection._session.backend
    if takes_uploads:
        monkeypatch.setattr(backend, "_features", ())
    else:
        monkeypatch.setattr(backend, "stage", lambda: None)
    connection.load("t", DATA, "create", add_columns=True)
    for options in [{"mode": "merge", "key": "id"}, {"add_columns": True}]:
        with pytest.raises(NotSupportedError, match=r"have no (merge|add_columns)"):
            connection.load("t", DATA, **options)
    assert query("FROM t") == [(1,)]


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
        for options in [{"mode": "merge", "key": "id"}, {"add_columns": True}]:
            with pytest.raises(NotSupportedError):
                connection.load("t", DATA, **options)
        connection.cursor().executemany("INSERT INTO t VALUES (?)", [(2,)] * 200)
        assert connection.execute("SELECT sum(id) FROM t").fetchall() == [(401,)]
