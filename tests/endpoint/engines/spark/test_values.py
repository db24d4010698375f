"""Spark's types in results and as parameters."""

from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

import pyarrow as pa
import pytest

from cloudfetch_dbapi import DataError, ProgrammingError

pytestmark = [pytest.mark.servers, pytest.mark.timeout(900)]

DIGITS = "12345678901234567890.123456789012345678"
MONTHS = pa.MonthDayNano([14, 0, 0])
RESULTS = [
    ("NULL", "VOID", None),
    ("true", "BOOLEAN", True),
    ("-128Y", "TINYINT", -128),
    ("1S", "SMALLINT", 1),
    ("1239162456494753670", "BIGINT", 1239162456494753670),
    ("0.5F", "FLOAT", 0.5),
    ("double('-inf')", "DOUBLE", float("-inf")),
    (f"{DIGITS}BD", "DECIMAL(38,18)", Decimal(DIGITS)),
    ("'é${x}' COLLATE UTF8_LCASE", "STRING", "é${x}"),
    ("X'00ff'", "BINARY", b"\0\xff"),
    ("DATE '0001-01-01'", "DATE", date.min),
    ("TIME '23:59:59.999999'", "TIME(6)", time.max),
    ("TIMESTAMP_NTZ '9999-12-31 23:59:59.999999'", "TIMESTAMP_NTZ", datetime.max),
    ("TIMESTAMP '1500-01-01 00:00:00Z'", "TIMESTAMP", datetime(1500, 1, 1, tzinfo=timezone.utc)),
    ("INTERVAL '-1 00:00:01' DAY TO SECOND", "INTERVAL DAY TO SECOND", -timedelta(1, 1)),
    ("INTERVAL '1-2' YEAR TO MONTH", "INTERVAL YEAR TO MONTH", MONTHS),
    ("make_interval(0, 0, 1)", "INTERVAL", timedelta(7)),
    ("parse_json('\"a\"')", "VARIANT", '"a"'),
    ("array(array(1, NULL), NULL)", "ARRAY<ARRAY<INT>>", [[1, None], None]),
    ("map(1, array(parse_json('[1]')))", "MAP<INT, ARRAY<VARIANT>>", {1: ["[1]"]}),
    (
        "array(named_struct('a b', INTERVAL '14' MONTH, 'D', DATE '2011-11-01'), NULL)",
        "ARRAY<STRUCT<`a b`: INTERVAL MONTH, D: DATE>>",
        [{"a b": MONTHS, "D": date(2011, 11, 1)}, None],
    ),
]
PARAMETERS = [
    *[None, True, 0, -(2**63), 0.1, 5e-324, float("inf"), Decimal("-1.50"), Decimal(DIGITS)],
    *["", "it's \\ \\' ${x} ? :a --\n\0😀", b"\0\xff", date.min, time(1, 2, 3, 4)],
    *[datetime(1500, 3, 1, 1, 2, 3, 4), datetime(2024, 1, 1, tzinfo=timezone.utc)],
    *[timedelta(-1, 5, 7), timedelta(0), MONTHS, [], [1, None, 2**40], [["a'"], []]],
    *[{"a": 1, "b": None}, {1: date.max}, {"a": 1, "b": "x"}],
]


@pytest.mark.parametrize(("rows", "delivery"), [(1, "inline"), (5000, "links")])
def test_results(cursor, run, rows, delivery):
    sql, codes, values = zip(*RESULTS, strict=True)
    found = run(f"SELECT {', '.join(sql)} FROM range(0, {rows}, 1, 1)")
    assert found == [values] * rows
    assert list(map(type, found[0])) == list(map(type, values))
    assert tuple(column[1] for column in cursor.description) == codes
    assert cursor.stats.delivery == delivery


def test_parameters_come_back_as_they_went(run):
    [row] = run("SELECT " + ", ".join("?" * len(PARAMETERS)), PARAMETERS)
    assert list(map(repr, row)) == list(map(repr, PARAMETERS))


def test_parameters_that_change_type(run):
    row = (2**70, UUID(int=1), (1, "a"))
    assert run("SELECT ?, ?, ?", row) == [(2**70, str(row[1]), {"col1": 1, "col2": "a"})]


def test_a_parameter_is_never_sql(run):
    assert run("SELECT 5-?, ?, '?' -- ?", [-1, "\n, 1"]) == [(6, "\n, 1", "?")]
    assert run("SELECT '😀😀', ?, '😀', ?::string", ["😀", -1]) == [("😀😀", "😀", "😀", "-1")]
    named = "SELECT :a, ':a', parse_json(:j):a::int, :a"
    assert run(named, {"a": 1, "j": '{"a": 2}', "unused": 3}) == [(1, ":a", 2, 1)]


@pytest.mark.parametrize(
    "value", [10**38, Decimal("NaN"), [1, "2"], time(tzinfo=timezone.utc)], ids=repr
)
def test_a_value_that_spark_cannot_hold_is_refused(run, value):
    with pytest.raises(DataError, match="parameter 'p'"):
        run("SELECT :p", {"p": value})


@pytest.mark.parametrize("parameters", [[], [1], [1, 2, 3], {"a": 1}], ids=repr)
def test_parameters_must_match_the_markers(run, parameters):
    with pytest.raises(ProgrammingError):
        run("SELECT ?, ?", parameters)


def test_timestamps_are_in_the_sessions_zone(run):
    run("SET TIME ZONE 'Asia/Tokyo'")
    naive, instant = datetime(2024, 1, 1), datetime(2024, 1, 1, tzinfo=timezone.utc)
    [(first, second)] = run("SELECT ?, ?", [naive, instant])
    assert (first, second, second.tzinfo) == (naive, instant, ZoneInfo("Asia/Tokyo"))


def test_a_sessions_arrow_settings_change_no_result(run):
    run("SET spark.sql.execution.arrow.useLargeVarTypes = true")
    assert run("SELECT 'a', array(X'62') FROM range(1)") == [("a", [b"b"])]
