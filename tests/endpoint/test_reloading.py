"""SIGHUP: a changed tenants file and a new certificate take effect, and sessions go on."""

import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
import trustme

import cloudfetch_dbapi as cf
from tests.support import eventually, servers

pytestmark = pytest.mark.slow


class Operator:
    """Edits the files of a running endpoint, and has it read them again."""

    def __init__(self, folder):
        self.folder, self.endpoint = folder, None
        self.writer = f"[etl]\ntoken = etl\ndatabase = {folder}/sales.duckdb\n"
        self.reader = f"[bi]\ntoken = bi\ndatabase = {folder}/sales.duckdb\nread_only = true\n"
        (folder / "tenants.ini").write_text(self.writer)
        self.issue_certificate("first")

    def issue_certificate(self, name):
        authority, self.ca_file = trustme.CA(), self.folder / f"{name}-ca.pem"
        authority.cert_pem.write_to_path(self.ca_file)
        certificate = authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem
        certificate.write_to_path(self.folder / "tls.pem")

    def reload(self, tenants, expected="reloaded"):
        (self.folder / "tenants.ini").write_text(tenants)
        before = self.endpoint.log.count(expected)
        self.endpoint.popen.send_signal(signal.SIGHUP)
        eventually(lambda: self.endpoint.log.count(expected) > before, 60)

    def login(self, token, **options):
        url = f"cloudfetch://127.0.0.1:{self.endpoint.port}?tls=true"
        return cf.connect(url, token=token, ca_file=str(self.ca_file), **options)


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    operator = Operator(folder := tmp_path_factory.mktemp("reloading"))
    flags = ["--tenants", folder / "tenants.ini", "--tls-cert", folder / "tls.pem"]
    with servers.serve(*flags, token=None) as operator.endpoint:
        yield operator


@pytest.fixture
def operator(running):
    """Each test reloads around a session whose transaction must come through whole."""
    running.issue_certificate("first")
    running.reload(running.writer)
    token = ["etl"]
    with running.login(lambda: token[0]) as connection:
        running.token = token
        connection.execute("CREATE OR REPLACE TABLE t AS SELECT 1 AS i").connection.commit()
        connection.execute("INSERT INTO t VALUES (2)")
        yield running
        connection.commit()
        assert connection.execute("FROM t ORDER BY i").fetchall() == [(1,), (2,)]


def test_a_tenant_comes_and_goes(operator):
    operator.reload(operator.writer + "[new]\ntoken = new\n")
    with operator.login("new") as new:
        assert new.execute("SELECT count(*) FROM duckdb_tables()").fetchall() == [(0,)]
    operator.reload(operator.writer)
    with pytest.raises(cf.OperationalError, match="token"):
        operator.login("new")


def test_a_read_only_token_joins_a_database_that_is_in_use(operator):
    operator.reload(operator.writer + operator.reader)
    with operator.login("bi", autocommit=True) as bi:
        assert bi.execute("FROM t").fetchall() == [(1,)]
        with pytest.raises(cf.DatabaseError, match="read-only"):
            bi.execute("DELETE FROM t")


def test_taking_a_right_away_reaches_open_sessions(operator):
    operator.reload(operator.writer + operator.reader.replace("true", "false"))
    with operator.login("bi", autocommit=True) as bi:
        bi.execute("CREATE OR REPLACE TABLE notes (i INT)")
        operator.reload(operator.writer + operator.reader)
        with pytest.raises(cf.OperationalError) as caught:
            bi.execute("DROP TABLE notes")
    assert caught.value.sqlstate == "08006"


def test_a_new_token_takes_over_the_sessions_of_the_old_one(operator):
    operator.reload(operator.writer.replace("token = etl", "token = rotated"))
    operator.token[0] = "rotated"
    with pytest.raises(cf.OperationalError, match="token"):
        operator.login("etl")


def test_a_token_is_never_refused_while_its_process_is_replaced(operator):
    other = f"[other]\ntoken = other\ndatabase = {operator.folder}/other.duckdb\n"
    operator.reload(operator.writer + other)
    with operator.login("other", autocommit=True) as earlier, ThreadPoolExecutor() as threads:
        reloading = threads.submit(operator.reload, operator.writer + other + "max_threads = 1\n")
        while not reloading.done():
            operator.login("other").close()
        reloading.result()
        with pytest.raises(cf.OperationalError, match="was stopped by the endpoint"):
            earlier.execute("SELECT 1")


def test_a_new_limit_applies_at_once(operator, three_tries):
    operator.reload(operator.writer + "max_sessions = 1\n")
    with pytest.raises(cf.OperationalError, match="limit of 1 session"):
        operator.login("etl")


def test_a_slip_in_the_file_changes_nothing(operator):
    operator.reload("[etl]\ntoken =\n", expected="kept the old tenants: tenant etl needs a token")
    operator.login("etl").close()


def test_a_tenant_that_cannot_open_leaves_the_others_alone(operator):
    broken = f"[broken]\ntoken = broken\ndatabase = {operator.folder}/absent/a.duckdb\n"
    operator.reload(operator.writer + broken, expected="tenant broken cannot be served")
    operator.login("etl").close()


def test_new_connections_get_the_new_certificate(operator):
    first = operator.ca_file
    operator.issue_certificate("second")
    operator.reload(operator.writer)
    operator.login("etl").close()
    operator.ca_file = first
    with pytest.raises(cf.OperationalError, match="certificate"):
        operator.login("etl")


def test_a_bad_certificate_does_not_keep_a_revoked_token_alive(operator):
    operator.reload(operator.writer + operator.reader)
    (operator.folder / "tls.pem").write_text("half a file")
    operator.reload(operator.writer, expected="kept the old certificate")

    def is_refused():
        try:
            operator.login("bi").close()
        except cf.OperationalError as error:
            return error.sqlstate == "28000"

    eventually(is_refused)
    operator.login("etl").close()
