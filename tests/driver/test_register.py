"""What only an embedded connection has: `register`, and the option `conf`."""

import subprocess
import sys
from contextlib import closing
from decimal import Decimal

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import cloudfetch_dbapi as cf
from tests.support.servers import serve_in_process

DATA = {"i": [1, 2], "s": ["a", None]}
ROWS = [(1, "a"), (2, None)]


@pytest.fixture
def connection():
    with closing(cf.connect(chunk_size="1MB", read_ahead="1MB")) as connection:
        yield connection


def rows(connection, sql="FROM frame"):
    return connection.execute(sql).fetchall()


def is_registered(connection):
    return rows(connection, "SHOW TABLES") == [("frame",)]


@pytest.mark.parametrize(
    "make",
    [pd.DataFrame, pl.DataFrame, pa.table, pa.record_batch, lambda d: pa.table(d).to_reader()],
)
def test_each_kind_of_data_can_be_read_again_and_again(connection, make):
    connection.register("frame", make(DATA))
    assert rows(connection) == rows(connection) == ROWS


def test_no_value_is_rounded(connection):
    values = [Decimal("1.5")] * 200_000 + [Decimal("1.23456")]
    connection.register("frame", pd.DataFrame({"d": values}))
    assert rows(connection, "SELECT min(d) FROM frame") == [(values[-1],)]


def test_a_later_change_of_the_frame_is_not_seen(connection):
    frame = pd.DataFrame(DATA)
    connection.register("frame", frame)
    frame.loc[0] = 9, "z"
    assert rows(connection) == ROWS


def test_only_ascii_letters_match_in_either_case(connection):
    for i, name in enumerate("Ää"):
        connection.register(name, pa.table({"i": [i]}))
    _unread = connection.execute("FROM range(10000000000)")
    assert rows(connection, 'FROM "Ä", "ä"') == [(0, 1)]


def test_a_committed_drop_lasts(connection):
    rows(connection, "SELECT 1")
    connection.register("frame", pa.table(DATA))
    connection.execute("DROP VIEW frame; COMMIT")
    assert not is_registered(connection)


def test_an_empty_frame_and_an_odd_name(connection):
    connection.register('a "b".c', pa.table(DATA).slice(0, 0))
    assert rows(connection, 'SELECT i, s FROM "a ""b"".c"') == []


def test_replacing_and_unregistering_outlast_a_rollback(connection):
    connection.register("frame", pa.table({"old": [0]}))
    rows(connection)
    connection.register("Frame", pa.table(DATA))
    connection.rollback()
    assert rows(connection) == ROWS
    connection.unregister("frame")
    connection.rollback()
    assert rows(connection, "SHOW TABLES") == []
    connection.unregister("frame")


def test_unregister_leaves_other_objects_alone(connection):
    connection.execute("CREATE TEMP VIEW frame AS SELECT 1")
    connection.unregister("frame")
    assert is_registered(connection)


def test_another_connection_does_not_see_it():
    with cf.connect("cloudfetch:///:memory:x") as one, cf.connect("cloudfetch:///:memory:x") as two:
        one.register("frame", pa.table(DATA))
        assert is_registered(one)
        assert not is_registered(two)


def test_an_unread_result_keeps_its_data_and_holds_nothing_up(connection):
    connection.register("frame", pa.table({"i": [7]}))
    endless = "SELECT (FROM frame) FROM range(10000000000)"
    first = connection.execute(endless)
    connection.rollback()
    second = connection.execute(endless)
    connection.register("frame", pa.table(DATA))
    connection.rollback()
    assert rows(connection) == ROWS
    connection.execute("DROP VIEW frame; COMMIT")
    _third = connection.execute("FROM range(10000000000)")
    assert not is_registered(connection)
    assert set(first.fetchmany(500_000)) == set(second.fetchmany(500_000)) == {(7,)}


@pytest.mark.parametrize(
    ("name", "data"),
    [("x", None), ("x", "a.csv"), ("x", pd.Series([1])), ("", pa.table(DATA)), (1, pa.table(DATA))],
)
def test_bad_arguments(connection, name, data):
    with pytest.raises(cf.ProgrammingError):
        connection.register(name, data)


def test_a_served_connection_refuses():
    refusal = pytest.raises(cf.NotSupportedError, match="load")
    with serve_in_process() as url, cf.connect(url) as connection, refusal:
        connection.register("frame", pa.table(DATA))


class TestConf:
    SQL = "SELECT current_setting('threads'), current_setting('TimeZone')"

    def test_as_a_mapping_and_in_the_url(self):
        url = "cloudfetch:///:memory:conf"
        with (
            cf.connect(url, conf={"threads": 3, "TimeZone": "Asia/Tokyo"}) as first,
            cf.connect(f"{url}?conf=TimeZone=Asia/Tokyo,threads=3") as second,
            cf.connect(url) as third,
        ):
            for connection in first, second, third:
                assert rows(connection, self.SQL) == [(3, "Asia/Tokyo")]
            with pytest.raises(cf.InterfaceError, match="already open with another conf"):
                cf.connect(url, conf={"threads": 1})

    @pytest.mark.parametrize("name", ["no_such_setting", "arrow_large_buffer_size"])
    def test_a_setting_that_cannot_apply_is_an_error(self, name):
        with pytest.raises(cf.Error, match=name):
            cf.connect(conf={name: True})

    def test_a_locked_configuration(self):
        with cf.connect(conf={"lock_configuration": True}) as connection:
            _unread = connection.execute("FROM range(10000000000)")
            assert rows(connection, "SELECT 1") == [(1,)]


@pytest.mark.slow
def test_under_gevent():
    pytest.importorskip("gevent")
    program = """if True:
        from gevent import monkey; monkey.patch_all()
        import cloudfetch_dbapi as cf
        with cf.connect() as first, cf.connect() as second:
            unread = second.execute("FROM range(10000000000)")
            print(second.execute("SELECT 1").fetchall(), unread.fetchone())
            first.execute("FROM range(1000000)").partitions()
            try:
                second.execute("FROM range(1000000)").partitions()
            except cf.OperationalError as error:
                print("gevent" in str(error))
    """
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "[(1,)] (0,)\nTrue\n"), done.stderr
