"""The engine behind `cloudfetch serve` and the other commands, and beside real neighbours."""

import logging
import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from urllib.parse import urlencode

import pyarrow as pa
import pyarrow.dataset
import pytest

import cloudfetch_dbapi as driver
from cloudfetch_dbapi.kit.conformance import Conformance
from tests.driver.test_docs import run_examples_with
from tests.support import cli, eventually
from tests.support import postgresql as servers
from tests.support.postgresql import PASSWORD

pytestmark = pytest.mark.servers

LINKED = ["--inline-threshold", "0", "--chunk-size", "80kB"]


def embedded_url(source):
    return "cloudfetch_postgresql://?" + urlencode({"source": source})


def one(connection, sql, parameters=None):
    [(value,)] = connection.cursor().execute(sql, parameters).fetchall()
    return value


@pytest.fixture(scope="module")
def served(source):
    with servers.serve(source, *LINKED, "--conf", "work_mem=7MB") as endpoint:
        yield endpoint


@pytest.fixture(scope="module")
def bounced(postgresql, database):
    with servers.pgbouncer(postgresql, database, pool_size=3) as source:
        yield source


class TestConformance(Conformance):
    @pytest.fixture(params=["embedded", "served", "pgbouncer"])
    def url(self, request, source, served, bounced):
        urls = {"embedded": embedded_url(source), "pgbouncer": embedded_url(bounced)}
        return urls.get(request.param, served.url)


def test_the_operators_settings_apply(served):
    with driver.connect(served.url) as connection:
        assert one(connection, "SHOW work_mem") == "7MB"


def test_a_write_does_not_outlive_the_process_that_sent_it(source, peer, table):
    waiting = "SELECT count(*) FROM pg_locks WHERE relation = 't'::regclass AND NOT granted"
    with servers.serve(source) as endpoint, peer.transaction():
        peer.execute("LOCK t")
        with driver.connect(endpoint.url) as connection:
            connection.submit("INSERT INTO t VALUES (1)")
        eventually(lambda: one(peer, waiting) == 1)
        endpoint.popen.kill()
        eventually(lambda: one(peer, waiting) == 0)
    assert table() == []


def test_the_sources_own_check_for_a_lost_client_is_kept(connect, source):
    connection = connect(source=f"{source}?options=-cclient_connection_check_interval%3D7s")
    assert one(connection, "SHOW client_connection_check_interval") == "7s"


def test_the_wrong_scheme_names_the_right_one(served):
    with pytest.raises(driver.InterfaceError, match="cloudfetch_postgresql://"):
        driver.connect(served.url.replace("_postgresql", ""))


def test_each_tenant_has_its_own_source(postgresql, source, database, tmp_path):
    file = tmp_path / "tenants.ini"
    down = source.replace(f":{postgresql.port}/", f":{servers.servers.free_port()}/")
    sources = {"a": source, "b": postgresql.url(user="postgres"), "c": down}
    file.write_text("".join(f"[{n}]\ntoken = {n}\nsource = {url}\n" for n, url in sources.items()))
    flags = ["--engine", "postgresql", "--tenants", file]
    with servers.servers.serve(*flags, token=None, scheme="cloudfetch_postgresql") as endpoint:
        for token, expected in [("a", f"reader {database}"), ("b", "postgres postgres")]:
            with driver.connect(endpoint.url, token=token) as connection:
                assert one(connection, "SELECT user || ' ' || current_database()") == expected
        with pytest.raises(driver.OperationalError, match="cannot connect to PostgreSQL") as error:
            driver.connect(endpoint.url, token="c")
        assert endpoint.log.count("is a superuser") == 1
        assert PASSWORD not in endpoint.log + str(error.value)


def test_the_password_is_in_no_pickle_repr_or_log(connect, caplog):
    caplog.set_level(logging.DEBUG)
    connection = connect(inline_threshold=0)
    partitions = connection.cursor().execute("SELECT 1").partitions()
    assert PASSWORD.encode() not in pickle.dumps(partitions)
    assert PASSWORD not in caplog.text + repr(connection._session.options)


def test_a_wrong_password_is_reported_and_not_shown(source):
    wrong = source.replace(PASSWORD, "not-this-one")
    with pytest.raises(driver.OperationalError, match="authentication failed") as error:
        driver.connect("cloudfetch_postgresql://", source=wrong)
    assert error.value.sqlstate == "28P01"
    printed = cli.fail("serve", "--engine", "postgresql", "--source", wrong, "--port", "0")
    assert "authentication failed" in printed
    assert "not-this-one" not in printed + str(error.value)


def read_in_child(source):
    with driver.connect("cloudfetch_postgresql://", source=source) as connection:
        assert one(connection, "SELECT 1") == 1


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_connects_and_leaves_its_parents_session_alone(connection, source):
    assert one(connection, "SELECT 1") == 1
    child = multiprocessing.get_context("fork").Process(target=read_in_child, args=[source])
    child.start()
    child.join()
    assert (child.exitcode, one(connection, "SELECT 2")) == (0, 2)


def test_the_commands(served, source, peer, tmp_path):
    (tmp_path / "in.csv").write_text("id,day,note\n1,2024-01-31,a\n2,2024-02-01,\n")
    cli.succeed("load", "--url", served.url, "orders", tmp_path / "in.csv", "--mode", "create")
    cli.succeed("load", "--url", served.url, "orders", tmp_path / "in.csv")
    peer.execute("""ALTER TABLE orders ADD tags jsonb DEFAULT '{"a": 1}', ADD span int4range""")
    for url in (served.url, embedded_url(source)):
        sql = "SELECT sum(id) AS n FROM orders WHERE tags ? 'a'"
        assert cli.succeed("query", "--url", url, "--format", "csv", sql).out == "n\n6\n"
        assert "all correct" in cli.succeed("check", "--url", url).out
    months = ["--partition-by", "day", "--every", "month", "-o", tmp_path / "out"]
    cli.succeed("extract", "--url", served.url, "orders", *months)
    files = sorted((tmp_path / "out" / "orders").glob("*.parquet"))
    assert [file.stem for file in files] == ["2024-01", "2024-02"]
    assert pyarrow.dataset.dataset(files).to_table()["id"].to_pylist() == [1, 1, 2, 2]


def test_the_example_in_the_docs_runs(source, peer):
    placeholder = "postgresql://reader:SECRET@db.example.com/sales"
    names = run_examples_with("docs/postgresql.md", {placeholder: source})
    assert len(names["frame"]) == 100_000
    assert peer.execute("SELECT sum(quarter) FROM quarters").fetchone() == (13.75,)


class TestThroughPgbouncer:
    def test_statements_survive_a_change_of_server_connection(self, connect, bounced, table):
        others = [connect(source=bounced) for _ in range(3)]
        assert len({one(other, "SELECT pg_backend_pid()") for other in others}) == 3
        for other in others:
            other.rollback()
        connection, processes = connect(source=bounced, autocommit=True), set()
        for i in range(0, 60, 3):
            connection.cursor().executemany("INSERT INTO t VALUES (?)", [[i], [i + 1]])
            connection.load("t", pa.table({"i": [i + 2]}))
            processes.add(one(connection, "SELECT pg_backend_pid() WHERE ? >= 0", [i]))
        assert table() == list(range(60))
        assert len(processes) > 1

    @pytest.mark.parametrize("autocommit", [False, True])
    def test_a_schema_holds_and_reaches_no_other_client(self, connect, bounced, peer, autocommit):
        peer.execute('DROP SCHEMA IF EXISTS "A, b" CASCADE; CREATE SCHEMA "A, b"')
        mine = connect(source=bounced, schema="A, b", autocommit=autocommit)
        other = connect(source=bounced, autocommit=True)
        for number in range(6):
            mine.cursor().execute("BEGIN" if number % 2 else "").execute(
                f"CREATE TABLE t{number} ()"
            )
            assert one(mine, "SELECT current_schema()") == "A, b"
            mine.commit()
            assert one(other, "SELECT current_schema()") == "public"
        count = "SELECT count(*) FROM pg_tables WHERE schemaname = 'A, b'"
        assert peer.execute(count).fetchone() == (6,)

        mine.cursor().execute("BEGIN").execute("COMMIT AND CHAIN")
        assert one(mine, "SELECT current_schema()") == "A, b"
        with pytest.raises(driver.NotSupportedError, match="by themselves"):
            mine.cursor().execute("COMMIT; CREATE TABLE elsewhere ()")


def test_when_postgresql_restarts_statements_fail_clearly_and_the_endpoint_serves_on():
    with servers.postgresql() as server:
        name = server.new_database()
        with servers.serve(server.url(name), *LINKED, "--read-ahead", "1MB") as endpoint:
            opened = [driver.connect(endpoint.url, memory_limit="1MB") for _ in range(4)]
            idle, writing, reading, committing = opened
            idle.autocommit = committing.autocommit = True
            idle.cursor().execute("CREATE TABLE t (i int)")
            writing.cursor().execute("INSERT INTO t VALUES (1)")
            result = reading.cursor().execute("SELECT generate_series(1, 1e12::int8)")
            with ThreadPoolExecutor(1) as pool, closing(server.admin()) as admin:
                slow = "INSERT INTO t SELECT 2 FROM pg_sleep(600)"
                running = pool.submit(committing.cursor().execute, slow)
                sleeping = "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
                eventually(lambda: admin.execute(sleeping).fetchall())
                server.stop()

            with pytest.raises(driver.OperationalError, match="cannot connect to PostgreSQL"):
                driver.connect(endpoint.url)
            server.start()
            for action, sqlstate in [
                (lambda: idle.cursor().execute("INSERT INTO t VALUES (3)"), "08006"),
                (lambda: idle.cursor().execute("SELECT 1"), "08006"),
                (writing.commit, "08006"),
                (result.fetchall_arrow, "08006"),
                (running.result, "08007"),
            ]:
                with pytest.raises(driver.OperationalError, match="PostgreSQL was lost") as error:
                    action()
                assert error.value.sqlstate == sqlstate
            for connection in opened:
                connection.close()
            with driver.connect(endpoint.url) as connection:
                assert one(connection, "SELECT count(*) FROM t") == 0
            assert "Traceback" not in endpoint.log
