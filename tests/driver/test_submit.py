"""`submit`, `status`, `attach` and `cancel(statement_id=...)` on our own endpoint."""

import os
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from cloudfetch_dbapi import (
    DataError,
    NotSupportedError,
    OperationalError,
    ProgrammingError,
    StatementStatus,
    connect,
)
from tests.support import ROOT, eventually
from tests.support.proxy import Reply
from tests.support.servers import serve, serve_in_process

ENDLESS = "SELECT sum(i % 7) FROM range(1000000000000000) t(i)"


@pytest.fixture(scope="module")
def url():
    with serve_in_process() as url:
        yield url


@pytest.fixture
def served(url):
    with connect(url, autocommit=True) as connection:
        yield connection


@pytest.fixture
def endless(url, served):
    """The id of a running statement, whose connection has closed."""
    with connect(url) as sender:
        statement_id = sender.submit(ENDLESS)
    yield statement_id
    served.cancel(statement_id=statement_id)


def ended(connection, statement_id):
    eventually(lambda: connection.status(statement_id).state != "RUNNING")
    return connection.status(statement_id)


def test_the_result_is_kept_and_can_be_read_again(connection):
    statement_id = connection.submit("SELECT i FROM range(?) t(i)", [30_000])
    for _ in range(2):
        with connection.attach(statement_id) as cursor:
            assert cursor.fetchall() == [(i,) for i in range(30_000)]
            assert cursor.statement_id == statement_id
    assert connection.status(statement_id) == StatementStatus("SUCCEEDED", row_count=30_000)


def test_an_empty_result_keeps_its_columns(served):
    cursor = served.attach(served.submit("SELECT :a AS a WHERE false", {"a": 1}))
    assert ([column[0] for column in cursor.description], cursor.fetchall()) == (["a"], [])


def test_a_running_statement_holds_up_nothing_and_only_its_id_cancels_it(served, endless):
    assert served.execute("SELECT 1").fetchall() == [(1,)]
    served.cancel()
    assert served.status(endless).state == "RUNNING"
    with pytest.raises(OperationalError, match=r"cancel\(statement_id="):
        served.cancel(endless)
    served.cancel(statement_id=endless)
    assert ended(served, endless) == StatementStatus("CANCELED")
    with pytest.raises(OperationalError, match="cancelled"):
        served.attach(endless)


def test_a_running_statement_has_the_engines_percentage(served, endless):
    eventually(lambda: served.status(endless).percent_done is not None)
    assert 0 <= served.status(endless).percent_done < 100


def test_a_timeout_ends_only_the_wait(url, endless):
    with connect(url, timeout=0.2) as impatient:
        with pytest.raises(OperationalError, match="timeout"):
            impatient.attach(endless)
        time.sleep(0.1)
        assert impatient.status(endless).state == "RUNNING"


@pytest.mark.parametrize("end", ["cancel", "close"])
def test_a_cancel_or_a_close_ends_only_the_wait(url, served, endless, end):
    with closing(connect(url)) as waiter, ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(waiter.attach, endless)
        eventually(waiter._session.lock.locked)
        getattr(waiter, end)()
        assert isinstance(waiting.exception(20), waiter.Error)
    time.sleep(0.1)
    assert served.status(endless).state == "RUNNING"


def test_a_failure_is_seen_later(url, served):
    with connect(url) as sender:
        statement_id = sender.submit("SELECT 'x'::INT")
    status = ended(served, statement_id)
    assert (status.state, status.row_count) == ("FAILED", None)
    assert isinstance(status.error, DataError)
    with pytest.raises(DataError) as raised:
        served.attach(statement_id)
    assert (str(raised.value), raised.value.sqlstate) == (str(status.error), status.error.sqlstate)


def test_a_write_commits_by_itself_and_is_counted(url, served):
    served.execute("CREATE TABLE written (i INT)")
    with connect(url) as sender:
        statement_id = sender.submit("INSERT INTO written FROM range(5)")
        sender.rollback()
    cursor = served.attach(statement_id)
    assert (cursor.description, cursor.rowcount) == (None, 5)
    assert served.status(statement_id).row_count == 5
    assert served.execute("SELECT count(*) FROM written").fetchall() == [(5,)]


@pytest.mark.filterwarnings("error:a submitted statement")
def test_uncommitted_writes_are_not_seen_and_give_a_warning(connection):
    connection.execute("CREATE TABLE t (i INT)")
    connection.commit()
    connection.execute("SELECT 1")
    connection.submit("SELECT 1")
    connection.execute("INSERT INTO t VALUES (1)")
    with pytest.warns(UserWarning, match=r"commit\(\) first") as warned:
        before = connection.submit("FROM t")
    assert warned[0].filename == __file__
    assert connection.attach(before).fetchall() == []
    connection.commit()
    assert connection.attach(connection.submit("FROM t")).fetchall() == [(1,)]


@pytest.mark.parametrize(
    "sql", ["BEGIN; CREATE TABLE lost (i INT)", "begin; commit; /**/ begin", "COMMIT", "rollback;"]
)
def test_a_transaction_that_would_not_be_stored_is_refused(served, sql):
    with pytest.raises(ProgrammingError, match="from BEGIN to COMMIT"):
        served.submit(sql)


@pytest.mark.parametrize(("sql", "parameters"), [("SELECT %s", [1]), ("SELECT %(a)s", {"a": 1})])
def test_percent_markers_are_refused_at_once(served, sql, parameters):
    with pytest.raises(ProgrammingError, match="in place of %s"):
        served.submit(sql, parameters)
    served.attach(served.submit("SELECT $a LIKE '%(a)s'", {"a": "x"}))


def test_a_whole_transaction_may_be_submitted(served):
    served.attach(served.submit("BEGIN; CREATE TABLE whole AS SELECT ';BEGIN' a; COMMIT"))
    assert served.execute("FROM whole").fetchall() == [(";BEGIN",)]


def test_it_runs_in_the_connections_catalog_schema_and_time_zone(url, served):
    where = "SELECT current_catalog, current_schema, current_setting('TimeZone')"
    served.execute("ATTACH ':memory:' AS other; CREATE SCHEMA other.a; CREATE SCHEMA other.b")
    with connect(url, catalog="other", schema="a") as sender:
        assert served.attach(sender.submit(where)).fetchone()[:2] == ("other", "a")
        sender.execute("/* move */ use other.b")
        assert served.attach(sender.submit(where)).fetchone()[:2] == ("other", "b")
        sender.execute("SELECT 1; SET TimeZone = 'Asia/Tokyo'")
        assert served.attach(sender.submit(where)).fetchone() == ("other", "b", "Asia/Tokyo")


def test_a_setting_whose_name_is_quoted_is_passed_on(served):
    served.execute("CREATE SCHEMA quoted")
    served.commit()
    served.execute("""SET "TimeZone" = 'Asia/Tokyo'; SET "search_path" = 'quoted'""")
    submitted = served.submit("SELECT current_schema, current_setting('TimeZone')")
    assert served.attach(submitted).fetchone() == ("quoted", "Asia/Tokyo")


@pytest.mark.parametrize("statement_id", ["0" * 32, "", "../sessions", 7])
def test_an_unknown_id_is_an_error(served, statement_id):
    for ask in (served.status, served.attach, lambda id_: served.cancel(statement_id=id_)):
        with pytest.raises(OperationalError, match="no such result"):
            ask(statement_id)


def test_a_backend_that_cannot_submit_says_so(served, monkeypatch):
    monkeypatch.setattr(served._session.submitter, "_backend", object())
    for ask in (served.submit, served.status, lambda id_: served.cancel(statement_id=id_)):
        with pytest.raises(NotSupportedError, match="use execute"):
            ask("x")


def test_closing_an_embedded_database_warns_of_the_statements_that_it_ends():
    connection = connect()
    connection.attach(connection.submit("SELECT 1"))
    statement_id = connection.submit(ENDLESS)
    with pytest.warns(UserWarning, match=f"submitted statements ended: {statement_id}$"):
        connection.close()


@pytest.mark.slow
def test_the_examples_in_the_docs_run(url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    page = (ROOT / "docs/submit.md").read_text().replace("cloudfetch://token:SECRET@host:8815", url)
    blocks, names = dict(re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL)), {}
    exec(blocks["python"], names)
    assert names["table"].num_rows == 100_000
    assert subprocess.check_output(["sh", "-ec", blocks["sh"]], text=True) == "SUCCEEDED\n"


@pytest.mark.slow
def test_a_statement_that_nobody_polls_outlasts_the_idle_limits():
    with serve_in_process(session_idle=1, result_life=1) as url:
        with connect(url) as sender:
            statement_id = sender.submit(ENDLESS)
        time.sleep(2)
        with closing(connect(url)) as other:
            assert other.status(statement_id).state == "RUNNING"
            other.cancel(statement_id=statement_id)


@pytest.mark.slow
def test_it_outlives_a_killed_process(url, served):
    program = (
        "import os, sys, cloudfetch_dbapi\n"
        "connection = cloudfetch_dbapi.connect(sys.argv[1])\n"
        "print(connection.submit('SELECT sum(i % 2) FROM range(300000000) t(i)'), flush=True)\n"
        "os.kill(os.getpid(), 9)"
    )
    printed = subprocess.run([sys.executable, "-c", program, url], capture_output=True, text=True)
    assert served.attach(printed.stdout.strip()).fetchall() == [(150_000_000,)]


@pytest.mark.slow
def test_a_restart_keeps_a_finished_result_and_reports_a_running_one_as_lost(tmp_path):
    with serve("--store", tmp_path) as first, connect(first.url) as connection:
        finished, running = connection.submit("SELECT 42"), connection.submit(ENDLESS)
        connection.attach(finished)
    with serve("--store", tmp_path) as second, connect(second.url) as connection:
        connection.cancel(statement_id=finished)
        assert connection.status(finished) == StatementStatus("SUCCEEDED", row_count=1)
        assert connection.attach(finished).fetchall() == [(42,)]
        with pytest.raises(OperationalError, match="restarted"):
            connection.attach(running)


@pytest.mark.slow
def test_a_submit_whose_reply_is_lost_runs_once(proxied, proxy):
    connection = proxied(autocommit=True)
    connection.execute("CREATE OR REPLACE TABLE submitted_once (i INT)")
    lost = []

    def lose_first(request):
        if request.sql and not lost:
            lost.append(request.forward())
            return Reply(502)
        return None

    proxy.rule = lose_first
    connection.attach(connection.submit("INSERT INTO submitted_once VALUES (1)"))
    assert lost and connection.execute("FROM submitted_once").fetchall() == [(1,)]
