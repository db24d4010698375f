"""The types of `sqlalchemy.dialects.postgresql`, written and read back."""

import enum
import json
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from functools import partial
from ipaddress import ip_address, ip_interface, ip_network
from uuid import UUID

import pytest
import sqlalchemy as sa
from psycopg.types.range import Range
from sqlalchemy.dialects import postgresql as pg

from sqlalchemy_dialect.common.versions import SQLALCHEMY

pytestmark = pytest.mark.servers

Mood = enum.Enum("Mood", ["glad", "so, so"])
KEY = UUID("550e8400-e29b-41d4-a716-446655440000")
NOON = datetime(2024, 2, 29, 12, 0, 0, 7)
ODD = 'it\'s "50%" \\ :a ? $1 {é}, NULL'
DOCUMENTS = [{"a": [1, None, {"b": ODD}]}, [1, "2"], "text", "[1]", 10**30, 1.5, True]
span = getattr(pg, "Range", Range)  # SQLAlchemy 1.4 passes the driver's class through

CASES = {
    "json": (pg.JSON, DOCUMENTS),
    "jsonb": (pg.JSONB, DOCUMENTS),
    "generic_json": (sa.JSON, DOCUMENTS),
    "array": (pg.ARRAY(sa.Integer), [[1, None, 2**31 - 1], []]),
    "text_array": (sa.ARRAY(sa.Text), [[ODD, "", None, "NULL"]]),
    "grid": (pg.ARRAY(sa.Integer, dimensions=2), [[[1, 2], [3, None]], [[5]]]),
    "tuples": (pg.ARRAY(sa.Date, as_tuple=True), [(NOON.date(),)]),
    "enum_array": (pg.ARRAY(pg.ENUM(Mood)), [[Mood["so, so"], None, Mood.glad], []]),
    "json_array": (pg.ARRAY(pg.JSONB, dimensions=1), [[{"a": 1}, [2], "b"]]),
    "uuid_array": (pg.ARRAY(pg.UUID(as_uuid=True)), [[KEY]]),
    "numeric_array": (pg.ARRAY(sa.Numeric), [[Decimal("1.50"), None]]),
    "enum": (pg.ENUM(Mood), list(Mood)),
    "uuid": (pg.UUID(as_uuid=True), [KEY]),
    "uuid_text": (pg.UUID(as_uuid=False), [str(KEY)]),
    "inet": (pg.INET, [ip_address("10.0.0.1"), ip_interface("2001:db8::1/64")]),
    "cidr": (pg.CIDR, [ip_network("10.0.0.0/8")]),
    "macaddr": (pg.MACADDR, ["08:00:2b:01:02:03"]),
    "int_range": (pg.INT4RANGE, [span(1, 5), span(None, 5, bounds="()"), span(empty=True)]),
    "numeric_range": (pg.NUMRANGE, [span(Decimal("1.5"), Decimal("2.50"), bounds="(]")]),
    "date_range": (pg.DATERANGE, [span(date(2024, 1, 1), None)]),
    "time_range": (pg.TSTZRANGE, [span(NOON.replace(tzinfo=timezone.utc), None)]),
    "interval": (pg.INTERVAL, [timedelta(days=-400, microseconds=1)]),
    "generic_interval": (sa.Interval, [timedelta(hours=36)]),
    "bytea": (pg.BYTEA, [b"\0\xff\\", b""]),
    "hstore": (pg.HSTORE, [{ODD: ODD, "none": None, "": '\\"'}, {}]),
    "bit": (pg.BIT(4), [getattr(pg, "BitString", str)("0101")]),
    "numeric": (sa.Numeric, [Decimal("1" * 50 + ".10"), Decimal("1E-30")]),
    "scaled": (sa.Numeric(10, 2), [Decimal("1.10")]),
    "numeric_as_float": (sa.Numeric(10, 2, asdecimal=False), [1.1]),
    "float": (sa.Float, [0.1, 1e300, float("inf")]),
    "real": (pg.REAL, [0.1]),
    "float_as_decimal": (sa.Float(asdecimal=True), [Decimal("0.1")]),
    "timestamp": (sa.DateTime, [NOON]),
    "zoned_time": (sa.Time(timezone=True), [time(1, tzinfo=timezone(timedelta(hours=2)))]),
}
if SQLALCHEMY >= (2, 0):
    CASES |= {
        "multirange": (pg.INT8MULTIRANGE, [pg.MultiRange([span(1, 3), span(2**40, None)])]),
        "domain": (pg.DOMAIN("positive", sa.Integer, check="VALUE > 0"), [7]),
    }


def create(db, kind):
    key = sa.Column("id", sa.Integer, primary_key=True)
    table = sa.Table("things", sa.MetaData(), key, sa.Column("value", kind))
    table.metadata.create_all(db)
    return table


def read(db, table, column=None):
    return db.scalars(sa.select(table.c.value if column is None else column).order_by("id")).all()


@pytest.mark.parametrize("name", CASES)
def test_a_value_comes_back_as_it_was(db, name):
    kind, values = CASES[name]
    table, values = create(db, kind), [*values, None]
    db.execute(table.insert(), [{"value": value} for value in values * 2])
    returned = [db.scalar(table.insert().returning(table.c.value), {"value": v}) for v in values]
    found = [*read(db, table), *returned]
    assert found == values * 4
    assert list(map(type, found)) == list(map(type, values * 4))
    if "json" not in name and name != "real":  # json has no equality, and 0.1 is not a REAL
        is_first = table.c.value == sa.literal(values[0], kind)
        assert db.scalar(sa.select(sa.func.count()).where(is_first)) == 3


def test_none_is_json_null_unless_the_type_says_otherwise(db):
    table = create(db, pg.JSONB)
    as_null = sa.literal(None, pg.JSONB(none_as_null=True))
    for value in (None, sa.JSON.NULL, sa.null(), as_null):
        db.execute(table.insert().values(value=value))
    assert read(db, table, table.c.value.is_(None)) == [False, False, True, True]


def test_json_has_its_paths_and_operators(db):
    table = create(db, pg.JSONB)
    db.execute(table.insert(), {"value": {"a": [1, {"b": "x"}], "n": 2}})
    value = table.c.value
    expected = [
        (value["a"][1], {"b": "x"}),
        (value[("a", 1, "b")], "x"),
        (value[("a", 1)].astext, '{"b": "x"}'),
        (value["n"].as_integer(), 2),
        (value.has_key("a"), True),
        (value.has_any(pg.array(["y", "z"])), False),
        (value.has_all(pg.array(["a", "n"])), True),
        (value.contains({"n": 2}), True),
        (sa.literal({"c": None}, pg.JSONB), {"c": None}),
    ]
    columns, values = zip(*expected, strict=True)
    assert db.execute(sa.select(*columns)).one() == values


def test_arrays_have_their_slices_and_operators(db):
    table = create(db, pg.ARRAY(sa.Integer))
    db.execute(table.insert(), {"value": [5, 6, 7]})
    value = table.c.value
    query = sa.select(value[1], value[2:3], value.contains([6]), sa.literal(7) == sa.any_(value))
    assert db.execute(query).one() == (5, [6, 7], True, True)


@pytest.mark.parametrize("encode", [str, str.encode])
def test_json_goes_through_the_engines_own_functions(create_engine, encode):
    exact = Decimal("0.12345678901234567890123")
    engine = create_engine(
        json_serializer=lambda value: encode(f'{{"n": {value["n"]}}}'),
        json_deserializer=partial(json.loads, parse_float=Decimal),
    )
    with engine.connect() as db:
        table = create(db, pg.JSONB)
        db.execute(table.insert(), {"value": {"n": exact}})
        assert read(db, table) == [{"n": exact}]
        untyped = sa.text("SELECT value, ARRAY[value] FROM things")
        assert db.execute(untyped).one() == ({"n": exact}, [{"n": exact}])
        with create_engine().connect() as other:
            assert other.scalar(sa.text("SELECT '0.1'::json")) == 0.1


@pytest.mark.skipif(SQLALCHEMY < (2, 0), reason="SQLAlchemy 1.4 has no such setting")
def test_addresses_may_be_read_as_text(create_engine):
    with create_engine(native_inet_types=False).connect() as db:
        query = sa.text("SELECT '10.0.0.1'::inet, '10.0.0.0/8'::cidr")
        assert db.execute(query).one() == ("10.0.0.1", "10.0.0.0/8")
