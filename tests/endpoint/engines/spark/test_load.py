"""`connection.load`, with Spark's tasks reading the staged chunks."""

from contextlib import closing
from datetime import date, datetime, timezone
from decimal import Decimal

import pyarrow as pa
import pytest

import cloudfetch_dbapi
from cloudfetch_dbapi import DataError, NotSupportedError, OperationalError, ProgrammingError
from cloudfetch_dbapi.endpoint.stores import open_store
from tests.support import eventually

pytestmark = [pytest.mark.servers, pytest.mark.timeout(900)]

ROWS = 30_000

on_both = pytest.mark.parametrize("served", ["cluster", "remote"], indirect=True)


@pytest.fixture
def served(request):
    return request.getfixturevalue(getattr(request, "param", "cluster"))


@pytest.fixture
def connection(served):
    """With so little memory, the rows are several chunks."""
    with closing(cloudfetch_dbapi.connect(served.url, memory_limit="2MB")) as connection:
        yield connection


def numbers(last=ROWS - 1):
    return pa.table({"n": [*range(ROWS - 1), last]})


def unfit_at_the_end():
    """Spark's timestamps have no nanoseconds."""
    return pa.table({"n": pa.array([0] * ROWS + [1], pa.timestamp("ns"))})


@on_both
def test_a_task_reads_each_chunk(connection, run, table):
    assert connection.load(table, numbers(), mode="create") == ROWS
    assert run(f"SELECT n FROM {table} ORDER BY n") == [(n,) for n in range(ROWS)]
    assert run(f"SELECT count(DISTINCT _metadata.file_name) FROM {table}")[0][0] >= 3
    assert run("SHOW VIEWS LIKE 'cloudfetch*'") == []


@on_both
def test_columns_match_by_name(connection, run, table):
    run(f"CREATE TABLE {table} (a INT, `b c` STRING, d DATE, e INT DEFAULT 7)")
    connection.load(table, pa.table({"d": ["2024-02-29"], "B c": ["x"], "a": [1]}))
    assert run(f"SELECT * FROM {table}") == [(1, "x", date(2024, 2, 29), 7)]
    with pytest.raises(ProgrammingError, match="other"):
        connection.load(table, pa.table({"other": [1]}))


def test_all_rows_arrive_or_none(connection, run, table):
    run(f"CREATE TABLE {table} (n INT)")
    with pytest.raises(DataError):
        connection.load(table, numbers(last=2**40))
    assert run(f"SELECT count(*) FROM {table}") == [(0,)]


def test_a_failed_create_leaves_no_table(connection, table):
    with pytest.raises(DataError, match="column 'n'"):
        connection.load(table, unfit_at_the_end(), mode="create")
    connection.load(table, pa.table({"n": [1]}), mode="create")
    with pytest.raises(ProgrammingError, match="ALREADY_EXISTS"):
        connection.load(table, pa.table({"n": [1]}), mode="create")


@on_both
def test_a_failed_replace_keeps_the_old_table(connection, run, table):
    run(f"CREATE SCHEMA {table}")
    name = f"spark_catalog.{table}.t"
    connection.load(name, pa.table({"old": ["kept"]}), mode="replace")
    with pytest.raises(DataError):
        connection.load(name, unfit_at_the_end(), mode="replace")
    assert run(f"SELECT * FROM {name}") == [("kept",)]
    connection.load(name, pa.table({"a": [1], "b": [2]}), mode="replace")
    assert run(f"SELECT * FROM {name}") == [(1, 2)]
    assert run(f"SHOW TABLES IN {table}") == [(table, "t", False)]


def test_a_view_is_not_replaced(connection, run, table):
    run(f"CREATE VIEW {table} AS SELECT 1")
    with pytest.raises(ProgrammingError, match="is a view"):
        connection.load(table, pa.table({"n": [1]}), mode="replace")


def test_no_rows_make_an_empty_table(connection, cursor, run, table):
    assert connection.load(table, numbers().slice(0, 0), mode="create") == 0
    assert (run(f"SELECT * FROM {table}"), cursor.description[0][:2]) == ([], ("n", "BIGINT"))


def test_types(connection, run, table):
    moment = datetime(2024, 1, 1, 1, 2, 3, 4)
    columns = [
        (pa.uint8(), 255),
        (pa.uint64(), 2**64 - 1),
        (pa.large_string(), "é"),
        (pa.string_view(), "longer than twelve bytes"),
        (pa.dictionary(pa.int8(), pa.string()), "a"),
        (pa.binary(2), b"\0\xff"),
        (pa.decimal128(5, 2), Decimal("1.50")),
        (pa.timestamp("ns"), moment),
        (pa.timestamp("us", "Asia/Tokyo"), moment.replace(tzinfo=timezone.utc)),
        (pa.large_list(pa.uint16()), [1, None]),
        (pa.struct({"x y": pa.large_string()}), {"x y": "z"}),
        (pa.map_(pa.string(), pa.int32()), {"k": 1}),
        (pa.null(), None),
    ]
    data = pa.table({f"c{i}": pa.array([v, None], kind) for i, (kind, v) in enumerate(columns)})
    connection.load(table, data, mode="create")
    expected = [(None,) * len(columns), tuple(value for _, value in columns)]
    assert run(f"SELECT * FROM {table} ORDER BY c0") == expected


def test_a_type_that_spark_lacks_is_named(connection, table):
    union = pa.UnionArray.from_sparse(pa.array([0], pa.int8()), [pa.array([1])])
    with pytest.raises(NotSupportedError, match="column 'u'"):
        connection.load(table, pa.table({"u": union}), mode="create")


def test_a_damaged_chunk_is_refused_and_staged_files_are_removed(served, bucket, proxy, table):
    def damage(request):
        if request.method == "PUT":
            request.body = request.body[:-9] + bytes([request.body[-9] ^ 1]) + request.body[-8:]

    proxy.rule = damage
    with closing(cloudfetch_dbapi.connect(served.url, proxy=proxy.url)) as connection:
        with pytest.raises(OperationalError, match="CRC-32"):
            connection.load(table, numbers(), mode="create")
        proxy.rule = lambda request: None
        connection.load(table, numbers(), mode="create")
    store = open_store(bucket.url, bucket.options)
    eventually(lambda: not any("staged-" in item.key for item in store.list("default")))


def test_the_table_decides_nested_types(connection, run, table):
    kinds = "s STRUCT<a: INT, b: INT, l: ARRAY<DATE>>, m MAP<STRING, DECIMAL(9, 2)>"
    run(f"CREATE TABLE {table} ({kinds})")
    pieces = [{"s": [{"a": 1}], "m": [{"x": 1}]}, {"s": [{"b": 3, "a": 2}], "m": [{"y": 0.5}]}]
    connection.load(table, map(pa.table, pieces))
    with pytest.raises(DataError, match="column 'm'"):
        connection.load(table, pa.table({"m": [{"x": 1.005}]}))
    assert run(f"SELECT * FROM {table} ORDER BY s.a") == [
        ({"a": 1, "b": None, "l": None}, {"x": 1}),
        ({"a": 2, "b": 3, "l": None}, {"y": Decimal("0.5")}),
    ]
    connection.load(table, [pa.table({"n": [1]}), pa.table({"n": [2.5]})], mode="replace")
    assert run(f"SELECT * FROM {table} ORDER BY n") == [(1,), (2.5,)]


@on_both
def test_new_columns_are_added(connection, run, table):
    run(f"CREATE TABLE {table} USING parquet AS SELECT 1 AS id")
    data = pa.table({"ID": ["2"], "a b": [{"x y": [1.5]}], "empty": [None]})
    assert connection.load(table, data, add_columns=True) == 1
    assert run(f"SELECT id, `a b`.`x y`, empty FROM {table} ORDER BY id") == [
        (1, None, None),
        (2, [1.5], None),
    ]


def test_data_that_does_not_fit_adds_no_column(connection, run, table):
    run(f"CREATE TABLE {table} USING parquet AS SELECT 1 AS id")
    with pytest.raises(DataError):
        connection.load(table, pa.table({"id": ["x"], "new": [1]}), add_columns=True)
    assert run(f"SELECT * FROM {table}") == [(1,)]


@on_both
def test_a_merge_checks_its_keys_and_the_tables_format(connection, run, table):
    run(f"CREATE TABLE {table} USING parquet AS SELECT 1 AS id, 'old' AS v")

    def merge(**columns):
        connection.load(table, pa.table(columns), "merge", key=["id"], add_columns=True)

    with pytest.raises(DataError, match="the key id = '1' occurs 2 times"):
        merge(id=["1", "01"])
    for columns in [{"v": ["new"]}, {"extra": [1]}]:
        with pytest.raises(NotSupportedError, match="such as Delta or Iceberg"):
            merge(id=[1], **columns)
    assert run(f"SELECT * FROM {table}") == [(1, "old")]
