"""`cloudfetch submit`, `status`, `attach` and `cancel`, and what `--stats` and `serve` print."""

import re
import signal
from dataclasses import fields

import pyarrow.parquet as pq
import pytest

from cloudfetch_dbapi import connect
from cloudfetch_dbapi.cli.serve import _print_addresses
from cloudfetch_dbapi.contract.stats import Stats
from cloudfetch_dbapi.endpoint.http.server import ListenAddress
from tests.support import eventually
from tests.support.cli import child, fail, run, succeed
from tests.support.servers import TOKEN, serve_in_process

ENDLESS = "SELECT sum(i % 7) FROM range(1000000000000000) t(i)"


@pytest.fixture(scope="module")
def server():
    with serve_in_process() as url:
        yield ["--url", url]


def submit(server, sql):
    return succeed("submit", sql, *server).out.removesuffix("\n")


def test_a_result_is_fetched_later(server, tmp_path):
    statement_id = submit(server, "SELECT range AS i FROM range(2000)")
    succeed("attach", statement_id, "-o", tmp_path / "x.parquet", *server)
    assert pq.read_table(tmp_path / "x.parquet")["i"].to_pylist() == list(range(2000))
    ran = succeed("status", statement_id, *server)
    assert (ran.out, ran.err) == ("SUCCEEDED\n", "2,000 rows\n")


def test_a_failure_is_reported_later_with_exit_code_1(server):
    statement_id = submit(server, "FROM missing")
    assert "missing" in fail("attach", statement_id, *server)
    ran = run("status", statement_id, *server)
    assert (ran.code, ran.out) == (1, "FAILED\n") and "missing" in ran.err


def test_a_running_statement_is_cancelled(server):
    statement_id = submit(server, ENDLESS)
    assert succeed("status", statement_id, *server).out == "RUNNING\n"
    succeed("cancel", statement_id, *server)
    eventually(lambda: run("status", statement_id, *server).out == "CANCELED\n")
    assert run("status", statement_id, *server).code == 1


@pytest.mark.slow
def test_ctrl_c_in_attach_leaves_the_statement_running(server, proxy):
    statement_id = submit(server, ENDLESS)
    with child("attach", statement_id, "--url", f"{server[1]}?proxy={proxy.url}") as process:
        eventually(lambda: any("?wait=" in request.url for request in proxy.requests), 60)
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130
    assert not any(request.url.endswith("/cancel") for request in proxy.requests)
    assert succeed("status", statement_id, *server).out == "RUNNING\n"
    succeed("cancel", statement_id, *server)


@pytest.mark.parametrize("command", ["submit", "status", "attach", "cancel"])
def test_an_embedded_database_is_refused(command):
    assert "cloudfetch serve" in fail(command, "x", "--url", "cloudfetch://")


@pytest.mark.parametrize("sql", ["FROM range(400000)", "CREATE TEMP TABLE t AS SELECT 1"])
def test_stats_are_all_printed_on_stderr(server, sql):
    ran = succeed("query", sql, "--stats", *server)
    stats = dict(line.split()[:2] for line in ran.err.splitlines())
    assert stats.keys() >= {"total_seconds", *(field.name for field in fields(Stats))}
    assert 0 < float(stats["query_seconds"]) <= float(stats["total_seconds"])
    assert ran.out == succeed("query", sql, *server).out
    if ran.out:
        assert stats["delivery"] == "links" and stats["codec"] in ("none", "lz4", "zstd")


@pytest.mark.slow
def test_serve_prints_a_url_that_connects_and_has_no_token(linked_endpoint):
    url = re.search(r"Clients connect to (\S+) with their token", linked_endpoint.log)[1]
    with connect(url, token=TOKEN) as connection:
        assert connection.execute("SELECT 1").fetchall() == [(1,)]
    assert TOKEN not in linked_endpoint.log


@pytest.mark.parametrize(
    ("host", "certificate", "engine", "url"),
    [
        ("::1", None, "spark", "cloudfetch_spark://[::1]:1"),
        ("localhost", "cert.pem", "duckdb", "cloudfetch://localhost:1?tls=true"),
        ("db.test", "cert.pem", "postgresql", "cloudfetch_postgresql://db.test:1"),
        ("0.0.0.0", None, "duckdb", "cloudfetch://machine.test:1?tls=false"),
    ],
)
def test_the_url_fits_the_engine_and_the_address(
    capsys, monkeypatch, host, certificate, engine, url
):
    monkeypatch.setattr("socket.gethostname", lambda: "machine.test")
    _print_addresses(ListenAddress(host, 1, certificate), None, engine, has_token=False, port=1)
    assert capsys.readouterr().out.endswith(f"\nClients connect to {url}\n")


def test_the_url_is_the_balancers_if_there_is_one(capsys):
    _print_addresses(ListenAddress(), "https://sql.test", "duckdb", has_token=False, port=1)
    assert capsys.readouterr().out.endswith("\nClients connect to cloudfetch://sql.test:443\n")
