"""Values are those that psycopg gives on the same server."""

import datetime
import random
from decimal import Decimal

import psycopg
import pyarrow as pa
import pytest
from psycopg.types.range import Range

import cloudfetch_dbapi
from cloudfetch_dbapi import DataError

pytestmark = pytest.mark.servers

# Some texts for each built-in type.
SAMPLES = {
    '"char"': ["a", "", "\\377"],
    "aclitem": ["postgres=r/postgres"],
    "bit(3)": ["101"],
    "bool": ["t", "f"],
    "box": ["(1,1),(0,0)", "(2,2),(1,1)"],
    "char(4)": ["a", "žluť"],
    "cid": ["7"],
    "cidr": ["10.0.0.0/8", "10.1.2.3", "::1/128", "::ffff:1.2.3.0/120"],
    "circle": ["<(1,2),3>"],
    "date": ["0001-01-01", "1969-12-31", "2000-01-01", "9999-12-31"],
    "float4": ["0.5", "-0", "NaN", "-Infinity", "3.4028235e38", "1e-45", "64804112", "0.1"],
    "float8": ["0.1", "-0", "NaN", "Infinity", "5e-324", "1.7976931348623157e308"],
    "inet": ["10.1.2.3", "10.1.2.3/8", "::1", "fe80::1/64"],
    "int2": ["-32768", "32767"],
    "int2vector": ["1 2"],
    "int4": ["-2147483648", "2147483647"],
    "int8": ["-9223372036854775808", "9223372036854775807"],
    "interval": ["0", "-1 us", "1 day -2 hours", "14 mons 3 days", "-14 mons", "2562047 hours"],
    "json": ['{"b": 1, "a": [1.5, null]}', "null", '"ž"', "123456789012345678901234567890"],
    "jsonb": ['{"b": 1, "a": [1.5, null]}', "null", "[]", "true"],
    "jsonpath": ["$.a[*] ? (@ > 1)"],
    "line": ["{1,2,3}"],
    "lseg": ["[(0,0),(1,1)]"],
    "macaddr": ["08:00:2b:01:02:03"],
    "macaddr8": ["08:00:2b:01:02:03:04:05"],
    "money": ["-1234.56"],
    "name": ["x y"],
    "numeric": [
        *["0", "0.000", "-0.00001", "10000", "1e-300", "1e1000", "12345678901234567890.123"],
        *["NaN", "Infinity", "-Infinity"],
    ],
    "numeric(10,2)": ["0", "-0.01", "99999999.99", "10000", "0.1"],
    "numeric(38,0)": ["9" * 38, "-" + "9" * 38, "1e37"],
    "numeric(38,38)": ["0." + "9" * 38, "1e-38"],
    "numeric(38,17)": ["9" * 21 + "." + "9" * 17],
    "numeric(39,1)": ["9" * 38 + ".9", "NaN"],
    "numeric(1000,500)": ["1.5"],
    "numeric(5,-2)": ["9999900", "0"],
    "numeric(2,4)": ["0.0099"],
    "oid": ["0", "4294967295"],
    "oidvector": ["1 2"],
    "path": ["[(0,0),(1,1)]"],
    "pg_lsn": ["16/B374D848"],
    "point": ["(1.5,2)"],
    "polygon": ["((0,0),(1,1),(1,0))"],
    "refcursor": ["c"],
    "regclass": ["pg_class"],
    "regcollation": ['"C"'],
    "regconfig": ["english"],
    "regdictionary": ["simple"],
    "regnamespace": ["public"],
    "regoper": ["||/"],
    "regoperator": ["+(int,int)"],
    "regproc": ["now"],
    "regprocedure": ["abs(int)"],
    "regrole": ["postgres"],
    "regtype": ["int"],
    "text": ["", "NULL", "a,\"b\"\\ {c} 'd'\n🙂"],
    "bytea": ["", "\\x00ff5c"],
    "tid": ["(1,2)"],
    "time": ["00:00", "23:59:59.999999"],
    "timestamp": ["0001-01-01", "1999-12-31 23:59:59.999999", "9999-12-31 23:59:59"],
    "timestamptz": ["1883-01-01 12:00+00", "2024-10-27 02:30+02", "2024-10-27 02:30+01"],
    "timetz": ["12:00+02", "00:00:00.5-09:30", "01:02:03+00:00:30"],
    "tsquery": ["a & !b"],
    "tsvector": ["a:1 b:2"],
    "txid_snapshot": ["10:20:15"],
    "uuid": ["00000000-0000-0000-0000-000000000000", "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"],
    "varbit": ["", "10101"],
    "varchar(5)": ["ab "],
    "xid": ["7"],
    "xid8": ["7"],
    "xml": ["<a>ž</a>"],
    "daterange": ["empty", "[2020-01-01,2021-01-01]", "(,)"],
    "int4range": ["[1,5)", "(,3]", "empty"],
    "int8range": ["[5000000000,)"],
    "numrange": ["(1.50,2]", "[-Infinity,1e40]"],
    "tsrange": ["[2020-01-01 01:02:03.5,2021-01-01)"],
    "tstzrange": ["(2020-01-01 00:00+03,)"],
    "datemultirange": ["{}", "{[2020-01-01,2020-02-01),[2021-01-01,)}"],
    "int4multirange": ["{[1,2),[5,9)}"],
    "int8multirange": ["{(,0)}"],
    "nummultirange": ["{(1.5,2.25]}"],
    "tsmultirange": ["{[2020-01-01,2021-01-01]}"],
    "tstzmultirange": ["{[2020-01-01,2021-01-01]}"],
}


def comparable(value):
    """Tell apart all that `==` would not, such as 1.0 and 1.00, and let NaN equal itself."""
    if isinstance(value, list | tuple):
        return type(value), [comparable(item) for item in value]
    if isinstance(value, Range):
        return comparable(value.lower), comparable(value.upper), value.bounds, value.isempty
    if isinstance(value, psycopg.types.multirange.Multirange):
        return comparable(list(value)), "multirange"
    if isinstance(value, datetime.datetime | datetime.time):
        return value.isoformat()
    return type(value), format(value, "f") if isinstance(value, Decimal) else repr(value)


def agree(connection, peer, sql):
    ours = connection.cursor().execute(sql).fetchall()
    assert comparable(ours) == comparable(peer.execute(sql).fetchall())
    return ours


def literal(text):
    return "NULL" if text is None else "'" + text.replace("'", "''") + "'"


def test_the_samples_cover_the_built_in_types(peer):
    sampled = {peer.execute("SELECT %s::regtype::oid", [name]).fetchone()[0] for name in SAMPLES}
    present = {oid for (oid,) in peer.execute("SELECT oid FROM pg_type")}
    left = {t.name for t in psycopg.postgres.types if t.oid in present - sampled}
    assert left == {"gtsvector", "record"}  # neither can be read from text


@pytest.mark.parametrize("name", SAMPLES)
def test_a_built_in_type_and_its_arrays(connection, peer, decoder, name):
    values = [f"{literal(text)}::{name}" for text in [*SAMPLES[name], None]]
    first = values[0]
    arrays = [f"ARRAY[{', '.join(values)}]", f"'{{}}'::{name}[]", f"NULL::{name}[]"]
    grids = [f"ARRAY[[{first}, NULL], [{values[-2]}, {first}]]", *arrays[1:]]
    for expressions in [values, arrays, grids] if "vector" not in name[3:] else [values]:
        agree(connection, peer, "VALUES " + ", ".join(f"({sql})" for sql in expressions))


def test_rows_that_a_write_returns_are_the_same(connection, peer, decoder):
    columns = [f"{literal(texts[0])}::{name}" for name, texts in SAMPLES.items()]
    columns += [f"ARRAY[{column}]" for column in columns if "vector" not in column]
    peer.execute("CREATE TABLE IF NOT EXISTS returned (i int)")
    sql = f"INSERT INTO returned VALUES (1), (2) RETURNING {', '.join(columns)}, ROW(i, 'a'), NULL"
    assert len(agree(connection, peer, sql)) == 2


@pytest.mark.parametrize("zone", ["Europe/Berlin", "America/St_Johns"])
def test_instants_are_in_the_sessions_zone(connection, source, zone):
    values = ", ".join(f"('{text}'::timestamptz)" for text in SAMPLES["timestamptz"])
    with psycopg.connect(source) as peer:
        for each in (connection.cursor(), peer):
            each.execute(f"SET TimeZone = '{zone}'")
        agree(connection, peer, f"VALUES {values}")


def test_settings_that_change_text_change_no_value(connection):
    cursor = connection.cursor()
    cursor.execute("SET DateStyle = 'German'; SET IntervalStyle = 'sql_standard'; SET TIME ZONE 3")
    cursor.execute("CREATE TEMP TABLE styled (d date, i interval, z timestamptz)")
    instant = datetime.datetime(2020, 1, 2, tzinfo=datetime.timezone.utc)
    given = [datetime.date(2020, 1, 2), pa.MonthDayNano([-1, 2, 0]), instant]
    expected = [(given[0], datetime.timedelta(-28), instant)]
    cursor.execute("INSERT INTO styled VALUES (?, ?, ?) RETURNING *", given)
    assert cursor.fetchall() == expected
    assert cursor.execute("TABLE styled").fetchall() == expected


def test_the_databases_own_types(connection, peer, decoder):
    peer.execute("""
        DROP SCHEMA IF EXISTS own CASCADE; CREATE SCHEMA own;
        CREATE TYPE own.mood AS ENUM ('sad', 'so, "so"');
        CREATE DOMAIN own.price AS numeric(6, 2); CREATE DOMAIN own.sale AS own.price;
        CREATE DOMAIN own.ids AS int[];
        CREATE TYPE own.pair AS (a int, b text); CREATE TYPE own.span AS RANGE (subtype = float8);
        CREATE EXTENSION hstore SCHEMA own""")
    scalars = """SELECT 'sad'::own.mood, 1.5::own.sale, '{1}'::own.ids, (1, 'a b')::own.pair,
        (NULL, NULL)::own.pair, NULL::own.pair, own.span(1, 2), 'a=>1'::own.hstore, pg_sleep(0),
        ROW(), ROW(1, NULL, '', 'a,"b"\\', ROW(2)), ARRAY[ROW(1, 'a')], 'x', '1:2:'::pg_snapshot"""
    agree(connection, peer, scalars)
    # psycopg gives these arrays as text, unless a program registers their types.
    arrays = """SELECT ARRAY['sad', 'so, "so"']::own.mood[], ARRAY[1.5]::own.sale[],
        ARRAY[(1, 'a')::own.pair], ARRAY['{1,2}'::own.ids]"""
    row = connection.cursor().execute(arrays).fetchone()
    assert row == (["sad", 'so, "so"'], [Decimal("1.50")], ["(1,a)"], ["{1,2}"])


def test_text_for_unknown_types_keeps_order_names_and_single_evaluation(connection):
    cursor = connection.cursor().execute("CREATE TEMP SEQUENCE s")
    sql = "SELECT point(nextval('s'), 0) AS a, i AS a FROM generate_series(1, 3) i ORDER BY i DESC"
    cursor.execute(f"{sql}; -- the end")
    assert [column.name for column in cursor.description] == ["a", "a"]
    assert cursor.fetchall() == [("(1,0)", 3), ("(2,0)", 2), ("(3,0)", 1)]


def test_arrays_of_several_depths_in_one_column(connection, peer, decoder):
    sql = "VALUES (ARRAY[1]), (ARRAY[[1, 1], [2, 3]]), ('{}'), (NULL), ('[2:3]={7,8}'), ('{{{1}}}')"
    assert agree(connection, peer, sql)[1] == ([[1, 1], [2, 3]],)


def test_a_depth_that_changes_after_the_first_rows_is_an_error(connection):
    sql = """SELECT CASE WHEN i < 900000 THEN ARRAY[i] ELSE ARRAY[[i]] END AS grid
        FROM generate_series(1, 900000) i"""
    with pytest.raises(DataError, match="'grid' holds arrays of 1 and of 2 dimensions"):
        connection.cursor().execute(sql).fetchall_arrow()


@pytest.mark.parametrize(
    "value",
    [
        "'NaN'::numeric(10, 2)",
        "'infinity'::timestamp",
        "'-infinity'::timestamptz",
        "'infinity'::date",
        "'infinity'::interval",
        "ARRAY['infinity'::date]",
        "tsrange('2020-01-01', 'infinity')",
        "'294276-12-31'::timestamp",
        "'2562048 hours'::interval",
        "'24:00'::time",
        "'24:00+00'::timetz",
        "'10000-01-01'::date",
        "'0001-01-01 BC'::timestamp",
        "'178000000 years'::interval",
        "(repeat('[', 5000) || repeat(']', 5000))::json",
    ],
)
def test_what_cannot_be_held_names_its_column_and_spares_the_transaction(
    connection, decoder, value
):
    cursor = connection.cursor().execute("CREATE TEMP TABLE kept AS SELECT 1")
    with pytest.raises(DataError, match="column 'odd' holds"):
        cursor.execute(f"SELECT 1, {value} AS odd FROM generate_series(1, 1000)").fetchall()
    assert cursor.execute("TABLE kept").fetchall() == [(1,)]


def test_arrow_types_and_descriptions(connection):
    cursor = connection.cursor().execute("""
        SELECT 1.5::numeric(15, 2), 1.5, 'a'::varchar(3), ARRAY[[1::int8]], now(),
            '1 mon'::interval, '{}'::jsonb, ''::bytea, 0.1::float4, int4range(1, 2)""")
    table = cursor.fetchall_arrow()
    flags = [(name, pa.bool_()) for name in ("lower_inc", "upper_inc", "isempty")]
    assert table.schema.types == [
        *[pa.decimal128(15, 2), pa.string(), pa.string(), pa.list_(pa.list_(pa.int64()))],
        *[pa.timestamp("us", "UTC"), pa.month_day_nano_interval(), pa.string(), pa.binary()],
        *[pa.float32(), pa.struct([("lower", pa.int32()), ("upper", pa.int32()), *flags])],
    ]
    assert table[5][0].as_py().months == 1
    assert cursor.description[0][1:6] == ("NUMERIC(15,2)", None, None, 15, 2)
    driver = cloudfetch_dbapi
    families = {1: driver.NUMBER, 2: driver.STRING, 4: driver.DATETIME, 7: driver.BINARY}
    assert {index: cursor.description[index].type_code for index in families} == families


def test_a_libpq_before_17_gives_one_row_at_a_time(connection, peer, decoder, monkeypatch):
    monkeypatch.setattr(psycopg.capabilities, "has_stream_chunked", lambda check=False: False)
    assert len(agree(connection, peer, "SELECT i, i::text FROM generate_series(1, 999) i")) == 999


def test_data_frames_hold_the_same_values(connection):
    sql = """SELECT 12345678901234567890.123 AS n, '{"a": 1}'::jsonb AS j, ARRAY[1] AS a"""
    frame = connection.cursor().execute(sql).fetch_pandas()
    assert frame.iloc[0].tolist() == [Decimal("12345678901234567890.123"), {"a": 1}, [1]]
    row = connection.cursor().execute(sql).fetch_polars().row(0)
    assert row == ("12345678901234567890.123", '{"a": 1}', [1])


@pytest.mark.timeout(600)
def test_more_text_than_arrows_offsets_reach(connection):
    sql = "SELECT repeat(chr(65 + i % 26), 1000000) FROM generate_series(1, 2300) i"
    ends = [
        (len(text), text[-1])
        for batch in connection.cursor().execute(sql).arrow_reader()
        for text in batch[0].to_pylist()
    ]
    assert ends == [(1_000_000, chr(65 + i % 26)) for i in range(1, 2301)]


def random_column(rng):
    """Return a type, and a function that makes a random text of it."""

    def digits(most):
        return "".join(rng.choices("00000123456789", k=rng.randint(0, most)))

    def number(whole, scale):
        return f"{rng.choice('+-')}0{digits(whole)}.{digits(scale)}"

    def instant():
        offset = datetime.timedelta(microseconds=rng.randrange(9000 * 365 * 86400 * 10**6))
        return str(datetime.datetime(2, 1, 1) + offset)

    def span(bound, key):
        lower, upper = (
            rng.choice([text, text, ""]) for text in sorted([bound(), bound()], key=key)
        )
        return f"{rng.choice('([')}{lower},{upper}{rng.choice(')]')}"

    def interval():
        parts = {"mons": 10**4, "days": 10**6, "microseconds": 10**15}
        return " ".join(f"{rng.randint(-most, most):+} {unit}" for unit, most in parts.items())

    precision = rng.choice([rng.randint(1, 38), 38, rng.randint(39, 90)])
    scale = rng.randint(0, precision)
    makers = {
        f"numeric({precision},{scale})": lambda: number(precision - scale, scale),
        "numeric": lambda: f"{number(50, 50)}e{rng.randint(-60, 60)}",
        "int8": lambda: str(rng.randrange(-(2**63), 2**63)),
        "float8": lambda: repr(rng.random() * 10.0 ** rng.randint(-300, 300)),
        "float4": lambda: repr(rng.random() * 10.0 ** rng.randint(-30, 30)),
        "text": lambda: "".join(rng.choices("a \"\\{},'\n\tž🙂", k=rng.randint(0, 9))),
        "bytea": lambda: "\\x" + rng.randbytes(rng.randint(0, 9)).hex(),
        "uuid": lambda: rng.randbytes(16).hex(),
        "bool": lambda: rng.choice("tf"),
        "date": lambda: instant()[:10],
        "time": lambda: instant()[11:],
        "timestamp": instant,
        "timestamptz": instant,
        "interval": interval,
        "inet": lambda: ".".join(map(str, rng.randbytes(4))) + f"/{rng.randint(28, 32)}",
        "numrange": lambda: span(lambda: number(9, 9), Decimal),
        "tsrange": lambda: span(instant, str),
    }
    return rng.choice([*makers.items(), *list(makers.items())[:2] * 3])


@pytest.mark.parametrize("seed", range(8))
def test_random_tables(connection, peer, decoder, seed):
    rng = random.Random(seed)

    def values(kind, make):
        nulls, depth = rng.choice([0, 0.1, 0.9]), rng.choice([0, 0, 0, 1, 2, 3])

        def nested(shape):
            if not shape:
                return f"{literal(None if rng.random() < nulls else make())}::{kind}"
            return f"ARRAY[{', '.join(nested(shape[1:]) for _ in range(shape[0]))}]"

        def one():
            if depth and rng.random() < 0.2:
                return f"""{rng.choice(["NULL", "'{}'"])}::{kind}[]"""
            return nested([rng.randint(1, 3) for _ in range(depth)])

        return [one() for _ in range(150)]

    columns = [values(*random_column(rng)) for _ in range(20)]
    agree(connection, peer, "VALUES " + ",".join(f"({','.join(row)})" for row in zip(*columns)))  # noqa: B905
