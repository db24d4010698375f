"""Hive-style folders and compressed CSV, as other programs read them."""

import json
import shutil
from datetime import date
from pathlib import Path

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

BY_MONTH = ["t", "--partition-by=day", "--every=month", "--hive"]
NULL = "__HIVE_DEFAULT_PARTITION__"


@pytest.fixture
def filled(warehouse):
    warehouse.add(a="2024-01-31", b="2024-02-01", c="2024-02-29", n=None)
    return warehouse


def duck(sql):
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
        return connection.execute(sql).fetchall()


def names(warehouse):
    folder = warehouse.folder / "t"
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*.*"))


def test_readers_take_the_folders_for_partitions(filled):
    filled.extract(*BY_MONTH)
    assert names(filled) == [f"month={x}/data.parquet" for x in ("2024-01", "2024-02", NULL)]
    folder = filled.folder / "t"
    expected = [
        ("a", date(2024, 1, 31), "2024-01"),
        ("b", date(2024, 2, 1), "2024-02"),
        ("c", date(2024, 2, 29), "2024-02"),
        ("n", None, None),
    ]
    assert duck(f"FROM '{folder}/*/*.parquet' ORDER BY id") == expected
    assert pl.scan_parquet(folder).sort("id").collect().rows() == expected
    assert [tuple(row.values()) for row in pq.read_table(folder).to_pylist()] == expected
    (folder / f"month={NULL}/data.parquet").write_text("a filter on the month must not read this")
    assert duck(f"SELECT id FROM '{folder}/*/*.parquet' WHERE month = '2024-01'") == [("a",)]
    assert len(pl.scan_parquet(folder).filter(month="2024-02").collect()) == 2


def test_readers_join_files_from_before_and_after_a_new_column(filled):
    filled.extract(*BY_MONTH)
    filled.sql("ALTER TABLE t ADD extra INT DEFAULT 7")
    filled.extract(*BY_MONTH, "--since=2024-02")
    folder, expected = filled.folder / "t", [("a", None), ("b", 7), ("c", 7), ("n", None)]
    files = f"read_parquet('{folder}/*/*.parquet', union_by_name = true)"
    assert duck(f"SELECT id, extra FROM {files} ORDER BY id") == expected
    schema = pl.read_parquet_schema(folder / "month=2024-02/data.parquet")
    frame = pl.scan_parquet(folder, schema=schema, missing_columns="insert")
    assert frame.select("id", "extra").sort("id").collect().rows() == expected


def test_a_folder_never_hides_a_column(filled):
    filled.sql("ALTER TABLE t ALTER day TYPE TIMESTAMP; UPDATE t SET day = day + INTERVAL 1 HOUR")
    for _ in range(2):
        filled.extract("t", "--partition-by=day", "--hive")
    assert names(filled)[0] == "partition_day=2024-01-31/data.parquet"
    sql = f"SELECT hour(day), partition_day FROM '{filled.folder}/t/*/*.parquet' WHERE id = 'a'"
    assert duck(sql) == [(1, date(2024, 1, 31))]


def test_a_new_column_that_the_folders_would_hide_is_refused(filled):
    filled.extract(*BY_MONTH)
    filled.sql('ALTER TABLE t ADD "Month" INT')
    assert "would hide the new column" in filled.refused(*BY_MONTH, "--newest=1")


def test_retention_removes_a_folder_only_if_it_is_empty(filled):
    filled.extract(*BY_MONTH)
    (filled.folder / "t/month=2024-02/notes.txt").touch()
    filled.extract(*BY_MONTH, "--retain=1d")
    assert names(filled) == ["month=2024-02/notes.txt", f"month={NULL}/data.parquet"]
    assert not (filled.folder / "t/month=2024-01").exists()


@pytest.mark.parametrize(
    ("first", "second"),
    [(["--hive"], []), ([], ["--hive"]), (["--format=csv.gz"], ["--format=csv"])],
)
def test_layouts_are_not_mixed(filled, first, second):
    filled.extract(*BY_MONTH[:-1], *first)
    assert "was written with" in filled.refused(*BY_MONTH[:-1], *second)


@pytest.mark.parametrize(("suffix", "codec"), [("gz", "gzip"), ("zst", "zstd")])
def test_compressed_csv(filled, suffix, codec):
    for flags in (["t", "--format=csv"], ["t", f"--format=csv.{suffix}"]):
        filled.extract(*flags, "--spreadsheet")
    with pa.input_stream(filled.folder / f"t.csv.{suffix}", compression=codec) as file:
        assert file.read() == (filled.folder / "t.csv").read_bytes()
    filled.extract(*BY_MONTH, f"--format=csv.{suffix}")
    files = f"{filled.folder}/t/*/*.csv.{suffix}"
    assert duck(f"SELECT id FROM '{files}' WHERE month = '2024-02' ORDER BY id") == [("b",), ("c",)]
    assert pl.read_csv(files)["id"].to_list() == [*"abcn"]
    assert "removed 2 files" in filled.extract(*BY_MONTH, f"--format=csv.{suffix}", "--retain=1d")


def test_a_folder_of_version_2_still_opens(warehouse):
    """Never write this sample again: it stands for the folders that users already have."""
    shutil.copytree(Path(__file__).with_name("version_2"), warehouse.folder)
    warehouse.add(x="2024-01-31", y="2024-03-01")
    warehouse.extract(*BY_MONTH, "--format=csv.gz", "--changed-since=id", "--since=2024-02")
    found = duck(f"SELECT id, month FROM '{warehouse.folder}/t/*/*.csv.gz' ORDER BY id")
    assert found == [("a", "2024-01"), ("y", "2024-03")]
    assert json.loads((warehouse.folder / ".cloudfetch/t.json").read_text())["version"] == 2
