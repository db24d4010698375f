"""Files by day, month or year: what a rerun refreshes, and what it removes."""

from datetime import date, datetime, timedelta, timezone

import pyarrow.parquet as pq
import pytest

from cloudfetch_dbapi.export.extract.periods import Retention

WEEK = {name: f"2024-01-0{day}" for day, name in enumerate("abcde", 1)}


def ago(days):
    return str(datetime.now(timezone.utc).date() - timedelta(days))


@pytest.fixture
def stale(warehouse):
    """Five days and an undated row are extracted. Since then, every id has become upper case."""
    warehouse.add(**WEEK, n=None)
    warehouse.refresh()
    warehouse.sql("UPDATE t SET id = upper(id)")
    return warehouse


def ids(partitions):
    return " ".join(partitions[label] for label in sorted(partitions))


@pytest.mark.parametrize(
    ("every", "expected"),
    [
        ("day", {"1969-12-31": "b", "2024-02-01": "c", "2024-02-29": "d", "2024-03-01": "e"}),
        ("month", {"1969-12": "b", "2024-02": "c d", "2024-03": "e"}),
        ("year", {"1969": "b", "2024": "c d e"}),
    ],
)
def test_each_row_is_in_the_file_of_its_period(warehouse, every, expected):
    warehouse.add(z="9999-12-31", e="2024-03-01", n=None, d="2024-02-29", c="2024-02-01")
    warehouse.add(b="1969-12-31", a="0001-01-01")
    width = len(min(expected))
    ends = {"0001-01-01"[:width]: "a", "9999-12-31"[:width]: "z", "null": "n"}
    assert warehouse.refresh("--every", every) == expected | ends
    assert warehouse.refresh("--every", every, "--since=0001", "--until=9999") == expected | ends


@pytest.mark.parametrize("kind", ["TIMESTAMP", "TIMESTAMP_S", "TIMESTAMP_NS", "TIMESTAMPTZ"])
def test_timestamps_are_cut_at_midnight_in_utc(warehouse, kind):
    warehouse.sql(f"SET GLOBAL TimeZone = 'Asia/Tokyo'; ALTER TABLE t ALTER day TYPE {kind}")
    times = [
        "1969-12-30 23:59:59",
        "1969-12-31 00:00:00",
        "1969-12-31 23:59:59",
        "1970-01-01 00:00:00",
    ]
    warehouse.add(**{name: f"{time}+00" for name, time in zip("abcd", times, strict=True)})
    assert warehouse.refresh("--since=1969-12-31", "--until=1969-12-31") == {"1969-12-31": "b c"}
    assert warehouse.refresh() == {"1969-12-30": "a", "1969-12-31": "b c", "1970-01-01": "d"}


def test_a_large_unsorted_query_to_parquet(warehouse):
    rows = """SELECT i, DATE '2024-01-01' + (i * 7 % 366)::INT AS "The ""day", ';--' s
              FROM range(200000) t(i); -- the end"""
    warehouse.extract("--query", f"q={rows}", "--partition-by", 'the "DAY', "--every=month")
    found = []
    for month in range(1, 13):
        table = pq.read_table(warehouse.folder / "q" / f"2024-{month:02}.parquet")
        assert {day.month for day in table[1].unique().to_pylist()} == {month}
        found += table["i"].to_pylist()
    assert sorted(found) == [*range(200000)]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ([], "A B C D E N"),
        (["--since=2024-01-02", "--until=2024-01-03"], "a B C d e n"),
        (["--since=2024-01-04"], "a b c D E n"),
        (["--until=2024-01-01"], "A b c d e n"),
        (["--since=2024", "--until=2024-01"], "A B C D E n"),
        (["--newest=2"], "a b c D E N"),
        (["--newest=9"], "A B C D E N"),
    ],
)
def test_a_rerun_refreshes_only_what_is_asked(stale, flags, expected):
    assert ids(stale.refresh(*flags)) == expected


def test_a_range_is_widened_to_whole_partitions(warehouse):
    warehouse.add(**WEEK)
    found = warehouse.refresh("--every=month", "--since=2024-01-03", "--until=2024-01-03")
    assert found == {"2024-01": "a b c d e"}


def test_newest_takes_all_at_first_and_then_leaves_no_gap(warehouse):
    warehouse.add(a="2024-01-01", b="2024-01-02", z="9999-12-31")
    assert ids(warehouse.refresh("--newest=1")) == "a b z"
    warehouse.add(c="2024-01-03", d="2024-01-04", late="2024-01-02", too_late="2024-01-01")
    assert ids(warehouse.refresh("--newest=1")) == "a b late c d z"


@pytest.mark.parametrize(
    ("flags", "expected"), [([], "A B D N C E"), (["--newest=3"], "a b D N C E")]
)
def test_a_row_that_moves_is_not_doubled(stale, flags, expected):
    stale.sql("UPDATE t SET day = '2024-01-04' WHERE id = 'N'")
    stale.sql("UPDATE t SET day = '2024-01-09' WHERE id IN ('C', 'E')")
    assert ids(stale.refresh(*flags)) == expected
    assert "removed 3 files" in stale.said


@pytest.mark.parametrize("flags", [[], ["--newest=4"], ["--until=2025"], ["--retain=900years"]])
def test_history_that_the_source_has_purged_is_kept(stale, flags):
    stale.sql("DELETE FROM t WHERE day < '2024-01-04'")
    assert ids(stale.refresh(*flags)).startswith("a b c D E")
    assert "from before the source's oldest row" in stale.said
    stale.sql("DELETE FROM t")
    assert ids(stale.refresh(*flags)).startswith("a b c D E")


def test_a_range_from_a_given_date_becomes_what_the_source_holds(stale):
    stale.sql("DELETE FROM t WHERE day < '2024-01-04'")
    assert ids(stale.refresh("--since=2024-01-02")) == "a D E n"


def test_retention_goes_by_the_date_of_the_partition(warehouse):
    warehouse.add(a=ago(400), b=ago(11), c=ago(10), d=ago(0), n=None)
    assert ids(warehouse.refresh()) == "a b c d n"
    assert ids(warehouse.refresh("--retain=10days")) == "c d n"
    assert "3 rows in 3 files; removed 2 files" in warehouse.said


def test_retention_keeps_a_partition_whole_until_all_of_it_is_old(warehouse):
    year = int(ago(1)[:4])
    warehouse.add(a=f"{year - 1}-12-31", b=f"{year}-01-01")
    warehouse.refresh("--every=year")
    assert warehouse.refresh("--every=year", "--retain=1d") == {str(year): "b"}


@pytest.mark.parametrize(
    ("text", "oldest"),
    [
        ("90d", "2024-01-01"),
        ("1mo", "2024-02-29"),
        ("2 years", "2022-03-31"),
        ("9999y", "0001-01-01"),
    ],
)
def test_retention_counts_by_the_calendar(text, oldest):
    assert str(Retention.parse(text).oldest_day(date(2024, 3, 31))) == oldest


def test_it_removes_only_files_that_it_wrote(stale):
    (stale.folder / "t" / "2023-01-01.csv").write_text("id\nmine\n")
    (stale.folder / "t" / "notes.txt").write_text("id\nnotes\n")
    (stale.folder / "t" / "2024-01-02.csv").write_text("id,day\nB,2024-01-02\n")  # of equal size
    expected = {"2023-01-01": "mine", "2024-01-02": "B", "notes": "notes", "null": "N"}
    assert stale.refresh("--retain=1d") == expected
    assert "not removed, as changed since they were written: 2024-01-02" in stale.said
    assert stale.refresh("--retain=1d") == expected


def test_a_run_that_fails_drops_nothing_for_its_age(stale):
    stale.add(x="infinity")
    assert "infinite" in stale.refused("t", "--format=csv", "--partition-by=day", "--retain=1d")
    assert ids(stale.partitions()) == "a b c d e n"


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("'../../up'", "is VARCHAR"),
        ("20240101", "is INTEGER"),
        ("DATE '10000-01-01'", "outside 1 to 9999"),
        ("DATE '67560-01-01'", "outside 1 to 9999"),
        ("'-infinity'::TIMESTAMP", "infinite"),
    ],
)
def test_a_value_that_is_no_date_makes_no_path(warehouse, value, cause):
    error = warehouse.refused("--query", f"q=SELECT {value} d", "--partition-by=d", "--every=year")
    assert cause in error
    assert [path.name for path in warehouse.folder.parent.rglob("*") if path.is_file()] == ["lock"]


def test_an_unknown_column_is_named_with_those_that_there_are(warehouse):
    assert "'dya' to partition by; there are id, day" in warehouse.refused(
        "t", "--partition-by=dya"
    )


@pytest.mark.parametrize("flags", [["--format=csv", "--every=month"], ["--format=parquet"]])
def test_two_layouts_never_share_a_folder(stale, flags):
    assert "format csv, column day, every day" in stale.refused("t", "--partition-by=day", *flags)
    for path in (stale.folder / "t").iterdir():
        path.unlink()
    assert "6 rows" in stale.extract("t", "--partition-by=day", *flags)


@pytest.mark.parametrize("flag", ["--newest=1", "--since=2024-01-05"])
def test_a_new_column_goes_only_into_the_refreshed_files(stale, flag):
    stale.sql("ALTER TABLE t ADD extra INT DEFAULT 7")
    assert ids(stale.refresh(flag, "--no-progress")).startswith("a b c d E")
    assert "1 new column (extra)" in stale.said
    assert stale.records("t/2024-01-04.csv") == [["id", "day"], ["d", "2024-01-04"]]
    assert stale.records("t/2024-01-05.csv") == [["id", "day", "extra"], ["E", "2024-01-05", "7"]]
    stale.refresh(flag)
    assert "new column" not in stale.said
    stale.sql("ALTER TABLE t DROP extra")
    assert "'extra' is gone" in stale.refused("t", "--format=csv", "--partition-by=day", flag)


@pytest.mark.parametrize("flag", ["--newest=1", "--changed-since=day"])
@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ("id AS name, day", "'id' is gone"),
        ("id::BLOB AS id, day, 1 AS extra", "'id' was VARCHAR and is BLOB"),
        ("day, id", "their order differs"),
    ],
)
def test_other_changes_of_columns_need_a_whole_refresh(stale, columns, cause, flag):
    stale.sql(f"CREATE OR REPLACE TABLE t AS SELECT {columns} FROM t")
    assert cause in stale.refused("t", "--format=csv", "--partition-by=day", flag)
    assert ids(stale.partitions()) == "a b c d e n"
    stale.refresh(*([] if "newest" in flag else [flag, "--restart"]))
    assert "in 6 files" in stale.said
    stale.refresh(flag)
