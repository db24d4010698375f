"""Binding one set of parameters, and many, in the DuckDB engine."""

import gc
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
import pytest

from cloudfetch_dbapi import errors
from cloudfetch_dbapi.endpoint.engines.protocol import Done


class TestParameters:
    @pytest.mark.parametrize(
        ("expression", "expected"),
        [
            (":n + :n", 4),
            ("'é🦆:n' || :n::TEXT /* :n */ -- :n", "é🦆:n2"),
            ("$$:n$$ || :é", ":nx"),
            ("l[:n]", [7]),
            ("l[1:n]", [7]),
            ("l[(:n)]", 8),
            ("l[1: :n]", [7, 8]),
            ("rows[:n]", [7]),
            ("[:n, :limit]", [2, 3]),
            ("ARRAY[:n]", [2]),
            ("{'a':n, 'b': :n, year:n}", {"a": 1, "b": 2, "year": 1}),
            ("a:n", 1),
            ("struct_pack(n:=:n)", {"n": 2}),
            ("list_transform(l, lambda x:n)", [1, 1, 1]),
            ("CASE WHEN:n BETWEEN :n AND :limit THEN :limit ELSE :n END", 3),
            ("count(*) OVER (ROWS :n PRECEDING)", 1),
            ("(SELECT 5 LIMIT:limit)", 5),
            ("$n", 2),
        ],
    )
    def test_names(self, run, expression, expected):
        sql = f"SELECT {expression}\nFROM (SELECT [7, 8, 9] l, l AS rows, 1 n)"
        assert run(sql, {"n": 2, "limit": 3, "é": "x", "surplus": object()}) == [(expected,)]

    def test_names_serve_a_whole_script(self, run):
        assert run("INSERT INTO t VALUES (:a, ''); SELECT a + :b FROM t", {"a": 1, "b": 2}) == [
            (3,)
        ]

    @pytest.mark.parametrize(
        ("sql", "parameters", "message"),
        [
            ("SELECT ?, ?", [1], "takes 2 parameters, but was given 1"),
            ("SELECT 1", [1], "takes 0"),
            ("SELECT :a, :b", {"a": 1}, "no value .* 'b'"),
            ("SELECT :a", [], "no value .* 'a'"),
            ("SELECT :a", [1], "give a mapping"),
            ("SELECT ?", {"a": 1}, "give a sequence"),
            ("SELECT :a, :A", {"a": 1, "A": 2}, "case"),
            ("SELECT ?", [object()], "parameter 1 .* object"),
        ],
    )
    def test_mismatches(self, run, sql, parameters, message):
        assert run.sqlstate(sql, parameters, match=message) == "07001"

    @pytest.mark.parametrize(
        "value",
        [
            [1, "a"],
            [2**60 + 1, 0.5],
            Decimal.from_float(0.1),
            Decimal("1e999999"),
            {None: 1},
            pa.MonthDayNano([0, 0, 1]),
            [datetime(2020, 1, 1), datetime(2020, 1, 1, tzinfo=timezone.utc)],
        ],
    )
    def test_what_cannot_be_exact_is_refused(self, run, value):
        assert run.sqlstate("SELECT :x", {"x": value}, match="'x'") == "22023"


COLUMNS = {
    "bool": [True, None, False],
    "int": [1, None, -(2**31)],
    "long": [1, 2**63 - 1],
    "huge": [1, 2**64, 10**50],
    "float": [0.1, float("nan"), None, float("-inf")],
    "str": ["", "a'\0é", None],
    "bytes": [b"\0\\", None],
    "date": [date.min, date.max],
    "naive": [datetime.min, datetime.max, None],
    "aware": [datetime(2020, 1, 1, tzinfo=timezone(timedelta(hours=h))) for h in (-5, 1)],
    "both": [datetime(2020, 1, 1), datetime(2020, 1, 1, tzinfo=timezone.utc)],
    "timedelta": [timedelta(microseconds=-1), timedelta.max, None],
    "decimal": [Decimal("1.50"), Decimal("-100.25"), None],
    "scales": [Decimal("1.5"), Decimal("1.500"), Decimal("1e40")],
    "uuid": [UUID(int=0), None, UUID(int=2**128 - 1)],
    "null": [None],
    "mixed": [2**60 + 1, 0.5, "x", True, Decimal("1.0"), [1], {"a": 1}],
}


class TestMany:
    @pytest.mark.parametrize("values", COLUMNS.values(), ids=COLUMNS)
    @pytest.mark.parametrize("row", ["(?, ?)", "(? + 0, /* ? */ ?)"])
    def test_same_as_one_by_one(self, run, values, row):
        sets = list(enumerate(values * 8))
        for parameters in sets:
            run(f"INSERT INTO t VALUES {row}", parameters)
        expected = run("FROM t")
        run("DELETE FROM t")
        assert run(f"INSERT INTO t VALUES {row}", *sets) == Done(len(sets))
        assert run("FROM t") == expected

    @pytest.mark.parametrize(
        ("sql", "names"),
        [
            ('INSERT INTO main."t" (b, a) VALUES (:b, :a);', True),
            ("INSERT INTO t VALUES (:a, lower(:b) || :a)", True),
            ("INSERT INTO t (b, a) VALUES ($2, $1)", False),
            ("INSERT INTO t (b, a) VALUES (?2, ?1)", False),
            ("INSERT INTO t VALUES (?, ?) RETURNING a", False),
            ("INSERT INTO t SELECT ?, ?", False),
        ],
    )
    def test_forms(self, run, sql, names):
        sets = [{"a": i, "b": "x", "c": 0} if names else (i, "x") for i in range(20)]
        assert run(sql, *sets) == Done(20)
        assert run("SELECT a, b[1] FROM t") == [(i, "x") for i in range(20)]

    def test_rows_see_earlier_rows(self, run):
        sets = [(i,) for i in range(10)]
        run("CREATE MACRO size() AS (SELECT count(*) FROM t)")
        for value in ("(SELECT count(*) FROM t)", "size()"):
            run(f"INSERT INTO t VALUES ({value}, ?)", *sets)
        assert run("SELECT max(a) FROM t") == [(19,)]
        assert run("INSERT OR REPLACE INTO t VALUES (0, ?)", *sets) == Done(10)
        assert run("UPDATE t SET b = b || ? WHERE a < 2", ("x",), ("y",)) == Done(4)
        assert run("SELECT b FROM t WHERE a = 0") == [("9xy",)]

    def test_self_references_and_triggers(self, run):
        run("CREATE TABLE Tree (id INT PRIMARY KEY, parent INT REFERENCES Tree (id))")
        run("CREATE TABLE calls (n INT)")
        run("CREATE TRIGGER log AFTER INSERT ON t FOR EACH STATEMENT INSERT INTO calls VALUES (1)")
        sets = [(i, i - 1 if i else None) for i in range(10)]
        assert run("INSERT INTO tree VALUES (?, ?)", *sets) == Done(10)
        run("INSERT INTO t VALUES (?, ?)", *sets)
        assert run("SELECT count(*) FROM calls") == [(10,)]

    @pytest.mark.parametrize("bad", [(0, "x"), ("x", "x"), (-1,), (-1, [1, "a"])])
    @pytest.mark.parametrize("sql", ["INSERT INTO t VALUES (?, ?)", "INSERT INTO t SELECT ?, ?"])
    def test_atomic(self, run, sql, bad):
        count = 1500 if "VALUES" in sql else 10
        run.sqlstate(sql, *[(i, "x") for i in range(count)], bad)
        assert not run.inner.in_transaction
        assert run("FROM t") == []

    def test_half_a_request_never_commits(self, run):
        run("INSERT INTO t VALUES (0, 'x')", autocommit=False)
        run.sqlstate("INSERT INTO t SELECT ? + 1, ''", (1,), (b"no such operator",))
        assert run.sqlstate("COMMIT") == errors.TRANSACTION_ABORTED

    def test_a_failed_insert_keeps_no_memory(self, run):
        gc.collect()
        before = pa.total_allocated_bytes()
        run("BEGIN")
        run.sqlstate("INSERT INTO t VALUES (?, ?)", *[(1, "x")] * 10000)
        run("ROLLBACK")
        gc.collect()
        assert pa.total_allocated_bytes() <= before
