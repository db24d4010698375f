"""Taking a cursor's Arrow stream more than once gives every row or an error."""

from contextlib import closing

import duckdb
import pyarrow as pa
import pytest

import cloudfetch_dbapi as cf
from tests.support.data import plain_duckdb

COUNT = 300_000
TAKEN = "another Arrow stream has already taken rows"


@pytest.fixture
def cursor():
    with closing(cf.connect(chunk_size="400kB")) as connection:
        yield connection.cursor().execute(f"FROM range({COUNT}) t(i)")


@pytest.mark.parametrize("first", [repr, lambda relation: relation.limit(1).fetchall(), len])
def test_a_second_scan_by_duckdb_is_refused_until_a_scroll(cursor, first):
    with closing(plain_duckdb()) as local:
        relation = local.sql("FROM cursor")
        first(relation)
        with pytest.raises((duckdb.Error, OSError), match=TAKEN):
            relation.df()
        cursor.scroll(0, "absolute")
        assert relation.df()["i"].tolist() == list(range(COUNT))


def test_a_stream_taken_for_its_schema_takes_no_rows(cursor):
    assert pa.RecordBatchReader.from_stream(cursor).schema.names == ["i"]
    assert len(cursor.fetchmany(10)) == 10
    assert pa.table(cursor)["i"].to_pylist() == list(range(10, COUNT))
    assert pa.RecordBatchReader.from_stream(cursor).schema.names == ["i"]
    assert len(pa.table(cursor.execute("FROM range(5)"))) == 5


@pytest.mark.parametrize("rest", [pa.table, lambda cursor: cursor.arrow_reader().read_all()])
def test_a_later_stream_goes_on_where_a_reader_stopped(cursor, rest):
    first = cursor.arrow_reader().read_next_batch()
    assert rest(cursor)["i"].to_pylist() == list(range(len(first), COUNT))


def test_two_readers_do_not_split_the_rows(cursor):
    one, other = cursor.arrow_reader(), cursor.arrow_reader()
    first = one.read_next_batch()
    with pytest.raises(cf.ProgrammingError, match=TAKEN):
        other.read_all()
    assert len(first) + len(one.read_all()) == COUNT
