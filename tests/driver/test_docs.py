"""The examples in the docs run, and their links lead somewhere.

A block marked `python` is run. One that needs a server or a context of its own is marked `py`.
The SQLAlchemy pages are run by tests/dialect/test_docs.py.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import cloudfetch_dbapi
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def examples(page, language):
    blocks = re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert blocks
    return blocks


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/getting-started.md",
        "docs/guide.md",
        "docs/load.md",
        "docs/dataframes.md",
    ],
)
def test_the_examples_run(page):
    exec("\n".join(examples(page, "python")), {"__name__": "example"})


@pytest.mark.slow
@pytest.mark.parametrize(
    "library, sums",
    [
        ("multiprocessing", [sum(range(10**7))]),
        ("dask", [sum(range(kind, 10**7, 3)) for kind in range(3)]),
    ],
)
def test_the_examples_with_worker_processes_run(library, sums):
    blocks = examples("docs/dataframes.md", "python")
    [script] = [block for block in blocks if block.startswith(f"import {library}")]
    Path("example.py").write_text(script)
    printed = subprocess.check_output([sys.executable, "example.py"], text=True).split()
    assert set(map(str, sums)) <= set(printed)


def run_shell_examples(page):
    environment = {k: v for k, v in os.environ.items() if not k.startswith("CLOUDFETCH_")}
    environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    script = "\n".join(examples(page, "sh"))
    return subprocess.check_output(["sh", "-ec", script], env=environment, text=True)


@pytest.mark.slow
def test_the_load_commands_run():
    run_shell_examples("docs/load.md")
    with cloudfetch_dbapi.connect("cloudfetch:///sales.duckdb") as connection:
        rows = connection.cursor().execute("FROM customers ORDER BY id").fetchall()
    assert rows == [(1, "02134"), (2, "10001"), (3, "94103")]


@pytest.mark.slow
def test_the_extract_commands_run():
    run_shell_examples("docs/extract.md")
    assert len(Path("cube/days.csv").read_text().splitlines()) == 1 + 1000
    assert len(Path("cube/orders.csv").read_text().splitlines()) == 1 + 100_000
    assert len(list(Path("cube/orders").glob("*.parquet"))) in (24, 25, 26)  # two years of months


@pytest.mark.slow
def test_the_query_commands_run():
    printed = run_shell_examples("docs/cli.md").splitlines()
    assert printed[1] == "2024-01-01,274"
    assert printed[-1].startswith('{"id":')
    assert pq.read_metadata("orders.parquet").num_rows == 100_000


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)


def anchors(page):
    """Return the anchors that GitHub gives a page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?://)([^)]+)\)", prose(page)):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link
