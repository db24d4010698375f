"""`cloudfetch check`."""

import json
import re

import pyarrow as pa
import pytest

from cloudfetch_dbapi import OperationalError, backends, kit
from tests.backends.statement_api.warehouse import ROUTES, Warehouse, json_reply
from tests.support import flight_servers
from tests.support.cli import run, succeed
from tests.support.data import plain_duckdb
from tests.support.databricks import HTTP_PATH, standard_only
from tests.support.flight import FlightServer
from tests.support.proxy import Reply
from tests.support.servers import free_port, serve

ALL_OK = {"login": "ok", "small query": "ok", "large query": "ok", "parameters": "ok"}


@pytest.fixture(scope="module")
def served():
    with serve() as endpoint:
        yield endpoint


def outcomes(ran):
    return dict(re.findall(r"^(\w+(?: query)?) +(\w+) +\d+\.\d\d s  ", ran.out, re.MULTILINE))


def failed(url, *words):
    ran = run("check", "--url", url, *words)
    assert ran.code == 1
    assert ran.err.splitlines()[-1].startswith("cloudfetch: the check failed at: ")
    assert "What to do: " in ran.out and "The connection works" not in ran.out
    return ran


@pytest.mark.parametrize(
    ("query", "delivery"),
    [("", "by links"), ("?inline_threshold=200MB&chunk_size=200MB", "links were not tested")],
)
def test_it_says_how_the_large_result_came(query, delivery):
    ran = succeed("check", "--url", "cloudfetch://" + query)
    assert outcomes(ran) == ALL_OK
    assert delivery in ran.out


def test_a_missing_file_is_not_created(tmp_path):
    assert "no database file" in failed(f"cloudfetch:///{tmp_path}/typo.duckdb").out
    assert not list(tmp_path.iterdir())


def test_a_served_endpoint(served):
    assert outcomes(succeed("check", "--url", served.url)) == ALL_OK


@pytest.fixture
def warehouse():
    with Warehouse() as warehouse:
        yield warehouse


@pytest.fixture
def strict_url(served, proxy, warehouse):
    """Our endpoint behind the stand-in's refusals, so that it offers only the published API."""

    def rule(request):
        route = f"{request.method} {request.url.partition('/api/2.0/sql')[2]}"
        if not (request.is_store or ROUTES.fullmatch(route)):
            return Reply(404)
        if request.sql and (field := warehouse.bad_field(json.loads(request.body))):
            return json_reply({"message": f"{field} is not supported"}, 400)
        return standard_only(request)

    proxy.rule = rule
    return f"{served.url}?proxy={proxy.url}&http_path={HTTP_PATH}"


def test_the_published_statement_api(strict_url):
    ran = succeed("check", "--url", strict_url)
    assert outcomes(ran) == ALL_OK and "by links" in ran.out and "no session" in ran.out


def test_a_workspace_with_links_disabled(strict_url, warehouse):
    warehouse.has_links = False
    ran = failed(strict_url)
    assert outcomes(ran) == ALL_OK | {"large query": "FAILED"}
    assert "enable EXTERNAL_LINKS" in ran.out and "refuses external links" in ran.err


@pytest.mark.parametrize("query", ["", f"?http_path={HTTP_PATH}"])
def test_a_missing_or_wrong_warehouse(warehouse, query):
    warehouse.fault = lambda request: json_reply({"message": "No such warehouse."}, 404)
    ran = failed(f"cloudfetch_spark://127.0.0.1:{warehouse.server_port}{query}")
    assert "http_path" in ran.out.partition("What to do")[2]


def test_a_wrong_token(served):
    ran = failed(served.url, "--token", "hush-hush")
    assert outcomes(ran) == {"login": "FAILED"}
    assert "CLOUDFETCH_TOKEN" in ran.out and "hush" not in ran.out + ran.err


@pytest.mark.parametrize("scheme", ["cloudfetch", "cloudfetch+flight"])
def test_no_server(scheme):
    assert "the host and the port" in failed(f"{scheme}://127.0.0.1:{free_port()}").out


@pytest.mark.parametrize("url", ["token:hush@host", "cloudfetch://token:hush@127.0.0.1?tsl=1"])
def test_a_wrong_url(url):
    ran = failed(url)
    assert "Correct the URL" in ran.out and "hush" not in ran.out


def test_a_store_that_cannot_be_reached(served, proxy):
    proxy.rule = lambda request: None if "/api/" in request.url else Reply(403)
    ran = failed(f"{served.url}?proxy={proxy.url}&retry_timeout=3")
    assert outcomes(ran) == ALL_OK | {"large query": "FAILED"}
    assert "object storage" in ran.out


def test_flight():
    with FlightServer(token="t0ken") as server:
        ran = succeed("check", "--url", server.url, "--token", "t0ken")
    assert outcomes(ran) == ALL_OK and "as streams" in ran.out


@pytest.mark.servers
@pytest.mark.timeout(300)
@pytest.mark.parametrize("server", [flight_servers.sail, flight_servers.roapi])
def test_real_flight_servers_without_parameters(server):
    with server() as ports:
        ran = succeed("check", "--url", ports.url)
    assert outcomes(ran) == ALL_OK | {"parameters": "unsupported"}


@pytest.fixture
def other_backend(monkeypatch):
    """Make `cloudfetch+other://` a backend whose large results go through `change`."""

    database = plain_duckdb()

    def install(change):
        class Statement(kit.BaseStatement):
            def __init__(self, query):
                self.query = query

            def run(self):
                rows = database.sql(self.query.sql, params=self.query.parameter_sets[0] or None)
                table = rows.to_arrow_table()
                self.table = change(table) if len(table) > 1 else table
                self.schema = self.table.schema

            def parts(self, row):
                yield kit.InlinePart(batches=self.table.to_batches())

        class Backend(kit.BaseBackend):
            def statement(self, query):
                return Statement(query)

        monkeypatch.setattr(backends, "_find", lambda name: Backend)
        return "cloudfetch+other://token:hush%2F1@127.0.0.1?headers=x-key:hush-2"

    return install


@pytest.mark.parametrize(
    "change",
    [
        lambda table: table[1:],
        lambda table: pa.concat_tables([table[:-1], table[:1]]),
        lambda table: table.set_column(1, "note", pa.nulls(len(table), pa.string())),
    ],
)
def test_wrong_rows_fail_the_check(other_backend, change):
    ran = failed(other_backend(change))
    assert outcomes(ran) == ALL_OK | {"large query": "FAILED"}
    assert "Do not rely on results" in ran.out


def test_what_another_package_quotes_is_masked(other_backend):
    def refuse(table):
        raise OperationalError("hush/1 hush%2F1 hush-2\n\x1b[2J https://store/a?sig=hush-3")

    ran = failed(other_backend(refuse))
    assert "hush" not in ran.out and "\x1b" not in ran.out
