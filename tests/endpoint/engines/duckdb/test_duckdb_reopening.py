"""A database that has had a fatal error ends its sessions, and is opened again."""

import os
import sys
import threading
from contextlib import closing

import pytest

import cloudfetch_dbapi as driver
from cloudfetch_dbapi import OperationalError
from tests.endpoint.engines.duckdb.sessions import ENDLESS, SLOW, Session
from tests.support.servers import serve

FAILING_CHECKPOINTS = "SET GLOBAL debug_checkpoint_abort = 'before_header'"


@pytest.fixture
def path(tmp_path):
    return str(tmp_path / "db.duckdb")


def fail(engine):
    run = Session(engine)
    run(f"CREATE TABLE IF NOT EXISTS t (i INT); INSERT INTO t VALUES (1); {FAILING_CHECKPOINTS}")
    assert run.sqlstate("CHECKPOINT", match="fatal error.*[Cc]heckpoint") == "08006"


def test_old_sessions_end_and_new_ones_have_every_committed_row(open_engine, path):
    engine = open_engine(path)
    idle, writer, reader, busy = (Session(engine) for _ in range(4))
    writer("CREATE TABLE t (i INT); CHECKPOINT; BEGIN; FROM t")
    pieces = reader.start(ENDLESS).pieces
    next(pieces)
    ends = []
    thread = threading.Thread(target=lambda: ends.append(busy.sqlstate(SLOW)))
    thread.start()
    fail(engine)
    assert Session(engine)("FROM t") == [(1,)]
    thread.join()
    assert ends == ["08006"]
    assert not writer.inner.in_transaction
    for run, sql in [(idle, "SELECT 1"), (writer, "COMMIT")]:
        assert run.sqlstate(sql, match="fatal error.*connect again") == "08006"
    with pytest.raises(OperationalError, match="fatal error"):
        next(pieces)
    engine.check()


def test_a_commit_whose_checkpoint_fails_is_not_called_rolled_back(open_engine, path):
    engine = open_engine(path)
    run = Session(engine)
    run(f"CREATE TABLE t (i INT); SET checkpoint_threshold = '1B'; {FAILING_CHECKPOINTS}")
    assert run.sqlstate("INSERT INTO t VALUES (1)", match="outcome is unknown") == "08007"
    assert run.sqlstate("SELECT 1") == "08006"
    assert Session(engine)("FROM t") == [(1,)]


@pytest.mark.parametrize("name", ["db", "extra"])
def test_the_init_sql_and_the_sandbox_apply_again(open_engine, path, tmp_path, name):
    init = tmp_path / "init.sql"
    attach = f"ATTACH '{tmp_path}/extra.duckdb';"
    init.write_text(attach + FAILING_CHECKPOINTS)
    engine = open_engine(path, allowed_folders=[], init_sql=str(init))
    assert (
        Session(engine).sqlstate(f"CREATE TABLE {name}.t AS SELECT 1; CHECKPOINT {name}") == "08006"
    )

    init.unlink()
    for action in (engine.check, lambda: Session(engine)):
        with pytest.raises(OperationalError, match="failed.*cannot be reopened.*cannot read"):
            action()
    init.write_text(attach)
    engine.check()
    run = Session(engine)
    assert run(f"FROM {name}.t") == [(1,)]
    assert run.sqlstate("FROM read_text(?)", [str(init)]) == "42501"


def test_a_file_that_is_gone_is_not_made_again(open_engine, path):
    engine = open_engine(path)
    fail(engine)
    os.rename(path, f"{path}.moved")
    with pytest.raises(OperationalError, match="file is gone"):
        engine.check()
    assert not os.path.exists(path)


def test_a_database_in_memory_is_never_empty_under_an_old_session(open_engine, path, tmp_path):
    (init := tmp_path / "init.sql").write_text(f"ATTACH '{path}'; {FAILING_CHECKPOINTS}")
    engine = open_engine(init_sql=str(init))
    run, other = Session(engine), Session(engine)
    assert other.inner.has_state  # so that the endpoint never replaces it with a new one
    run("CREATE TABLE t (i INT); CREATE TABLE db.u (i INT)")
    assert run.sqlstate("CHECKPOINT db") == "08006"
    assert Session(engine)("SHOW TABLES") == []
    assert other.sqlstate("SHOW TABLES", match="were in memory, and are lost") == "08006"


def test_an_error_that_only_sounds_fatal_ends_nothing(run):
    run.sqlstate("SELECT error('FATAL Error: database has been invalidated')")
    assert run("FROM t") == []


def test_a_session_on_a_file_has_state_once_it_has_set_something(open_engine, path):
    engine = open_engine(path)
    for sql in [
        "SET VARIABLE v = 1",
        "USE main",
        "CREATE TEMP TABLE x (i INT)",
        "SELECT setseed(0)",
    ]:
        run = Session(engine, TimeZone="Asia/Tokyo")
        run("CREATE OR REPLACE TABLE t AS SELECT 1; FROM t")
        assert not run.inner.has_state
        run(f"{sql}; SELECT 1")
        assert run.inner.has_state


def test_an_embedded_database_is_reopened_for_a_new_connection(path):
    with closing(driver.connect(f"cloudfetch:///{path}", autocommit=True)) as old:
        cursor = old.cursor()
        cursor.execute(f"CREATE TABLE t AS SELECT 1 i; {FAILING_CHECKPOINTS}")
        with pytest.raises(OperationalError, match="fatal error"):
            cursor.execute("CHECKPOINT")
        with closing(driver.connect(f"cloudfetch:///{path}")) as new:
            assert new.cursor().execute("FROM t").fetchall() == [(1,)]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it limits the files of another process")
def test_a_checkpoint_meets_a_full_disk_and_then_there_is_room(path):
    import resource

    def run(connection, sql):
        return connection.cursor().execute(sql)

    rows = "SELECT hash(range) FROM range(100000)"
    with serve("--database", path) as served:
        old = driver.connect(served.url, autocommit=True)
        run(old, f"CREATE TABLE t AS {rows}; CHECKPOINT; INSERT INTO t {rows}")
        room = resource.prlimit(served.popen.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(served.popen.pid, resource.RLIMIT_FSIZE, (os.path.getsize(path), room[1]))
        with pytest.raises(OperationalError, match="File too large") as caught:
            run(old, "CHECKPOINT")
        assert caught.value.sqlstate == "08006"
        resource.prlimit(served.popen.pid, resource.RLIMIT_FSIZE, room)
        with closing(driver.connect(served.url, autocommit=True)) as new:
            assert run(new, "CHECKPOINT; SELECT count(*) FROM t").fetchall() == [(200000,)]
        with pytest.raises(OperationalError, match="fatal error"):
            run(old, "SELECT 1")
        old.close()
