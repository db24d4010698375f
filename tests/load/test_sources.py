"""Arrow data, frames, cursors and Parquet files as the source of a load."""

from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cloudfetch_dbapi import DataError, NotSupportedError, OperationalError, ProgrammingError

TABLE = pa.table({"a": range(5000), "b": [f"a longer row {i}" for i in range(5000)]})
ROWS = [tuple(row.values()) for row in TABLE.to_pylist()]
NOON = datetime(2024, 2, 29, 12, 0, 0, 5)


class OnlyAStream:
    def __arrow_c_stream__(self, requested_schema=None):
        return TABLE.__arrow_c_stream__(requested_schema)


SOURCES = {
    "batch": lambda: TABLE.to_batches()[0],
    "reader": lambda: TABLE.to_reader(700),
    "capsule": OnlyAStream,
    "batches": lambda: TABLE.to_batches(700),
    "pandas": TABLE.to_pandas,
    "pandas objects": lambda: TABLE.to_pandas().astype(object),
    "pandas on Arrow": lambda: TABLE.to_pandas(types_mapper=pd.ArrowDtype),
    "frames": lambda: (batch.to_pandas() for batch in TABLE.to_batches(700)),
    "polars": lambda: pl.from_arrow(TABLE),
    "reordered": lambda: [TABLE.slice(0, 10), TABLE.slice(10).select(["b", "a"])],
}


@pytest.mark.parametrize("kind", SOURCES)
def test_each_kind_gives_the_same_table(connection, query, types, kind):
    assert connection.load("t", SOURCES[kind](), "create") == len(ROWS)
    assert query("FROM t") == ROWS
    assert types() == {"a": "BIGINT", "b": "VARCHAR"}


@pytest.mark.parametrize("data", [None, 7, {"a": [1]}, [(1, 2)], b"a,b", pd.Series([1]), []])
def test_anything_else_is_refused(connection, data):
    with pytest.raises(ProgrammingError, match="cannot load a|nothing to load"):
        connection.load("t", data, "create")


@pytest.mark.parametrize("later", [{"a": [1], "b": [2]}, {"a": [True]}, {"a": ["007"]}])
def test_a_later_piece_that_does_not_fit_the_first(connection, later):
    with pytest.raises(DataError, match="'a'"):
        connection.load("t", [pa.table({"a": [1]}), pa.table(later)], "create")


def test_a_later_piece_may_have_another_type_for_the_same_values(connection, query):
    pieces = [{"a": [1], "b": ["x"]}, {"a": [2.0, None], "b": [float("nan")] * 2}]
    connection.load("t", map(pd.DataFrame, pieces), "create")
    assert query("FROM t") == [(1, "x"), (2, None), (None, None)]


def test_a_cursor_of_the_same_connection_is_copied_with_its_types(connection, query, types):
    query(
        """CREATE TABLE old AS SELECT uuid() AS u, 2::HUGEINT ** 70 AS d, (10 ** 30)::HUGEINT AS h,
        '{"a": 1}'::JSON AS j, '101'::BIT AS bits, '12:00:00+02'::TIMETZ AS at, [uuid()] AS l,
        {'k': 1.5}::VARIANT AS v, MAP {'a': INTERVAL 14 MONTH} AS m, now() AS z,
        [1, 2]::INT[2] AS f,
        union_value(n := 1)::UNION(n INT, s TEXT) AS un, 'POINT (1 2)'::GEOMETRY AS g
        FROM range(500)"""
    )
    assert connection.load("t", connection.cursor().execute("FROM old"), "create") == 500
    assert types() == types("old")
    assert query("FROM t") == query("FROM old")


def test_a_type_name_that_no_longer_fits_is_ignored(connection, types):
    fields = [
        pa.field("a", pa.int64(), metadata={"cloudfetch:type": "UUID"}),
        pa.field("b", pa.string(), metadata={"cloudfetch:type": "INT) FROM range(9); --"}),
    ]
    connection.load("t", TABLE.cast(pa.schema(fields)), "create")
    assert types() == {"a": "BIGINT", "b": "VARCHAR"}


@pytest.mark.parametrize(
    ("array", "sql_type", "value"),
    [
        (pa.array(["x", None]).dictionary_encode(), "VARCHAR", "x"),
        (pa.array([["x"], None], pa.list_(pa.string_view())), "VARCHAR[]", ["x"]),
        (pa.array([1.5, None], pa.float32()).cast(pa.float16()), "FLOAT", 1.5),
        (pa.array([Decimal("1.5"), None], pa.decimal256(30, 2)), "DECIMAL(30,2)", Decimal("1.5")),
        (pa.array([2**64 - 1, None], pa.uint64()), "UBIGINT", 2**64 - 1),
        (pa.array([5000, None], pa.duration("ns")), "INTERVAL", timedelta(microseconds=5)),
        (pa.nulls(2), "VARCHAR", None),
    ],
)
def test_arrow_types(connection, query, types, array, sql_type, value):
    connection.load("t", pa.table({"a": array}), "create")
    assert (types(), query("FROM t")) == ({"a": sql_type}, [(value,), (None,)])


@pytest.mark.parametrize(
    "value",
    [
        True,
        2**62 + 1,
        -(2**100),
        "é\0",
        b"\xff",
        Decimal("12345678901234567890.123"),
        date(1, 1, 1),
        NOON,
        NOON.replace(tzinfo=timezone(timedelta(hours=2))),
        time(1, 2, 3),
        timedelta(days=-1, microseconds=1),
        UUID(int=5),
        [1, None],
        {"k": "v"},
    ],
    ids=repr,
)
def test_pandas_objects_keep_their_value(connection, query, value):
    column = pd.Series([None, float("nan"), pd.NA, value], dtype=object)
    connection.load("t", pd.DataFrame({"a": column}), "create")
    assert query("FROM t") == [(None,), (None,), (None,), (value,)]


def test_a_pandas_type_is_that_of_the_whole_column(connection, query):
    early, late = [Decimal("1.5")] * 5000, [Decimal("1000.125")]
    frame = pd.DataFrame({"a": early + late, "b": pd.Series([1] * 5000 + [2.5], dtype=object)})
    connection.load("t", frame, "create")
    assert query("FROM t OFFSET 4999") == [(Decimal("1.5"), 1), (Decimal("1000.125"), 2.5)]


def test_pandas_dtypes(connection, query):
    frame = pd.DataFrame(
        {
            0: pd.Categorical(["x", None]),
            "n": pd.array([2**62 + 1, None], "Int64"),
            "f": [0.5, float("nan")],
            "at": pd.to_datetime(["2024-01-01 00:00:00.000000001", None]),
        }
    )
    connection.load("t", frame, "create")
    assert query('SELECT "0", n, f, "at"::TEXT FROM t') == [
        ("x", 2**62 + 1, 0.5, "2024-01-01 00:00:00.000000001"),
        (None, None, None, None),
    ]


def test_only_a_named_index_is_loaded(connection, query):
    frame = pd.DataFrame({"key": ["x", "y"], "n": [1, 2]}, index=[7, 8])
    connection.load("t", frame, "create")
    connection.load("t", frame.set_index("key"))
    connection.load("t", frame.set_index("key", drop=False))
    assert query("FROM t") == [("x", 1), ("y", 2)] * 3


@pytest.mark.parametrize(
    "values",
    [
        [1, "x"],
        ["x", b"x"],
        [2, True],
        [NOON.date(), NOON],
        [NOON, NOON.replace(tzinfo=timezone.utc)],
        [0.5, 2**53 + 1],
        [time(1, tzinfo=timezone.utc)],
        [10**40],
        [object()],
        ["\ud800"],
    ],
)
def test_pandas_objects_that_would_change_are_refused(connection, values):
    with pytest.raises(DataError, match="column 'a'"):
        connection.load("t", pd.DataFrame({"a": pd.Series(values, dtype=object)}), "create")


@pytest.mark.parametrize(
    "data",
    [
        pd.DataFrame({"a": pd.period_range("2024-01", periods=2, freq="M")}),
        pa.table({"a": pa.array([1], pa.decimal256(50, 0))}),
        pa.table({"a": pa.array([1], pa.duration("ns"))}),
        pl.DataFrame({"a": pl.Series([object()], dtype=pl.Object)}),
    ],
)
def test_types_that_sql_lacks_are_refused(connection, data):
    with pytest.raises((NotSupportedError, DataError), match="column 'a'"):
        connection.load("t", data, "create")


def test_polars_types(connection, query):
    row = ("x", "y", [["z"]], {"k": "v"}, b"b", Decimal("1.5"), NOON, NOON.time())
    frame = pl.DataFrame([row], schema=list("abcdefgh"), orient="row")
    connection.load("t", frame.cast({"a": pl.Categorical, "b": pl.Enum(["y"])}), "create")
    assert query("FROM t") == [row]


class TestParquet:
    def test_a_path_a_list_and_a_pattern(self, connection, query, tmp_path):
        paths = [tmp_path / "part[0].parquet", tmp_path / "part[1]"]
        pq.write_table(TABLE.slice(0, 3000), paths[0], row_group_size=1000)
        pq.write_table(TABLE.slice(3000).select(["b", "a"]), paths[1])
        assert connection.load("t", str(paths[0]), "create") == 3000
        for data in (paths, tmp_path / "part*"):
            connection.load("t", data, "replace")
            assert query("FROM t") == ROWS

    def test_files_agree_on_the_wider_type(self, connection, query, tmp_path):
        pq.write_table(pa.table({"a": pa.array([1], pa.int8()), "b": [None]}), tmp_path / "1")
        pq.write_table(pa.table({"a": [2**40], "b": ["x"]}), tmp_path / "2")
        connection.load("t", tmp_path / "*", "create")
        assert query("FROM t") == [(1, None), (2**40, "x")]

    def test_the_pattern_advised_for_a_folder_finds_hive_style_files(self, connection, tmp_path):
        pq.write_to_dataset(pa.table({"a": [1, 2], "p": ["x", "y"]}), tmp_path, ["p"])
        with pytest.raises(ProgrammingError) as refusal:
            connection.load("t", tmp_path, "create")
        assert connection.load("t", str(refusal.value).split("'")[-2], "create") == 2

    def test_the_unnamed_index_that_pandas_stores_is_left_out(self, connection, query, tmp_path):
        pd.DataFrame({"a": [1, 2, 3]}, index=[5, 9, 2]).to_parquet(tmp_path / "a.parquet")
        connection.load("t", tmp_path / "a.parquet", "create")
        assert query("FROM t") == [(1,), (2,), (3,)]

    @pytest.mark.parametrize(
        ("name", "error", "message"),
        [
            ("absent.csv", OperationalError, "no file .*absent.csv"),
            ("", ProgrammingError, "for a folder give a pattern"),
            ("cut.parquet", DataError, "cut.parquet is not a readable Parquet file"),
            ("book.xlsx", ProgrammingError, "book.xlsx is an Excel workbook"),
            ("good.*", ProgrammingError, "not both"),
            ("*o*.parquet", DataError, "has the column 'b'"),
        ],
    )
    def test_bad_files(self, connection, tmp_path, name, error, message):
        pq.write_table(TABLE, tmp_path / "good.parquet")
        pq.write_table(TABLE.select(["a"]), tmp_path / "other.parquet")
        (tmp_path / "cut.parquet").write_bytes((tmp_path / "good.parquet").read_bytes()[:-9])
        (tmp_path / "book.xlsx").write_bytes(b"PK\x03\x04")
        (tmp_path / "good.csv").write_text("a\n1\n")
        with pytest.raises(error, match=message):
            connection.load("t", tmp_path / name, "create")
