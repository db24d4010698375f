"""What a merge and `add_columns` do on every engine that has transactions.

A subclass needs the fixtures `connection`, with autocommit and no table `t`, and `query`.
"""

import random
from datetime import date

import pyarrow as pa
import pytest

from cloudfetch_dbapi import DataError, Error, IntegrityError, ProgrammingError

OLD = [(1, "one", 10), (2, "two", 20)]


class MergeCases:
    @pytest.fixture
    def rows(self, query):
        query("CREATE TABLE t (id INT, name TEXT, n INT DEFAULT 7 CHECK (n > 0))")
        query("INSERT INTO t VALUES (1, 'one', 10), (2, 'two', 20)")
        return lambda: query("SELECT * FROM t ORDER BY 1, 2")

    @pytest.fixture
    def merge(self, connection):
        return lambda columns, key="id", **options: connection.load(
            "t", pa.table(columns), "merge", key=key, **options
        )

    def test_it_updates_and_inserts_with_no_constraint(self, merge, rows):
        assert merge({"n": [21, 30], "ID": [2, 3], "name": [None, "three"]}, ["Id"]) == 2
        assert rows() == [(1, "one", 10), (2, None, 21), (3, "three", 30)]

    def test_a_column_that_the_data_lacks_is_kept_or_gets_its_default(self, merge, rows):
        merge({"id": [2, 3], "name": ["b", "c"]})
        assert rows() == [(1, "one", 10), (2, "b", 20), (3, "c", 7)]

    def test_data_that_is_all_key_inserts_what_is_missing(self, merge, rows):
        assert merge({"id": [1, 1], "name": ["one", "uno"]}, ("id", "name")) == 2
        assert rows() == [(1, "one", 10), (1, "uno", 7), (2, "two", 20)]

    def test_every_row_of_the_table_with_the_key_is_updated(self, merge, rows, query):
        query("INSERT INTO t VALUES (1, 'uno', 11), (NULL, 'none', 1)")
        assert merge({"id": [1], "n": [5]}) == 1
        assert rows() == [(1, "one", 5), (1, "uno", 5), (2, "two", 20), (None, "none", 1)]

    def test_no_rows(self, merge, rows):
        assert merge({"id": pa.array([], pa.int64())}) == 0
        assert rows() == OLD

    @pytest.mark.parametrize(
        ("columns", "shown"),
        [
            ({"id": [1, 9, 2, 9, 9]}, "the key id = '9' occurs 3 times"),
            ({"id": ["1", "01"]}, "the key id = '1' occurs 2 times"),
            ({"id": [1, 1, 1], "name": ["a", "b", "a"]}, "the key id = '1', name = 'a' occurs 2"),
            ({"id": [3, None]}, "the key id = NULL"),
            ({"id": [3], "name": [None]}, "the key id = '3', name = NULL"),
        ],
    )
    def test_a_bad_key_is_shown(self, merge, rows, columns, shown):
        with pytest.raises(DataError, match=shown):
            merge(columns, list(columns))
        assert rows() == OLD

    def test_a_failure_changes_no_row_and_adds_no_column(self, connection, merge, rows):
        data = {"id": [1, 3], "n": [5, -1], "new": [1, 2]}
        with pytest.raises(IntegrityError):
            merge(data, add_columns=True)
        with pytest.raises(IntegrityError):
            connection.load("t", pa.table(data), add_columns=True)
        assert rows() == OLD

    def test_a_transaction_cannot_commit_the_columns_of_a_failure(self, connection, merge, rows):
        connection.autocommit = False
        with pytest.raises(DataError):
            merge({"id": [1, 1], "new": [1, 2]}, add_columns=True)
        with pytest.raises(Error, match=r"rolled back.*occurs 2 times"):
            connection.commit()
        assert rows() == OLD

    def test_a_rollback_undoes_merges_and_their_columns(self, connection, merge, rows):
        connection.autocommit = False
        merge({"id": [1, 3], "a": [1, 3]}, add_columns=True)
        merge({"id": [3], "b": ["x"]}, add_columns=True)
        assert rows() == [(*OLD[0], 1, None), (*OLD[1], None, None), (3, None, 7, 3, "x")]
        connection.rollback()
        assert rows() == OLD

    def test_an_append_adds_columns_of_the_datas_types(self, connection, rows):
        data = pa.table({"day": [date(2024, 2, 29)], "ID": [3], 'a"%s?': [[1.5]], "none": [None]})
        for _ in range(2):
            connection.load("t", data, add_columns=True)
        assert rows()[1:] == [
            (*OLD[1], None, None, None),
            *[(3, None, 7, date(2024, 2, 29), [1.5], None)] * 2,
        ]

    def test_a_new_column_is_refused_unless_asked_for(self, merge, rows):
        with pytest.raises(ProgrammingError, match=r"no column 'new'.*add_columns=True"):
            merge({"id": [1], "new": [1]})

    def test_a_csv_file_with_a_new_column(self, connection, rows, tmp_path):
        (path := tmp_path / "night.csv").write_text("id,name,seen\n2,007,2024-02-29\n")
        connection.load("t", path, "merge", key=["id"], add_columns=True)
        assert rows() == [(*OLD[0], None), (2, "007", 20, date(2024, 2, 29))]

    def test_a_missing_table_is_an_error(self, merge):
        with pytest.raises(ProgrammingError) as caught:
            merge({"id": [1]})
        assert caught.value.sqlstate == "42P01"

    def test_names_that_the_statement_uses_itself(self, merge, query):
        query('CREATE TABLE t (source INT PRIMARY KEY, target INT, "count" INT, rowid INT)')
        for n in (1, 2):
            merge({"source": [1], "target": [n], "count": [n], "rowid": [n]}, "source")
        assert query("SELECT * FROM t") == [(1, 2, 2, 2)]

    def test_nightly_merges_match_a_dict(self, merge, query):
        query("CREATE TABLE t (a INT, b TEXT, v INT, PRIMARY KEY (a, b))")
        chance, model = random.Random(1), {}
        for _ in range(4):
            keys = [(chance.randrange(2000), chance.choice("xy")) for _ in range(3000)]
            night = {key: chance.choice([None, 1, 2]) for key in keys}
            a, b = zip(*night, strict=True)
            assert merge({"a": a, "b": b, "v": list(night.values())}, ["a", "b"]) == len(night)
            model |= night
        assert query("SELECT * FROM t ORDER BY a, b") == [(*k, model[k]) for k in sorted(model)]
