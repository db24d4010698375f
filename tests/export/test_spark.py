"""The commands on Spark's SQL and types."""

import pyarrow.parquet as pq
import pytest

import cloudfetch_dbapi
from tests.support.cli import succeed
from tests.support.spark import serve_spark

pytestmark = [pytest.mark.servers, pytest.mark.timeout(900)]

ROWS = """SELECT id, date_add(DATE '2024-01-01', int(nullif(id % 91, 90))) AS `the day`
          FROM range(200000)"""


@pytest.fixture(scope="module")
def url():
    settings = {"spark.sql.session.timeZone": "Asia/Tokyo", "spark.sql.shuffle.partitions": 4}
    with serve_spark(settings=settings) as served:
        yield served.url


def ids(path):
    return sorted(pq.read_table(path)["id"].to_pylist())


def test_a_table_whole_and_by_month(url, tmp_path):
    succeed("query", f"CREATE TABLE `order` USING parquet AS {ROWS}", "--url", url)
    words = ["extract", "default.order", "--url", url, "-o", tmp_path]
    by_month = [*words, "--partition-by", "the day", "--every=month"]
    succeed(*words)
    assert "200,000 rows in 4 files" in succeed(*by_month).err
    assert "in 2 files" in succeed(*by_month, "--newest=1").err
    folder = tmp_path / "default.order"
    assert ids(folder) == ids(tmp_path / "default.order.parquet") == [*range(200000)]
    assert ids(folder / "2024-02.parquet") == [i for i in range(200000) if 31 <= i % 91 < 60]


@pytest.mark.parametrize("kind", ["TIMESTAMP", "TIMESTAMP_NTZ"])
def test_timestamps_are_cut_at_midnight_in_utc(url, tmp_path, kind):
    times = [
        "2024-01-01 23:59:59",
        "2024-01-02 00:00:00",
        "2024-01-02 23:59:59",
        "2024-01-03 00:00:00",
    ]
    rows = ", ".join(f"({i}, CAST('{time}Z' AS {kind}))" for i, time in enumerate(times))
    query = f"q=SELECT * FROM VALUES {rows} t(id, seen);"
    flags = ["--partition-by=seen", "--since=2024-01-02", "--until=2024-01-02"]
    succeed("extract", "--query", query, *flags, "--url", url, "-o", tmp_path)
    assert {path.stem: ids(path) for path in (tmp_path / "q").iterdir()} == {"2024-01-02": [1, 2]}


@pytest.mark.parametrize("kind", ["parquet", "csv.gz", "csv.zst"])
def test_it_reads_hive_style_folders_as_partitions(url, tmp_path, kind):
    rows = "(1, DATE '2024-01-31'), (2, DATE '2024-02-01'), (3, NULL)"
    words = ["extract", "-o", tmp_path, "--partition-by=day", "--every=month", "--hive"]
    words += [f"--format={kind}"]
    succeed(*words, f"--query=q=FROM (VALUES {rows}) t(id, day)")
    view = f"{kind.partition('.')[0]} OPTIONS (path '{tmp_path}/q', header true, mergeSchema true)"
    with cloudfetch_dbapi.connect(url) as connection:
        sql = connection.cursor().execute
        sql(f"CREATE TEMPORARY VIEW q USING {view}")
        found = sql("SELECT int(id), string(month) FROM q ORDER BY 1").fetchall()
        assert found == [(1, "2024-01"), (2, "2024-02"), (3, None)]
        [(plan,)] = sql("EXPLAIN SELECT id FROM q WHERE month = '2024-02'").fetchall()
        assert "PartitionFilters: [isnotnull(month" in plan
        if kind == "parquet":
            succeed(
                *words, f"--query=q=SELECT *, 7 x FROM (VALUES {rows}) t(id, day)", "--newest=1"
            )
            sql(f"CREATE OR REPLACE TEMPORARY VIEW q USING {view}")
            assert sql("SELECT x FROM q ORDER BY id").fetchall() == [(None,), (7,), (7,)]


@pytest.mark.parametrize("kind", ["TIMESTAMP", "TIMESTAMP_NTZ"])
def test_only_changed_partitions_are_refreshed(url, tmp_path, kind):
    def refresh(at):
        rows = f"('1969-12-31 23:59:59.5Z', NULL), ('1970-01-01 00:00:00Z', TIMESTAMP '{at}')"
        query = f"q=SELECT CAST(s AS {kind}) seen, changed FROM VALUES {rows} t(s, changed)"
        flags = ["--partition-by=seen", "--changed-since=changed", "--url", url]
        return succeed("extract", "--query", query, *flags, "-o", tmp_path).err

    assert "2 rows in 2 files" in refresh("2024-01-02")
    assert "1 row in 1 file; 1 file unchanged" in refresh("2024-01-01")


def test_csv_of_its_types(url):
    sql = """SELECT '' a, string(NULL) b, 1.50 c, X'00FF' d, TIMESTAMP '2024-01-01 09:00:00' e,
             INTERVAL '1 02:00:00' DAY TO SECOND f, INTERVAL '1-2' YEAR TO MONTH g,
             map('k', array(1, NULL)) h"""
    assert succeed("query", sql, "--url", url).out.splitlines()[1] == (
        r'"",,1.50,\x00\xFF,2024-01-01 00:00:00+00:00,26:00:00,14 months,"{""k"":[1,null]}"'
    )
