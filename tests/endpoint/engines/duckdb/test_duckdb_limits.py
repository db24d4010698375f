"""The limits on DuckDB's memory, threads and spill files, and on the nesting of a result."""

import subprocess
import sys

import pytest

import cloudfetch_dbapi as driver
from tests.endpoint.engines.duckdb.sessions import Session

SETTINGS = """SELECT current_setting('memory_limit'), current_setting('threads'),
    current_setting('max_temp_directory_size')"""
LIMITS = {"max_memory": 200_000_000 + 2**31, "max_threads": 1, "max_spill": 2**30}


def test_the_limits_become_settings_unless_the_operator_has_given_those(open_engine):
    assert Session(open_engine(**LIMITS))(SETTINGS) == [("1.0 GiB", 1, "1.0 GiB")]
    own = {"Max_Memory": "3GiB", "worker_threads": "3", "max_temp_directory_size": "5GiB"}
    assert Session(open_engine(settings=own, **LIMITS))(SETTINGS) == [("3.0 GiB", 3, "5.0 GiB")]


@pytest.mark.parametrize(
    ("rest", "share"), [(1, "61.0 MiB"), (2**30, "512.0 MiB"), (30 * 2**30, "22.0 GiB")]
)
def test_duckdb_gets_a_larger_part_of_a_larger_limit(open_engine, rest, share):
    assert Session(open_engine(max_memory=200_000_000 + rest))(SETTINGS)[0][0] == share


def test_too_much_spill_names_the_limit_and_the_session_goes_on(open_engine):
    run = Session(open_engine(settings={"memory_limit": "20MB"}, max_threads=1, max_spill=2**20))
    sql = "CREATE TABLE big AS SELECT hash(range) FROM range(5000000)"
    assert run.sqlstate(sql, match="limit of 1.0 MiB.*--max-spill") == "53200"
    assert run("SHOW TABLES") == []


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no lock on a folder")
def test_the_spill_folder_of_a_killed_process_is_swept(open_engine, tmp_path):
    program = f"""
import os
from cloudfetch_dbapi.endpoint.engines.duckdb import DuckDBEngine
engine = DuckDBEngine(allowed_folders=[], settings={{"temp_directory": {str(tmp_path)!r}}})
os.kill(os.getpid(), 9)"""
    subprocess.run([sys.executable, "-c", program], check=False)
    (left,) = tmp_path.iterdir()
    open_engine(settings={"temp_directory": str(tmp_path)})
    assert not left.exists()


@pytest.mark.parametrize(
    ("wrapper", "most"), [("{}[]", 62), ("STRUCT(a {})", 62), ("MAP(INT, {})", 31)]
)
def test_the_deepest_result_arrives_and_a_deeper_one_names_the_limit(wrapper, most):
    def query(levels):
        kind = "INT"
        for _ in range(levels):
            kind = wrapper.format(kind)
        return f"SELECT NULL::{kind} AS deep"

    with driver.connect("cloudfetch://") as connection:
        cursor = connection.cursor()
        assert cursor.execute(query(most)).fetchall() == [(None,)]
        for levels in (most + 1, 100):
            with pytest.raises(driver.OperationalError, match=r"'deep'.*limit of 62") as caught:
                cursor.execute(query(levels))
            assert caught.value.sqlstate == "54000"
