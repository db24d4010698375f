"""Every DuckDB type through the whole driver: inline, from links, and back in as a parameter."""

import math
import sys
from contextlib import nullcontext
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import pandas as pd
import pyarrow as pa
import pytest

import cloudfetch_dbapi
from cloudfetch_dbapi import DataError
from tests.support.servers import serve_in_process

UTC = timezone.utc
ID = UUID("f47ac10b-58cc-4372-a567-0e02b2c3d479")
LAST = datetime(9999, 12, 31, 23, 59, 59, 999999)
DIGITS = "12345678901234567890.123456789012345678"
POINT = bytes.fromhex("0101000000000000000000f03f0000000000000040")


def zone(**offset):
    return timezone(timedelta(**offset))


# A type, a value of it as text, and the value in a row.
SCALARS = [
    ("BOOLEAN", "true", True),
    *[
        (name, str(value), value)
        for kind, bits in [
            ("TINYINT", 8),
            ("SMALLINT", 16),
            ("INTEGER", 32),
            ("BIGINT", 64),
            ("HUGEINT", 128),
        ]
        for name, value in [
            (kind, -(2 ** (bits - 1))),
            (kind, 2 ** (bits - 1) - 1),
            (f"U{kind}", 2**bits - 1),
        ]
    ],
    ("BIGNUM", "-1" + "0" * 50, -(10**50)),
    ("FLOAT", "0.1", 0.10000000149011612),
    ("DOUBLE", "1.7976931348623157e308", sys.float_info.max),
    ("DOUBLE", "5e-324", 5e-324),
    ("DOUBLE", "-0.0", -0.0),
    ("DOUBLE", "NaN", math.nan),
    ("DOUBLE", "-inf", -math.inf),
    ("DECIMAL(4,1)", "-999.9", Decimal("-999.9")),
    ("DECIMAL(18,6)", "1.5", Decimal("1.500000")),
    ("DECIMAL(38,18)", DIGITS, Decimal(DIGITS)),
    ("DECIMAL(38,38)", f"{1e-38:.38f}", Decimal("1e-38")),
    ("VARCHAR", "", ""),
    ("VARCHAR", "🦆 ? :a %s", "🦆 ? :a %s"),
    ("BLOB", r"\x00\xFF\x5C", b"\0\xff\\"),
    ("BIT", "0010", "0010"),
    ("UUID", str(ID), ID),
    ("JSON", '{"a": 1.10}', '{"a": 1.10}'),
    ("ENUM('a', 'b')", "b", "b"),
    ("DATE", "0001-01-01", date.min),
    ("DATE", "9999-12-31", date.max),
    ("TIME", "23:59:59.999999", time.max),
    ("TIME_NS", "01:02:03.000004", time(1, 2, 3, 4)),
    ("TIMETZ", "01:02:03.5+05:30", time(1, 2, 3, 500000, zone(minutes=330))),
    ("TIMETZ", "00:00:00-15:59:59", time(tzinfo=zone(hours=-16, seconds=1))),
    ("TIMESTAMP", "0001-01-01", datetime.min),
    ("TIMESTAMP", str(LAST), LAST),
    ("TIMESTAMP_S", "1969-12-31 23:59:59", datetime(1969, 12, 31, 23, 59, 59)),
    ("TIMESTAMP_MS", "2020-01-02 00:00:00.001", datetime(2020, 1, 2, 0, 0, 0, 1000)),
    ("TIMESTAMP_NS", "2020-01-02 00:00:00.000001", datetime(2020, 1, 2, 0, 0, 0, 1)),
    ("TIMESTAMPTZ", "2020-01-02 03:00:00+02", datetime(2020, 1, 2, 1, tzinfo=UTC)),
    ("TIMESTAMPTZ_NS", "2020-01-02 03:00:00+02", datetime(2020, 1, 2, 1, tzinfo=UTC)),
    ("INTERVAL", "-400 days 1 microsecond", timedelta(days=-400, microseconds=1)),
    ("INTERVAL", "14 months -2 days 3 microseconds", pa.MonthDayNano([14, -2, 3000])),
]
NESTED = [
    ("INTEGER[]", "[]", []),
    ("INTEGER[][]", "[[1, NULL], NULL, []]", [[1, None], None, []]),
    ("INTEGER[2][2]", "[[1, 2], [3, NULL]]", [[1, 2], [3, None]]),
    ("STRUCT(d DATE)[]", "[{'d': 2011-11-01}]", [{"d": date(2011, 11, 1)}]),
    ("STRUCT(key INT[], value INT[])", "{'key': [1], 'value': [2]}", {"key": [1], "value": [2]}),
    ("MAP(VARCHAR, INTEGER)", "{}", {}),
    ("MAP(VARCHAR, INTEGER)", "{b=1, a=NULL}", {"b": 1, "a": None}),
    ("MAP(VARCHAR, INTEGER)[]", "[{a=1}, {b=2, B=3}]", [{"a": 1}, {"b": 2, "B": 3}]),
    ("MAP(UUID, HUGEINT)", f"{{{ID}=1}}", {ID: 1}),
    ("MAP(INTEGER[], VARCHAR)", "{[1, 2]=a}", {(1, 2): "a"}),
    ("TUPLE(INTEGER, VARCHAR)", "(1, a)", (1, "a")),
    ("UNION(n INTEGER, s VARCHAR)", "a", "a"),
]


def cases(rows):
    return pytest.mark.parametrize(("kind", "text", "value"), rows, ids=[row[0] for row in rows])


@pytest.fixture(scope="module", params=["inline", "links"])
def cursor(request):
    embedded = nullcontext("cloudfetch://")
    database = serve_in_process(inline_threshold=0) if request.param == "links" else embedded
    with database as url, cloudfetch_dbapi.connect(url, autocommit=True) as connection:
        cursor = connection.cursor()
        cursor.execute("SET TimeZone = 'UTC'")
        cursor.execute("SELECT 1").fetchall()
        assert cursor.stats.delivery == request.param
        yield cursor


def check(cursor, sql, expected, parameters=()):
    """Compare by repr, which tells 1 from 1.0 and True, and keeps NaN, scales and offsets."""
    assert repr(cursor.execute(sql, parameters).fetchall()) == repr(expected)


def literal(kind, text):
    return "CAST('{}' AS {})".format(text.replace("'", "''"), kind)


@cases(SCALARS + NESTED)
def test_value(cursor, kind, text, value):
    check(cursor, f"SELECT {literal(kind, text)} UNION ALL SELECT NULL", [(value,), (None,)])


@cases(SCALARS)
def test_value_at_depth(cursor, kind, text, value):
    sql = f"SELECT [{{'a': MAP {{1: (x, [x, NULL])}}}}] FROM (SELECT {literal(kind, text)} AS x)"
    check(cursor, sql, [([{"a": {1: (value, [value, None])}}],)])


@cases(SCALARS + NESTED)
def test_parameter(cursor, kind, text, value):
    cursor.execute(f"CREATE OR REPLACE TABLE t (x {kind})")
    check(cursor, "INSERT INTO t VALUES (?) RETURNING x", [(value,)], [value])
    cursor.executemany("INSERT INTO t VALUES (:x)", [{"x": value}, {"x": None}] * 5)
    check(cursor, "FROM t", [(value,)] + [(value,), (None,)] * 5)
    check(cursor, f"SELECT count(*) FROM t WHERE x = {literal(kind, text)}", [(6,)])


@cases(SCALARS + NESTED)
def test_parameter_with_no_type_to_follow(cursor, kind, text, value):
    check(cursor, "SELECT ?, ?", [(value, [value, None])], [value, [value, None]])


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("NULL", None),
        ("[NULL]", [None]),
        ("sum(1)", 1),
        ("'a' || chr(0) || 'b'", "a\0b"),
        ("union_value(n := 2)::UNION(s TEXT, n HUGEINT)", 2),
        (f"{{'a': [{DIGITS}]}}::VARIANT", f'{{"a":[{DIGITS}]}}'),
        ("NULL::VARIANT", None),
        ("'POINT(1 2)'::GEOMETRY", POINT),
        ("INTERVAL 36 HOURS", timedelta(days=1, hours=12)),
    ],
)
def test_expression(cursor, expression, value):
    check(cursor, f"SELECT {expression}", [(value,)])


def test_parameters_that_no_decimal_or_datetime_holds(cursor):
    check(cursor, "SELECT ?", [(10**40,)], [Decimal("1e40")])
    text = "2020-01-02 03:04:05.123456789"
    check(cursor, "SELECT ?::VARCHAR", [(text,)], [pd.Timestamp(text)])


def test_timestamps_come_in_the_sessions_zone(cursor):
    cursor.execute("SET TimeZone = 'America/New_York'")
    try:
        hours = [datetime(2020, 11, 1, hour, 30, tzinfo=UTC) for hour in (5, 6)]
        row = cursor.execute("SELECT ?, ?", hours).fetchone()
        assert [str(value)[11:] for value in row] == ["01:30:00-04:00", "01:30:00-05:00"]
        check(cursor, "SELECT ? - ?", [(timedelta(hours=1),)], row[::-1])
    finally:
        cursor.execute("SET TimeZone = 'UTC'")


@pytest.mark.parametrize(
    "expression",
    [
        "'infinity'::DATE",
        "'-infinity'::TIMESTAMP",
        "'infinity'::TIMESTAMPTZ",
        "DATE '10000-01-01'",
        "DATE '0001-01-01' - 1",
        "TIME '24:00:00'",
        "TIMETZ '24:00:00+00'",
        "TIMESTAMP_NS '2020-01-01 00:00:00.000000001'",
        "to_hours(3000000)",
        "[{'a': 'infinity'::DATE}]",
        "MAP {{'a': 1}: 1}",
    ],
)
def test_what_python_cannot_hold(cursor, expression):
    with pytest.raises(DataError, match="(?i)'odd'.*cast"):
        cursor.execute(f"SELECT 1, {expression} AS odd").fetchall()
    assert cursor.execute(f"SELECT ({expression})::VARCHAR").fetchone()[0]


def test_the_extremes_of_every_type(cursor):
    """Each is stored as it was read and compared by DuckDB, or is one that Python cannot hold."""
    cursor.execute("CREATE OR REPLACE VIEW every AS FROM test_all_types()")
    refused = set()
    known = {
        "empty_struct": [({},), ({},), (None,)],
        "geometry": cursor.execute("SELECT st_aswkb(geometry) FROM every").fetchall(),
        "tuple": [((None, None),), ((42, "🦆" * 6),), (None,)],
        "union": [("Frank",), (5,), (None,)],
    }
    for name, *_ in cursor.execute("DESCRIBE every").fetchall():
        try:
            rows = cursor.execute(f'SELECT "{name}" FROM every').fetchall()
        except DataError:
            refused.add(name)
            continue
        if name in known:  # DuckDB does not cast the Python values to these types
            assert rows == known[name]
            continue
        cursor.execute(f'CREATE OR REPLACE TABLE t AS SELECT "{name}" FROM every LIMIT 0')
        cursor.executemany("INSERT INTO t VALUES (?)", rows)
        same = f'SELECT t."{name}" IS NOT DISTINCT FROM every."{name}" FROM t POSITIONAL JOIN every'
        assert (name, cursor.execute(same).fetchall()) == (name, [(True,)] * 3)
    assert refused == {
        *("date", "date_array", "time", "time_ns", "time_tz", "timestamp", "timestamp_array"),
        *("timestamp_s", "timestamp_ms", "timestamp_ns"),
        *("timestamp_tz", "timestamp_tz_ns", "timestamptz_array"),
    }


def test_an_empty_result_keeps_its_columns(cursor):
    sql = "SELECT 1::BIGINT a, 'x' b WHERE false"
    assert cursor.execute(sql).fetchall() == []
    assert [column[:2] for column in cursor.description] == [("a", "BIGINT"), ("b", "VARCHAR")]
    assert cursor.execute(sql).fetchall_arrow().schema.types == [pa.int64(), pa.string()]
    assert list(cursor.execute(sql).fetch_pandas().columns) == ["a", "b"]


def test_percent_signs_are_text(cursor):
    check(cursor, "SELECT '%Y%m%d', :w", [("%Y%m%d", "cat")], {"w": "cat"})


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("TIMESTAMP '9999-12-31 23:59:59'", datetime(9999, 12, 31, 23, 59, 59)),
        (f"'{DIGITS}'::DECIMAL(38,18)", Decimal(DIGITS)),
        ("1239162456494753670", 1239162456494753670),
        ("[{'d': DATE '2011-11-01'}]", [{"d": date(2011, 11, 1)}]),
        (f"{10**38 - 1}::HUGEINT", 10**38 - 1),
        (f"'{ID}'::UUID", ID),
    ],
)
def test_rows_and_pandas_agree_beside_a_null(cursor, expression, value):
    sql = f"SELECT {expression} AS x UNION ALL SELECT NULL"
    check(cursor, sql, [(value,), (None,)])
    column = cursor.execute(sql).fetch_pandas()["x"]
    assert column.tolist()[0] == value
    assert column.isna().tolist() == [False, True]


def test_nan_is_not_null(cursor):
    sql = "SELECT 'NaN'::DOUBLE a, NULL::DOUBLE b"
    check(cursor, sql, [(math.nan, None)])
    frame = cursor.execute(sql).fetch_pandas()
    assert math.isnan(frame["a"][0])
    assert frame["b"][0] is pd.NA
