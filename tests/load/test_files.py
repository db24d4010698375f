"""Every format that `cloudfetch query` writes, from a disk, a pipe and a bucket."""

import io
import json
import sys
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cloudfetch_dbapi import DataError, Error, OperationalError, ProgrammingError
from tests.support.buckets import azure, cloud_folder  # noqa: F401
from tests.support.cli import succeed

URL = "--url=cloudfetch:///:memory:load"
SQL = """SELECT * FROM (VALUES (1::BIGINT, 'Zoë, "Z"', 0.5::DOUBLE), (2, '', NULL), (3, NULL, 2))
    v(id, name, share)"""
ROWS = [(1, 'Zoë, "Z"', 0.5), (2, "", None), (3, None, 2.0)]
NAMES = [
    *("a.csv", "a.csv.gz", "a.csv.zstd", "a.csv.bz2", "a.csv.lz4", "a.jsonl", "a.ndjson.zst"),
    *("a.parquet", "a.arrow", "a.arrows", "a.feather.gz"),
]


@pytest.mark.parametrize("name", NAMES)
def test_what_query_writes_loads_again(connection, query, tmp_path, monkeypatch, name):
    succeed("query", URL, SQL, "-o", path := tmp_path / name)
    assert connection.load("t", path, "create") == 3
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(path.read_bytes())))
    succeed("load", URL, "s.t", "-")
    assert query("FROM t") == ROWS * 2


@pytest.mark.parametrize("name", ["a.csv.gz", "a.csv.zst", "a.jsonl.lz4", "a.arrow", "a.arrows"])
def test_a_file_that_is_cut_short_is_refused(connection, tmp_path, name):
    succeed("query", URL, "SELECT range AS n FROM range(60000)", "-o", path := tmp_path / name)
    path.write_bytes(path.read_bytes()[:-8])
    with pytest.raises(DataError, match=name):
        connection.load("t", path, "create")


def test_json_lines_keep_their_types_in_an_append(connection, query, tmp_path):
    query(
        """CREATE TABLE old AS FROM (VALUES
            (12345678901234567890.12::DECIMAL(30,2), 'nan'::DOUBLE, '\\xFF'::BLOB,
             DATE '2024-01-02', '{"a":1}'::JSON, {'k': [1.5]}, MAP {1: 'x'}, uuid(),
             (10 ** 30)::HUGEINT, 0.1::FLOAT),
            (0.5, 1e300, '', NULL, '"x"', NULL, MAP {}, NULL, 1, NULL));
        CREATE TABLE t AS FROM old LIMIT 0"""
    )
    succeed("query", URL, "FROM s.old", "-o", path := tmp_path / "a.jsonl")
    connection.load("t", path)
    assert query("SELECT COLUMNS(*)::TEXT FROM t") == query("SELECT COLUMNS(*)::TEXT FROM old")


def test_json_lines_with_a_late_key_and_a_long_number(connection, query, tmp_path):
    late = '\r\n{"a": 0.12345678901234567890123, "b": {"k": 1}}'
    (path := tmp_path / "a.jsonl").write_text("\ufeff" + '{"a": 0.5}\n' * 1500 + late)
    assert connection.load("t", path, "create") == 1501
    assert query("FROM t OFFSET 1499") == [
        (0.5, None),
        (Decimal("0.12345678901234567890123"), {"k": 1}),
    ]


@pytest.mark.parametrize(
    ("name", "content", "error", "message"),
    [
        ("a.jsonl", b'{"a": 1}\n{"a": ', DataError, "line 2 of .*a.jsonl"),
        ("a.json", b'[{"a": 1}]', DataError, "one whole object on each line"),
        ("a.jsonl", b'{"a": "\xe4"}', DataError, "not UTF-8"),
        ("a.jsonl", b"", DataError, "no rows"),
        ("a.arrow", b"x", DataError, "a.arrow"),
        ("a.csv", b"PK\x03\x04", ProgrammingError, "Excel workbook"),
        ("a.xls", b"\xd0\xcf\x11\xe0", ProgrammingError, "Excel workbook"),
        ("a.zip", b"PK\x03\x04", ProgrammingError, "ZIP archive"),
        ("a.dat", b"a,b\n", ProgrammingError, "if it is CSV"),
    ],
)
def test_a_file_that_cannot_be_loaded(connection, tmp_path, name, content, error, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(error, match=message):
        connection.load("t", tmp_path / name, "create")


def test_each_format_from_a_bucket(connection, query, cloud_folder, tmp_path):  # noqa: F811
    for name in NAMES:
        succeed("query", URL, SQL, "-o", path := tmp_path / name)
        cloud_folder.write(name, path.read_bytes())
        url = f"{cloud_folder.url}/{name}"
        connection.load("t", url, "replace", store_options=cloud_folder.options)
        assert query("FROM t") == ROWS, name


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_pattern_with_hive_folders(connection, query, cloud_folder, suffix):  # noqa: F811
    for n in (1, 2):
        pq.write_table(pa.table({"a": [n]}), parquet := io.BytesIO())
        content = parquet.getvalue() if suffix == "parquet" else f"a\n{n}\n".encode("utf-16")
        cloud_folder.write(f"run=9/lake/n={n}/city=S%C3%A3o Paulo/part.{suffix}", content)
    pattern = f"{cloud_folder.url}/run=9/lake/**/*.{suffix}"
    ran = succeed("load", URL, "s.t", pattern, "--mode=create", "--json", *cloud_folder.flags)
    assert json.loads(ran.out)["tables"][0]["files"] == 2
    assert query("FROM t") == [(1, 1, "São Paulo"), (2, 2, "São Paulo")]


def test_messages_name_the_object_and_not_its_copy(connection, query, cloud_folder):  # noqa: F811
    cloud_folder.write("a.csv", b"a,b\n1,x\n")
    url, options = f"{cloud_folder.url}/a.csv", {"store_options": cloud_folder.options}
    connection.load("t", url, "create", csv_options={"filename": True}, **options)
    assert query("FROM t") == [(1, "x", url)]
    cloud_folder.write("a.csv", b"a,b\n1,x\n2\n3,y\n")
    with pytest.raises(DataError, match=f"line 3 of {url}"):
        connection.load("t", url, **options)
    for absent in ("b.csv", "*.parquet", ""):
        with pytest.raises(OperationalError, match="there is no file"):
            connection.load("t", f"{cloud_folder.url}/{absent}", **options)


def test_a_wrong_key_is_an_error_that_does_not_show_it(connection, cloud_folder):  # noqa: F811
    cloud_folder.write("a.csv", b"a\n1\n")
    wrong = "d3Jvbmcga2V5"
    options = {
        name: wrong if "secret" in name or "account_key" in name else value
        for name, value in cloud_folder.options.items()
    }
    with pytest.raises(Error) as raised:
        connection.load("t", f"{cloud_folder.url}/a.csv", "create", store_options=options)
    assert wrong not in str(raised.value)
    assert "there is no file" not in str(raised.value)


@pytest.mark.parametrize(
    "options, first",
    [
        ({"quote": None, "delim": ","}, '"p;q"'),
        ({"escape": None, "comment": None, "delim": ","}, "p;q"),
        ({"auto_detect": False}, "p;q"),
    ],
)
def test_duckdbs_ways_to_turn_a_csv_option_off(connection, query, tmp_path, options, first):
    (path := tmp_path / "a.csv").write_text('a;x,b\n"p;q",1\n#r;s,2\n')
    connection.load("t", path, "create", csv_options=options)
    assert query("FROM t") == [(first, 1), ("#r;s", 2)]
