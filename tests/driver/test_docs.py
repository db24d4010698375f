"""The examples in the docs run, and their links lead somewhere.

A block marked `python` is run. A fragment that needs a context of its own is marked `py`.
The SQLAlchemy pages are run by tests/dialect/test_docs.py.
"""

import importlib
import inspect
import os
import re
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import cloudfetch_dbapi
from tests.backends.statement_api.warehouse import TOKEN, Warehouse
from tests.support import ROOT
from tests.support.flight import FlightServer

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
        "docs/asyncio.md",
        "docs/load.md",
        "docs/dataframes.md",
    ],
)
def test_the_examples_run(page):
    exec("\n".join(examples(page, "python")), {"__name__": "example"})


def run_examples_with(page, replacements):
    """Run a page's examples with its placeholders filled in, and return their variables."""
    blocks = examples(page, "python")
    for placeholder, value in replacements.items():
        assert all(placeholder in block for block in blocks)  # or a block would go elsewhere
        blocks = [block.replace(placeholder, value) for block in blocks]
    names = {}
    exec("\n".join(blocks), names)
    return names


def test_the_flight_examples_run():
    with FlightServer(token="SECRET") as server:
        server.database.execute("CREATE TABLE sales AS SELECT i AS id FROM range(10) t(i)")
        names = run_examples_with("docs/flight.md", {"host:32010": f"127.0.0.1:{server.port}"})
    assert names["table"]["id"].to_pylist() == list(range(10))
    assert names["schemas"] == ["main"]
    assert names["tables"] == {"sales": "TABLE"}
    assert names["columns"].names == ["id"]


def test_the_databricks_example_runs_on_the_stand_in():
    with Warehouse() as warehouse:
        warehouse.serve_links(chunks=2, rows=10)
        address = f"127.0.0.1:{warehouse.server_port}"
        replacements = {"dbc-1234.cloud.databricks.com": address, "dapi...": TOKEN}
        names = run_examples_with("docs/databricks.md", replacements)
    assert names["table"]["i"].to_pylist() == list(range(20))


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


def test_the_index_lists_every_page():
    index = prose(ROOT / "docs/README.md")
    assert {page.name for page in PAGES if f"]({page.name})" not in index} == {"README.md"}


@pytest.mark.parametrize(
    "module",
    [
        "cloudfetch_dbapi.aio",
        "cloudfetch_dbapi.kit",
        "cloudfetch_dbapi.rows",
        "sqlalchemy_dialect",
        "sqlalchemy_dialect.duckdb",
        "sqlalchemy_dialect.flight",
        "sqlalchemy_dialect.postgresql",
        "sqlalchemy_dialect.spark",
    ],
)
def test_the_api_page_lists_what_the_other_modules_export(module):
    lines = prose(ROOT / "docs/api.md").splitlines()
    [row] = [line for line in lines if line.startswith(f"| `{module}` |")]
    listed = re.findall(r"`(\w+)`", row.split("|")[2])
    assert sorted(listed) == sorted(importlib.import_module(module).__all__)


@pytest.mark.parametrize(
    "module", ["cloudfetch_dbapi", "cloudfetch_dbapi.aio", "cloudfetch_dbapi.kit"]
)
def test_every_public_name_has_a_docstring(module):
    package = importlib.import_module(module)
    named = {name: getattr(package, name) for name in package.__all__}
    for name, item in list(named.items()):
        if inspect.isclass(item) and item.__module__.startswith("cloudfetch_dbapi"):
            named |= {f"{name}.{key}": value for key, value in vars(item).items() if key[0] != "_"}
    code = {
        name: item
        for name, item in named.items()
        if inspect.isfunction(item) or inspect.isclass(item) or isinstance(item, property)
    }
    assert code
    assert [name for name, item in code.items() if not item.__doc__] == []
