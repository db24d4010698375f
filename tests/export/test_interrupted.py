"""Extracts from a served endpoint that are held up, killed and resumed."""

import shutil
import signal
import threading
from contextlib import contextmanager

import pyarrow.parquet as pq
import pytest

import cloudfetch_dbapi
from tests.support import eventually
from tests.support.cli import child, fail, succeed
from tests.support.proxy import STALL, FaultProxy
from tests.support.servers import serve

ROWS, DAYS = 60_000, 20
BY_DAY = ["--partition-by=day", "--jobs=1"]


@pytest.fixture(scope="module")
def url():
    with serve("--inline-threshold=10kB", "--chunk-size=100kB") as served:
        with cloudfetch_dbapi.connect(served.url) as connection:
            connection.cursor().execute(f"""
                CREATE TABLE big AS SELECT i, DATE '2024-01-01' + (i % {DAYS})::INT AS day,
                    i::VARCHAR s FROM range({ROWS}) t(i);
                CREATE TABLE small AS FROM big LIMIT 1""")
        yield served.url


@contextmanager
def stalled(url, folder, *flags, after):
    """Yield an extract of both tables that is stuck in a file of `big`, once `after` exists."""
    with FaultProxy() as proxy:
        proxy.rule = lambda request: STALL if (request.chunk or 0) >= 5 else None
        words = ["small", "big", "-o", folder, "--url", f"{url}?proxy={proxy.url}", *flags]
        with child("extract", *words) as process:
            eventually(lambda: (folder / after).exists() and proxy.gets(5) and drafts(folder), 60)
            yield process


@pytest.fixture(scope="module")
def killed_once(url, tmp_path_factory):
    folder = tmp_path_factory.mktemp("killed")
    with stalled(url, folder, *BY_DAY, after="big/2024-01-03.parquet"):
        assert "another extract" in fail("extract", "small", "-o", folder, "--url", url)
    return folder


@pytest.fixture
def killed(killed_once, tmp_path):
    return shutil.copytree(killed_once, tmp_path / "out")


def drafts(folder):
    return list(folder.glob(".cloudfetch/*.tmp"))


def inodes(folder):
    return {path: path.stat().st_ino for path in folder.rglob("*.parquet")}


def rerun(url, folder, *flags):
    """Check that the folder becomes complete, and return the files that were written again."""
    before = inodes(folder)
    said = succeed("extract", "small", "big", "-o", folder, "--url", url, *flags).err
    big = folder / ("big" if "--partition-by=day" in flags else "big.parquet")
    assert sorted(pq.read_table(big)["i"].to_pylist()) == [*range(ROWS)]
    assert not drafts(folder)
    return said, {
        path for path, inode in inodes(folder).items() if before.get(path, inode) != inode
    }


def test_a_kill_leaves_only_whole_files(killed):
    files = list((killed / "big").iterdir())
    assert 3 <= len(files) < DAYS
    assert {pq.read_table(path).num_rows for path in files} == {ROWS // DAYS}


def test_the_same_command_goes_on_and_the_next_refreshes_all(url, killed):
    said, rewritten = rerun(url, killed, *BY_DAY)
    assert "interrupted run" in said and not rewritten
    said, rewritten = rerun(url, killed, *BY_DAY)
    assert "interrupted run" not in said and len(rewritten) == DAYS + 1


@pytest.mark.parametrize("flag", ["--restart", "--since=2020"])
def test_another_request_starts_again(url, killed, flag):
    held = set(inodes(killed))
    assert rerun(url, killed, *BY_DAY, flag)[1] == held


@pytest.mark.parametrize("pick", [min, max])
def test_a_missing_file_leaves_no_hole(url, killed, pick):
    pick((killed / "big").iterdir()).unlink()
    rerun(url, killed, *BY_DAY)


def test_a_kill_between_the_state_and_the_rename_writes_that_file_again(url, killed):
    (last := max((killed / "big").iterdir())).write_text("from the run before")
    assert rerun(url, killed, *BY_DAY)[1] == {last}


def test_ctrl_c_is_quiet_and_whole_tables_are_not_fetched_twice(url, tmp_path):
    with stalled(url, tmp_path, "--jobs=1", "--no-progress", after="small.parquet") as process:
        process.send_signal(signal.SIGINT)
        assert (process.stderr.read(), process.wait()) == (b"", 130)
    assert not drafts(tmp_path) and not (tmp_path / "big.parquet").exists()
    assert not rerun(url, tmp_path)[1]


def test_several_run_at_a_time(url, tmp_path):
    together = threading.Barrier(3)

    def hold(request):
        if request.sql:
            together.wait(60)

    with FaultProxy() as proxy:
        proxy.rule = hold
        queries = [f"--query=q{n}=SELECT {n}" for n in range(6)]
        succeed("extract", *queries, "-j3", "-o", tmp_path, "--url", f"{url}?proxy={proxy.url}")
    assert not together.broken and len(inodes(tmp_path)) == 6


def test_a_wrong_token_is_reported_once(url, tmp_path):
    assert "token" in fail("extract", "small", "big", "-o", tmp_path, "--url", url, "--token=no")
