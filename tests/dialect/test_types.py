"""Each type through a parameter, a literal and reflection."""

import enum
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import pytest
import sqlalchemy as sa
from sqlalchemy import Column, Integer, MetaData, String, Table, exc, func, literal, select

from sqlalchemy_dialect import duckdb
from sqlalchemy_dialect.common.versions import SQLALCHEMY
from sqlalchemy_dialect.duckdb import ARRAY, MAP, STRUCT

pytestmark = pytest.mark.filterwarnings("error::sqlalchemy.exc.SAWarning")

EAST = timezone(timedelta(hours=5, minutes=30))
MOMENT = datetime(2024, 2, 29, 1, 2, 3, 456789)
ID = UUID("12345678-1234-5678-1234-567812345678")


class Mood(enum.Enum):
    glad = 1
    sad = 2


class Shouted(sa.TypeDecorator):
    impl = String
    cache_ok = True

    def process_bind_param(self, value, dialect):
        return value and value.lower()

    def process_result_value(self, value, dialect):
        return value and value.upper()


CASES = [
    (sa.Boolean(), "BOOLEAN", True),
    (sa.BigInteger(), "BIGINT", -(2**63)),
    (duckdb.TINYINT(), "TINYINT", -128),
    (duckdb.UBIGINT(), "UBIGINT", 2**64 - 1),
    (duckdb.HUGEINT(), "HUGEINT", 2**126),
    (sa.Float(), "DOUBLE", 0.1 + 0.2),
    (sa.Float(), "DOUBLE", float("-inf")),
    (sa.Float(23), "FLOAT", 0.5),
    (sa.Numeric(38, 18), "DECIMAL(38,18)", Decimal("12345678901234567890.123456789012345678")),
    (sa.Numeric(5), "DECIMAL(5,0)", Decimal("1E+3")),
    (sa.Numeric(), "DECIMAL(38,10)", Decimal("0.0000000001")),
    (sa.Numeric(4, 2, asdecimal=False), "DECIMAL(4,2)", 1.25),
    (String(3), "VARCHAR", "it's \\ 100% ? $1 :x \n 🐍\\"),
    (sa.LargeBinary(), "BLOB", b"\x00'\\x41\xff"),
    (sa.Date(), "DATE", date(1, 1, 1)),
    (sa.Time(), "TIME", MOMENT.time()),
    (sa.Time(timezone=True), "TIME WITH TIME ZONE", time(1, 2, tzinfo=EAST)),
    (sa.DateTime(), "TIMESTAMP", datetime.max),
    (sa.DateTime(timezone=True), "TIMESTAMP WITH TIME ZONE", MOMENT.replace(tzinfo=EAST)),
    (duckdb.TIMESTAMP_NS(), "TIMESTAMP_NS", MOMENT),
    (sa.Interval(), "INTERVAL", timedelta(days=-400, seconds=5, microseconds=1)),
    (duckdb.UUID(), "UUID", ID),
    (sa.JSON(), "JSON", {"a": [1, None, "it's"], "b": 10**30}),
    (sa.Enum(Mood), "ENUM('glad', 'sad')", Mood.sad),
    (sa.Enum("it's", "a, (b)"), "ENUM('it''s', 'a, (b)')", "it's"),
    (sa.ARRAY(Integer), "INTEGER[]", []),
    (sa.ARRAY(String, dimensions=2), "VARCHAR[][]", [["a'", None], None, []]),
    (sa.ARRAY(sa.Enum(Mood), as_tuple=True), "ENUM('glad', 'sad')[]", (Mood.glad,)),
    (sa.ARRAY(sa.JSON), "JSON[]", [[1], {"a": 2}]),
    (ARRAY(ARRAY(sa.Float, size=2)), "DOUBLE[2][]", [[0.1, 2.0]]),
    (MAP(String, Integer), "MAP(VARCHAR, INTEGER)", {"a": 1, "A": None, "": 3}),
    (MAP(String, Integer), "MAP(VARCHAR, INTEGER)", {}),
    (MAP(sa.Date, Shouted), "MAP(DATE, VARCHAR)", {date(2024, 1, 1): "A"}),
    (
        STRUCT({"a, b": sa.Interval, "end": ARRAY(STRUCT({"m": MAP(String, duckdb.UUID)}))}),
        'STRUCT("a, b" INTERVAL, "end" STRUCT(m MAP(VARCHAR, UUID))[])',
        {"a, b": timedelta(1), "end": [{"m": {"x": ID}}, {"m": {"y": None}}, {"m": {}}, None]},
    ),
    (duckdb.NativeType("BIT"), "BIT", "0101"),
]
cases = pytest.mark.parametrize(("kind", "sql", "value"), CASES, ids=[case[1] for case in CASES])


def column_of(db, kind, *values):
    table = Table("t", MetaData(), Column("x", kind))
    table.create(db)
    for value in values:
        db.execute(table.insert(), {"x": value})
    return table.c.x


@cases
def test_a_value_comes_back_as_it_went(db, kind, sql, value):
    x = column_of(db, kind, value)
    db.execute(x.table.insert(), [{"x": value}] * 10)
    db.execute(x.table.insert().values(x=literal(value, kind).render_literal_execute()))
    assert db.scalars(select(x)).all() == [value] * 12
    assert type(db.scalar(select(x))) is type(value)
    assert db.scalar(select(func.count()).where(x == literal(value, kind))) == 12

    reflected = Table("t", MetaData(), autoload_with=db).c.x
    assert reflected.type.compile(db.dialect) == kind.compile(db.dialect) == sql
    assert str(reflected.type)

    db.execute(x.table.delete())
    db.execute(x.table.insert(), {"x": sa.null() if sql == "JSON" else None})
    assert db.scalars(select(x)).all() == [None]


def test_every_type_of_duckdb_reflects_as_itself(db):
    listed = "SELECT DISTINCT logical_type FROM duckdb_types() WHERE internal"
    unusable = {"ARRAY", "ENUM", "LIST", "MAP", "NULL", "STRUCT", "TUPLE", "TYPE", "UNION"}
    names = [*set(db.exec_driver_sql(listed).scalars()) - unusable, 'UNION("a b" INT, c TEXT[2])']
    db.exec_driver_sql(f"CREATE TABLE t ({', '.join(f'c{i} {n}' for i, n in enumerate(names))})")
    stored = [row.column_type for row in db.exec_driver_sql("DESCRIBE t")]
    reflected = [column["type"].compile(db.dialect) for column in sa.inspect(db).get_columns("t")]
    assert reflected == stored


def test_native_values_need_no_python_call(db):
    db.exec_driver_sql(
        "CREATE TABLE t (a BIGINT, b DOUBLE, c DECIMAL, d TEXT, e TIMESTAMP, f UUID, g INT[],"
        " h STRUCT(a FLOAT), i INTERVAL)"
    )
    table = Table("t", MetaData(), autoload_with=db)
    assert not any(db.execute(select(table))._metadata._processors)


def test_a_numeric_is_a_decimal_even_where_duckdb_gives_a_double(db):
    x = column_of(db, sa.Numeric(10, 2), Decimal("0.10"), Decimal("0.20"))
    assert repr(db.scalar(select(func.avg(x, type_=x.type)))) == "Decimal('0.15')"
    assert repr(db.scalar(select(func.sum(x)))) == "Decimal('0.30')"


def test_a_number_is_not_taken_for_bytes(db):
    with pytest.raises(exc.DBAPIError):
        column_of(db, sa.LargeBinary, 3)


def test_text_is_not_taken_for_a_number_in_a_literal(db):
    with pytest.raises((exc.StatementError, exc.CompileError)):
        db.execute(select(literal("1; SELECT 2", sa.Numeric).render_literal_execute()))


@pytest.mark.parametrize("key", ["a", "$x", "*", "a.b", 'say "hi"', "a\\", "it's", "1"])
def test_any_json_key_is_a_key(db, key):
    x = column_of(db, sa.JSON, {key: [1, {"n": "2"}], "other": 0})
    query = select(x[key][0], x[key][-1]["n"].as_string(), x[(key, 1, "n")].as_integer())
    assert db.execute(query).one() == (1, "2", 2)


def test_json_takes_a_serializer():
    engine = sa.create_engine("cloudfetch://", json_serializer=str, json_deserializer=Decimal)
    with engine.begin() as db:
        exact = Decimal("0.12345678901234567890123")
        assert db.scalar(select(column_of(db, sa.JSON, exact))) == exact
    engine.dispose()


def test_members_keep_their_types(db):
    kind = STRUCT({"moods": MAP(String, sa.Enum(Mood)), "list": ARRAY(Integer), "doc": sa.JSON})
    x = column_of(db, kind, {"moods": {"me": Mood.glad}, "list": [1, 2, 3], "doc": {"a": 1}})
    items = x["list"]
    query = select(x["moods"]["me"], x["moods"]["you"], x["doc"]["a"], items[1], items[2:3])
    assert db.execute(query).one() == (Mood.glad, None, 1, 1, [2, 3])
    query = select(items[2:], items[:1], items[::2], items + [4], 2 == sa.any_(items))  # noqa: RUF005, SIM300
    assert db.execute(query).one() == ([2, 3], [1], [1, 3], [1, 2, 3, 4], True)


def test_a_cached_statement_tells_fields_and_structs_apart(db):
    x = column_of(db, STRUCT({"a": Integer, "b": Integer}), {"a": 1, "b": 2})
    assert [db.scalar(select(x[name])) for name in "ab"] == [1, 2]
    casts = [sa.cast(x, STRUCT({"a": kind})) for kind in (Integer, String)]
    assert [db.scalar(select(cast)) for cast in casts] == [{"a": 1}, {"a": "1"}]


def test_a_struct_may_lack_a_field_but_not_have_a_strange_one(db):
    x = column_of(db, STRUCT({"a": Integer, "b": Integer}), {"b": 2})
    assert db.scalar(select(x)) == {"a": None, "b": 2}
    with pytest.raises(exc.StatementError, match="no field 'c'"):
        db.execute(x.table.insert(), {"x": {"a": 1, "c": 3}})


def test_a_maps_values_do_not_change_each_other(db):
    value = {"a": "007", "b": "NULL", "c": "[x, y]"}
    assert db.scalar(select(column_of(db, MAP(String, String), value))) == value


@pytest.mark.skipif(SQLALCHEMY < (2, 0), reason="new in SQLAlchemy 2")
def test_generic_uuid_and_double(db):
    x = column_of(db, STRUCT({"id": sa.Uuid(as_uuid=False), "n": sa.Double}), {"id": str(ID)})
    assert x.type.compile(db.dialect) == "STRUCT(id UUID, n DOUBLE)"
    assert db.scalar(select(x)) == {"id": str(ID), "n": None}
