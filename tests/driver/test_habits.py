"""What people bring from other drivers: `execute` on a connection, row factories and more."""

import gc
import subprocess
import sys
import time
import warnings
from datetime import date
from decimal import Decimal

import pytest

import cloudfetch_dbapi as cf
from cloudfetch_dbapi import rows
from cloudfetch_dbapi.contract.parts import InlinePart
from cloudfetch_dbapi.convert.rows.python import PythonBuilder
from cloudfetch_dbapi.fetch import result
from cloudfetch_dbapi.options import parse_options
from tests.conftest import LINKED
from tests.support import servers
from tests.support.big import BIG, COMPLETE
from tests.support.parts import Source, batch, cursor_on, stream_part

MIXED = "SELECT 1 AS a, 'x' AS b, 1.5 AS c, DATE '2024-01-02' AS d, [1, 2] AS e, NULL AS f"
VALUES = (1, "x", Decimal("1.5"), date(2024, 1, 2), [1, 2], None)


@pytest.fixture
def embedded():
    with cf.connect() as connection:
        yield connection


def test_execute_returns_a_new_cursor(connection):
    first, second = connection.execute(BIG), connection.execute("SELECT ?", [2])
    assert (second.fetchall(), first.fetchall()) == ([(2,)], COMPLETE)


@pytest.mark.slow
def test_a_cursor_that_is_dropped_leaves_no_thread_listed():
    """In a new process, as a thread's id is used again and would hide one that stayed listed."""
    script = f"""
import threading
import cloudfetch_dbapi as cf
from tests.support import eventually
with cf.connect(**{LINKED!r}) as connection:
    connection.execute({BIG!r}).fetchone()
    eventually(lambda: not connection._session.executions)
eventually(lambda: threading.active_count() == 1)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


class TestRowFactories:
    @pytest.fixture(autouse=True, params=["compiled", "python"])
    def builder(self, request, monkeypatch):
        if request.param == "python":
            monkeypatch.setattr(result, "RowBuilder", PythonBuilder)

    def test_dicts(self, embedded):
        cursor = embedded.cursor(row_factory=rows.dict_row)
        assert list(cursor.execute(MIXED).fetchone().items()) == [
            *zip("abcdef", VALUES, strict=True)
        ]
        found = [cursor.execute(BIG).fetchone(), *cursor.fetchmany(5000), next(cursor), *cursor]
        assert found == [{"i": i} for (i,) in COMPLETE]

    def test_named_tuples(self, embedded):
        cursor = embedded.cursor(row_factory=rows.namedtuple_row)
        row = cursor.execute(MIXED).fetchone()
        assert (row, row.c, row._fields) == (VALUES, Decimal("1.5"), tuple("abcdef"))
        found = cursor.execute(BIG).fetchall()
        assert found == COMPLETE and hash(found[7]) == hash((7,)) and found[7].i == 7

    def test_names_that_cannot_be_fields(self, embedded):
        sql = 'SELECT 1, count(*), 2 AS "class", 3 AS "a b", 4 AS _x, 5 AS größe, 6 AS größe'
        row = embedded.cursor(row_factory=rows.namedtuple_row).execute(sql).fetchone()
        assert row._fields == ("f1", "count_star__", "_2", "a_b", "f_x", "größe", "_6")

    def test_names_that_python_would_normalise(self, embedded):
        sql = 'SELECT 1 AS "µs", 2 AS "m²", 3 AS "ﬁ", 4 AS fi'
        row = embedded.cursor(row_factory=rows.namedtuple_row).execute(sql).fetchone()
        assert (row.µs, row.m2, row.fi, row._3) == (1, 2, 3, 4)

    def test_a_dict_loses_no_column(self, embedded):
        cursor = embedded.cursor(row_factory=rows.dict_row).execute("SELECT 1 AS a, 2 AS a")
        with pytest.raises(cf.ProgrammingError, match="several columns named 'a'"):
            cursor.fetchone()
        cursor.row_factory = rows.tuple_row
        assert cursor.fetchall() == [(1, 2)]

    def test_the_connection_gives_the_default_and_a_change_applies_at_once(self):
        with cf.connect(row_factory=rows.dict_row) as connection:
            cursor = connection.execute("FROM range(3) t(i)")
            assert cursor.fetchone() == {"i": 0}
            cursor.row_factory = lambda cursor: lambda values: -values[0]
            assert cursor.fetchall() == [-1, -2]
            assert connection.load("t", connection.execute(BIG), "create") == len(COMPLETE)
            assert connection.load("t", connection.execute(BIG)) == len(COMPLETE)

    def test_a_maker_that_raises_loses_no_row(self, embedded):
        cursor = embedded.cursor(row_factory=lambda cursor: lambda row: 1 // (row[0] - 50_000))
        with pytest.raises(ZeroDivisionError):
            cursor.execute(BIG).fetchall()
        cursor.row_factory = rows.tuple_row
        assert cursor.fetchall() == COMPLETE


def test_a_row_factory_must_be_a_function(embedded):
    with pytest.raises(cf.ProgrammingError, match="rows.dict_row, not str"):
        embedded.cursor(row_factory="dict")
    with pytest.raises(cf.ProgrammingError, match="makes each row, not NoneType"):
        embedded.cursor(row_factory=lambda cursor: None).execute("SELECT 1").fetchone()


@pytest.mark.slow
def test_mypy_knows_the_kind_of_row(tmp_path):
    (tmp_path / "use.py").write_text("""
from typing import Any
from typing_extensions import assert_type
import cloudfetch_dbapi as cf
from cloudfetch_dbapi import aio, rows

plain: cf.Connection = cf.connect("cloudfetch://", timeout=5)
assert_type(plain.execute("").fetchall(), list[tuple[Any, ...]])
assert_type(plain.cursor(row_factory=rows.dict_row).fetchone(), dict[str, Any] | None)
assert_type(next(cf.connect(row_factory=rows.dict_row).execute("")), dict[str, Any])

async def main() -> None:
    connection = await aio.connect(row_factory=rows.dict_row)
    async for row in await connection.execute(""):
        assert_type(row, dict[str, Any])
""")
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", tmp_path / "use.py"]
    checked = subprocess.run(command, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout


class TestTheCatalogAsThePath:
    def test_it_is_the_current_catalog(self):
        with servers.serve_in_process() as url:
            with cf.connect(url) as connection:
                connection.execute("ATTACH ':memory:' AS \"my sales\"")
            with cf.connect(f"{url}/my%20sales/") as connection:
                assert connection.execute("SELECT current_catalog()").fetchone() == ("my sales",)
            with pytest.raises(cf.Error, match="missing"):
                cf.connect(f"{url}/missing")

    def test_a_keyword_overrides_it(self):
        assert parse_options("cloudfetch://h/a", {"catalog": "b"}).catalog == "b"
        assert parse_options("cloudfetch://h/a?catalog=a", {}).catalog == "a"
        assert parse_options("cloudfetch://h/", {}).catalog is None

    @pytest.mark.parametrize(
        "url, message",
        [
            ("cloudfetch://h/a?catalog=b", "differ"),
            ("cloudfetch://h/a/b", "add \\?schema="),
            ("cloudfetch_spark://h/sql/1.0/warehouses/abc", "http_path="),
            ("cloudfetch://data/sales.duckdb", "three slashes"),
            ("cloudfetch://token:12/SECRET@h:8815", "percent-encode"),
        ],
    )
    def test_slips(self, url, message):
        with pytest.raises(cf.InterfaceError, match=message) as raised:
            parse_options(url, {})
        assert "SECRET" not in str(raised.value)


@pytest.mark.parametrize(
    "name, advice",
    [("host", "in the URL"), ("password", "token="), ("dbname", "path"), ("config", "conf=")],
)
def test_another_drivers_keyword_gets_advice(name, advice):
    with pytest.raises(cf.InterfaceError, match=f"unknown option '{name}'.*{advice}"):
        cf.connect(**{name: "x"})


def test_only_a_connection_that_was_never_closed_warns():
    gc.collect()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with cf.connect() as connection:
            connection.execute("SELECT 1")
        del connection
        assert not caught
        cf.connect()
    [warning] = caught
    assert (warning.category, warning.filename) == (ResourceWarning, __file__)


def test_an_exit_handler_that_came_first_can_still_commit(tmp_path):
    url = f"cloudfetch:///{tmp_path}/a.duckdb"
    script = f"""
import atexit
atexit.register(lambda: (connection.commit(), connection.close()))
import sqlalchemy
connection = sqlalchemy.create_engine({url!r}).connect()
connection.exec_driver_sql("CREATE TABLE t AS SELECT 1")
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    with cf.connect(url) as connection:
        assert connection.execute("FROM t").fetchall() == [(1,)]


class TestWhereTheTimeGoes:
    """Each pause is a lower bound on its own counter, however busy the machine is."""

    def paused(self, *items):
        yield items[0]
        time.sleep(0.3)
        yield items[1]

    def test_a_late_part_is_the_querys_time(self):
        parts = self.paused(*(InlinePart(batches=[batch(i, i + 1)]) for i in range(2)))
        with cursor_on(Source(parts)) as cursor:
            cursor.fetchall()
            assert cursor.stats.query_seconds > 0.1 and cursor.stats.network_seconds == 0

    def test_a_slow_transfer_is_the_networks_time(self):
        with cursor_on(Source([stream_part(self.paused(batch(0, 1), batch(1, 2)))])) as cursor:
            cursor.fetchall()
            assert cursor.stats.network_seconds > max(0.1, cursor.stats.query_seconds)

    @pytest.mark.parametrize("codec", ["lz4", "zstd"])
    def test_the_codec_and_the_work_on_the_client(self, linked_endpoint, codec):
        with cf.connect(linked_endpoint.url, codec=codec) as connection:
            cursor = connection.execute(BIG)
            cursor.fetchmany_arrow(50_000)
            assert (cursor.stats.codec, cursor.stats.convert_seconds) == (codec, 0)
            cursor.fetchall()
            assert cursor.stats.decode_seconds > 0 and cursor.stats.convert_seconds > 0

    def test_a_write_has_its_time_too(self, embedded):
        assert embedded.execute("CREATE TABLE t (i INT)").stats.query_seconds > 0
