"""The log: what it tells on each backend, and that no logger at all is given a secret."""

import logging
import re
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pytest

import cloudfetch_dbapi
from cloudfetch_dbapi import DatabaseError, OperationalError
from tests.backends.statement_api.warehouse import EVERYTHING, TOKEN, Warehouse, json_reply
from tests.support import servers
from tests.support.flight import FlightServer, http_store
from tests.support.proxy import RESET, Reply

VALUE = "private_value"
QUERY = "SELECT range AS private_column, ?::VARCHAR AS v FROM range(30)"
BAD_CAST = "SELECT ?::VARCHAR::INTEGER AS private_column"
SECONDS = r"\d+\.\d{3} s"


class Log:
    """The records of every logger at DEBUG."""

    def __init__(self, caplog):
        caplog.set_level(logging.DEBUG)
        self._caplog = caplog

    def expect(self, logger, pattern):
        found = [r.getMessage() for r in self._caplog.records if r.name == f"cloudfetch.{logger}"]
        assert any(re.fullmatch(pattern, message) for message in found), found

    def expect_no_secret(self, *secrets):
        text = self._caplog.text + "".join(repr(r.args) for r in self._caplog.records)
        found = [s for s in ("private_", "SELECT", "signature", "sig=", *secrets) if s in text]
        assert not found


@pytest.fixture
def log(caplog):
    return Log(caplog)


def run_statements(connection, log):
    cursor = connection.cursor()
    assert len(cursor.execute(QUERY, [VALUE]).fetchall()) == 30
    with pytest.raises(DatabaseError, match=VALUE):
        cursor.execute(BAD_CAST, [VALUE])
    log.expect("login", rf"connected to \S+ in {SECONDS}")
    log.expect("statement", rf"statement \S+ \(execute\) (succeeded|is readable) after {SECONDS}.*")
    log.expect("statement", rf"statement \S+ \(execute\) failed after {SECONDS}: \w+Error.*")


def test_embedded(log):
    with cloudfetch_dbapi.connect(inline_threshold=0, autocommit=True) as connection:
        run_statements(connection, log)
        connection.load("private_table", pa.table({"private_column": [VALUE]}), "create")
    log.expect("statement", rf"statement \w{{32}} \(load\) succeeded after {SECONDS}: 1 rows")
    log.expect("statement", r".* failed after .*: DataError, SQLSTATE 22\w{3}")
    log.expect_no_secret()


def test_served_with_faults(log, proxied, proxy):
    connection = proxied(autocommit=True)
    proxy.once(lambda request: request.is_store, lambda request: Reply(403, request.url.encode()))
    run_statements(connection, log)
    log.expect("fetch", r".*renewed its link.*")

    proxy.once(lambda request: request.sql, lambda request: RESET)
    connection.cursor().execute("CREATE TEMP TABLE private_table (private_column VARCHAR)")
    log.expect("control", rf"POST /statements failed after {SECONDS}: lost the connection .*")

    proxy.once(lambda request: request.method == "PUT", lambda request: Reply(403))
    connection.load("private_table", pa.table({"private_column": [VALUE]}))
    log.expect("load", rf"chunk 0: renewed its link in {SECONDS}, because the store refused it")
    log.expect("load", rf"chunk 0: uploaded 1 rows, \d+ bytes, in {SECONDS}, with codec lz4")
    log.expect("fetch", r"statement \w{32}: codec lz4 from row 0; the link is unmeasured")
    log.expect_no_secret(f"Bearer {servers.TOKEN}", servers.TOKEN)


def test_a_timeout_is_logged_as_a_cancel(log, proxied):
    with pytest.raises(OperationalError):
        proxied(timeout=0.05).cursor().execute("SELECT sum(hash(range)) FROM range(10000000000000)")
    log.expect("statement", r".* cancelled after .*: OperationalError, SQLSTATE 57014")


def test_databricks_whose_refusals_quote_the_request(log):
    tokens = ["stale-token", TOKEN]
    with Warehouse() as warehouse:
        warehouse.allow(*EVERYTHING)
        rows = warehouse.serve_links(3)
        warehouse.fail_first("/statements$", json_reply({"message": f"{QUERY} {TOKEN}"}, 429))
        with warehouse.connect(token=lambda: tokens.pop(0)) as connection:
            assert connection.cursor().execute(QUERY, [VALUE]).fetchall() == rows
    log.expect("login", "the server refused the token.*")
    log.expect("login", rf"the token function took {SECONDS}")
    log.expect("control", rf"POST /statements failed after {SECONDS}: .* answered HTTP 429")
    log.expect("statement", rf"statement s1 \(execute\) succeeded after {SECONDS}: 30 rows")
    log.expect("statement", rf"statement s1 was released after {SECONDS}, at row 30")
    log.expect_no_secret(TOKEN, "stale-token", "key-0")


@pytest.mark.parametrize("by_links", [False, True])
def test_flight(log, by_links):
    with (
        FlightServer(token="t0ken", password="ann:passw0rd") as server,
        http_store(server) as store,
    ):
        if by_links:
            server.locations = lambda index, ticket: [] if index is None else [store.link(ticket)]
        url = server.url.replace("://", "://ann:passw0rd@")
        with cloudfetch_dbapi.connect(url, autocommit=True) as connection:
            run_statements(connection, log)
            if by_links:  # the id of a kept result then holds its links
                connection.cursor().execute(QUERY, [VALUE], keep=True)
    log.expect("login", rf"logged in with a password in {SECONDS}")
    log.expect_no_secret("t0ken", "passw0rd", "flight1.")


def test_nothing_is_printed_unless_the_program_sets_logging_up():
    program = "import cloudfetch_dbapi, logging; logging.getLogger('cloudfetch.fetch').error('x')"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True)
    assert done.stderr == b""


def test_the_docs_list_every_logger():
    package = Path(cloudfetch_dbapi.__file__).parent
    source = "".join(path.read_text(encoding="utf-8") for path in package.rglob("*.py"))
    docs = (Path(__file__).parents[2] / "docs/api.md").read_text(encoding="utf-8")
    names = set(re.findall(r'getLogger\("(cloudfetch[\w.]*)"\)', source))
    assert "cloudfetch.statement" in names
    assert {name for name in names if f"`{name}`" not in docs} == set()
