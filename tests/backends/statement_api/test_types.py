"""Values from a server with no extensions: as text, and in Arrow types near the manifest's."""

from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal

import pyarrow as pa
import pytest

from cloudfetch_dbapi import DataError, OperationalError
from cloudfetch_dbapi.arrow.layout import reinterpret
from cloudfetch_dbapi.wire.column_types import MONTHS, read_column, type_text
from cloudfetch_dbapi.wire.to_text import to_json
from tests.backends.statement_api.warehouse import as_attachment, as_json

DIGITS = "12345678901234567890.123456789012345678"
VALUES = {
    "true": True,
    "(-128)::TINYINT": -128,
    "255::UTINYINT": 255,
    "1239162456494753670": 1239162456494753670,
    "18446744073709551615::UBIGINT": Decimal(2**64 - 1),
    "0.1::FLOAT": 0.10000000149011612,
    "1e300": 1e300,
    "'-0.0'::DOUBLE": -0.0,
    "'NaN'::DOUBLE": float("nan"),
    "'-inf'::DOUBLE": float("-inf"),
    f"'{DIGITS}'::DECIMAL(38,18)": Decimal(DIGITS),
    "0::DECIMAL(38,18)": Decimal("0E-18"),
    "'é\"\\ null'": 'é"\\ null',
    "''": "",
    "'b'::ENUM('a', 'b')": "b",
    "'\\x00\\xFF'::BLOB": b"\x00\xff",
    "DATE '0001-01-01'": date(1, 1, 1),
    "TIME '01:02:03.000004'": time(1, 2, 3, 4),
    "TIMESTAMP '9999-12-31 23:59:59.999999'": datetime.max,
    "TIMESTAMP_S '1969-01-01 00:00:01'": datetime(1969, 1, 1, 0, 0, 1),
    "TIMESTAMP_NS '2020-01-01 00:00:00.5'": datetime(2020, 1, 1, 0, 0, 0, 500000),
    "TIMESTAMPTZ '2020-01-01 02:00:00+02'": datetime(2020, 1, 1, tzinfo=timezone.utc),
    "INTERVAL '1 day -0.5 seconds'": timedelta(days=1, seconds=-0.5),
    "INTERVAL '14 months 100 seconds'": pa.MonthDayNano([14, 0, 100 * 10**9]),
    "[1, NULL]::INT[2]": [1, None],
    "[[], NULL, ['[1]']]": [[], None, ["[1]"]],
    "[{'d': DATE '2011-11-01', 'a `b': true}, NULL]": [
        {"d": date(2011, 11, 1), "a `b": True},
        None,
    ],
    "MAP {1: [1.50], 2: NULL}": {1: [Decimal("1.50")], 2: None},
    "MAP {[1]: 'x'}": {(1,): "x"},
    "NULL": None,
}


def test_values_from_our_endpoint(standard):
    both = f"SELECT 1, {', '.join(VALUES)} UNION ALL SELECT 2{', NULL' * len(VALUES)}"
    sql = f"FROM ({both}) ORDER BY 1"
    values, nulls = standard.execute(sql).fetchall()
    assert list(map(repr, values[1:])) == list(map(repr, VALUES.values()))
    assert set(nulls[1:]) == {None}
    assert standard.execute("SELECT 1 a, 'x' a").fetchall() == [(1, "x")]


@pytest.mark.parametrize(
    "value", ["'infinity'::DATE", "DATE '40000-01-01'", "TIMESTAMP_NS '2020-01-01 0:0:0.123456789'"]
)
def test_what_does_not_fit_names_its_column(standard, value):
    with pytest.raises(DataError, match="column 'odd'"):
        standard.execute(f"SELECT {value} AS odd").fetchall()


TEXTS = [
    ("ARRAY<DECIMAL(38,18)>", f'[{DIGITS},"{DIGITS}",null]', [*[Decimal(DIGITS)] * 2, None]),
    ("MAP<INT, ARRAY<BOOLEAN>>", '{"1":[true,"false"]}', {1: [True, False]}),
    ("STRUCT<a: DOUBLE, b: STRING>", '{"a":Infinity}', {"a": float("inf"), "b": None}),
    ("INTERVAL YEAR", "INTERVAL '-100' YEAR", pa.MonthDayNano([-1200, 0, 0])),
    ("INTERVAL MONTH", "1-2", pa.MonthDayNano([14, 0, 0])),
    ("ARRAY<INTERVAL MONTH>", "[\"INTERVAL '14' MONTH\"]", [pa.MonthDayNano([14, 0, 0])]),
    ("INTERVAL HOUR TO MINUTE", "INTERVAL '27:15' HOUR TO MINUTE", timedelta(minutes=1635)),
    ("INTERVAL DAY TO SECOND", "-3 04:30:20.123000000", -timedelta(days=3, seconds=16220.123)),
    ("INTERVAL", "1 years 2 days -1 hours", pa.MonthDayNano([12, 2, -3600 * 10**9])),
    ("GEOMETRY(4326)", "POINT(1 2)", "POINT(1 2)"),
]


@pytest.mark.parametrize(("kind", "text", "value"), TEXTS)
def test_text_in_json_and_in_arrow(warehouse, cursor, kind, text, value):
    batch = pa.record_batch({"v": [None, text]})
    for reply in as_json({"v": kind}, [[None], [text]]), as_attachment({"v": kind}, batch):
        warehouse.states = [reply]
        assert cursor.execute("SELECT v").fetchall() == [(None,), (value,)]
        assert cursor.description[0].type_code == kind


def test_spark_intervals_are_written_as_they_are_read(warehouse, cursor):
    counts = {"m": pa.array([-14], pa.int32()), "d": pa.array([-90_061_000_001], pa.duration("us"))}
    batch = reinterpret(
        pa.record_batch(counts), lambda f: f.with_type(MONTHS) if f.name == "m" else f
    )
    texts = ["INTERVAL '-1-2' YEAR TO MONTH", "INTERVAL '-1 01:01:01.000001' DAY TO SECOND"]
    assert to_json([batch]).decode() == '[["{}","{}"]]'.format(*texts)
    warehouse.states = [
        as_json(dict(zip("md", map(type_text, batch.schema.types), strict=True)), [texts])
    ]
    row = (pa.MonthDayNano([-14, 0, 0]), timedelta(microseconds=-90_061_000_001))
    assert cursor.execute("SELECT m, d").fetchall() == [row]


def test_native_nested_values(warehouse, cursor):
    member = pa.field("at", pa.timestamp("us", "Asia/Tokyo"), nullable=False)
    kind = pa.map_(pa.string(), pa.list_(pa.field("element", pa.struct([member]), nullable=False)))
    batch = pa.record_batch({"v": pa.array([[("k", [{"at": 0}])], None], kind)})
    warehouse.states = [
        as_attachment({"v": "MAP<STRING, ARRAY<STRUCT<at: TIMESTAMP NOT NULL>>>"}, batch)
    ]
    value = {"k": [{"at": datetime(1970, 1, 1, tzinfo=timezone.utc)}]}
    assert cursor.execute("SELECT v").fetchall() == [(value,), (None,)]


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        ("INT", "1.5"),
        ("TINYINT", "128"),
        ("DECIMAL(4,1)", "1.25"),
        ("TIMESTAMP", "2020-01-01 00:00:00"),
        ("BINARY", "not base64"),
        ("ARRAY<DATE>", "[2020-01-01]"),
        ("ARRAY<STRING>", '"abc"'),
        ("MAP<STRING, INT>", '{"a":1,"a":2}'),
        ("STRUCT<a: INT>", '{"b":1}'),
        ("INTERVAL DAY", "3"),
        ("VOID", "x"),
    ],
)
def test_text_is_never_guessed_at(warehouse, cursor, kind, text):
    warehouse.states = [as_json({"v": kind}, [[text]])]
    with pytest.raises(DataError, match="column 'v'"):
        cursor.execute("SELECT v").fetchall()


@pytest.mark.parametrize("columns", [{"v": "INT"}, {"v": "STRING"}, {"w": "BIGINT"}])
def test_a_chunk_with_other_columns_is_damaged(warehouse, cursor, columns):
    warehouse.states = [as_attachment(columns, pa.record_batch({"v": [1]}))]
    with pytest.raises(OperationalError, match="damaged"):
        cursor.execute("SELECT v").fetchall()


def test_an_unknown_type_that_is_not_text_asks_for_a_cast(warehouse, cursor):
    warehouse.states = [as_attachment({"v": "GEOMETRY(0)"}, pa.record_batch({"v": [{"srid": 0}]}))]
    with pytest.raises(DataError, match="column 'v'.*GEOMETRY.*CAST"):
        cursor.execute("SELECT v").fetchall()


@pytest.mark.parametrize(
    ("column", "kind"),
    [
        ({"type_name": "LONG"}, pa.int64()),
        ({"type_name": "DECIMAL", "type_precision": 5, "type_scale": 2}, pa.decimal128(5, 2)),
        ({"type_text": "decimal(5, 2)"}, pa.decimal128(5, 2)),
        ({"type_text": "STRING COLLATE UTF8_LCASE"}, pa.string()),
        ({"type_text": "STRUCT<>"}, pa.struct([])),
        ({"type_text": "struct<`a,>`:int COMMENT 'it\\'s, <'>"}, pa.struct({"a,>": pa.int32()})),
        ({"type_text": "ARRAY<INT"}, pa.string()),
    ],
)
def test_type_names(column, kind):
    assert read_column({"name": "v"} | column).type == kind
