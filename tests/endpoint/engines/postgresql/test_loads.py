"""`load` writes with COPY, exactly, and all or nothing."""

import datetime
import uuid
from decimal import Decimal

import pandas
import pyarrow as pa
import pytest
from psycopg.types.range import Range

import cloudfetch_dbapi as driver

from .test_values import SAMPLES, comparable, literal

pytestmark = pytest.mark.servers

UTC = datetime.timezone.utc
TEXTS = ["", None, "\\.", "NULL", '"', "a,b\r\nc", " ž🙂 \\N"]


def read(connection, table="loaded"):
    return connection.cursor().execute(f"TABLE {table}").fetchall()


def declared(connection):
    sql = """SELECT format_type(atttypid, atttypmod) FROM pg_attribute
        WHERE attrelid = 'loaded'::regclass AND attnum > 0 ORDER BY attnum"""
    return [name for (name,) in connection.cursor().execute(sql)]


@pytest.mark.parametrize(
    ("values", "kind", "sql_type"),
    [
        (TEXTS, pa.string(), "text"),
        ([None], pa.null(), "text"),
        ([True, None], pa.bool_(), "boolean"),
        ([2**32 - 1], pa.uint32(), "bigint"),
        ([0.1, -0.0, 5e-324, float("nan"), float("-inf")], pa.float64(), "double precision"),
        ([Decimal("0.00000001"), Decimal("0E-8")], pa.decimal128(20, 8), "numeric(20,8)"),
        ([b"", b"\0\\\xff", None], pa.binary(), "bytea"),
        ([datetime.date(1, 1, 1)], pa.date32(), "date"),
        ([datetime.time(1, 2, 3, 4)], pa.time64("ns"), "time without time zone"),
        ([datetime.datetime(2020, 1, 1, 1, 1)], pa.timestamp("ns"), "timestamp without time zone"),
        (
            [datetime.datetime(1800, 1, 1, tzinfo=UTC)],
            pa.timestamp("us", "Asia/Kolkata"),
            "timestamp with time zone",
        ),
        ([datetime.timedelta(-400, 1, 2)], pa.duration("us"), "interval"),
        ([TEXTS, [], None], pa.list_(pa.string()), "text[]"),
        ([[b"\\"]], pa.list_(pa.binary()), "bytea[]"),
        ([[[1, 2], [3, None]]], pa.list_(pa.list_(pa.int32(), 2)), "integer[]"),
        ([[[1], [2, 3]]], pa.list_(pa.list_(pa.int32())), "jsonb"),
        ([{"a": 1, "b": ["x"]}, None], None, "jsonb"),
        ([[{"a": 1}]], None, "jsonb"),
        ([{"k": 1}], pa.map_(pa.string(), pa.int8()), "jsonb"),
    ],
    ids=str,
)
def test_a_new_table_holds_the_values(connection, values, kind, sql_type):
    assert connection.load("loaded", pa.table({"v": pa.array(values, kind)}), "create") == len(
        values
    )
    assert declared(connection) == [sql_type]
    assert comparable(read(connection)) == comparable([(value,) for value in values])


@pytest.mark.parametrize("mode", ["append", "create"])
def test_our_own_result_loads_back_unchanged(connection, mode):
    columns = [f"{literal(texts[-1])}::{name}" for name, texts in SAMPLES.items()]
    columns += [f"ARRAY[{column}, NULL]" for column in columns if "vector" not in column]
    columns += ["ARRAY[[1, 2], [3, 4]]", "ARRAY['[1]'::jsonb]"]
    selected = ", ".join(f"{sql} AS c{index}" for index, sql in enumerate(columns))
    cursor = connection.cursor().execute(f"CREATE TEMP TABLE original AS SELECT {selected}")
    cursor.execute("INSERT INTO original DEFAULT VALUES")
    if mode == "append":
        cursor.execute("CREATE TABLE loaded (LIKE original)")
    connection.load("loaded", cursor.execute("TABLE original").fetchall_arrow(), mode)
    for loaded, original in zip(read(connection), read(connection, "original"), strict=True):
        differing = zip(columns, map(comparable, loaded), map(comparable, original), strict=True)
        assert [column for column in differing if column[1] != column[2]] == []


@pytest.mark.parametrize(
    ("sql_type", "values"),
    [
        ("jsonb", [{"a": 1}, {"b": [None]}, [1], None]),
        ("json", [{"a": 1}, {"b": 2}]),
        ("uuid", [uuid.UUID(int=1), None]),
        ("numeric", [Decimal("1.50"), Decimal("1" * 60), 7]),
        ("numeric(50, 2)", [Decimal("1.50")]),
        ("int[]", [[[1], [2]], None]),
        ("jsonb[]", [[{"a": 1}, {"b": 2}]]),
        ("numrange", [Range(Decimal("1.5"), None), Range(empty=True)]),
        ("tsrange", [Range(datetime.datetime(2020, 1, 1, 1, 1, 1, 5), None)]),
        ("timestamp(3)", [datetime.datetime(2020, 1, 1, 1, 1, 1, 5000)]),
        ("interval", [datetime.timedelta(1, 2, 3)]),
    ],
)
def test_python_objects_are_appended(connection, sql_type, values):
    connection.cursor().execute(f"CREATE TABLE loaded (v {sql_type})")
    connection.load("loaded", pandas.DataFrame({"v": pandas.Series(values, dtype=object)}))
    assert read(connection) == [(value,) for value in values]


def test_the_largest_unsigned_integer_fits(connection):
    connection.load("loaded", pa.table({"v": pa.array([2**64 - 1], pa.uint64())}), "create")
    assert (declared(connection), read(connection)) == (["numeric(20,0)"], [(2**64 - 1,)])


def test_dicts_keep_their_own_keys_in_a_new_table(connection):
    values = [{"a": 1}, {"b": [2]}, [{"c": None}], "123", None]
    connection.load("loaded", pandas.DataFrame({"v": values}), "create")
    assert (declared(connection), read(connection)) == (["jsonb"], [(value,) for value in values])


def test_a_duration_keeps_its_days(connection):
    connection.load("loaded", pa.table({"v": [datetime.timedelta(2, 3)]}), "create")
    assert connection.cursor().execute("SELECT v::text FROM loaded").fetchone() == (
        "2 days 00:00:03",
    )


def test_the_table_is_the_same_for_every_step(connection):
    cursor = connection.cursor().execute("""CREATE SCHEMA first; SET search_path = first, public;
        CREATE TABLE public.old (i int); CREATE TEMP TABLE new (i int)""")
    connection.load("old", pa.table({"i": [1]}), "replace")
    connection.load("new", pa.table({"i": [2]}), "create")
    assert (read(connection, "public.old"), read(connection, "first.new")) == ([(1,)], [(2,)])
    assert cursor.execute("SELECT to_regclass('first.old')").fetchone() == (None,)


def test_an_instant_gets_the_sessions_zone_in_a_column_without_one(connection):
    connection.cursor().execute("SET TimeZone = 'Asia/Tokyo'; CREATE TABLE loaded (v timestamp)")
    connection.load("loaded", pa.table({"v": [datetime.datetime(2020, 1, 1, tzinfo=UTC)]}))
    assert read(connection) == [(datetime.datetime(2020, 1, 1, 9),)]


@pytest.mark.parametrize(
    ("sql_type", "value"),
    [
        ("int", 1.5),
        ("int", "x"),
        ("numeric(5, 2)", Decimal("1.005")),
        ("numeric(50, 2)", Decimal("1.005")),
        ("numeric(5, -2)", 150),
        ("numeric(50, 2)[]", [Decimal("1.005")]),
        ("timestamp(0)", datetime.datetime(2020, 1, 1, 0, 0, 0, 500_000)),
        ("timestamp", pa.scalar(1, pa.timestamp("ns"))),
        ("time(3)", "01:02:03.0004"),
        ("interval day", datetime.timedelta(hours=1)),
        ("varchar(2)", "abc"),
        ("text", "a\0"),
        ("int[]", [[1], [2, 3]]),
        ("text", [1, 2]),
        ("pg_temp.whole[]", ["2020-01-01 00:00:00.5"]),
    ],
)
def test_a_value_that_would_change_is_refused(connect, sql_type, value):
    connection = connect(autocommit=True)
    connection.cursor().execute("CREATE DOMAIN pg_temp.whole AS timestamp(0)")
    connection.cursor().execute(f"CREATE TEMP TABLE loaded (odd {sql_type})")
    with pytest.raises(driver.DataError, match="odd|COPY loaded, line 2"):
        connection.load("loaded", pa.table({"odd": pa.array([None, value])}))
    assert read(connection) == []


@pytest.mark.parametrize("autocommit", [False, True])
@pytest.mark.parametrize("mode", ["append", "replace"])
def test_a_late_failure_keeps_the_old_table(connect, peer, table, autocommit, mode):
    peer.execute("INSERT INTO t VALUES (-1)")
    connection = connect(autocommit=autocommit)
    with pytest.raises(driver.DataError):
        connection.load("t", pa.table({"i": [*map(str, range(300_000)), "\0"]}), mode)
    if not autocommit:
        with pytest.raises(driver.InternalError, match="rolled back"):
            connection.commit()
    assert table() == [-1]


def test_modes_names_and_defaults(connection):
    name, data = ["public", 'Odd "t" %s ?'], pa.table({'a "b" %s $1': [1, 2]})
    connection.load(name, data, "create")
    assert connection.load(name, data.slice(0, 1), "replace") == 1
    quoted = '"Odd ""t"" %s ?"'
    connection.cursor().execute(f"ALTER TABLE {quoted} ADD d int DEFAULT 7")
    connection.load(name, data.slice(1))
    assert connection.load(name, data.slice(0, 0)) == 0
    assert read(connection, quoted) == [(1, 7), (2, 7)]
    with pytest.raises(driver.ProgrammingError, match="at most 63 bytes"):
        connection.load("t" * 64, data, "create")
