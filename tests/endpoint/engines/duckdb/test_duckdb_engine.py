"""Opening and closing a DuckDB database, and its sandbox."""

import os
import sys
import threading
from pathlib import Path

import duckdb
import pytest

from cloudfetch_dbapi import errors
from cloudfetch_dbapi.endpoint.engines.duckdb import DuckDBEngine
from cloudfetch_dbapi.endpoint.engines.protocol import Done
from tests.endpoint.engines.duckdb.sessions import SLOW, Session


class TestEngine:
    def test_the_default_time_zone_can_be_set(self, open_engine):
        engine = open_engine(allowed_folders=[], settings={"TimeZone": "Asia/Tokyo"})
        assert Session(engine)("SELECT current_setting('TimeZone')") == [("Asia/Tokyo",)]

    def test_memory_databases_are_separate(self, run, open_engine):
        assert Session(open_engine()).sqlstate("FROM t") == "42P01"

    @pytest.mark.parametrize("version", ["1.5.6", "3.0.0", None])
    def test_says_what_to_install(self, monkeypatch, version):
        monkeypatch.setattr(duckdb, "__version__", version)
        if version is None:
            monkeypatch.setitem(sys.modules, "duckdb", None)
        with pytest.raises(errors.NotSupportedError, match="pip install 'duckdb>=2"):
            DuckDBEngine(allowed_folders=None)

    def test_a_file_keeps_only_commits_and_opens_read_only(self, open_engine, tmp_path):
        path = str(tmp_path / "a.duckdb")
        engine = open_engine(path)
        run = Session(engine)
        run("CREATE TABLE t AS SELECT 1")
        run("INSERT INTO t VALUES (2)", autocommit=False)
        engine.close()
        run = Session(open_engine(path, read_only=True))
        assert run("FROM t", autocommit=False) == [(1,)]
        assert run.sqlstate("DELETE FROM t") == "42501"

    def test_bad_files_and_settings_are_named(self, open_engine, tmp_path):
        with pytest.raises(errors.OperationalError, match="absent"):
            open_engine(str(tmp_path / "absent" / "a.duckdb"))
        with pytest.raises(errors.DatabaseError, match="thraeds"):
            open_engine(settings={"thraeds": "1"})

    def test_catalog_schema_and_time_zone(self, engine, run):
        run("""ATTACH ':memory:' AS "my-catalog"; CREATE SCHEMA "my-catalog"."a"".b";""")
        other = Session(engine, "my-catalog", 'a".b', timezone="Asia/Tokyo", other="ignored")
        where = "SELECT current_database(), current_schema(), current_setting('TimeZone')"
        assert other(where) == [("my-catalog", 'a".b', "Asia/Tokyo")]
        assert run(where) == Session(engine)(where) != other(where)
        with pytest.raises(errors.ProgrammingError, match="absent"):
            Session(engine, "absent")
        with pytest.raises(errors.DataError, match="Mars"):
            Session(engine, timezone="Mars/Olympus")

    def test_close_stops_a_running_statement(self, engine, run):
        timer = threading.Timer(0.1, engine.close)
        timer.start()
        assert run.sqlstate(SLOW) in (errors.CANCELLED, errors.CONNECTION_LOST)
        timer.join()
        assert run.sqlstate("SELECT 1") == errors.CONNECTION_LOST
        with pytest.raises(errors.OperationalError, match="closed"):
            Session(engine)


class TestSandbox:
    @pytest.fixture
    def served(self, open_engine, tmp_path, monkeypatch):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setenv("HTTP_PROXY", "http://127.0.0.1/private")
        Path("open").mkdir()
        for name in ("open/a.csv", "open.csv"):
            Path(name).write_text("a\n1\n")
        return Session(open_engine(allowed_folders=["open"]))

    def test_allowed_folders_and_settings_work(self, served, tmp_path):
        assert served(f"FROM '{tmp_path}/open/a.csv'") == [(1,)]
        assert served(f"COPY (SELECT 1) TO '{tmp_path}/open/b.csv'") == Done(1)
        assert served("SET TimeZone = 'Asia/Tokyo'") == Done()
        assert served("CREATE TABLE secret AS SELECT 'create secret'") == Done(1)

    @pytest.mark.parametrize(
        "sql",
        [
            "FROM 'open.csv'",
            "FROM 'open/../open.csv'",
            "FROM glob('*')",
            "COPY (SELECT 1) TO 'b.csv'",
            "ATTACH 'b.duckdb'",
            "EXPORT DATABASE 'out'",
            "IMPORT DATABASE 'open'",
            "LOAD './absent.duckdb_extension'",
            "CREATE SECRET (TYPE http, PROVIDER env)",
            "EXPLAIN ANALYZE CREATE OR REPLACE /* */ TEMPORARY SECRET s (TYPE http)",
            "SET enable_external_access = true",
            "RESET lock_configuration",
            "SET memory_limit = '1TB'",
        ],
    )
    def test_refused(self, served, sql):
        assert served.sqlstate(sql) == "42501"
        assert sorted(os.listdir()) == ["open", "open.csv"]

    def test_settings_do_not_show_the_environment(self, served):
        assert served("FROM duckdb_settings() WHERE value LIKE '%1/private'") == []

    def test_embedded_reads_files_but_not_variables(self, run, tmp_path):
        (tmp_path / "a.csv").write_text("a\n1\n")
        assert run("FROM read_csv(?)", [str(tmp_path / "a.csv")]) == [(1,)]
        assert run("SELECT current_setting('python_enable_replacements')") == [(False,)]
        assert run.sqlstate("SET python_enable_replacements = true") == "0A000"
        assert run("SELECT current_setting('autoinstall_known_extensions')") == [(False,)]

    def test_spills_to_a_private_folder(self, open_engine, tmp_path, monkeypatch):
        monkeypatch.chdir(tmp_path)
        engine = open_engine(allowed_folders=[], settings={"memory_limit": "20MB", "threads": "1"})
        run = Session(engine)
        run("CREATE TABLE big AS SELECT hash(range) FROM range(5000000)")
        folder = Path(run("SELECT current_setting('temp_directory')")[0][0])
        assert any(folder.iterdir())
        assert folder.stat().st_mode & 0o077 == 0
        neighbour = Session(open_engine(allowed_folders=[]))
        assert neighbour.sqlstate(f"FROM glob('{folder}/*')") == "42501"
        engine.close()
        assert not folder.exists()
        assert os.listdir() == []
