"""What the DuckDB engine answers to each kind of statement, and how it streams."""

import pyarrow as pa
import pytest

from cloudfetch_dbapi import errors
from cloudfetch_dbapi.endpoint.engines.protocol import Done
from tests.endpoint.engines.duckdb.sessions import ENDLESS, FAILS_LATE


class TestStatements:
    @pytest.mark.parametrize(
        ("sql", "expected"),
        [
            ("", Done()),
            ("; -- nothing", Done()),
            ("CREATE TABLE u AS FROM t", Done(2)),
            ("CREATE TABLE u AS PIVOT t ON b USING max(a)", Done()),
            ("ALTER TABLE t ADD COLUMN c DOUBLE DEFAULT random()", Done()),
            ("PRAGMA disable_profiling", Done()),
            ("INSERT INTO t VALUES (3, 'returning')", Done(1)),
            ("UPDATE t SET b = 'z' WHERE false", Done(0)),
            ("DELETE FROM t", Done(2)),
            ("TRUNCATE t", Done(2)),
            ("MERGE INTO t USING (SELECT 1 a) s USING (a) WHEN MATCHED THEN DELETE", Done(1)),
            ('SELECT 1::BIGINT AS "Count"', [(1,)]),
            ('SELECT true AS "Success" WHERE false', []),
            ('DELETE FROM t WHERE a = 2 RETURNING a::BIGINT AS "Count"', [(2,)]),
            ("PIVOT t ON b USING max(a)", [(1, 2)]),
            ("SELECT '01'::BIT, ';'; -- the end", [("01", ";")]),
            ("CALL range(2)", [(0,), (1,)]),
            ("PREPARE p AS DELETE FROM t WHERE a >= $1; EXECUTE p(1)", Done(2)),
            ('PREPARE P AS SELECT $1::BIGINT AS "Count"; EXECUTE p(7)', [(7,)]),
            ("SELECT 1; DELETE FROM t; SELECT count(*) FROM t;", [(0,)]),
            ("SELECT 1; DELETE FROM t", Done(2)),
        ],
    )
    @pytest.mark.parametrize("autocommit", [True, False])
    def test_outcome(self, run, sql, expected, autocommit):
        run("INSERT INTO t VALUES (1, 'x'), (2, 'y')")
        assert run(sql, autocommit=autocommit) == expected

    def test_reports_are_rows(self, run):
        assert [row[1] for row in run("PRAGMA table_info('t')")] == ["a", "b"]
        assert [row[0] for row in run("DESCRIBE t")] == ["a", "b"]
        assert run("EXPLAIN SELECT 1")[0][0] == "physical_plan"

    @pytest.mark.parametrize(
        "sql",
        [
            "SELECT nextval('s'), '1'::BIT, INTERVAL 1 DAY",
            "INSERT INTO t VALUES (nextval('s'), '') RETURNING a, a, '1'::BIT",
            "WITH w AS (INSERT INTO t VALUES (nextval('s'), '') RETURNING a) SELECT a, a FROM w",
            "PREPARE p AS SELECT nextval('s') AS \"Count\"; EXECUTE p",
            "SELECT nextval('s'); SELECT 1",
        ],
    )
    def test_runs_once_even_if_unread(self, run, sql):
        run("CREATE SEQUENCE s")
        run.start(sql).pieces.close()
        assert run("SELECT nextval('s')") == [(2,)]

    def test_a_script_with_a_syntax_error_runs_nothing(self, run):
        assert run.sqlstate("INSERT INTO t VALUES (1, ''); SELEC") == "42601"
        assert run("FROM t") == []

    @pytest.mark.parametrize(
        ("sql", "sqlstate"),
        [
            ("SELECT c FROM t", "42703"),
            ("SELECT absent()", "42883"),
            ("CREATE TABLE t (a INT)", "42P07"),
            ("SELECT 'x'::INT", "22018"),
            ("SELECT 1 // 0", "22012"),
            ("SELECT 2147483647 + 1", "22003"),
            ("INSERT INTO t VALUES (NULL, '')", "23502"),
            ("INSERT INTO t VALUES (1, 'NOT NULL'), (1, '')", "23505"),
            ("SELECT '\ud800'", "22021"),
            ("SELECT 1\0; DROP TABLE t", "42601"),
            (FAILS_LATE, "22018"),
            (f"{FAILS_LATE}; SELECT 1", "22018"),
        ],
        ids=ascii,
    )
    def test_errors(self, run, sql, sqlstate):
        assert run.sqlstate(sql) == sqlstate
        assert run("FROM t") == []


class TestStreaming:
    @pytest.mark.parametrize("sql", [ENDLESS, f"SELECT *, '1'::BIT, to_days(1) FROM ({ENDLESS})"])
    @pytest.mark.parametrize("reads", [0, 3])
    def test_closing_keeps_the_transaction(self, run, sql, reads):
        run("INSERT INTO t VALUES (1, 'x')", autocommit=False)
        pieces = run.start(sql).pieces
        assert all(next(pieces).num_rows for _ in range(reads))
        pieces.close()
        run("COMMIT")
        assert run("FROM t") == [(1, "x")]

    @pytest.mark.parametrize("extra", ["1", "i::BIGNUM"])
    def test_order(self, run, extra):
        table = run.table(f"SELECT i, {extra} FROM range(300000) t(i) ORDER BY i DESC")
        assert table[0].to_pylist() == list(range(299999, -1, -1))

    @pytest.mark.parametrize("length", ["20000", "if(i BETWEEN 100 AND 180, 500000, 1)"])
    def test_wide_rows_come_in_small_batches(self, run, length):
        batches = list(run.start(f"SELECT i, repeat('x', {length}) FROM range(3000) t(i)").pieces)
        assert max(batch.nbytes for batch in batches) < 9 * 2**20
        assert [i for batch in batches for i in batch[0].to_pylist()] == list(range(3000))

    def test_short_rows_come_in_large_batches_after_the_first(self, run):
        batches = list(run.start("SELECT i, i::VARCHAR FROM range(1000000) t(i)").pieces)
        assert len(batches[0]) <= 2048
        assert 3 * 2**20 < max(batch.get_total_buffer_size() for batch in batches) < 5 * 2**20
        numbers, texts = pa.Table.from_batches(batches).columns
        assert numbers == texts.cast("int64") == pa.chunked_array([range(1000000)])

    def test_a_result_left_open_does_not_end_quietly(self, run):
        pieces = run.start(ENDLESS).pieces
        assert run("SELECT 1") == [(1,)]
        with pytest.raises(errors.InternalError, match="closed"):
            next(pieces)
