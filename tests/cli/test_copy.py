"""`cloudfetch copy`, between DuckDB files, a served endpoint and a real PostgreSQL."""

import json
import signal

import psycopg
import pytest

import cloudfetch_dbapi
from tests.support import eventually
from tests.support.cli import child, fail, run, succeed
from tests.support.data import plain_duckdb
from tests.support.postgresql import PASSWORD
from tests.support.servers import TOKEN, free_port, serve_in_process

A, B = "cloudfetch:///a.duckdb", "cloudfetch:///b.duckdb"
A_TO_B = ["copy", "--from", A, "--to", B]
servers = pytest.mark.servers


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    duck("a", "CREATE TABLE t AS SELECT i AS id, 'old' AS v FROM range(3) t(i)")
    return tmp_path


@pytest.fixture
def database(postgresql):
    return postgresql.url(postgresql.new_database())


def duck(name, sql):
    with plain_duckdb(f"{name}.duckdb") as connection:
        return connection.execute(sql).fetchall()


def pg(url, sql):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(sql)
        return cursor.description and cursor.fetchall()


def test_the_modes():
    assert "use --mode create" in fail(*A_TO_B, "t")
    assert succeed(*A_TO_B, "t", "--mode=create").err == "t: 3 rows\n"
    assert "already exists" in fail(*A_TO_B, "t", "--mode=create")
    succeed(*A_TO_B, "t")
    assert duck("b", "SELECT count(*) FROM t") == [(6,)]
    succeed(*A_TO_B, "t", "--mode=replace")
    changed = "--query=t=SELECT id + 2 AS id, 'new' AS v, 7 AS extra FROM t WHERE id < 2"
    succeed(*A_TO_B, changed, "--mode=merge", "--key=id", "--add-columns")
    expected = [(0, "old", None), (1, "old", None), (2, "new", 7), (3, "new", 7)]
    assert duck("b", "FROM t ORDER BY id") == expected


def test_one_table_fails_and_the_others_are_copied():
    duck("b", "CREATE TABLE late AS SELECT 1 AS kept")
    late = "late=SELECT if(i < 900000, i, error('too late')) AS i FROM range(1000000) t(i)"
    words = ["missing", "t", "--query", late, "--query=none=FROM t LIMIT 0", "--mode=replace"]
    ran = run(*A_TO_B, *words, "--json")
    summary = json.loads(ran.out)
    assert (ran.code, summary["command"], summary["ok"]) == (1, "copy", False)
    missing, t, late, none = summary["tables"]
    assert missing["error"].startswith("--from: ") and summary["error"] == missing["error"]
    assert t == {"name": "t", "rows": 3, "files": 0, "seconds": t["seconds"], "error": None}
    assert "too late" in late["error"] and (late["rows"], none["error"]) == (0, None)
    assert duck("b", "FROM late") == [(1,)]
    assert duck("b", "FROM t") == duck("a", "FROM t")
    assert duck("b", "SELECT id, v FROM none") == []


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["copy", "t", "--to", B], "--from or CLOUDFETCH_FROM"),
        (["copy", "t", "--from", A, "--to=cloudfetch:///"], "would not be kept"),
        (["copy", "t", "--from=cloudfetch:///typo.duckdb", "--to", B], "does not exist"),
        (["copy", "t", "--from", A, "--to=b.duckdb"], "--to: the URL's scheme"),
        (A_TO_B, "name a table"),
        ([*A_TO_B, "t", "--query=T=SELECT 1"], "two tables or queries"),
        ([*A_TO_B, "t", "--mode=merge"], "needs --key"),
        ([*A_TO_B, "t", "--key=id"], "is for --mode merge"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(folder, words, message):
    ran = run(*words, "--json")
    assert ran.code == 1 and message in ran.err and message in json.loads(ran.out)["error"]
    assert [path.name for path in folder.iterdir()] == ["a.duckdb"]


def test_names_and_schemas_are_kept():
    duck("a", '''CREATE SCHEMA shop; CREATE TABLE shop."a.b ""c""" AS SELECT 1 AS "x y"''')
    succeed(*A_TO_B, 'shop."a.b ""c"""', "--query=b.u=SELECT 2 AS n", "--mode=create")
    assert duck("b", 'SELECT "x y", n FROM shop."a.b ""c""", b.u') == [(1, 2)]


def test_within_one_file_and_with_no_write_to_the_origin():
    same = ["copy", "--from", A, "--to", A, "--mode=replace"]
    succeed(*same, "--query=gone=DELETE FROM t RETURNING id", "--query=t=FROM t WHERE id > 0")
    assert duck("a", "SELECT (SELECT count(*) FROM gone), count(*) FROM t") == [(3, 2)]
    assert "no result" in fail(*same, "--query=x=DROP TABLE t")
    assert len(duck("a", "FROM t")) == 2


def test_duckdb_types_are_kept():
    values = """18446744073709551615::UBIGINT, -1::HUGEINT, 1::BIGNUM, 0.1::FLOAT, 'nan'::DOUBLE,
        1.5::DECIMAL(38, 10), '\\x00'::BLOB, uuid(), '{"a": 1}'::JSON, '10:00:00+02'::TIMETZ,
        '2024-01-01 00:00:00.123456789'::TIMESTAMP_NS, now(), INTERVAL '1 month 3 seconds',
        [[1], [2, NULL]], [1, 2]::INT[2], {'a': 1, 'b': uuid()}, MAP {'a': 1}, '101'::BIT, ''"""
    duck("a", f"CREATE TABLE kinds AS FROM (VALUES ({values})); INSERT INTO kinds DEFAULT VALUES")
    succeed(*A_TO_B, "kinds", "--mode=create")
    for sql in ("DESCRIBE kinds", "SELECT COLUMNS(*)::VARCHAR FROM kinds"):
        assert duck("b", sql) == duck("a", sql)


@pytest.mark.slow
def test_through_an_endpoint_with_its_token_in_the_environment():
    with serve_in_process(inline_threshold=0) as url:
        succeed("copy", "t", "--from", A, "--mode=create", env={"CLOUDFETCH_TO": url})
        succeed("copy", "t", "--to", B, "--mode=create", env={"CLOUDFETCH_FROM": url})
        ran = run("copy", "t", "--to", B, "--json", "--from", url.replace(TOKEN, "wrong-token"))
    assert ran.code == 1 and "wrong-token" not in ran.err + ran.out
    assert duck("b", "FROM t") == duck("a", "FROM t")


@pytest.mark.slow
def test_a_signal_leaves_the_table_as_it_was(folder):
    endless = "--query=t=SELECT i AS id, md5(i::VARCHAR) AS v FROM range(10000000000) t(i)"
    succeed(*A_TO_B, "t", "--mode=create")
    (scratch := folder / "scratch").mkdir()
    with child(*A_TO_B, endless, "--mode=replace", "--json", env={"TMPDIR": str(scratch)}) as copy:
        eventually(lambda: any(scratch.rglob("*.chunk")), 60)
        copy.send_signal(signal.SIGTERM)
        out, _ = copy.communicate(timeout=60)
    assert copy.returncode == 143
    assert json.loads(out)["tables"][0]["error"] == "the run was interrupted"
    assert duck("b", "FROM t") == duck("a", "FROM t")
    assert not list(scratch.iterdir())


POSTGRESQL_TYPES = {
    "9223372036854775807::int8": "BIGINT",
    "0.1::real": "FLOAT",
    "12345678901234567890.25::numeric(38, 2)": "DECIMAL(38,2)",
    "''::varchar(5)": "VARCHAR",
    "'\\x00ff5c'::bytea": "BLOB",
    "'10:00:00+02'::timetz": "TIME WITH TIME ZONE",
    "'2024-01-01 10:00:00.123456+02'::timestamptz": "TIMESTAMP WITH TIME ZONE",
    "'1 month -2 days 3 seconds'::interval": "INTERVAL",
    "gen_random_uuid()": "UUID",
    """'{"a": [1]}'::jsonb""": "JSON",
    "ARRAY[[1, NULL], [3, 4]]": "INTEGER[][]",
    "ARRAY['a,b', '', NULL]": "VARCHAR[]",
    "'10.0.0.1/8'::inet": "VARCHAR",
    "1e50::numeric + 0.5": "VARCHAR",
    "int4range(1, NULL)": "STRUCT(lower INTEGER, upper INTEGER, lower_inc BOOLEAN, "
    "upper_inc BOOLEAN, isempty BOOLEAN)",
}


@servers
def test_postgresql_to_duckdb_and_back(database):
    columns = ", ".join(f"{value} AS c{i}" for i, value in enumerate(POSTGRESQL_TYPES))
    pg(database, f"CREATE TABLE kinds AS SELECT {columns}; INSERT INTO kinds DEFAULT VALUES")
    before = pg(database, "SELECT kinds::text FROM kinds")
    ran = succeed("copy", "public.kinds", "--from", database, "--to", B, "--mode=create")
    assert ran.err.count("is copied as text") == 1
    assert [row[1] for row in duck("b", "DESCRIBE public.kinds")] == [*POSTGRESQL_TYPES.values()]
    pg(database, "TRUNCATE kinds")
    succeed("copy", "public.kinds", "--from", B, "--to", database)
    assert pg(database, "SELECT kinds::text FROM kinds") == before


@servers
def test_duckdb_to_postgresql(database):
    to_postgresql = ["copy", "--from", A, "--to", database]
    assert "use --mode create" in fail(*to_postgresql, "t")
    succeed(*to_postgresql, "--query=shop.t=FROM t", "--mode=create")
    new = "--query=shop.t=SELECT 2 AS id, 'new' AS v, 1.50 AS price"
    succeed(*to_postgresql, new, "--mode=merge", "--key=id", "--add-columns")
    rows = pg(database, "SELECT t::text FROM shop.t ORDER BY id")
    assert rows == [("(0,old,)",), ("(1,old,)",), ("(2,new,1.50)",)]


@servers
def test_a_table_of_postgresql_is_replaced_by_a_query_of_itself(database):
    pg(database, "CREATE TABLE t AS SELECT generate_series(1, 500000) AS n")
    query = "--query=t=SELECT n FROM t WHERE n > 1"
    succeed("copy", query, "--from", database, "--to", database, "--mode=replace")
    assert pg(database, "SELECT count(*), min(n) FROM t") == [(499_999, 2)]


@servers
def test_postgresql_ends_the_session_in_the_middle_of_a_table(database):
    ended = "CASE WHEN i = 900000 THEN pg_terminate_backend(pg_backend_pid()) END"
    broken = f"--query=broken=SELECT i, {ended} AS ended FROM generate_series(1, 1000000) i"
    words = [broken, "--query=next=SELECT 1 AS n", "--mode=create"]
    assert run("copy", *words, "--from", database, "--to", B).code == 1
    assert duck("b", "SHOW TABLES") == [("next",)]


@servers
def test_passwords_stay_off_the_command_line_and_out_of_messages(database):
    words = ["copy", "--query=one=SELECT 1 AS n", "--to", B, "--mode=replace", "--json"]
    succeed(*words, "--from", database.replace(f":{PASSWORD}", ""), env={"PGPASSWORD": PASSWORD})
    succeed(*words, env={"CLOUDFETCH_FROM": database})
    with cloudfetch_dbapi.connect(B) as connection:
        assert connection.cursor().execute("FROM one").fetchall() == [(1,)]
    for url in [
        database.replace(PASSWORD, "hunter22"),
        database.replace(PASSWORD, "hunter22 %zz"),
        database.replace("postgresql://", "mysql://").replace(PASSWORD, "hunter22"),
        f"postgresql://reader@127.0.0.1:{free_port()}/x?password=hunter22",
    ]:
        ran = run(*words, "--from", url)
        assert ran.code == 1 and "--from: " in ran.err and "hunter22" not in ran.err + ran.out
