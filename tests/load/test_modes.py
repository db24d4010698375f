"""What a load does to the table: modes, names, columns and transactions."""

from decimal import Decimal

import pyarrow as pa
import pytest

import cloudfetch_dbapi
from cloudfetch_dbapi import DataError, IntegrityError, ProgrammingError

ROWS = 20_000
NUMBERS = pa.table({"a": range(ROWS), "b": [f"row {i}" for i in range(ROWS)]})


def breaking_stream():
    yield from NUMBERS.to_batches(1000)
    raise ZeroDivisionError("the source broke")


def test_rows_arrive_exactly_and_in_order(connection):
    assert connection.load("t", NUMBERS, "create") == ROWS
    assert connection.load("t", NUMBERS) == ROWS
    found = connection.cursor().execute("FROM t").fetchall_arrow()
    assert found.equals(pa.concat_tables([NUMBERS, NUMBERS]))


def test_more_rows_than_a_row_group_keep_their_order(remote):
    data, connection = pa.table({"a": range(300_000)}), remote()
    connection.load("t", data, "create")
    assert connection.cursor().execute("FROM t").fetchall_arrow().equals(data)


def test_create_refuses_a_table_that_exists(connection, query):
    query("CREATE TABLE t AS SELECT 7 AS old")
    with pytest.raises(ProgrammingError, match="already exists"):
        connection.load("t", NUMBERS, "create")
    assert query("FROM t") == [(7,)]


def test_append_needs_the_table(connection):
    with pytest.raises(ProgrammingError, match="missing does not exist"):
        connection.load("missing", NUMBERS)


def test_replace_makes_or_replaces_the_table(connection, query):
    connection.load("t", NUMBERS, "replace")
    assert connection.load("t", pa.table({"c": [1.5]}), mode="replace") == 1
    assert query("FROM t") == [(1.5,)]


@pytest.mark.parametrize("mode", ["append", "replace"])
def test_a_source_that_breaks_changes_nothing(connection, query, mode):
    query("CREATE TABLE t AS SELECT 7 AS a, 'old' AS b")
    with pytest.raises(ZeroDivisionError):
        connection.load("t", breaking_stream(), mode)
    assert query("FROM t") == [(7, "old")]


def test_a_bad_last_row_stores_none(connection, query):
    query(f"CREATE TABLE t (a INT CHECK (a < {ROWS - 1}), b TEXT)")
    with pytest.raises(IntegrityError, match="CHECK"):
        connection.load("t", NUMBERS)
    assert query("SELECT count(*) FROM t") == [(0,)]


def test_columns_match_by_name_and_the_rest_take_defaults(connection, query):
    query("CREATE TABLE t (a INT, z INT DEFAULT 9, B TEXT)")
    connection.load("t", pa.table({"b": ["x"], "A": [1]}))
    assert query("FROM t") == [(1, 9, "x")]


def test_an_unknown_column_is_refused_before_the_data_is_read(connection, query):
    query("CREATE TABLE t (a INT, c INT)")
    reader = pa.RecordBatchReader.from_batches(NUMBERS.schema, breaking_stream())
    with pytest.raises(ProgrammingError, match="no column 'b'; its columns are a, c"):
        connection.load("t", reader)


@pytest.mark.parametrize(
    ("names", "message"),
    [(["a", "A"], "2 columns named 'a'"), (["a", ""], "column 2"), ([], "no columns")],
)
def test_bad_column_names(connection, names, message):
    with pytest.raises(ProgrammingError, match=message):
        connection.load("t", pa.table([[1]] * len(names), names=names), "create")


@pytest.mark.parametrize("values", [[1.0, 2.5], [Decimal("1.0"), Decimal("2.5")], ["1.0", "2.5"]])
def test_a_fraction_is_not_rounded_into_an_integer_column(connection, query, values):
    query("CREATE TABLE t (a INT)")
    with pytest.raises(DataError, match="'a'.* integers, but the data has 2.5"):
        connection.load("t", pa.table({"a": values}))
    connection.load("t", pa.table({"a": [values[0], None]}))
    assert query("FROM t") == [(1,), (None,)]


@pytest.mark.parametrize("value", [2**40, "x", float("nan")])
def test_a_value_that_the_column_cannot_hold(connection, query, value):
    query("CREATE TABLE t (a INT)")
    with pytest.raises(DataError):
        connection.load("t", pa.table({"a": [value]}))


def test_no_rows_still_make_the_table(connection, types):
    assert connection.load("t", NUMBERS.slice(0, 0), "create") == 0
    assert connection.load("t", NUMBERS.slice(0, 0)) == 0
    assert types() == {"a": "BIGINT", "b": "VARCHAR"}


@pytest.mark.parametrize(
    ("given", "name"),
    [
        ("s.t", "t"),
        ("memory.s.t", "t"),
        (("s", "a.b"), "a.b"),
        ('s."a.b"', "a.b"),
        ("s.`a``b`", "a`b"),
        ("order lines", "order lines"),
        (['x"; DROP SCHEMA s; --'], 'x"; DROP SCHEMA s; --'),
    ],
)
def test_names_stay_names(connection, query, given, name):
    data = pa.table({'a") AS SELECT 1; --': [1], "select": [2]})
    connection.load(given, data, "create")
    connection.load(given, data)
    sql = "SELECT column_name FROM duckdb_columns() WHERE schema_name = 's' AND table_name = ?"
    assert query(sql, [name]) == [(column,) for column in data.column_names]


@pytest.mark.parametrize("name", ["", "a..b", "a.b.c.d", '"open', "a\0", [], ["s", None], 7])
def test_bad_table_names(connection, name):
    with pytest.raises(ProgrammingError, match="not a table's name"):
        connection.load(name, NUMBERS, "create")


def test_a_bad_mode(connection):
    with pytest.raises(
        ProgrammingError, match="'append', 'create', 'replace' or 'merge', not 'overwrite'"
    ):
        connection.load("t", NUMBERS, "overwrite")


def test_a_load_is_part_of_the_transaction(connection, query):
    query("CREATE TABLE t AS SELECT 7 AS old")
    connection.autocommit = False
    connection.load("t", NUMBERS, "replace")
    connection.rollback()
    assert query("FROM t") == [(7,)]
    connection.load("t", NUMBERS, "replace")
    with cloudfetch_dbapi.connect("cloudfetch:///:memory:load", autocommit=True) as other:
        count = "SELECT count(*) FROM s.t"
        assert other.cursor().execute(count).fetchall() == [(1,)]
        connection.commit()
        assert other.cursor().execute(count).fetchall() == [(ROWS,)]


def test_a_load_that_fails_in_a_transaction_leaves_nothing_behind(connection, query):
    query("CREATE TABLE t (a INT PRIMARY KEY, b TEXT)")
    connection.autocommit = False
    query("INSERT INTO t VALUES (19999, 'x')")
    with pytest.raises(IntegrityError):
        connection.load("t", NUMBERS)
    connection.rollback()
    assert query("SHOW TABLES") == [("t",)]
    assert connection.load("t", NUMBERS) == ROWS


def test_a_read_only_database_refuses(tmp_path):
    url = f"cloudfetch:///{tmp_path}/a.duckdb"
    cloudfetch_dbapi.connect(url).close()
    connection = cloudfetch_dbapi.connect(url, read_only=True)
    with connection, pytest.raises(ProgrammingError, match="read-only"):
        connection.load("t", NUMBERS, "create")
