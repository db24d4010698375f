"""What the name of a file promises, and flags that do not fit."""

import bz2
import gzip

import lz4.frame
import pyarrow as pa
import pytest

from tests.support.cli import fail, run, succeed


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize("url", ["s3:/bucket/x.csv", "file:///x.csv", "dbfs:/x.csv"])
@pytest.mark.parametrize(
    "words",
    [
        ["query", "SELECT 1", "-o"],
        ["query", "-f"],
        ["extract", "--query", "q=SELECT 1", "-o"],
        ["extract", "-o", "out", "-f"],
        ["load", "--url=cloudfetch://", "t"],
    ],
)
def test_a_url_is_not_a_path(folder, words, url):
    assert "not a URL" in fail(*words, url)
    assert not list(folder.iterdir())


def unzstd(data):
    return pa.CompressedInputStream(pa.BufferReader(data), "zstd").read()


@pytest.mark.parametrize(
    ("words", "decompress", "text"),
    [
        (["x.csv.gz", "--format=csv"], gzip.decompress, b"a\n1\n"),
        (["X.CSV.GZ"], gzip.decompress, b"a\n1\n"),
        (["x.gz"], gzip.decompress, b"a\n1\n"),
        (["x.txt.gzip", "--format=jsonl"], gzip.decompress, b'{"a":1}\n'),
        (["x.jsonl.zst"], unzstd, b'{"a":1}\n'),
        (["x.csv.bz2"], bz2.decompress, b"a\n1\n"),
        (["x.csv.lz4"], lz4.frame.decompress, b"a\n1\n"),
    ],
)
def test_the_name_chooses_the_compression(folder, words, decompress, text):
    assert not succeed("query", "SELECT 1 a", "-o", *words).err
    assert decompress((folder / words[0]).read_bytes()) == text


def test_arrow_and_tables_are_compressed_too(folder):
    succeed("query", "SELECT 7 a", "-o", "x.arrow.gz")
    data = gzip.decompress((folder / "x.arrow.gz").read_bytes())
    assert pa.ipc.open_file(data).read_all().to_pylist() == [{"a": 7}]
    succeed("query", "SELECT 7 a", "-o", "x.txt.gz", "--format=table")
    assert gzip.decompress((folder / "x.txt.gz").read_bytes()).endswith(b"7\n(1 row)\n")


def test_a_failure_leaves_no_compressed_file(folder):
    sql = "SELECT CASE WHEN i < 400000 THEN i ELSE error('late') END FROM range(500000) t(i)"
    assert "late" in fail("query", sql, "-o", "x.csv.gz")
    assert not list(folder.iterdir())


@pytest.mark.parametrize("name", ["x.csv.zip", "x.xz", "x.tar.gz", "x.csv.gz.gz", "x.parquet.gz"])
def test_a_compression_that_is_not_written(folder, name):
    flags = [] if "parquet" in name else ["--format=csv"]
    assert "compress" in fail("query", "SELECT 1", "-o", name, *flags)
    assert not list(folder.iterdir())


@pytest.mark.parametrize(
    ("name", "warns"), [("x.parquet", True), ("x.tsv", True), ("x.xlsx", True), ("x.txt", False)]
)
def test_the_format_wins_over_the_name(folder, name, warns):
    ran = succeed("query", "SELECT 1 a", "-o", name, "--format=csv")
    assert ("warning: writing csv" in ran.err) == warns
    assert (folder / name).read_text() == "a\n1\n"


def test_a_folder_and_a_file_are_told_apart(folder):
    assert "name of a file" in fail("query", "SELECT 1", "-o", "out/")
    assert "needs a folder" in fail("extract", "--query=q=SELECT 1", "-o", "-")
    assert not list(folder.iterdir())


DATED = ["extract", "--query=q=SELECT current_date d", "--partition-by=d"]


@pytest.mark.parametrize(
    ("words", "warning"),
    [
        (["query", "CREATE TABLE t (a INT)", "-o", "x.csv"], "x.csv was not written"),
        ([*DATED, "-o", ""], "current folder"),
        ([*DATED, "-o", "out", "--since=2001", "--retain=1y"], "--retain leaves out"),
    ],
)
def test_a_flag_that_has_no_effect_gets_a_warning(words, warning):
    ran = run(*words)
    assert ran.code == 0
    assert warning in ran.err


def test_a_tilde_that_the_shell_left_is_the_home_folder(folder):
    (home := folder / "home").mkdir()
    (home / "q.sql").write_text("SELECT 1 a")
    succeed("query", "--file=~/q.sql", "--output=~/x.csv", env={"HOME": str(home)})
    succeed("extract", "--file=~/q.sql", "--output=~/out", env={"HOME": str(home)})
    assert (home / "x.csv").exists() and (home / "out" / "q.parquet").exists()
    assert list(folder.iterdir()) == [home]


@pytest.mark.parametrize(("database", "is_kept"), [("", False), ("a.duckdb", True)])
def test_a_load_into_memory_says_that_nothing_is_kept(folder, database, is_kept):
    (folder / "a.csv").write_text("a\n1\n")
    ran = succeed("load", f"--url=cloudfetch:///{database}", "t", "a.csv", "--mode=create")
    assert ("is not kept" in ran.err) != is_kept
