"""The recipes for JupySQL, dlt, SQLModel and FastAPI, on the real tools."""

import http.client
import json
import os
import re
import subprocess
from contextlib import closing, contextmanager
from decimal import Decimal

import pytest

import cloudfetch_dbapi
from tests.support import ROOT, eventually, servers
from tests.support.postgresql import serve as serve_postgresql
from tests.support.tools import environment

pytestmark = [pytest.mark.servers, pytest.mark.timeout(600)]

TOOLS = [
    *("jupysql==0.11.1", "dlt[sqlalchemy]==1.31.0", "sqlmodel==0.0.53", "fastapi==0.169.1"),
    *("ipython", "greenlet", "pandas"),
    "sqlglot==28.10.1",  # dlt's datasets fail on the latest, whatever the database
]
NO_TELEMETRY = {
    "RUNTIME__DLTHUB_TELEMETRY": "false",
    "PLOOMBER_STATS_ENABLED": "false",
    "PLOOMBER_VERSION_CHECK_DISABLED": "true",
}


def recipe(heading):
    """Return the blocks of code in one section of the page."""
    section = (ROOT / "docs/recipes.md").read_text().split(f"\n## {heading}\n")[1]
    return re.findall(r"```\w+\n(.*?)```", section.split("\n## ")[0], re.S)


def query(url, sql):
    with cloudfetch_dbapi.connect(url) as connection:
        cursor = connection.cursor().execute(sql)
        return cursor.fetchall() if cursor.description else None


@pytest.fixture(scope="module")
def python():
    return environment("recipes", *TOOLS)


@pytest.fixture
def variables(tmp_path):
    """The tools' environment variables. They keep their own files under HOME."""
    return NO_TELEMETRY | {"HOME": str(tmp_path), "DLT_DATA_DIR": str(tmp_path / "dlt")}


@pytest.fixture
def run(python, variables, tmp_path):
    def run(program, url=""):
        env = os.environ | variables | {"CLOUDFETCH_URL": url}
        done = subprocess.run(
            [python, "-c", program], cwd=tmp_path, env=env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
        return done

    return run


@pytest.fixture(params=["duckdb", "postgresql"])
def url(request, tmp_path):
    """The URL of an endpoint with an empty database, with the catalog as its path."""
    if request.param == "duckdb":
        catalog, server = "shop", servers.serve("--database", tmp_path / "shop.duckdb")
    else:
        postgresql = request.getfixturevalue("postgresql")
        catalog = postgresql.new_database()
        server = serve_postgresql(postgresql.url(catalog))
    with server as served:
        yield f"{served.url}/{catalog}"


NOTEBOOK = """
from IPython.core.interactiveshell import InteractiveShell

shell = InteractiveShell.instance()
for cell in {cells!r}:
    shell.run_cell(cell).raise_error()
"""


def test_jupysql(run, tmp_path):
    url = f"cloudfetch:///{tmp_path}/shop.duckdb"
    query(url, "CREATE TABLE sales AS SELECT range AS id, range / 2 AS price FROM range(100)")
    # If a cell waited for the ten billion rows, the test would never end.
    connect, look, to_frame = recipe("JupySQL")
    cells = [
        connect,
        look.replace("%sql", "huge = %sql") + "print(huge)",
        to_frame,
        "assert list(frame.id) == list(range(6))",
        "%sql --persist frame",
        "%sql DELETE FROM frame WHERE id > 1",
        "huge.fetchmany(1_000_000); assert huge[1_000_000] == (1_000_000,)",
    ]
    done = run(NOTEBOOK.format(cells=cells))
    assert re.findall(r"^\| +(\d+) +\|$", done.stdout, re.M)[:10] == list("0123456789")
    assert done.stderr == ""  # JupySQL closes its connection at exit
    assert query(url, "SELECT id FROM frame ORDER BY id") == [(0,), (1,)]


DISPOSITIONS = """
import datetime, decimal

first = {
    "id": 1,
    "price": decimal.Decimal("1.25"),
    "day": datetime.date(2024, 1, 2),
    "tags": [{"name": "it's"}],
}
for how in ("append", "replace", "merge"):
    options = {"table_name": how, "write_disposition": how, "primary_key": "id"}
    pipeline.run([first, first | {"id": 2}], **options)
    pipeline.run([{"id": 2, "note": "new"}, {"id": 3}], **options)
assert sorted(pipeline.dataset()["merge"].select("id").fetchall()) == [(1,), (2,), (3,)]

for backend in ("sqlalchemy", "pyarrow", "pandas"):
    source = sql_table(url, table="merge", schema="raw", backend=backend)
    pipeline.run(source.with_name(f"by_{backend}"))
"""


def test_dlt(run, url):
    query(url, "CREATE TABLE sales (id BIGINT, price DECIMAL(20, 2))")
    query(url, "INSERT INTO sales VALUES (9007199254740993, 123456789012345678.91), (2, NULL)")
    [program] = recipe("dlt")
    run(program + program + DISPOSITIONS, url)
    sales = "SELECT id, price FROM {} ORDER BY id"
    assert query(url, sales.format("raw.sales")) == query(url, sales.format("sales"))

    def rows(table):
        return query(url, f'SELECT id, price, note FROM raw."{table}" ORDER BY id, price')

    one, two = (1, Decimal("1.25"), None), (2, Decimal("1.25"), None)
    new = [(2, None, "new"), (3, None, None)]
    assert rows("append") == [one, two, *new]
    assert rows("replace") == new
    for table in ("merge", "by_sqlalchemy", "by_pyarrow", "by_pandas"):
        assert rows(table) == [one, *new]
    assert query(url, "SELECT name FROM raw.merge__tags") == [("it's",)]


@pytest.fixture
def application(python, variables, tmp_path):
    """Serves a recipe's application with uvicorn, and gives a function that makes requests."""

    @contextmanager
    def application(heading, url):
        (tmp_path / "recipe.py").write_text(*recipe(heading))
        port = servers.free_port()
        command = [python, "-m", "uvicorn", "recipe:app", "--host", "127.0.0.1", "--port", port]

        @contextmanager
        def request(method, path):
            with closing(http.client.HTTPConnection("127.0.0.1", port)) as client:
                client.request(method, path)
                with client.getresponse() as response:
                    yield response

        with servers.running(command, variables | {"CLOUDFETCH_URL": url}, tmp_path) as process:
            process.wait_for(lambda: "Uvicorn running" in process.log)
            request.process = process
            yield request

    return application


def test_sqlmodel(application, url):
    with application("SQLModel and FastAPI", url) as request:
        products = [{"id": 1, "name": "tea"}, {"id": 2, "name": "it's"}]
        for product in products:
            with request("POST", f"/products?name={product['name']}") as response:
                assert json.load(response) == product
        with request("GET", "/products") as response:
            assert json.load(response) == products
    assert query(url, "SELECT name FROM product ORDER BY id") == [("tea",), ("it's",)]


BLOCKING_SQLMODEL = """
from sqlmodel import Field, Session, SQLModel, create_engine, select

class Product(SQLModel, table=True):
    id: int | None = Field(default=None, primary_key=True)
    name: str

engine = create_engine("cloudfetch://")
SQLModel.metadata.create_all(engine)
with Session(engine) as session:
    session.add(Product(name="tea"))
    session.commit()
    print(session.exec(select(Product.id, Product.name)).all())
"""


def test_sqlmodel_on_a_blocking_engine(run):
    assert run(BLOCKING_SQLMODEL).stdout == "[(1, 'tea')]\n"


STREAMING = "Streaming a large result from FastAPI"


def test_fastapi_streams_every_row_or_fails(application):
    with servers.serve() as served, application(STREAMING, served.url) as request:
        query(served.url, "CREATE VIEW sales AS SELECT range AS id FROM range(1000000)")
        with request("GET", "/sales.csv?since=5") as response:
            assert response.read().split() == [b'"id"', *(b"%d" % i for i in range(5, 1_000_000))]
        with request("GET", "/sales.csv?since=1000000") as response:
            assert response.read() == b'"id"\n'
        assert "Traceback" not in request.process.log

        late_error = "CASE WHEN range < 5000000 THEN range ELSE error('no') END AS id"
        query(
            served.url, f"CREATE OR REPLACE VIEW sales AS SELECT {late_error} FROM range(6000000)"
        )
        with request("GET", "/sales.csv") as response, pytest.raises(http.client.IncompleteRead):
            response.read()


def test_fastapi_stops_the_query_when_the_client_goes_away(application, postgresql):
    database = postgresql.new_database()
    views = {
        "streaming": "SELECT generate_series(1, 10000000000) AS id",
        "with no row yet": "SELECT 1 AS id FROM pg_sleep(3600)",
    }
    running = "SELECT count(*) FROM pg_stat_activity WHERE datname = %s AND state != 'idle'"
    with (
        serve_postgresql(postgresql.url(database)) as served,
        application(STREAMING, served.url) as request,
        postgresql.admin() as admin,
    ):
        for case, view in views.items():
            query(served.url, f"DROP VIEW IF EXISTS sales; CREATE VIEW sales AS {view}")
            with request("GET", "/sales.csv") as response:
                if case == "streaming":
                    assert response.read(9) == b'"id"\n1\n2\n'
                eventually(lambda: admin.execute(running, [database]).fetchone()[0] > 0)
            eventually(lambda: admin.execute(running, [database]).fetchone()[0] == 0)
        assert "Traceback" not in request.process.log
