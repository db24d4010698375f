"""What each flavour says of markers, statements, names and types."""

import pyarrow as pa
import pytest

from cloudfetch_dbapi.options import parse_options
from cloudfetch_dbapi.sql import DUCKDB, GENERIC, SPARK, flavour_of


@pytest.mark.parametrize(
    ("url", "name", "flavour"),
    [
        ("cloudfetch://", "duckdb", DUCKDB),
        ("cloudfetch_spark://localhost", "spark", SPARK),
        ("cloudfetch+flight://localhost", "duckdb", GENERIC),
        ("cloudfetch_spark+flight://localhost", "spark", SPARK),
    ],
)
def test_the_scheme_names_the_flavour(url, name, flavour):
    options = parse_options(url, {})
    assert (options.flavour, flavour_of(options)) == (name, flavour)


@pytest.mark.parametrize(
    ("flavour", "sql", "expected"),
    [
        (DUCKDB, "SELECT ?, ?2, $3, $a, :b, ':c', x::d LIMIT:e", "? ?2 $3 $a :b :e"),
        (DUCKDB, "SELECT l[:a], [:b], l[1:c], {k:d}, t.limit:e, rows[:f], ROWS :g", ":b :g"),
        (SPARK, r"SELECT ?, :a, j:b, x::c, '\':d', `?` /* /* */ ? */", "? :a"),
        (GENERIC, "SELECT :a, l[b:c], x::d, $q1$ :e $q1$", ":a"),
    ],
)
def test_markers(flavour, sql, expected):
    assert [marker.text for marker in flavour.markers(sql)] == expected.split()


@pytest.mark.parametrize(
    ("flavour", "sql", "writes"),
    [
        (DUCKDB, "/* /* */ SELECT */ DELETE FROM t", True),
        (DUCKDB, "-- why\rDELETE FROM t", True),
        (DUCKDB, "SELECT $a1$; DROP TABLE t$a1$", False),
        (DUCKDB, "SELECT 'delete';", False),
        (DUCKDB, "SELECT 1; DELETE FROM t;", True),
        (SPARK, r"WITH a AS (SELECT 'it\'s') INSERT INTO t SELECT 'x'", True),
        (SPARK, r"SELECT 'it\'s; DROP TABLE t'", False),
        (GENERIC, r"SELECT 'it\'s'; DELETE FROM t", True),
    ],
)
def test_writes_are_found_by_the_flavours_own_rules(flavour, sql, writes):
    assert flavour.effects_of(sql).writes is writes


@pytest.mark.parametrize(
    ("sql", "table", "columns", "has_only_markers"),
    [
        ('insert into s."a""b" (x, values) values (?, :y); -- c', ["s", 'a"b'], ["x", "values"], 1),
        ("INSERT /* c */ INTO s.values VALUES(? + 1)", ["s", "values"], [], 0),
        ("INSERT INTO t (a) BY NAME VALUES (?)", [], [], 1),
        ("INSERT INTO t AS u VALUES ()", [], [], 0),
    ],
)
def test_the_parts_of_an_insert(sql, table, columns, has_only_markers):
    insert = DUCKDB.parse_insert(sql)
    assert (insert.table, insert.columns) == (table, columns)
    assert insert.has_only_markers == has_only_markers


@pytest.mark.parametrize("flavour", [DUCKDB, SPARK, GENERIC])
@pytest.mark.parametrize(
    "rest",
    [
        "",
        "t; VALUES (?)",
        "t (a VALUES (?)",
        "t VALUES",
        "t VALUES (?",
        "t VALUES (?), (?)",
        "t VALUES (?); SELECT 1",
        "t VALUES (?) RETURNING a",
        "t VALUES ((SELECT max(a) FROM t))",
    ],
)
def test_inserts_whose_row_cannot_be_repeated(flavour, rest):
    assert flavour.repeatable_insert("INSERT INTO t VALUES (?)").row_text == "(?)"
    assert flavour.repeatable_insert(f"INSERT INTO {rest}") is None


def test_the_end_of_a_statement_is_cut():
    assert DUCKDB.without_terminator("SELECT 'é;' /* ; */ ; -- c\n;") == "SELECT 'é;'"


def test_names_and_types():
    assert DUCKDB.quote("a.b", 'c"`') == '"a.b"."c""`"'
    assert SPARK.quote("a.b", 'c"`') == '`a.b`.`c"```'
    assert SPARK.unquote(SPARK.quote("`a`")) == "`a`"
    types = [pa.string(), pa.timestamp("us"), pa.decimal128(5, 2), pa.list_(pa.int8())]
    assert [*map(GENERIC.column_type, types)] == ["VARCHAR", "TIMESTAMP", "DECIMAL(5, 2)", None]
    assert [*map(SPARK.column_type, types)] == ["STRING", "TIMESTAMP_NTZ", "DECIMAL(5, 2)", None]


def test_string_literals():
    assert DUCKDB.string_literal(r"it's \ ${a}") == r"'it''s \ ${a}'"
    assert SPARK.string_literal(r"it's \ ${a}") == r"'it\'s \\ $\u007Ba}'"


def test_transaction_statements_on_spark():
    statements = ["/* why */ begin work; -- now", "COMMIT", "BEGIN SELECT 1; END", "'COMMIT'"]
    assert [*map(SPARK.transaction_verb, statements)] == ["BEGIN", "COMMIT", None, None]
