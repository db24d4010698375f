"""What a read-only tenant or session can do, and that no SQL writes in the spill folder."""

import os
import shutil
from contextlib import closing
from pathlib import Path

import pyarrow as pa
import pytest
import sqlalchemy as sa

from cloudfetch_dbapi import ProgrammingError
from cloudfetch_dbapi._util.cancel import CancelToken
from cloudfetch_dbapi.contract.query import LoadTarget
from cloudfetch_dbapi.endpoint.engines.duckdb import DuckDBEngine
from cloudfetch_dbapi.endpoint.engines.protocol import StagedChunks
from cloudfetch_dbapi.endpoint.http.server import ListenAddress
from cloudfetch_dbapi.endpoint.service import EndpointService
from cloudfetch_dbapi.endpoint.settings import Settings
from cloudfetch_dbapi.endpoint.tenancy.tenant import TenantSpec
from tests.endpoint.engines.duckdb.sessions import ENDLESS, FAILS_LATE, Session

SETUP = """CREATE TABLE t AS SELECT 1 a, 2 b; CREATE SEQUENCE s; CREATE SCHEMA other;
    CREATE VIEW counter AS SELECT nextval('s')"""
SHARED_STATE = """SELECT (SELECT list(t) FROM t), (SELECT list(last_value) FROM duckdb_sequences()),
    (SELECT list(database_name) FROM duckdb_databases()), current_setting('TimeZone'),
    (SELECT list(sql) FROM duckdb_tables())"""
CHANGES = [
    "INSERT INTO t VALUES (3, 4)",
    "UPDATE t SET a = 5 RETURNING *",
    "TRUNCATE t",
    "WITH gone AS (DELETE FROM t RETURNING *) FROM gone",
    "CREATE TABLE u (a INT)",
    "ALTER TABLE t ADD COLUMN c DOUBLE DEFAULT random()",
    "DROP TABLE t",
    "SELECT nextval('s')",
    "FROM counter",
    "SET VARIABLE v = nextval('s')",
    "EXPLAIN ANALYZE DELETE FROM t",
    "PREPARE p AS DELETE FROM t; EXECUTE p",
    "BEGIN; COMMIT; DELETE FROM t",
    "BEGIN READ WRITE; DELETE FROM t; COMMIT",
    "EXPLAIN ANALYZE COMMIT",
    "SET GLOBAL TimeZone = 'Asia/Tokyo'",
    "SET /* */ GLOBAL \"timezone\" TO 'Asia/Tokyo'",
    "RESET GLOBAL TimeZone",
    "SET default_transaction_invalidation_policy = 'ALL_ERRORS_INVALIDATE_TRANSACTION'",
    "PRAGMA current_transaction_invalidation_policy = 'STANDARD_POLICY'",
    "EXPLAIN ANALYZE SET GLOBAL TimeZone = 'Asia/Tokyo'",
    "EXPLAIN (ANALYZE, FORMAT json) SET GLOBAL TimeZone = 'Asia/Tokyo'",
    "SELECT 1; DETACH db",
    "ATTACH OR REPLACE ':memory:' AS db (READ_WRITE)",
    "ALTER DATABASE db SET ALIAS TO renamed",
    "PRAGMA add_parquet_key('k', '0123456789112345')",
]
HARMLESS_WITH_NO_WRITER = [
    "ATTACH ':memory:' AS m (READ_WRITE); CREATE TABLE m.u AS FROM t",
    "ATTACH '{open}/other.duckdb' AS o; FROM o.t",
    "CHECKPOINT",
    "FORCE CHECKPOINT",
    "PRAGMA enable_object_cache",
    'FROM system.main."CheckPoint" /* */ ()',
    "FROM\u00a0checkpoint\u200b()",
    "FROM query('FROM query(''FROM checkpoint()'')')",
    "FROM query($$FROM checkpoint()$$)",
    "FROM query('SELECT 1'\n' FROM checkpoint()')",
    "FROM query('FROM check' || 'point()')",
    "CREATE TEMP MACRO m(x) AS TABLE FROM query(x)",
    "FROM json_execute_serialized_sql(json_serialize_sql('FROM t'))",
    "PREPARE p AS FROM checkpoint()",
    "VACUUM ANALYZE t",
    "CALL truncate_duckdb_logs()",
]
FILE_WRITES = [
    "COPY t TO '{to}/a.csv'",
    "COPY (FROM t) TO ('{to}' || '/b.csv')",
    "COPY (PIVOT t ON a USING sum(b)) TO '{to}/c.csv'",
    "WITH w AS MATERIALIZED (COPY t TO '{to}/d.csv') SELECT 1",
    "EXPLAIN ANALYZE COPY t TO '{to}/e.csv'",
    "PREPARE p AS COPY t TO '{to}/f.csv'; EXECUTE p",
    "EXPORT DATABASE '{to}/g'",
    "EXPORT DATABASE db TO '{to}/h'",
]
READS = {
    "SELECT a AS copy, b AS checkpoint, 'attach' FROM t": [(1, 2, "attach")],
    "WITH query(x) AS (SELECT 1) FROM query": [(1,)],
    "FROM query('SELECT ''it''''s''')": [("it's",)],
    "FROM query($q$SELECT 'a'$q$ -- why\n)": [("a",)],
    "CREATE TEMP TABLE query(a INT); INSERT INTO query(a) VALUES (1); FROM query": [(1,)],
    "WITH checkpoint(x) AS (SELECT 1) FROM checkpoint": [(1,)],
    "CREATE TEMP MACRO rows_of(x) AS TABLE FROM query_table(x); FROM rows_of(t)": [(1, 2)],
    "SET SESSION default_transaction_invalidation_policy = 'STANDARD_POLICY'; SELECT 1": [(1,)],
    "PIVOT t ON a USING sum(b::DOUBLE)": [(2,)],
    "SELECT column_name FROM (DESCRIBE t)": [("a",), ("b",)],
    "PRAGMA table_info('t'); SHOW TABLES": [("counter",), ("query",), ("t",)],
    "EXPLAIN ANALYZE FROM t; EXPLAIN (FROM t) ORDER BY 1; CALL range(1)": [(0,)],
    "PREPARE q AS SELECT $1 + a FROM t; EXECUTE q(2)": [(3,)],
    "SET TIME ZONE 'UTC'; SET TimeZone = 'Asia/Tokyo'; SELECT current_setting('TimeZone')": [
        ("Asia/Tokyo",)
    ],
    "SET VARIABLE v = 7; SELECT getvariable('v')": [(7,)],
    "CREATE TEMP TABLE x AS FROM t; UPDATE x SET a = 9; FROM x": [(9, 2)],
    "BEGIN; INSERT INTO x FROM t; ROLLBACK; SELECT count(*) FROM x": [(1,)],
    "USE other; SELECT current_schema()": [("other",)],
}


def opened(folder, **options):
    """Open a database with the tables of `SETUP`, whose SQL may use the folder `open`."""
    path = str(folder / "db.duckdb")
    (folder / "open").mkdir()
    with closing(DuckDBEngine(path, allowed_folders=None)) as engine:
        Session(engine)(SETUP)
    return closing(DuckDBEngine(path, allowed_folders=[str(folder / "open")], **options))


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """A database that is open for writing, and its allowed folder."""
    folder = tmp_path_factory.mktemp("shared")
    with opened(folder) as engine:
        yield engine, folder / "open"


@pytest.fixture(scope="module")
def frozen(tmp_path_factory):
    """A database that is open only for reading, and its allowed folder."""
    folder = tmp_path_factory.mktemp("frozen")
    with opened(folder, read_only=True) as engine:
        yield engine, folder / "open"


def spill_folder(run):
    return run("SELECT current_setting('temp_directory')")[0][0]


@pytest.mark.parametrize("autocommit", [True, False])
@pytest.mark.parametrize("database", ["shared", "frozen"])
def test_a_reader_changes_nothing_that_others_see(request, database, autocommit):
    engine, folder = request.getfixturevalue(database)
    before, files = Session(engine)(SHARED_STATE), os.listdir(folder)
    run = Session(engine, read_only=database == "shared")
    for sql in CHANGES:
        with pytest.raises(ProgrammingError, match="read-only") as caught:
            run(sql.format(open=folder), autocommit=autocommit)
        assert caught.value.sqlstate == "42501", sql
        run("ROLLBACK")
    assert Session(engine)(SHARED_STATE) == before
    assert os.listdir(folder) == files


@pytest.mark.parametrize("database", ["shared", "frozen"])
def test_a_reader_can_read_and_keep_state_of_its_own(request, database):
    engine = request.getfixturevalue(database)[0]
    before, run = Session(engine)(SHARED_STATE), Session(engine, read_only=database == "shared")
    assert {sql: run(sql) for sql in READS} == READS
    assert Session(engine)(SHARED_STATE) == before


def test_a_reader_can_do_more_where_there_is_no_writer(shared, tmp_path):
    session = Session(shared[0], read_only=True)
    with opened(tmp_path, read_only=True) as engine:
        shutil.copy(tmp_path / "db.duckdb", tmp_path / "open" / "other.duckdb")
        tenant = Session(engine)
        for sql in HARMLESS_WITH_NO_WRITER:
            assert session.sqlstate(sql.format(open=shared[1]), match="read-only") == "42501"
            tenant(sql.format(open=tmp_path / "open"))
        assert tenant("FROM m.u UNION ALL FROM o.t") == [(1, 2), (1, 2)]


def test_a_reader_with_no_allowed_folder_attaches_no_file(open_engine, tmp_path):
    path = str(tmp_path / "db.duckdb")
    open_engine(path).close()
    run = Session(open_engine(path, allowed_folders=[], read_only=True))
    disguised = f"{spill_folder(run)}/a.duckdb"[::-1]
    sql = "ATTACH (reverse(?)) AS a (READ_WRITE)"
    assert run.sqlstate(sql, [disguised], match="--allow-folder") == "42501"
    assert run("ATTACH ':memory:' AS m (READ_WRITE); CREATE TABLE m.t AS SELECT 1; FROM m.t")


def test_a_read_only_session_cannot_load_or_run_many(shared):
    run = Session(shared[0], read_only=True)
    assert run.sqlstate("INSERT INTO t VALUES (?, ?)", [1, 2], [3, 4]) == "42501"
    batch = pa.record_batch({"a": [1], "b": [2]})
    staged = StagedChunks(batch.schema, [], None, lambda: (each for each in [batch]))
    with pytest.raises(ProgrammingError, match="read-only"):
        run.inner.load(LoadTarget(("t",), "append", autocommit=True), staged, CancelToken())
    assert run("FROM t") == [(1, 2)]


def test_a_read_only_session_sees_each_commit_and_holds_no_snapshot(engine):
    writer, reader = Session(engine), Session(engine, read_only=True)
    writer("CREATE TABLE n AS SELECT 0 i")
    endings = [
        lambda: reader("FROM n"),
        lambda: reader.start(f"{ENDLESS}, n").pieces.close(),
        lambda: reader.sqlstate(f"{FAILS_LATE}, (SELECT 1 FROM n)"),
        lambda: reader.sqlstate("SELECT missing FROM n"),
    ]
    for number, ending in enumerate(endings, 1):
        ending()
        assert not reader.inner.in_transaction
        writer("UPDATE n SET i = i + 1; CHECKPOINT")
        assert reader("FROM n") == [(number,)]


@pytest.mark.parametrize("autocommit", [True, False])
def test_the_successor_of_a_read_only_session_is_read_only(shared, autocommit):
    run = Session(shared[0], read_only=True)
    rows, first = run.start("FROM range(300000)", autocommit=autocommit), run.inner
    run.inner = first.successor("DELETE FROM t", None)
    assert run.sqlstate("DELETE FROM t") == "42501"
    assert sum(map(len, rows.pieces)) == 300000
    first.close()


def test_only_a_database_that_is_opened_read_only_lets_a_reader_write_files(shared, frozen):
    session, tenant = Session(shared[0], read_only=True), Session(frozen[0])
    for sql in FILE_WRITES:
        assert session.sqlstate(sql.format(to=shared[1]), match="read-only") == "42501"
        tenant(sql.format(to=frozen[1]))
    assert not os.listdir(shared[1])
    assert len(os.listdir(frozen[1])) == len(FILE_WRITES)


@pytest.mark.parametrize("database", ["shared", "frozen"])
def test_sql_cannot_write_in_the_spill_folder(request, database):
    run = Session(request.getfixturevalue(database)[0])
    folder = spill_folder(run)
    for sql in [
        *FILE_WRITES,
        "ATTACH '{to}/a.duckdb'",
        "ATTACH IF NOT EXISTS (current_setting('temp_directory') || '/a.duckdb') AS a",
        "SET VARIABLE p = '{to}/a.csv'; COPY t TO (getvariable('p'))",
        "PREPARE c AS COPY t TO $1; EXECUTE c('{to}/a.csv')",
    ]:
        assert run.sqlstate(sql.format(to=folder)) == "42501"
    assert run.sqlstate("COPY t TO ?", [f"{folder}/a.csv"], match="spill folder") == "42501"
    assert not os.listdir(folder)


def test_with_no_allowed_folder_no_file_is_written(open_engine):
    run = Session(open_engine(allowed_folders=[]))
    folder = Path(spill_folder(run))
    sql = "COPY (SELECT 1) TO (reverse(?))"
    assert run.sqlstate(sql, [str(folder / "a.csv")[::-1]], match="--allow-folder") == "42501"
    run("ATTACH ':memory:' AS m; CREATE TABLE t AS SELECT 1; COPY FROM DATABASE memory TO m")
    assert run("FROM m.t") == [(1,)]


@pytest.mark.slow
def test_sqlalchemy_reflects_and_reads_as_a_read_only_tenant(tmp_path):
    with opened(tmp_path) as engine:
        tenant = TenantSpec("reports", engine, "secret", read_only=True)
        with closing(EndpointService([tenant], Settings(), ListenAddress())) as endpoint:
            client = sa.create_engine(f"cloudfetch://token:secret@127.0.0.1:{endpoint.port}")
            metadata = sa.MetaData()
            metadata.reflect(client)
            inspector = sa.inspect(client)
            assert inspector.get_view_names() == ["counter"]
            assert inspector.get_sequence_names() == ["s"]
            with client.connect() as connection:
                unread = connection.exec_driver_sql(ENDLESS)
                assert connection.execute(metadata.tables["t"].select()).all() == [(1, 2)]
                assert unread.fetchone() == (0,)
                unread.close()
                with pytest.raises(sa.exc.ProgrammingError, match="read-only"):
                    connection.execute(metadata.tables["t"].delete())
            client.dispose()
