"""What `cloudfetch query` writes, `cloudfetch load` reads back as the same table."""

import psycopg
import pytest

from tests.support.buckets import azure, cloud_folder  # noqa: F401
from tests.support.cli import fail, succeed
from tests.support.data import plain_duckdb

URL = "--url=cloudfetch:///a.duckdb"
TABLES = {
    "empty text": "VALUES (1, '', 'x'), (2, NULL, ''), (NULL, 'NULL', 'NA')",
    "awkward text": """VALUES (1, 'a,"b"'), (2, e'c\\r\\nd\\n'), (3, ' e '), (4, '#f;g|h')""",
    "one column": "VALUES ('a;b'), (''), ('c|d'), (e'e\\tf')",
    "one column with NULL": "VALUES (1), (NULL), (3), (NULL)",
    "rows of only NULL": "VALUES (1, 'a'), (NULL, NULL), (2, 'b'), (NULL, NULL)",
    "numbers": "VALUES (18446744073709551615::UBIGINT, 0.1::DOUBLE, 'nan'::DOUBLE, 12.000, true)",
    "times": """VALUES (DATE '2024-02-03', TIMESTAMPTZ '2024-02-03 04:05:06.7+02', TIME '01:02:03',
        INTERVAL '14 months -2 days 3 seconds')""",
    "bytes": "VALUES ('\\x00\\xFF\\x5C\\x22a,'::BLOB, uuid()), (''::BLOB, NULL)",
    "lists": r"""VALUES ([1.5, NULL], ['a,b', '', 'NULL', ' "', e'c\nd\\', NULL], ['\x00'::BLOB]),
        ([], NULL, [])""",
    "structs": r"""VALUES ({'k': e'a\tb', 'é"': [true], 'n': {'d': DATE '2024-02-03'}}, 1)""",
    "maps": "VALUES (MAP {'a=b': [1], '': NULL}, [MAP {1: 'x'}], (1, 'y')), (MAP {}, [], NULL)",
}
POSTGRESQL_COLUMNS = {
    "text": "''",
    "bytea": "'\\x00ff5c22412c'::bytea",
    "array": "ARRAY[[1, NULL], [3, 4]]",
    "text array": """ARRAY['a,b', '', 'NULL', '"{\\', NULL]""",
    "bytea array": "ARRAY['\\x00ff5c41'::bytea]",
    "empty array": "'{}'::date[]",
    "jsonb array": """ARRAY['[1, {"a": null}]'::jsonb]""",
    "range array": "ARRAY[numrange(1.5, 2), 'empty']",
    "multirange array": "ARRAY['{[1,2)}'::int4multirange]",
    "range": "int4range(1, NULL)",
    "time range": "tstzrange('2024-01-01', '2024-02-01', '[]')",
    "multirange": "'{[1,2),[5,7)}'::int4multirange",
    "jsonb": """'{"a": [1, null]}'::jsonb""",
    "numeric": "1e40::numeric + 0.10",
    "interval": "'1 year -2 days 3 seconds'::interval",
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def duck(sql):
    with plain_duckdb("a.duckdb") as connection:
        return connection.execute(sql).fetchall()


def round_trip(values, name, *flags):
    """Return the table's rows, those of its copy, and what the load said."""
    duck(f"CREATE TABLE t AS FROM ({values}); CREATE TABLE back AS FROM t LIMIT 0")
    succeed("query", URL, "FROM t", "-o", name, *flags)
    said = succeed("load", URL, "back", name, *flags).err
    return *(duck(f"SELECT COLUMNS(*)::VARCHAR FROM {table}") for table in ("t", "back")), said


@pytest.mark.slow
@pytest.mark.parametrize("values", TABLES.values(), ids=TABLES)
def test_csv(values):
    rows, back, said = round_trip(values, "x.csv")
    with_values = [row for row in rows if set(row) != {None}]
    assert back == rows or (back == with_values and f" {len(rows) - len(back)} " in said), said


@pytest.mark.slow
@pytest.mark.parametrize("name", ["x.csv.gz", "x.csv.zst", "x.jsonl.gz", "x.arrow", "x.parquet"])
def test_other_formats(name):
    rows, back, _ = round_trip(TABLES["empty text"], name)
    assert back == rows


@pytest.mark.parametrize("name", ["x.csv.zst", "x.parquet"])
def test_through_a_bucket(cloud_folder, name):  # noqa: F811
    url = f"{cloud_folder.url}/{name}"
    rows, back, _ = round_trip(TABLES["empty text"], url, *cloud_folder.flags)
    assert back == rows


def test_a_delimiter_of_another_kind_is_quoted_where_it_could_mislead():
    assert succeed("query", """SELECT 'a;b' AS "c|d" """).out == '"c|d"\n"a;b"\n'
    assert succeed("query", """SELECT 'a;b' AS "c|d", 1 AS n""").out == '"c|d",n\na;b,1\n'


@pytest.mark.servers
@pytest.mark.parametrize("value", POSTGRESQL_COLUMNS.values(), ids=POSTGRESQL_COLUMNS)
def test_csv_of_postgresql(postgresql, value):
    source = postgresql.url(postgresql.new_database())
    url = f"--url=cloudfetch_postgresql://?source={source}"
    with psycopg.connect(source, autocommit=True) as connection:
        connection.execute(f"CREATE TABLE t AS SELECT 1 AS id, {value} AS v")
        connection.execute("INSERT INTO t VALUES (2, NULL); CREATE TABLE back (LIKE t)")
        succeed("query", url, "TABLE t", "-o", "x.csv")
        succeed("load", url, "back", "x.csv")
        rows, back = (
            connection.execute(f"SELECT id, v::text FROM {table} ORDER BY id").fetchall()
            for table in ("t", "back")
        )
    assert back == rows


@pytest.mark.servers
def test_literals_of_postgresql_are_still_read(postgresql, tmp_path):
    source = postgresql.url(postgresql.new_database())
    (tmp_path / "x.csv").write_text('a,r\n"{1,2}","[1,5]"\n"[0:1]={3,4}",empty\n"[5]","[1,2)"\n')
    with psycopg.connect(source, autocommit=True) as connection:
        connection.execute("CREATE TABLE t (a int[], r int4range)")
        succeed("load", f"--url=cloudfetch_postgresql://?source={source}", "t", "x.csv")
        rows = connection.execute("SELECT a::text, r::text FROM t").fetchall()
    assert rows == [("{1,2}", "[1,6)"), ("[0:1]={3,4}", "empty"), ("{5}", "[1,2)")]


@pytest.mark.servers
def test_bytes_as_postgresql_writes_them_are_not_misread(postgresql, tmp_path):
    url = f"--url=cloudfetch_postgresql://?source={postgresql.url(postgresql.new_database())}"
    (tmp_path / "x.csv").write_text("b\n\\x00ff\n")
    succeed("query", url, "CREATE TABLE t (b bytea)")
    assert "it holds bytes" in fail("load", url, "t", "x.csv")
    succeed("load", url, "t", "x.csv", '--csv=types={"b": "BLOB"}')
    assert succeed("query", url, "SELECT encode(b, 'hex') AS b FROM t").out == "b\n006666\n"


@pytest.mark.servers
def test_bytes_in_json_lines_of_postgresql(postgresql, tmp_path):
    source = postgresql.url(postgresql.new_database())
    url = f"--url=cloudfetch_postgresql://?source={source}"
    values = [b"", bytes(range(256)), b"\\x00ff", b"\xff", b"nan"]
    with psycopg.connect(source, autocommit=True) as connection:
        connection.execute("CREATE TABLE t (b bytea); CREATE TABLE back (b bytea)")
        connection.cursor().executemany("INSERT INTO t VALUES (%s)", zip(values))
        succeed("query", url, "TABLE t", "-o", "x.jsonl")
        succeed("load", url, "back", "x.jsonl")
        for own in "''::bytea", "'\\x00ff'::bytea":
            (line,) = connection.execute(f"SELECT json_build_object('b', {own})::text").fetchone()
            (tmp_path / "x.jsonl").write_text(line)
            assert "means other bytes" in fail("load", url, "back", "x.jsonl")
        assert sorted(connection.execute("TABLE back")) == sorted(zip(values))
