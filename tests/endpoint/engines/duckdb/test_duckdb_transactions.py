"""Transactions in the DuckDB engine."""

import pytest

from cloudfetch_dbapi import errors
from cloudfetch_dbapi.endpoint.engines.protocol import Done
from tests.endpoint.engines.duckdb.sessions import ENDLESS, FAILS_LATE, SLOW, Session, interrupted


class TestTransactions:
    def test_a_refused_commit_names_the_failure_behind_it(self, run):
        run.sqlstate("INSERT INTO t VALUES (1, 'x'), (1, 'y')", autocommit=False)
        assert run.sqlstate("SELECT 1") == "25P02"
        assert run.sqlstate("COMMIT", match="rolled back.*(?i:duplicate key)") == "25P02"

    def test_implicit_begin(self, engine, run):
        other = Session(engine)
        for end, seen in [("ROLLBACK", []), ("ABORT", []), ("/* */ commit work;", [(1, "x")])]:
            run("INSERT INTO t VALUES (1, 'x')", autocommit=False)
            assert run.inner.in_transaction
            assert other("FROM t") == []
            run(end, autocommit=False)
            assert not run.inner.in_transaction
            assert other("FROM t") == seen
        assert run("COMMIT") == run("ROLLBACK") == Done()

    @pytest.mark.parametrize("autocommit", [True, False])
    def test_the_users_own_begin(self, run, autocommit):
        run("BEGIN; INSERT INTO t VALUES (1, 'x'); BEGIN", autocommit=autocommit)
        assert run.sqlstate("BEGIN READ ONLY") == "25001"
        assert run.inner.in_transaction
        assert run("END; START TRANSACTION READ ONLY; FROM t", autocommit=autocommit) == [(1, "x")]
        assert run.sqlstate("DELETE FROM t") == "25006"

    @pytest.mark.parametrize("sql", ["SELEC", "SELECT c FROM t", "FROM absent", "SELECT ?"])
    def test_mistakes_in_the_text_do_not_abort(self, run, sql):
        run("INSERT INTO t VALUES (1, 'x')", autocommit=False)
        run.sqlstate(sql)
        run("COMMIT")
        assert run("FROM t") == [(1, "x")]

    @pytest.mark.parametrize("sql", ["INSERT INTO t VALUES (1, 'y')", FAILS_LATE, SLOW])
    def test_an_aborted_transaction_does_not_commit_quietly(self, run, sql):
        run("INSERT INTO t VALUES (1, 'x')", autocommit=False)
        if sql is SLOW:
            assert interrupted(run, lambda: run(sql)) == errors.CANCELLED
        else:
            run.sqlstate(sql)
        assert run.inner.in_transaction
        assert run.sqlstate("SELECT 1") == errors.TRANSACTION_ABORTED
        assert run.sqlstate("COMMIT") == errors.TRANSACTION_ABORTED
        assert not run.inner.in_transaction
        assert run("FROM t") == []

    def test_interrupting_a_stream(self, run):
        pieces = run.start(ENDLESS).pieces
        assert interrupted(run, lambda: sum(1 for _ in pieces)) == errors.CANCELLED
        assert run("SELECT 1") == [(1,)]

    def test_cancelling_a_finished_statement_is_harmless(self, run):
        for sql in ("BEGIN", "INSERT INTO t VALUES (1, 'x')", "COMMIT"):
            run.cancel.set()
            run(sql)
        assert run("FROM t") == [(1, "x")]

    @pytest.mark.parametrize(
        "sql", ["CHECKPOINT", "FORCE CHECKPOINT", "VACUUM", "ATTACH ':memory:' AS m", "USE memory"]
    )
    def test_session_commands_open_no_transaction(self, run, sql):
        assert run(sql, autocommit=False) == Done()
        assert not run.inner.in_transaction

    @pytest.mark.parametrize(
        "sql", ["UPDATE t SET b = 'y'", "DELETE FROM t", "CREATE TABLE u (a INT)"]
    )
    def test_conflicts(self, engine, run, sql):
        run("INSERT INTO t VALUES (1, 'x')")
        run(sql, autocommit=False)
        assert Session(engine).sqlstate(sql, autocommit=False) == "40001"

    def test_a_commit_that_fails_ends_the_transaction(self, engine, run):
        run("INSERT INTO t VALUES (1, 'x')", autocommit=False)
        Session(engine)("INSERT INTO t VALUES (1, 'y')")
        assert run.sqlstate("COMMIT") == "23505"
        assert not run.inner.in_transaction
        assert run("FROM t", autocommit=False) == [(1, "y")]


def test_closing_a_scan_that_finds_no_more_rows_spares_the_transaction(run):
    run("INSERT INTO t VALUES (1, 'a')", autocommit=False)
    pieces = run.start(
        "FROM range(1000000000000000) WHERE range < 300000 OR hash(range) = 1"
    ).pieces
    for _ in range(4):
        next(pieces)
    pieces.close()
    assert run("COMMIT; SELECT a FROM t") == [(1,)]
