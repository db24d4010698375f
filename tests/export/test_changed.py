"""--changed-since: which partitions a change in the source causes to be written."""

import json
import random
import shutil
from datetime import date, timedelta
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import cloudfetch_dbapi
from cloudfetch_dbapi.export.extract import refresh
from cloudfetch_dbapi.export.extract.dated_rows import DatedRows
from cloudfetch_dbapi.export.extract.folder import LocalFolder
from cloudfetch_dbapi.export.extract.periods import Grain, covering_spans
from tests.support.cli import fail, succeed

pytestmark = pytest.mark.slow

FLAGS = ["--partition-by=day", "--every=month", "--changed-since=AT_"]
NOON, LATER = "'2024-06-01 12:00:00'", "'2024-06-02 12:00:00'"
ROWS = f"""
    (1, '2024-01-10', '2024-01-10'), (2, '2024-01-20', NULL), (3, '2024-02-10', '2024-02-10'),
    (4, '2024-02-10', {NOON}), (5, '2024-03-10', '2024-03-10'), (6, '2024-04-10', '2024-04-10'),
    (7, NULL, '2024-01-01')"""


class Source:
    """The table `t (id, day, at_)`, and its extract."""

    def __init__(self, url, cursor, folder):
        self.sql, self.folder = cursor.execute, folder
        self.words = ["extract", "t", "--url", url, "-o", folder, *FLAGS]
        self.sql("CREATE TABLE t (id INT, day DATE, at_ TIMESTAMPTZ)")
        self.sql(f"INSERT INTO t VALUES {ROWS}")

    def inodes(self):
        return {path.stem: path.stat().st_ino for path in self.folder.glob("t/*")}

    def refresh(self, *flags):
        """Return the labels of the files that were written or removed."""
        before = self.inodes()
        self.said = succeed(*self.words, *flags).err
        return " ".join(sorted({label for label, _ in before.items() ^ self.inodes().items()}))

    def is_copied(self):
        tables = map(pq.read_table, self.folder.glob("t/*"))
        found = [tuple(row.values()) for table in tables for row in table.to_pylist()]
        return sorted(found) == self.sql("SELECT * FROM t ORDER BY id").fetchall()


@pytest.fixture
def source(request, tmp_path):
    url = f"cloudfetch:///{tmp_path}/db.duckdb"
    if getattr(request, "param", None) == "postgresql":
        server = request.getfixturevalue("postgresql")
        url = f"cloudfetch_postgresql://?source={server.url(server.new_database())}"
    with cloudfetch_dbapi.connect(url, autocommit=True) as connection:
        source = Source(url, connection.cursor(), tmp_path / "out")
        assert source.refresh() == "2024-01 2024-02 2024-03 2024-04 null"
        yield source


on_both_engines = pytest.mark.parametrize(
    "source", ["duckdb", pytest.param("postgresql", marks=pytest.mark.servers)], indirect=True
)


@on_both_engines
def test_each_kind_of_change_refreshes_just_its_partitions(source):
    for kind, change, expected in [
        ("none", "SELECT 1", ""),
        ("a tie", f"UPDATE t SET at_ = {NOON} WHERE id = 5", "2024-03"),
        ("a late commit", "UPDATE t SET at_ = '2024-05-01' WHERE id = 3", "2024-02"),
        ("an update", f"UPDATE t SET at_ = {LATER} WHERE id = 1", "2024-01"),
        ("a late insert", "INSERT INTO t VALUES (8, '2024-03-01', '2001-01-01')", "2024-03"),
        ("an insert of NULL", "INSERT INTO t VALUES (9, '2024-01-20', NULL)", "2024-01"),
        ("a first value", f"UPDATE t SET at_ = {NOON} WHERE id = 2", "2024-01"),
        ("a move", "UPDATE t SET day = '2024-04-01' WHERE id = 3", "2024-02 2024-04"),
        ("a move within", "UPDATE t SET day = '2024-04-02' WHERE id = 3", "2024-04"),
        ("the last row moves", "UPDATE t SET day = '2023-12-31' WHERE id = 4", "2023-12 2024-02"),
        ("a delete", "DELETE FROM t WHERE id = 8", "2024-03"),
        ("no date", f"UPDATE t SET at_ = {LATER} WHERE id = 7", "null"),
        ("a date at last", "UPDATE t SET day = '9999-12-31' WHERE id = 7", "9999-12 null"),
    ]:
        source.sql(change)
        assert source.refresh() == expected, kind
        assert source.is_copied(), kind


@on_both_engines
@pytest.mark.parametrize("kind", ["TIMESTAMP", "TIMESTAMPTZ"])
def test_the_time_zone_of_the_session_does_not_matter(source, kind):
    def use_zone(zone):
        if "postgresql" in source.words[3]:
            [(name,)] = source.sql("SELECT current_database()").fetchall()
            source.sql(f"ALTER DATABASE {name} SET TimeZone = '{zone}'")
        else:
            source.sql(f"SET GLOBAL TimeZone = '{zone}'")

    source.sql(f"ALTER TABLE t ALTER day TYPE {kind}")
    source.sql("UPDATE t SET day = '1969-12-31 23:59:59.5+00' WHERE id = 1")
    source.sql("UPDATE t SET day = '1970-01-01 00:00:00+00' WHERE id = 2")
    use_zone("Asia/Tokyo")
    assert source.refresh("--restart").startswith("1969-12 1970-01")
    use_zone("America/Los_Angeles")
    assert source.refresh() == ""
    source.sql(f"UPDATE t SET at_ = {LATER} WHERE id = 2")
    assert source.refresh() == "1970-01"


@on_both_engines
@pytest.mark.parametrize("value", ["id", "id::TEXT", "id::DECIMAL(9, 2)", "DATE '2020-01-01' + id"])
def test_the_column_may_be_of_any_type(source, value):
    source.words[1] = f"--query=t=SELECT id, day, {value} AS at_ FROM t"
    source.refresh("--restart")
    source.sql("UPDATE t SET id = 0 WHERE id = 3")
    assert source.refresh() == "2024-02"


def test_a_date_that_is_still_current_may_hide_another_change(source):
    source.sql("ALTER TABLE t ALTER at_ TYPE DATE; UPDATE t SET at_ = current_date WHERE id = 5")
    source.refresh("--restart")
    source.sql("UPDATE t SET id = 50 WHERE id = 5")
    assert source.refresh() == "2024-03" and source.is_copied()


def test_what_it_cannot_see_is_caught_by_newest_or_restart(source):
    source.sql("UPDATE t SET id = id + 10")
    assert source.refresh() == "" and "0 rows in 0 files; 5 files unchanged" in source.said
    source.sql(f"UPDATE t SET at_ = {LATER} WHERE id = 11")
    assert source.refresh("--newest=1") == "2024-01 2024-04 null"
    source.refresh("--restart")
    assert source.is_copied() and source.refresh() == ""


def test_a_change_outside_the_range_waits_for_a_run_that_covers_it(source):
    source.sql(f"UPDATE t SET at_ = {LATER}")
    assert source.refresh("--since=2024-02", "--until=2024-03") == "2024-02 2024-03"
    assert source.refresh() == "2024-01 2024-04 null"


def test_purged_history_is_kept_and_a_lost_file_comes_back(source):
    source.sql("DELETE FROM t WHERE day < '2024-02-01'")
    (source.folder / "t" / "2024-03.parquet").unlink()
    assert source.refresh() == "2024-03" and "kept 1 file" in source.said
    assert source.refresh("--retain=1d") == "2024-01 2024-02 2024-03 2024-04"


def test_rows_that_all_leave_the_oldest_partition_bring_one_warning_with_a_remedy(source):
    source.sql("UPDATE t SET day = '2024-02-01' WHERE day < '2024-02-01'")
    assert source.refresh("--no-progress") == "2024-02"
    remedy = source.said.partition("run once with")[2].split()
    again = succeed(*source.words, "--no-progress", "--json")
    assert not again.err and json.loads(again.out)["tables"][0]["kept"] == 1
    assert source.refresh(*remedy) == "2024-01" and source.is_copied()


def test_the_last_nanosecond_of_a_period_belongs_to_it(warehouse):
    warehouse.sql("ALTER TABLE t ALTER day TYPE TIMESTAMP_NS")
    last = "23:59:59.999999999"
    warehouse.sql(f"INSERT INTO t VALUES ('a', '1969-12-31 {last}'), ('b', '2024-01-31 {last}')")
    warehouse.add(c="2024-02-01")
    expected = {"1969-12-31": "a", "2024-01-31": "b", "2024-02-01": "c"}
    assert warehouse.refresh("--changed-since=id") == expected
    warehouse.sql("UPDATE t SET id = upper(id) WHERE id < 'c'")
    assert warehouse.refresh("--changed-since=id") == expected | {
        "1969-12-31": "A",
        "2024-01-31": "B",
    }
    assert "2 rows in 2 files" in warehouse.said


def test_a_query_is_not_cut_at_periods_that_have_no_rows():
    assert covering_spans({"2020", "2022", "2025"}, {"2019", "2024"}, Grain.YEAR, 100) == [
        (date(2020, 1, 1), date(2023, 1, 1)),
        (date(2025, 1, 1), date(2026, 1, 1)),
    ]


def test_a_new_column_refreshes_no_history(source):
    source.sql(f"ALTER TABLE t ADD extra INT; UPDATE t SET extra = 1, at_ = {LATER} WHERE id = 5")
    assert source.refresh() == "2024-03" and "new column (extra)" in source.said


def test_a_run_that_dies_before_a_file_appears_loses_no_change(source, monkeypatch):
    create = LocalFolder.create

    def dying(self, name, on_ready):
        return create(self, name, lambda: (on_ready(), "2024-03" in name and 1 / 0))

    source.sql(f"UPDATE t SET at_ = {LATER} WHERE id > 2")
    with monkeypatch.context() as patch:
        patch.setattr(LocalFolder, "create", dying)
        fail(*source.words)
    source.sql(f"UPDATE t SET at_ = {LATER} WHERE id = 1")  # before the point that it had reached
    assert source.refresh() == "2024-01 2024-03 2024-04 null" and source.is_copied()


@pytest.mark.servers
@pytest.mark.parametrize("source", ["postgresql"], indirect=True)
def test_a_row_that_comes_and_goes_between_the_queries_does_not_stay(source, monkeypatch):
    select = DatedRows.select

    def after_an_insert(*arguments):
        source.sql("INSERT INTO t VALUES (99, '2024-03-01', now())")
        return select(*arguments)

    source.sql(f"UPDATE t SET at_ = {LATER} WHERE id = 5")
    with monkeypatch.context() as patch:
        patch.setattr(DatedRows, "select", after_an_insert)
        source.refresh()
    source.sql("DELETE FROM t WHERE id = 99")
    assert source.refresh() == "2024-03" and source.is_copied()


def test_scattered_changes_take_one_query_and_write_nothing_else(source, monkeypatch):
    monkeypatch.setattr(refresh, "_MOST_SPANS", 3)
    days = [date(2025, 1, 1) + timedelta(31 * i) for i in range(20)]
    source.sql(
        "INSERT INTO t SELECT 100 + i, DATE '2025-01-01' + 31 * i::INT, NULL FROM range(20) r(i)"
    )
    source.refresh()
    chance = random.Random(1)
    for count in (1, 2, 5, 9, 20):
        picked = sorted(chance.sample(days, count))
        source.sql("UPDATE t SET at_ = now() WHERE day IN (SELECT unnest(?))", [picked])
        assert source.refresh() == " ".join(f"{day:%Y-%m}" for day in picked)
        assert f"t: {count} row" in source.said and source.is_copied()


def test_a_folder_of_version_1_is_refreshed_once_and_stays_at_version_1(warehouse):
    shutil.copytree(Path(__file__).with_name("version_1"), warehouse.folder)
    warehouse.add(x="2024-01-31", y="2024-03-01")
    for said in ("2 rows in 2 files", "2 files unchanged"):
        found = warehouse.refresh("--every=month", "--changed-since=id")
        assert found == {"2024-01": "x", "2024-03": "y"} and said in warehouse.said
    assert json.loads((warehouse.folder / ".cloudfetch/t.json").read_text())["version"] == 1


def test_an_unknown_column_is_named(warehouse):
    error = warehouse.refused("t", "--partition-by=day", "--changed-since=x")
    assert "'x' for --changed-since; there are id, day" in error
