"""The progress bar of a query that still runs, on a terminal and in a Jupyter kernel."""

import re
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from cloudfetch_dbapi import OperationalError, connect
from cloudfetch_dbapi._util import progress
from tests.support import ROOT, eventually
from tests.support.cli import succeed

ENDLESS = "SELECT sum(i % 7) FROM range(1000000000000000) t(i)"
# Its first rows come at once, and the rest never.
STALLING = "SELECT i FROM range(1000000000000000) t(i) WHERE i < 3000000 OR hash(i) = 1"
SLOW = "SELECT count(sleep_ms(1500)) AS slept"


@pytest.fixture
def frames(monkeypatch):
    """The texts that have been drawn."""
    texts = []
    monkeypatch.setattr(progress, "_QUIET_START", 0)
    monkeypatch.setattr(progress._TerminalDisplay, "show", lambda _, f: texts.append(f.text))
    return texts


def cancel_once_shown(connection, work, frames, pattern):
    """Cancel the work once several frames in a row have the same match, so that it is waiting."""

    def is_steady():
        latest = [re.match(pattern, text) for text in frames[-5:]]
        return len(latest) == 5 and all(latest) and len({match[1] for match in latest}) == 1

    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(work)
        try:
            eventually(is_steady)
        finally:
            connection.cancel()
        assert isinstance(waiting.exception(), OperationalError)


def test_it_shows_the_percentage_while_execute_waits(frames):
    with closing(connect(progress=True)) as connection:
        cancel_once_shown(
            connection, lambda: connection.execute(ENDLESS), frames, r"(running), \d+%"
        )
    assert frames[-1].startswith("stopped")
    eventually(lambda: "cloudfetch-progress" not in [t.name for t in threading.enumerate()])


@pytest.mark.slow
def test_it_moves_while_a_fetch_waits(frames):
    with closing(connect(progress=True, chunk_size="1MB")) as connection:
        fetch = connection.execute(STALLING).fetchall_arrow
        cancel_once_shown(connection, fetch, frames, r"(2,\S+) rows, .*running, \d+%")


def test_a_quick_query_gets_no_bar(frames, monkeypatch):
    monkeypatch.setattr(progress, "_QUIET_START", 60)
    with connect(progress=True) as connection:
        assert connection.execute("SELECT 1").fetchall() == [(1,)]
    assert frames == []


@pytest.mark.slow
def test_the_command_shows_a_running_query_above_its_table():
    ran = succeed("query", SLOW, terminal=["stdout", "stderr"])
    assert re.search(r"(?s)running.*done", ran.err) and ran.out.startswith("slept\n")


@pytest.fixture(scope="module")
def run_cell(tmp_path_factory):
    """Runs code in a real kernel, and returns the messages that the notebook would show."""
    from jupyter_client import KernelManager

    folder = tmp_path_factory.mktemp("kernel")
    manager = KernelManager(transport="ipc", ip=str(folder / "socket"))
    manager.kernel_spec.argv[0] = sys.executable
    manager.extra_arguments = [f"--ipython-dir={folder}"]
    manager.start_kernel(cwd=ROOT, extra_arguments=manager.extra_arguments)
    client = manager.client()
    client.start_channels()

    def run_cell(code):
        messages = []
        reply = client.execute_interactive(code, output_hook=messages.append, timeout=60)
        assert reply["content"]["status"] == "ok", reply["content"]
        return [m for m in messages if m["msg_type"] not in ("status", "execute_input")]

    try:
        client.wait_for_ready(60)
        yield run_cell
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    "cell",
    [
        "import cloudfetch_dbapi\n"
        "with cloudfetch_dbapi.connect(progress=True) as connection:\n"
        "    connection.execute({!r}).fetchall_arrow()",
        "from cloudfetch_dbapi import aio\n"
        "async with await aio.connect(progress=True) as connection:\n"
        "    await (await connection.execute({!r})).fetchall_arrow()",
    ],
    ids=["blocking", "asyncio"],
)
def test_in_jupyter_it_is_one_output_of_its_cell_that_is_updated(run_cell, cell):
    for _ in range(2):
        first, *rest = run_cell(cell.format(f"FROM range(500000), ({SLOW})"))
        assert first["msg_type"] == "display_data"
        assert {message["msg_type"] for message in rest} == {"update_display_data"}
        assert first["content"]["data"]["text/plain"].startswith("running")
        assert '<progress value="1.000"></progress> 500,000 rows' in str(rest[-1]["content"])
