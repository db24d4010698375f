"""Merges and `add_columns` on PostgreSQL."""

from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest

from cloudfetch_dbapi import DataError
from tests.load.merge_cases import MergeCases
from tests.support import eventually

pytestmark = pytest.mark.servers


@pytest.fixture
def connection(connect, peer):
    peer.execute("DROP TABLE IF EXISTS t")
    return connect(autocommit=True)


@pytest.fixture
def query(connection):
    def run(sql):
        cursor = connection.cursor().execute(sql)
        return cursor.fetchall() if cursor.description else None

    return run


class TestOnPostgreSQL(MergeCases):
    def test_an_identity_column_takes_the_datas_values(self, merge, query):
        query("CREATE TABLE t (id int GENERATED ALWAYS AS IDENTITY, v text)")
        for value in "ab":
            merge({"id": [5], "v": [value]})
        assert query("TABLE t") == [(5, "b")]
        assert query("SELECT relname FROM pg_class WHERE relpersistence = 't'") == []

    def test_keys_that_differ_only_in_padding(self, merge, query):
        query("CREATE TABLE t (id char(3))")
        with pytest.raises(DataError, match="occurs 2 times"):
            merge({"id": ["a", "a "]})

    def test_a_partitioned_table(self, merge, query):
        query("CREATE TABLE t (id int, part int) PARTITION BY LIST (part)")
        for part in (1, 2):
            query(f"CREATE TABLE t{part} PARTITION OF t FOR VALUES IN ({part})")
            merge({"id": [1], "part": [part], f"c{part}": ["x"]}, add_columns=True)
        assert query("TABLE t2") == query("TABLE t") == [(1, 2, "x", "x")]

    def test_two_merges_take_turns(self, connect, merge, query, peer):
        query("CREATE TABLE t (id int, v text)")
        first = connect()
        first.load("t", pa.table({"id": [1], "v": ["first"]}), "merge", key="id")
        with ThreadPoolExecutor() as pool:
            second = pool.submit(merge, {"id": [1], "v": ["second"]})
            waiting = "SELECT 1 FROM pg_locks WHERE NOT granted"
            eventually(lambda: second.done() or peer.execute(waiting).fetchall())
            first.commit()
            second.result()
        assert query("TABLE t") == [(1, "second")]
