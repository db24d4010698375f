"""Every loaded value arrives as it was given, at any depth, or the load raises `DataError`."""

import json
import random
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cloudfetch_dbapi import DataError, Error, OperationalError
from cloudfetch_dbapi.load import spool

NOON = datetime(2024, 2, 29, 12, 0, 0, 5)
AWARE = NOON.replace(tzinfo=timezone(timedelta(hours=2)))
NANOS = pd.Timestamp("2024-01-01 00:00:00.000000001")
# For each type, values that it holds, and values that a cast to it would change or refuse.
LEAVES = {
    "INTEGER": ([0, -7, 2.0, Decimal("3.00"), True], [2.5, Decimal("0.5"), 2**40, "x", "1.5"]),
    "HUGEINT": ([1, 2**53 + 1, -(2**100), 4.0], [0.5, 2**130]),
    "DOUBLE": ([0.1, 3, 2**60, 1e300, float("inf")], [2**53 + 1, Decimal("0.1" + "0" * 20 + "1")]),
    "FLOAT": ([0.5, 3, -1.25], [16777217, 16777217.0, 1e300, 1e-300]),
    "DECIMAL(9, 2)": ([Decimal("1.5"), Decimal("2.250"), 7, 0.25], [Decimal("1.005"), 1.005, 1e9]),
    "BOOLEAN": ([True, False, 1], [2, 0.5]),
    "VARCHAR": (["", "é", "007"], [b"\xff"]),
    "BLOB": ([b"", b"\xff\\x00"], ["\\x41"]),
    "DATE": ([date(2024, 1, 2), date.min], [NOON, "2024-01-02 03:04:05"]),
    "TIMESTAMP": ([NOON, datetime.max, pd.Timestamp(NOON)], [NANOS, str(NANOS)]),
    "TIMESTAMP_S": ([datetime(2024, 1, 2, 3)], [NOON]),
    "TIMESTAMPTZ": ([AWARE, NOON.replace(tzinfo=timezone.utc)], [NANOS.tz_localize("UTC")]),
    "TIME": ([time(1, 2, 3, 4)], [NOON]),
    "INTERVAL": ([timedelta(days=-1, microseconds=1)], [pd.Timedelta(1)]),
    "UUID": ([UUID(int=5), UUID(int=2**127)], ["x"]),
}


def random_type(rng, depth, slip):
    """Return a SQL type, and a function that makes a value. With the chance `slip` it is unfit."""
    shape = rng.choice(["leaf", "list", "struct", "map"]) if depth else "leaf"
    if shape == "leaf":
        name = rng.choice(list(LEAVES))
        return name, nullable(rng, lambda: rng.choice(LEAVES[name][rng.random() < slip]))
    (name, item), (other, second) = (random_type(rng, depth - 1, slip) for _ in range(2))

    def some(choices):
        return rng.sample(choices, rng.randint(0, len(choices)))

    def a_list():
        return rng.choice([list, tuple])(item() for _ in range(rng.randint(0, 3)))

    def a_struct():
        members = [("a", item), ("b", second)] + [("c", item)] * (rng.random() < slip)
        return {key: make() for key, make in some(members)}

    if shape == "list":
        return f"{name}[]", nullable(rng, a_list)
    if shape == "struct":
        return f"STRUCT(a {name}, b {other})", nullable(rng, a_struct)
    key_type, keys = rng.choice([("VARCHAR", ["k", "K", ""]), ("INTEGER", [1, 2, 3])])
    return f"MAP({key_type}, {name})", nullable(rng, lambda: {key: item() for key in some(keys)})


def nullable(rng, make):
    return lambda: None if rng.random() < 0.15 else make()


def frame(values):
    return pd.DataFrame({"v": pd.Series(values, dtype=object)})


def in_pieces(rng, values):
    cuts = sorted(rng.sample(range(len(values) + 1), rng.randint(0, 3)))
    pieces = [values[a:b] for a, b in zip([0, *cuts], [*cuts, len(values)], strict=True)]
    return map(frame, pieces) if cuts else frame(values)


def is_same(found, given):
    """Compare by value. A struct may have gained fields that are NULL."""
    if isinstance(given, dict) and isinstance(found, dict):
        has_all = found.keys() >= given.keys()
        return has_all and all(is_same(item, given.get(key)) for key, item in found.items())
    if isinstance(given, list | tuple) and isinstance(found, list):
        return len(found) == len(given) and all(map(is_same, found, given))
    return found == given


@pytest.mark.parametrize("seed", range(4))
def test_an_append_stores_the_given_values_as_binding_does(connection, query, seed):
    rng, compared = random.Random(seed), 0
    for _ in range(25):
        slip = rng.choice([0, 0.1])
        sql_type, make = random_type(rng, rng.randint(0, 3), slip)
        values = [make() for _ in range(6)]
        query(f"CREATE OR REPLACE TABLE t (v {sql_type}); CREATE OR REPLACE TABLE bound AS FROM t")
        try:
            connection.load("t", in_pieces(rng, values))
        except DataError:
            assert slip, (sql_type, values)
            assert query("FROM t") == []
            continue
        found = [value for (value,) in query("FROM t")]
        assert is_same(found, values), (sql_type, values)
        for loaded, value in zip(found, values, strict=True):
            try:
                ((bound,),) = query("INSERT INTO bound VALUES (?) RETURNING v", [value])
            except Error:  # a parameter has no column to give its mixed items one type
                continue
            compared += 1
            assert loaded == bound or not is_same(bound, value), (sql_type, value)
    assert compared > 50


@pytest.mark.parametrize("seed", range(4))
def test_a_new_table_holds_the_given_values(connection, query, seed):
    rng, loaded = random.Random(seed), 0
    for _ in range(30):
        _, make = random_type(rng, rng.randint(0, 3), rng.choice([0, 0.1]))
        values = [make() for _ in range(5)]
        query("DROP TABLE IF EXISTS t")
        try:
            connection.load("t", in_pieces(rng, values), "create")
        except DataError as error:
            assert "column 'v'" in str(error)
            assert query("SHOW TABLES") == []
            continue
        if "_NS" not in query("DESCRIBE t")[0][1]:  # rows cannot hold nanoseconds
            loaded += 1
            assert is_same([value for (value,) in query("FROM t")], values), values
    assert loaded > 10


def tables(*values):
    return [pa.table({"v": [value]}) for value in values]


@pytest.mark.parametrize("pieces", [lambda *v: [frame([each]) for each in v], tables])
def test_the_table_decides_and_not_the_first_piece(connection, query, pieces):
    query("CREATE TABLE t (v STRUCT(a INT, b INT)[]); CREATE TABLE j (v JSON)")
    query("CREATE TABLE m (v MAP(TEXT, INT)); CREATE TABLE d (v DATE)")
    connection.load("t", pieces([{"a": 1}], [{"B": 3, "a": 2}]))
    assert query("FROM t") == [([{"a": 1, "b": None}],), ([{"a": 2, "b": 3}],)]
    given = [{"a": 1}, None, {"a": 2, "b": 3}]
    connection.load("j", pieces(*given))
    assert [text and json.loads(text) for (text,) in query("FROM j")] == given
    connection.load("m", pieces(*given))
    assert query("FROM m") == [(value,) for value in given]
    connection.load("d", pieces(None, date(2024, 1, 2), "2024-01-02", datetime(2024, 1, 2)))
    assert query("FROM d") == [(None,)] + [(date(2024, 1, 2),)] * 3


@pytest.mark.parametrize("sql_type", ["JSON", "VARIANT", "MAP(TEXT, INT)"])
def test_dicts_keep_their_own_keys(connection, query, sql_type):
    given = [{"a": 1}, {"b": 2}, {}, {"a": None}]
    query(f"CREATE TABLE t (v {sql_type})")
    connection.load("t", frame(given))
    assert [json.loads(text) for (text,) in query("SELECT v::JSON FROM t")] == given


@pytest.mark.parametrize(
    ("sql_type", "values"),
    [
        ("JSON", [{"d": Decimal("1.5"), "at": NOON, "id": UUID(int=1), "l": [0.1]}, {1: "é"}, 7]),
        ("JSON[]", [[{"a": 1}], [{"b": date(2024, 1, 2)}]]),
        ("VARCHAR", [1, 2.0, Decimal("1.5"), Decimal("1.250"), True, "x", 10**40, UUID(int=1)]),
        ("HUGEINT", [2**127 - 1, 1]),
        ("VARCHAR", [{"a": 1, "b": "x"}, {"a": 2, "b": None}]),
        ("DOUBLE", ["0.1", "1.5e-20", "0e-99", str(2**60), "1" + "0" * 23]),
        ("DECIMAL(9, 2)", [19.99, 1.1 * 3, -0.1 - 0.2, None]),
        ("STRUCT(a INT, b DOUBLE, c TEXT)", ["{'a': 1.0, 'b': 2.5, 'c': v1.5}"]),
        ("TIMESTAMP", ["2024-01-01T10:00:00Z", "2024-01-01 10:00:00 UTC"]),
        ("DOUBLE[]", [[float("nan"), None], np.array([0.5], "float32")]),
        ("FLOAT[2]", [[0.1, 2], np.array([1, 2])]),
        ("DECIMAL(38, 20)", [Decimal("0.1"), 5]),
        ("TIMESTAMP_NS[]", [[NANOS, NOON]]),
        ("TIMESTAMP", [NOON, NOON.date()]),
        ("TIMETZ", [time(1, tzinfo=timezone.utc)]),
        ("TUPLE(INT, TEXT)", [(1, "x")]),
        ("ENUM('x', 'y')[]", [["x"], ["y", None]]),
        ("UNION(n BIGINT, s TEXT)", [1, 2]),
    ],
    ids=str,
)
def test_a_load_prints_as_bound_values_do(connection, query, sql_type, values):
    query(f"CREATE TABLE t (v {sql_type}); CREATE TABLE bound AS FROM t")
    connection.load("t", frame(values))
    for value in values:
        query("INSERT INTO bound VALUES (?)", [value])
    assert query("SELECT v::TEXT FROM t") == query("SELECT v::TEXT FROM bound")


@pytest.mark.parametrize(
    ("sql_type", "value"),
    [
        ("INT[]", [1.5]),
        ("INT[]", "[1.5]"),
        ("INT", "15e-1"),
        ("BIGNUM", 1.5),
        ("DECIMAL(9, 2)[]", [Decimal("1.005")]),
        ("DECIMAL(9, 2)", "1.005"),
        ("DECIMAL(9, 2)", 1e-300),
        ("STRUCT(a INT)", {"a": 1, "b": 2}),
        ("STRUCT(a INT)", {"a": 1, "A": 2}),
        ("STRUCT(a DATE)", {"a": NOON}),
        ("MAP(TEXT, INT)", {"a": 0.5}),
        ("DOUBLE", 2**63 - 1),
        ("FLOAT", 16777217.0),
        ("FLOAT", 1e-300),
        ("FLOAT", "1e300"),
        ("DOUBLE", "-1e400"),
        ("DOUBLE", " 1e-400"),
        ("DOUBLE", str(2**53 + 1)),
        ("FLOAT", "16777217"),
        ("FLOAT[]", "[0.5, 16777217]"),
        ("STRUCT(a FLOAT)", "{'a': 1e300}"),
        ("INTERVAL", "0.0000001 seconds"),
        ("DECIMAL(9, 2)", 0.3000000000001),
        ("DECIMAL(20, 0)", 1e15 + 0.5),
        ("STRUCT(a INT, b DOUBLE)", "{'a': 1.5, 'b': 1}"),
        ('STRUCT("a""b" DATE)[]', """[{'a"b': '2024-01-01 10:00:00'}]"""),
        ("MAP(TEXT, DECIMAL(9, 2)[])", "{a=[1.005]}"),
        ("TIMESTAMP", "2024-01-01 00:00:00 America/New_York"),
        ("TIMESTAMP", "2024-01-01 00:00:00 CET"),
        ("TIMESTAMP", "2024-01-01 00:00:00+02"),
        ("TIMESTAMP_MS", NOON),
        ("INTERVAL", pa.MonthDayNano([0, 0, 1])),
    ],
    ids=str,
)
@pytest.mark.parametrize("data", [lambda value: frame([value]), lambda value: tables(value)[0]])
def test_what_would_change_is_refused(connection, query, sql_type, value, data):
    query(f"CREATE TABLE t (v {sql_type})")
    with pytest.raises(DataError, match="column 'v'"):
        connection.load("t", data(value))
    assert query("FROM t") == []


@pytest.mark.parametrize(
    ("first", "later", "sql_type"),
    [
        (None, 1, "BIGINT"),
        ([], [NOON], "TIMESTAMP[]"),
        (1, 2.5, "DOUBLE"),
        (1, 2**70, "DECIMAL(38,0)"),
        (Decimal("1.5"), Decimal("100.125"), "DECIMAL(6,3)"),
        ({}, {1: 2}, "MAP(BIGINT, BIGINT)"),
        ({"a": None}, {"a": 1, "b": [2]}, "STRUCT(a BIGINT, b BIGINT[])"),
    ],
    ids=str,
)
def test_a_later_piece_widens_a_new_table(connection, query, types, first, later, sql_type):
    given = [first] * 3000 + [later] * 2 + [first] * 3000
    pieces = (frame(given[start : start + 1500]) for start in range(0, len(given), 1500))
    assert connection.load("t", pieces, "create") == len(given)
    assert types() == {"v": sql_type}
    assert is_same([value for (value,) in query("FROM t")], given)


@pytest.mark.parametrize(
    "values",
    [
        [2**53 + 1, 0.5],
        [1, True],
        ["x", b"x"],
        [NOON, AWARE],
        [NOON.date(), NOON],
        [{"a": 1}, {"A": 1}],
        [UUID(int=1), "x"],
        [[1], {"a": 2}],
        [pa.MonthDayNano([0, 0, 1])],
    ],
    ids=str,
)
def test_pieces_that_share_no_type_are_refused(connection, query, values):
    with pytest.raises(DataError, match="column 'v'"):
        connection.load("t", (frame([value]) for value in values), "create")
    assert query("SHOW TABLES") == []


def test_a_full_disk_stops_only_a_load_that_widens(connection, monkeypatch):
    def full(**options):
        raise OSError("No space left on device")

    monkeypatch.setattr(spool.tempfile, "TemporaryFile", full)
    assert connection.load("t", tables(1, 2), "create") == 2
    with pytest.raises(OperationalError, match="temporary file: No space"):
        connection.load("t", tables(1, 2.5), "replace")


def test_nanoseconds_in_a_new_table(connection, query):
    data = pa.table({"v": pa.array([1], pa.timestamp("ns", "UTC"))})
    connection.load("t", data, "create")
    assert connection.cursor().execute("FROM t").fetchall_arrow()["v"][0].value == 1


def test_numpy_vectors_keep_their_type(connection, query, types):
    connection.load("t", frame([np.array([0.5], "float32"), None]), "create")
    assert (types(), query("FROM t")) == ({"v": "FLOAT[]"}, [([0.5],), (None,)])


def test_polars_integers_of_128_bits(connection, query, types):
    numbers = [2**127 - 1, -(2**127), None]
    lists = pl.Series([[2**100], None, []], dtype=pl.List(pl.Int128))
    data = pl.DataFrame({"n": pl.Series(numbers, dtype=pl.Int128), "l": lists})
    connection.load("t", data, "create")
    connection.load("t", data)
    assert types()["n"] == "HUGEINT"
    assert query("FROM t") == list(zip(numbers, lists.to_list(), strict=True)) * 2


def test_a_stream_that_arrow_cannot_read(connection):
    reader = pa.RecordBatchReader.from_batches(
        pa.schema({"v": pa.int64()}), [pa.record_batch({"v": ["x"]})]
    )
    with pytest.raises(DataError):
        connection.load("t", reader, "create")


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_hive_folders_are_columns(connection, query, types, tmp_path, suffix):
    folders = ["dt=2024-01-01/zip=007/n=1", "dt=__HIVE_DEFAULT_PARTITION__/zip=a%2Fb/n=2"]
    for number, folder in enumerate(folders):
        (tmp_path / folder).mkdir(parents=True)
        pq.write_table(pa.table({"v": [number]}), tmp_path / folder / "a.parquet")
        (tmp_path / folder / "a.csv").write_text(f"v\n{number}\n")
    pattern = tmp_path / "**" / f"*.{suffix}"
    connection.load("t", pattern, "create")
    assert types() == {"v": "BIGINT", "dt": "DATE", "zip": "VARCHAR", "n": "BIGINT"}
    assert query("FROM t") == [(0, date(2024, 1, 1), "007", 1), (1, None, "a/b", 2)]
    query("CREATE TABLE some_of_them (v INT, DT DATE)")
    connection.load("some_of_them", pattern)
    assert query("FROM some_of_them") == [(0, date(2024, 1, 1)), (1, None)]


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_a_folder_above_the_data_makes_no_column(connection, query, types, tmp_path, suffix):
    (folder := tmp_path / "run=1" / "lake" / "dt=7").mkdir(parents=True)
    pq.write_table(pa.table({"v": [1]}), folder / "a.parquet")
    (folder / "a.csv").write_text("v\n1\n")
    for pattern in (folder / f"*.{suffix}", folder.parent / "*" / f"a.{suffix}"):
        connection.load("t", pattern, "replace")
        assert list(types()) == ["v", "dt"]
    query("ALTER TABLE t ADD run INT DEFAULT 5")
    connection.load("t", folder / f"a.{suffix}")
    assert query("FROM t") == [(1, 7, 5), (1, 7, 1)]
    with pytest.warns(UserWarning, match=r"single file .* \(dt\)"):
        connection.load("t", folder / f"a.{suffix}", "replace")
    assert list(types()) == ["v"]


def test_dicts_in_a_text_column_gain_no_keys(connection, query):
    query("CREATE TABLE t (v TEXT)")
    for data in (frame([{"a": 1}, {"b": 2}]), [frame([{"a": 1}]), frame([{"b": 2}])]):
        with pytest.raises(DataError):
            connection.load("t", data)


def test_a_float_column_takes_the_nearest_fraction_and_says_so(connection, query):
    query("CREATE TABLE t (v FLOAT[2])")
    with pytest.warns(UserWarning, match="rounds 64-bit floats"):
        connection.load("t", frame([np.array([1 / 3, 0.1])]))
    assert query("FROM t") == [([float(np.float32(1 / 3)), float(np.float32(0.1))],)]


@pytest.mark.parametrize(
    ("sql_type", "given", "stored"),
    [
        ("TEXT[]", ["a", np.nan], ["a", None]),
        ("INT[]", [1, np.nan], [1, None]),
        ("STRUCT(a DATE)", {"a": np.nan}, {"a": None}),
        (None, ["a", np.nan], ["a", None]),
        (None, {7}, [7]),
    ],
)
def test_missing_values_and_sets_within_a_frame(connection, query, sql_type, given, stored):
    if sql_type:
        query(f"CREATE TABLE t (v {sql_type})")
    connection.load("t", frame([given]), "append" if sql_type else "create")
    assert query("FROM t") == [(stored,)]


@pytest.mark.parametrize("value", [{1: 0, "1": 0}, [{"a": {True: 0, "true": 0}}], {None: 0}])
def test_keys_that_json_would_confuse_are_refused(connection, query, value):
    query("CREATE TABLE t (v JSON)")
    with pytest.raises(DataError, match="key"):
        connection.load("t", frame([value]))
