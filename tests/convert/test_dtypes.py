"""The dtypes "numpy", beside DuckDB's own `.df()`, and the dtypes "arrow"."""

import pickle
from datetime import time, timedelta, timezone
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import pytest

import cloudfetch_dbapi
from cloudfetch_dbapi import DataError, ProgrammingError

ZONE = "SET TimeZone = 'Europe/Paris'"
INTEGERS = [
    f"{u}{name}" for u in ("", "U") for name in ("TINYINT", "SMALLINT", "INTEGER", "BIGINT")
]
VALUES = [
    *(f"100::{name}" for name in INTEGERS),
    *("true", "9223372036854775807", "1.1::FLOAT", "'nan'::DOUBLE", "'-inf'::DOUBLE"),
    *("-5::HUGEINT", f"{10**37 + 1}::HUGEINT", f"{-(10**37) - 1}::HUGEINT", f"{2**63}::HUGEINT"),
    *("0.3", "-0.07::DECIMAL(18, 2)", "-0.3::DECIMAL(38, 10)", "12345678901234567890.123456789"),
    *("'é'", "''", "'{}'::JSON", "'b'::ENUM('b', 'a', 'c')", "'a'::BLOB", "NULL"),
    *("1::VARIANT", "{'a': ['x']}::VARIANT", "md5('a')::UUID", "'POINT(1 1)'::GEOMETRY"),
    *("DATE '2024-02-29'", "DATE '0001-01-01'", "DATE '9999-12-31'", "TIME '01:02:03.4'"),
    *(f"'2024-02-29 01:02:03.123456789'::TIMESTAMP{u}" for u in ("", "_S", "_MS", "_NS", "TZ")),
    *("INTERVAL '1 day 1 us'", "INTERVAL '-14 months 3 days -25 hours'"),
    *("[1, 2]", "[1, NULL]", "[]::INT[]", "[true]", "[1.5, NULL]", "['a', NULL]", "[1::HUGEINT]"),
    *(
        "[DATE '2024-02-29']",
        "[TIMESTAMPTZ '2024-02-29']",
        "[INTERVAL 1 MONTH]",
        "[1, 2]::FLOAT[2]",
    ),
    *("[[1], [2, 3], NULL]", "[[1], [2]]", "[{'a': 1.5}, NULL]", "{'a': 1.5, 'b': [1]}"),
    *("(1, 'a')", "MAP {'a': 1.5}", "union_value(a := 1.5)"),
]
COLUMNS = ", ".join(f"{sql} AS c{n}" for n, sql in enumerate(VALUES))
QUERIES = {
    "no NULL": f"SELECT {COLUMNS} FROM range(2)",
    "NULLs": f"SELECT {COLUMNS}, 1 AS n UNION ALL BY NAME SELECT 2 AS n ORDER BY n",
}


@pytest.fixture
def embedded():
    with cloudfetch_dbapi.connect() as connection:
        yield connection.cursor()


def duckdb_frame(sql):
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as reference:
        return reference.execute(f"{ZONE}; {sql}").df()


def described(value):
    """Return a cell in a form that compares its type too, and NaN as equal to itself."""
    if isinstance(value, np.ndarray):
        return type(value), value.dtype, [described(item) for item in value.tolist()]
    return repr(bytes(value) if isinstance(value, bytearray) else value)


@pytest.mark.parametrize("name", QUERIES)
def test_numpy_gives_what_duckdb_gives(cursor, name):
    frame = cursor.execute(ZONE).execute(QUERIES[name]).fetch_pandas(dtypes="numpy")
    expected = duckdb_frame(QUERIES[name])
    for n, sql in enumerate(VALUES):
        ours, theirs = frame[f"c{n}"], expected[f"c{n}"]
        assert str(ours.dtype) == str(theirs.dtype), sql
        assert list(map(described, ours)) == list(map(described, theirs)), sql


def test_enums_sums_and_repeated_names_are_as_in_duckdb(cursor):
    sql = """
        SELECT i, (['b', 'a', NULL])[i % 3 + 1]::ENUM('b', 'z', 'a') AS e, sum(i * 0.01) AS i,
            sum(i - 9000), (i * -1234567.0123)::DECIMAL(38, 9), (i * 1e14)::DECIMAL(30, 4),
            ((i - 9000) / 7)::DECIMAL(38, 30), (i * 1e8 / 7)::DECIMAL(18, 6),
            (1 - 2 ^ (i % 99))::HUGEINT
        FROM range(20000) t(i) GROUP BY 1 ORDER BY 1"""
    frame = cursor.execute(sql).fetch_pandas(dtypes="numpy")
    pd.testing.assert_frame_equal(frame, duckdb_frame(sql), check_exact=True)


@pytest.mark.parametrize("zone", ["UTC", "Etc/UTC", "America/New_York"])
def test_a_timestamp_has_duckdbs_zone(embedded, zone):
    sql = f"SET TimeZone = '{zone}'; SELECT to_timestamp(0) AS moment"
    pd.testing.assert_frame_equal(
        embedded.execute(sql).fetch_pandas(dtypes="numpy"), duckdb_frame(sql)
    )


def test_an_empty_result_has_the_dtypes_of_one_with_rows(embedded):
    full, empty = (
        embedded.execute(f"SELECT {COLUMNS} LIMIT {n}").fetch_pandas(dtypes="numpy") for n in (1, 0)
    )
    assert empty.empty
    assert list(map(str, empty.dtypes)) == list(map(str, full.dtypes))


@pytest.mark.parametrize(
    ("sql", "value"),
    [
        (f"{10**37}::UHUGEINT", 1e37),
        (f"'{10**50}'::BIGNUM", 1e50),
        ("'01:02:03+00'::TIMETZ", time(1, 2, 3, tzinfo=timezone.utc)),
        ("'01'::BIT", "01"),
        ("'2024-01-01 00:00:00+00'::TIMESTAMPTZ_NS", pd.Timestamp("2024-01-01", tz="UTC")),
        ("['b'::ENUM('a', 'b')]", "b"),
    ],
)
def test_numpy_has_the_values_that_duckdb_refuses_or_garbles(embedded, sql, value):
    assert embedded.execute(f"SELECT {sql}").fetch_pandas(dtypes="numpy").iloc[0, 0] == value


@pytest.mark.parametrize(
    "sql",
    [
        "DATE '5000000-01-01'",
        "[DATE 'infinity']",
        "INTERVAL 300000 YEAR",
        f"'{10**400}'::BIGNUM",
    ],
    ids=lambda sql: sql[:20],
)
def test_a_value_out_of_numpys_range_is_an_error(embedded, sql):
    with pytest.raises(DataError, match="column 'x' holds"):
        embedded.execute(f"SELECT {sql} AS x").fetch_pandas(dtypes="numpy")


def test_a_numpy_frame_can_be_computed_with_and_written_to(cursor):
    cursor.execute("""
        SELECT DATE '2024-01-31' + i::INT AS day, sum(1.50) AS v, count(*) AS n, sum(i) AS s
        FROM range(3) t(i) GROUP BY 1 ORDER BY 1""")
    frame = cursor.fetch_pandas(dtypes="numpy")
    assert (frame.v / frame.n).tolist() == [1.5] * 3
    assert frame.resample("MS", on="day").s.sum().tolist() == [0, 3]
    frame.iloc[0] = frame.iloc[1]
    assert frame.s.tolist() == [1, 1, 2]


@pytest.mark.parametrize("limit", [0, 2])
def test_arrow_gives_the_arrow_types_and_values(embedded, limit):
    sql = f"{QUERIES['NULLs']} LIMIT {limit}"
    table = embedded.execute(sql).fetchall_arrow()
    frame = embedded.execute(sql).fetch_pandas(dtypes="arrow")
    assert [dtype.pyarrow_dtype for dtype in frame.dtypes] == table.schema.types
    for name, column in frame.items():
        assert repr(column.array.__arrow_array__().to_pylist()) == repr(table[name].to_pylist())


@pytest.mark.parametrize(("dtypes", "budget"), [("numpy", 40_000), ("arrow", 10_000)])
def test_pieces_fit_and_add_up_to_the_whole(embedded, dtypes, budget):
    sql = f"SELECT {COLUMNS} FROM range(20)"
    whole = embedded.execute(sql).fetch_pandas(dtypes=dtypes)
    pieces = list(embedded.execute(sql).iter_pandas(budget, dtypes=dtypes))
    assert len(pieces) > 1
    assert all(piece.memory_usage().sum() <= budget for piece in pieces)
    assert all(piece.dtypes.equals(whole.dtypes) for piece in pieces)
    assert pd.concat(pieces).index.equals(whole.index)


def test_a_column_keeps_its_mask_in_the_pieces_after_a_null(cursor):
    sql = "SELECT nullif(i, 5) AS i, nullif(i, 5) > 0 AS flag, 1 AS one FROM range(5000) t(i)"
    pieces = list(cursor.execute(sql).iter_pandas("10kB", dtypes="numpy"))
    assert len(pieces) > 3
    assert {tuple(map(str, piece.dtypes)) for piece in pieces} == {("Int64", "boolean", "int32")}
    pd.testing.assert_frame_equal(pd.concat(pieces), duckdb_frame(sql))


def test_the_budget_counts_what_lists_hold(embedded):
    embedded.execute("SELECT range(1000) AS l, [repeat('x', 8000)] AS s FROM range(50)")
    assert max(map(len, embedded.iter_pandas("100kB", dtypes="numpy"))) <= 6


def test_partitions_take_dtypes(cursor):
    cursor.execute("SELECT i * 0.5 AS x FROM range(20000) t(i)")
    partitions = pickle.loads(pickle.dumps(cursor.partitions()))
    column = pd.concat(partition.read_pandas(dtypes="numpy") for partition in partitions).x
    assert column.dtype == "float64"
    assert column.tolist() == [i / 2 for i in range(20000)]


def test_a_bad_name_is_refused_and_loses_no_row(embedded):
    embedded.execute("SELECT 1")
    for fetch in (embedded.fetch_pandas, embedded.iter_pandas):
        with pytest.raises(ProgrammingError, match="'exact', 'numpy' or 'arrow', not 'pyarrow'"):
            fetch(dtypes="pyarrow")
    assert embedded.fetchall() == [(1,)]


@pytest.mark.servers
def test_postgresqls_numerics_and_intervals_are_numbers(postgresql):
    source = postgresql.url(postgresql.new_database())
    with cloudfetch_dbapi.connect("cloudfetch_postgresql://", source=source) as connection:
        cursor = connection.execute("""
            SELECT x, ARRAY[x] AS list, 0.3::numeric(50, 2) AS long, 0.3::numeric(4, 2) AS short,
                interval '-14 months' AS span, '{"a": 1}'::jsonb AS doc, numrange(1, 2) AS range
            FROM unnest('{0.3, 1e40, NaN, -Infinity, NULL}'::numeric[]) x""")
        frame = cursor.fetch_pandas(dtypes="numpy")
    np.testing.assert_array_equal(frame.x, [0.3, 1e40, np.nan, -np.inf, np.nan])
    first = frame.iloc[0]
    assert (first.list.tolist(), first.long, first.short) == ([0.3], 0.3, 0.3)
    assert (first.span, first.doc) == (timedelta(-425), {"a": 1})
    assert first.range.lower == Decimal(1)
