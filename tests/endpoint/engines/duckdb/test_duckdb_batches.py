"""Upserts and long VALUES lists run in batches, and give what DuckDB gives for them as written."""

import random
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import pytest

from cloudfetch_dbapi import Error
from cloudfetch_dbapi.contract.query import Query
from cloudfetch_dbapi.endpoint.engines.duckdb import inserts, many_rows, upserts
from tests.endpoint.engines.duckdb.sessions import Session

SET = "INSERT INTO t VALUES (?, ?) ON CONFLICT (a) DO UPDATE SET "

# A key's type, and the ways to write its value number n.
KEYS = {
    "INT": [int, str, "0{}".format, lambda n: n + 0.25, lambda n: Decimal(n) / 1],
    "TEXT": [str, int, float],
    "TEXT COLLATE nocase": ["a{}".format, "A{}".format],
    "DECIMAL(6, 1)": [lambda n: Decimal(n) / 4, lambda n: n / 4],
    "DOUBLE": [float, lambda n: -float(n), lambda n: n or float("nan")],
    "DATE": [lambda n: date.fromordinal(n + 1), lambda n: datetime.min + timedelta(n, 5)],
}
ACTIONS = [
    "NOTHING",
    "UPDATE SET v = excluded.v",
    "UPDATE SET k = excluded.k, u = excluded.u, v = excluded.v",
    "UPDATE SET u = excluded.u",
    "UPDATE SET v = x.v + excluded.v, d = excluded.d",
    "UPDATE SET v = greatest(v, excluded.v), u = coalesce(excluded.u, u)",
    "UPDATE SET v = excluded.v WHERE excluded.v > x.v",
    "UPDATE SET d = excluded.d WHERE (x.v IS DISTINCT FROM excluded.v)",
    "UPDATE SET k = excluded.v",
    "UPDATE SET v = (SELECT count(*) FROM t)",
]


def random_case(chance):
    """Return the SQL that makes a table `t`, an upsert, and its rows."""
    pick = chance.choice
    kind, key = pick(list(KEYS)), pick(["k", "k", "k, j"])
    unique = pick(["", "", "UNIQUE"])
    default = pick(["", "DEFAULT 3", "DEFAULT nextval('s')", "UNIQUE DEFAULT nextval('s')"])
    check = pick(["", "", "NOT NULL", "CHECK (v <> 13)"])
    columns = f"k {kind}, j INT, u INT {unique}, v INT {check}, d INT {default}"
    table = pick(
        [
            f"CREATE TABLE t ({columns}, PRIMARY KEY ({key}))",
            f"CREATE TABLE t ({columns}, UNIQUE ({key}))",
            f"CREATE TABLE t ({columns}); CREATE UNIQUE INDEX i ON t ({key})",
        ]
    )
    row = pick(["?, ?, ?, ?", "?, ?, ?, ?", "?, CAST(? AS INT), ?::INT, ?", "?, ?, ?, ? + 1"])
    into = f"INTO t AS x (k, j, u, v) VALUES ({row})"
    sql = pick(
        [
            f"INSERT OR {pick(['IGNORE', 'REPLACE'])} {into}",
            f"INSERT {into} ON CONFLICT DO {pick(ACTIONS[:2])}",
            *[f"INSERT {into} ON CONFLICT ({key}) DO {pick(ACTIONS)}"] * 3,
        ]
    )
    forms = chance.sample(KEYS[kind], pick([1, 2]))
    keys, nulls, clashes = pick([3, 15, 200]), pick([0, 0, 0.1]), pick([0, 0, 0.05, 0.5])
    rows = []
    for _ in range(40):
        n, j = chance.randrange(keys), chance.randrange(2) if "j" in key else 0
        u = pick([None, chance.randrange(30)]) if chance.random() < clashes else 2 * n + j
        k = None if chance.random() < nulls else pick(forms)(n)
        rows.append([k, j, u, pick([None, 13]) if chance.random() < 0.02 else chance.randrange(9)])
    return f"CREATE SEQUENCE s; {table}", sql, rows


@pytest.fixture
def batches(monkeypatch):
    """Collects an item for each batch of upserts that runs."""
    seen, run = [], upserts._Batch.run
    monkeypatch.setattr(upserts._Batch, "run", lambda *args: seen.append(1) or run(*args))
    return seen


@pytest.fixture
def compare(engine, monkeypatch):
    """Runs `executemany`s in batches and row by row, and returns what both gave."""

    def outcome(setup, sql, calls, table):
        run = Session(engine)
        run("DROP SCHEMA IF EXISTS o CASCADE; CREATE SCHEMA o; USE o")
        run(setup)
        results = []
        for rows in calls:
            try:
                results.append(run(sql, *rows).affected_rows)
            except Error as error:
                results.append(type(error))
                break  # a sequence does not go back, and the batch has taken a value for each row
        assert run("FROM duckdb_tables() WHERE temporary") == []
        return results, sorted(run(f"SELECT x::TEXT FROM {table} x"))

    def compare(setup, sql, *calls, table="t"):
        batched = outcome(setup, sql, calls, table)
        with monkeypatch.context() as patch:
            patch.setattr(inserts, "_FEWEST_ROWS", float("inf"))
            assert batched == outcome(setup, sql, calls, table), (setup, sql, calls)
        return batched[0]

    return compare


@pytest.mark.parametrize("seeds", [range(8), pytest.param(range(8, 150), marks=pytest.mark.slow)])
def test_random_upserts(compare, batches, monkeypatch, seeds):
    monkeypatch.setattr(upserts, "_FEWEST_SORTED", 10)
    for seed in seeds:
        setup, sql, rows = random_case(random.Random(seed))
        compare(setup, sql, rows[:20], rows[20:])
    assert len(batches) > len(seeds) / 2


PAIRS = "CREATE TABLE t (a INT PRIMARY KEY, b INT)"
ROWS = [[n % 7, n] for n in range(20)]


@pytest.mark.parametrize(
    ("setup", "sql", "rows"),
    [
        (PAIRS, "insert or replace into o.T values ($2, $1); -- done", ROWS),
        (PAIRS, "INSERT INTO t VALUES (?, 1) ON CONFLICT DO UPDATE SET b = t.b + 1", [[1]] * 20),
        (PAIRS, f"{SET} b = b + ? WHERE b < ?", [[*row, 2, 5] for row in ROWS]),
        (
            PAIRS,
            'INSERT INTO t (b, "A") VALUES (:b, :a) ON CONFLICT DO NOTHING',
            [{"a": a, "b": b} for a, b in ROWS],
        ),
        ("CREATE TABLE t (a INT PRIMARY KEY)", "INSERT OR REPLACE INTO t VALUES (?)", [[1]] * 20),
        (
            "CREATE TABLE t (a INT PRIMARY KEY, g AS (a + 1), b INT[])",
            f"{SET} b = b || excluded.b",
            [[a, [b]] for a, b in ROWS],
        ),
        (
            "CREATE SEQUENCE s; CREATE TABLE t (a INT UNIQUE, b INT, c INT)",
            "INSERT OR IGNORE INTO t VALUES (?, ?, nextval('s'))",
            [[a, b / 2 if b % 2 else b] for a, b in reversed(ROWS)],
        ),
        (
            "CREATE SEQUENCE s; CREATE TABLE t (a INT UNIQUE, b INT, c INT DEFAULT nextval('o.s'));"
            "USE main",
            "INSERT OR IGNORE INTO o.t (a, b) VALUES (?, ?)",
            ROWS,
        ),
        (  # each value of b is free only once the row before has given it up
            "CREATE TABLE t (a INT PRIMARY KEY, b INT UNIQUE); "
            "INSERT INTO t SELECT range, range FROM range(20)",
            f"{SET} b = excluded.b",
            [[n, n - 1] for n in range(20)],
        ),
    ],
    ids=range(9),
)
def test_upserts_that_run_in_a_batch(compare, batches, setup, sql, rows):
    [count] = compare(setup, sql, rows, table="o.t")
    assert batches and count > 0


@pytest.mark.parametrize(
    ("setup", "sql", "rows"),
    [
        (PAIRS, f"{SET} b = ?", [[a, b, b] for a, b in ROWS]),
        (PAIRS, f"{SET} a = a + excluded.b * 100", ROWS),
        (f"{PAIRS}; CREATE MACRO m() AS (SELECT sum(b) FROM t)", f"{SET} b = m()", ROWS),
        (f"{PAIRS}; CREATE SEQUENCE s", f"{SET} b = nextval('s')", ROWS),
        (
            "CREATE TABLE t (a INT, b INT); CREATE UNIQUE INDEX i ON t ((a % 3))",
            "INSERT INTO t VALUES (?, ?) ON CONFLICT DO NOTHING",
            ROWS,
        ),
        (
            "CREATE TABLE t (a INT PRIMARY KEY, b INT REFERENCES t (a))",
            "INSERT OR IGNORE INTO t VALUES (?, ?)",
            [[n, n - 1 if n else None] for n in range(20)],
        ),
        (
            "CREATE SEQUENCE s; CREATE TABLE t "
            "(a INT PRIMARY KEY, b INT, c INT DEFAULT nextval('s'), d INT DEFAULT nextval('s'))",
            "INSERT OR IGNORE INTO t (a, b) VALUES (?, ?)",
            ROWS,
        ),
    ],
    ids=range(7),
)
def test_upserts_that_run_row_by_row(compare, batches, setup, sql, rows):
    compare(setup, sql, rows)
    assert not batches


@pytest.mark.parametrize(
    ("clause", "bad", "sqlstate"),
    [
        ("b = excluded.b", [1, None], "23502"),
        ("b = excluded.b", [1, "x"], "22018"),
        ("b = excluded.missing", [1, 1], "42703"),
    ],
)
def test_an_error_in_a_row_that_is_overwritten(engine, clause, bad, sqlstate):
    run = Session(engine)
    run("CREATE TABLE t (a INT PRIMARY KEY, b INT NOT NULL)")
    assert run.sqlstate(SET + clause, *ROWS, bad, *ROWS) == sqlstate
    assert run("FROM t") == []


@pytest.mark.parametrize(
    ("sql", "count"),
    [
        ("INSERT OR IGNORE INTO t (a, b) VALUES (?, ?)", 40_000),
        ("INSERT OR IGNORE INTO t VALUES (?, ?, nextval('s'))", 40_000),
        ("INSERT INTO t VALUES (?::INT + NULL, ?, nextval('s'))", 50_000),
    ],
)
def test_a_sequence_follows_the_rows_of_a_large_batch(engine, sql, count):
    run = Session(engine)
    run("CREATE SEQUENCE s MINVALUE 0")
    run("CREATE TABLE t (a INT UNIQUE, b INT, c INT DEFAULT nextval('s'))")
    rows = [[n * 7919 % 40_000, n] for n in range(50_000)]
    assert run(sql, *rows).affected_rows == count
    assert run("SELECT count(*), max(b) FROM t WHERE b = c") == [(count, count - 1)]


def test_a_large_batch_applies_each_keys_rows_in_order(run):
    chance, model = random.Random(0), {}
    rows = [[chance.randrange(9000), f"{n},"] for n in range(15_000)]
    for key, text in rows:
        model[key] = model.get(key, "") + text
    assert run(f"{SET} b = b || excluded.b", *rows).affected_rows == len(rows)
    assert dict(run("FROM t")) == model


NOON = datetime(2024, 2, 29, 12, 0, 0, 5)
VALUES = [
    [True, False],
    [1, -(2**63)],
    [1.005, -0.0, float("nan"), float("inf")],
    [Decimal("1.005"), Decimal("-22.675")],
    ["1", "é\0", ""],
    ["[1]", "[2, 3]"],
    [b"\xff\\x00", b""],
    [UUID(int=2**127)],
    [date.min, date.max],
    [NOON, datetime.min, datetime.max],
    [NOON.replace(tzinfo=timezone(timedelta(hours=hours))) for hours in (0, 5)],
    [timedelta(-1, 5, 7), timedelta(400)],
    [None],
]
TYPES = ["TEXT", "VARIANT", "JSON", "DECIMAL(30, 2)", "FLOAT", "INT[]", "TIMESTAMP", "BLOB"]


def as_written_and_by_column(run, sql, parameters, monkeypatch):
    """Return the outcome of a statement and the table after it, having checked that both agree."""

    def outcome():
        run("BEGIN")
        try:
            return repr(run(sql, parameters)), run("SELECT x::TEXT FROM t x")
        except Error as error:
            return type(error)
        finally:
            run("ROLLBACK")

    rewritten = outcome()
    with monkeypatch.context() as patch:
        patch.setattr(many_rows, "by_column", lambda query: query)
        assert rewritten == outcome(), (sql[:80], parameters)
    return rewritten


def is_rewritten(sql, parameters):
    return "unnest" in many_rows.by_column(Query(sql, [parameters])).sql


@pytest.mark.parametrize("kind", TYPES)
def test_values_by_column_are_converted_alike(engine, monkeypatch, kind):
    monkeypatch.setattr(many_rows, "_FEWEST_VALUES", 1)
    run = Session(engine)
    run(f"CREATE TABLE t (a {kind})")
    for values in ([*values, None] for values in VALUES):
        sql = "INSERT INTO t VALUES " + ", ".join(["(?)"] * len(values))
        assert is_rewritten(sql, values)
        as_written_and_by_column(run, sql, values, monkeypatch)


FLAT = [value for n in range(60) for value in (n * 7 % 60, f"v{n}")]
MARKERS = ",\n".join(["(?, ?)"] * 60)
NAMED = {f"p{index}": value for index, value in enumerate(FLAT)}


@pytest.mark.parametrize(
    ("sql", "parameters", "is_expected"),
    [
        (f'/* c */ insert into main."t" as x (a, b) values{MARKERS};', FLAT, True),
        (f"INSERT INTO t VALUES {MARKERS} RETURNING b, a", FLAT, True),
        (f"INSERT INTO t VALUES {MARKERS}", [1, "twice"] * 60, True),
        (f"INSERT OR REPLACE INTO t VALUES {MARKERS}", [1, "first", *[1, "later"] * 59], True),
        (f"INSERT INTO t (a) VALUES {MARKERS}", FLAT, True),
        ("INSERT INTO t VALUES " + MARKERS.replace("?", ":{}").format(*NAMED), NAMED, True),
        ("INSERT INTO t VALUES " + MARKERS.replace("?", "${}").format(*range(1, 121)), FLAT, True),
        (f"INSERT INTO t VALUES {MARKERS}", [*FLAT[:-1], 1.0], False),
        (f"INSERT INTO t VALUES {MARKERS}", FLAT[:-2], False),
        (f"INSERT INTO t VALUES {MARKERS}", NAMED, False),
        (f"INSERT INTO t VALUES {MARKERS}, (99, 'x')", FLAT, False),
        (f"INSERT INTO t VALUES {MARKERS} LIMIT 3", FLAT, False),
        (f"INSERT INTO t BY NAME VALUES {MARKERS}", FLAT, False),
        (f"INSERT INTO t VALUES {MARKERS} ON CONFLICT DO UPDATE SET b = ?", [*FLAT, "x"], False),
    ],
    ids=range(14),
)
def test_the_forms_of_a_long_values_list(run, monkeypatch, sql, parameters, is_expected):
    assert is_rewritten(sql, parameters) == is_expected
    as_written_and_by_column(run, sql, parameters, monkeypatch)
