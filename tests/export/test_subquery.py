"""A partitioned query is wrapped in another, whatever its quotes and comments hold."""

import pytest

from cloudfetch_dbapi.export.named_query import NamedQuery
from cloudfetch_dbapi.sql import SPARK


@pytest.mark.parametrize(
    ("rest", "value"),
    [
        ("$$x -- y$$ FROM t", "x -- y"),
        ("$é$;$$ /* '$é$ FROM t; -- it's the end", ";$$ /* '"),
        (r"E'it\'s -- ' FROM t;", "it's -- "),
        (r"'日本\' FROM t ; ; /* a /* nested */ comment; */", "日本\\"),
        ("/* a /* b */ -- */ id FROM t", "a"),
        ("id -- a comment\rFROM t;", "a"),
        ('id AS "--;" FROM t -- $$', "a"),
        ("id AS a$$b FROM t; -- $$", "a"),
    ],
)
def test_duckdb(warehouse, rest, value):
    warehouse.add(a="2024-01-02")
    warehouse.extract("--query", f"q=SELECT day, {rest}", "--partition-by=day", "--format=csv")
    assert warehouse.records("q/2024-01-02.csv")[1:] == [["2024-01-02", value]]


@pytest.mark.parametrize("value", [r"'it\'s -- ;'", r'"a\" -- b"', r"r'\'", "`a -- b`"])
@pytest.mark.parametrize("end", ["", "; -- it's the end", " /* a /* b */ ; */;"])
def test_spark(value, end):
    sql = f"SELECT d, {value} FROM t"
    assert NamedQuery("q", sql + end).subquery(SPARK) == f"({sql}\n) AS extracted"
