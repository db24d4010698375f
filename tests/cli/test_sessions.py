"""`cloudfetch sessions`."""

import json
import os
import re
import shlex
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

import cloudfetch_dbapi as cf
from cloudfetch_dbapi import cli
from tests.support import eventually, servers
from tests.support.big import ENDLESS
from tests.support.cli import fail, succeed
from tests.support.listing import sessions
from tests.support.proxy import Reply
from tests.support.tools import released_python

OPERATOR = "operator-token-91ab"


@pytest.fixture(scope="module")
def url():
    with servers.serve_in_process(log_sql=True) as url:
        yield url


def test_it_lists_sessions_and_their_statements(url):
    assert succeed("sessions", "--url", url).out == "(0 sessions and 0 statements)\n"
    with cf.connect(url) as idle, cf.connect(url) as reader:
        cursor = reader.execute("SELECT *\nFROM range(1000000)")
        assert len(cursor.fetchall_arrow()) == 1_000_000
        lines = succeed("sessions", "--url", url).out.splitlines()
        listed = json.loads(succeed("sessions", "--url", url, "--json").out)["sessions"]
    assert lines[0].split()[:5] == ["ID", "TENANT", "STATE", "AGE", "ROWS"]
    client = rf"\S+ \(pid {os.getpid()} on .+\) from 127.0.0.1"
    assert re.fullmatch(rf"{idle.session_id} +default +idle +0:\d\d:\d\d +{client}", lines[1])
    assert re.match(rf"{reader.session_id} +default +in transaction ", lines[2])
    statement = rf"  {cursor.statement_id} +finished +\S+ +1,000,000  SELECT \* FROM range\S+"
    assert re.fullmatch(statement, lines[3])
    assert lines[4:] == ["(2 sessions and 1 statement)"]
    assert [each["session_id"] for each in listed] == [idle.session_id, reader.session_id]
    assert listed[1]["statements"][0]["rows"] == 1_000_000


def test_it_cancels_a_statement_and_ends_a_session(url):
    with closing(cf.connect(url, autocommit=True)) as connection, ThreadPoolExecutor() as pool:
        running = pool.submit(connection.execute, ENDLESS)
        [listed] = eventually(lambda: sessions(url)[connection.session_id]["statements"])
        ran = succeed("sessions", "--url", url, "--end", listed["statement_id"])
        assert ran.err == f"cancelled statement {listed['statement_id']}\n"
        assert running.exception().sqlstate == "57014"
        assert connection.execute("SELECT 1").fetchall() == [(1,)]
        ran = succeed("sessions", "--url", url, "--end", connection.session_id)
        assert ran.err == f"ended session {connection.session_id}\n"
        with pytest.raises(cf.OperationalError, match="an operator ended it"):
            connection.execute("SELECT 1")


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_a_client_s_text_stays_text(url, monkeypatch, flags):
    monkeypatch.setattr(sys, "argv", ["a\x1b[2J\nb\u202e\udc80.py"])
    with cf.connect(url) as connection:
        submitted = connection.submit(f"{ENDLESS} -- \x1b]0;\x9b\u202e")
        out = succeed("sessions", "--url", url, *flags, terminal=["stdout"]).out
        connection.cancel(statement_id=submitted)
        eventually(lambda: len(sessions(url)) == 1)
    assert submitted in out and "[2J" in out and "]0;" in out
    assert all(line.isprintable() for line in out.split("\n"))
    assert flags or len(out.splitlines()) == 5


@pytest.mark.parametrize(
    ("flags", "code", "cause"),
    [
        (["--end", "../x"], 1, "no session or open statement has the id '../x'"),
        (["--token", "wrong-token"], 1, "401"),
        (["--node", "3"], 1, "an endpoint with no --node answered in place of node 3"),
        (["--node", "65536"], 2, "from 1 to 65535"),
        (["--url", "cloudfetch://"], 1, "needs the URL of an endpoint"),
    ],
)
def test_errors_name_their_cause(url, flags, code, cause):
    assert cause in fail("sessions", "--url", url, *flags, code=code)


def test_a_tenant_that_did_not_answer_is_named(url, proxy):
    proxy.rule = lambda request: Reply(200, b'{"sessions": [], "unavailable": ["sales"]}')
    assert "left out: sales" in succeed("sessions", "--url", f"{url}?proxy={proxy.url}").err


def test_the_examples_parse():
    examples = re.findall(r"  cloudfetch (sessions.*)", succeed("sessions", "--help").out)
    assert {cli._parse(shlex.split(example)).command for example in examples} == {"sessions"}


@pytest.mark.slow
def test_it_needs_no_session_of_its_own():
    with servers.serve("--max-sessions", 1, "--operator-token", OPERATOR) as endpoint:
        for token in (servers.TOKEN, OPERATOR):
            words = ["sessions", "--url", endpoint.url, "--token", token]
            with closing(cf.connect(endpoint.url)) as connection:
                assert connection.session_id in succeed(*words).out
                succeed(*words, "--end", connection.session_id)
                assert not sessions(endpoint.url)


@pytest.mark.servers
@pytest.mark.timeout(600)
def test_an_endpoint_of_the_first_release_is_said_to_be_too_old():
    with servers.serve(python=released_python()) as endpoint:
        for flags in ([], ["--end", "a" * 32]):
            assert "too old" in fail("sessions", "--url", endpoint.url, *flags)
