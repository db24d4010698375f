"""Kills, second endpoints, a failing store and the stored format."""

import json
import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import psutil
import pytest
import requests

import cloudfetch_dbapi as cf
from tests.support import eventually, servers
from tests.support.big import BIG, COMPLETE, ENDLESS

SMALL_CHUNKS = ["--inline-threshold", "0", "--chunk-size", "80kB"]
VERSION_1 = Path(__file__).with_name("result_v1")


def test_a_kept_result_survives_a_kill_and_opens_on_a_second_endpoint(tmp_path):
    flags = ["--store", tmp_path, *SMALL_CHUNKS]
    with servers.serve(*flags) as first, servers.serve(*flags) as second:
        connection = cf.connect(first.url, retry_timeout=1.5)
        statement_id = connection.cursor().execute(BIG, keep=True).statement_id
        with cf.connect(second.url) as other:
            assert other.attach(statement_id).fetchall() == COMPLETE
        first.popen.kill()
        with pytest.raises(cf.OperationalError, match="endpoint") as caught:
            connection.cursor().execute("SELECT 1")
        assert caught.value.sqlstate == "08006"
    with servers.serve(*flags, port=first.port), closing(connection):
        with pytest.raises(cf.OperationalError, match="restarted"):
            connection.commit()
        assert connection.attach(statement_id).fetchall() == COMPLETE


def test_sigterm_stops_cleanly_and_leaves_only_kept_results(tmp_path):
    flags = ["--store", tmp_path / "store", "--database", tmp_path / "a.duckdb", *SMALL_CHUNKS]
    with servers.serve(*flags) as endpoint, closing(cf.connect(endpoint.url)) as connection:
        connection.cursor().execute("CREATE TABLE t AS SELECT 'private' AS s")
        connection.commit()
        kept = connection.cursor().execute(BIG, keep=True)
        connection.cursor().execute("INSERT INTO t VALUES ('uncommitted')")
        running = connection.cursor().execute("FROM range(1000000000000)")
        endpoint.popen.terminate()
        assert endpoint.popen.wait(60) == 0
        log = endpoint.log.splitlines()[2:]
    assert [path.name for path in (tmp_path / "store/default").iterdir()] == [kept.statement_id]
    statements = [line for line in log if " event=session_" not in line]
    states = [re.search(r"statement=\S+ state=(\w+)", line)[1] for line in statements]
    assert states == ["SUCCEEDED"] * 4 + ["CANCELED"]
    assert running.statement_id in statements[-1]
    assert "private" not in "".join(log)
    with cf.connect(f"cloudfetch:///{tmp_path}/a.duckdb") as connection:
        assert connection.cursor().execute("FROM t").fetchall() == [("private",)]


@pytest.mark.skipif(not psutil.LINUX, reason="limits a running process")
def test_a_store_with_no_room_fails_that_statement_alone(tmp_path):
    with servers.serve("--store", tmp_path) as endpoint, cf.connect(endpoint.url) as connection:
        psutil.Process(endpoint.popen.pid).rlimit(psutil.RLIMIT_FSIZE, (2_000_000, 2_000_000))
        cursor = connection.cursor()
        with pytest.raises(cf.OperationalError, match="cannot write to the store"):
            cursor.execute("SELECT hash(i) FROM range(9000000) t(i)").fetchall()
        assert list(tmp_path.rglob("*.*")) == []
        assert len(cursor.execute("FROM range(200000)").fetchall()) == 200_000


def test_orphans_are_swept_and_other_files_are_not(tmp_path):
    old, fresh = (tmp_path / "default" / (digit * 32) / "000000.chunk" for digit in "01")
    foreign = [old.with_name("notes.txt"), tmp_path / "default" / "mine" / "a.chunk"]
    for path in [old, fresh, *foreign]:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        if path != fresh:
            os.utime(path, (0, 0))
    with servers.serve("--store", tmp_path):
        eventually(lambda: not old.exists())
    assert all(path.exists() for path in [fresh, *foreign])


def test_a_stored_result_opens_by_its_format_version(tmp_path):
    manifest = json.loads((VERSION_1 / "manifest.json").read_text())
    texts = [json.dumps(manifest), json.dumps(manifest | {"format_version": 2}), '{"format_ver']
    for digit, text in zip("012", texts, strict=True):
        folder = shutil.copytree(VERSION_1, tmp_path / "default" / (digit * 32))
        (folder / "manifest.json").write_text(text)
    with servers.serve("--store", tmp_path) as endpoint, cf.connect(endpoint.url) as connection:
        rows = [(i, Decimal("1.50"), UUID(int=1), "é") for i in range(100)]
        assert connection.attach("0" * 32).fetchall() == rows
        with pytest.raises(cf.NotSupportedError, match="format version 2"):
            connection.attach("1" * 32)
        with pytest.raises(cf.OperationalError, match="manifest is damaged"):
            connection.attach("2" * 32)
    assert len(list(tmp_path.rglob("manifest.json"))) == 3


def test_sigterm_logs_no_fault_for_requests_that_are_under_way():
    login = {"Authorization": f"Bearer {servers.TOKEN}"}
    with servers.serve() as endpoint, closing(cf.connect(endpoint.url)) as connection:
        statements = f"http://127.0.0.1:{endpoint.port}/api/2.0/sql/statements"
        kept = connection.cursor().execute("SELECT hash(i) FROM range(3000000) t(i)", keep=True)
        reply = requests.get(f"{statements}/{kept.statement_id}", headers=login).json()
        link = reply["result"]["external_links"][0]["external_link"]
        slow = {"statement": ENDLESS, "warehouse_id": "w", "wait_timeout": "50s"}
        with requests.get(link, stream=True), ThreadPoolExecutor() as pool:  # its body is unread
            waiting = pool.submit(requests.post, statements, json=slow, headers=login)
            assert not wait([waiting], timeout=0.5).done
            endpoint.popen.terminate()
            assert endpoint.popen.wait(60) == 0
        assert "Traceback" not in endpoint.log
        assert "ASGI" not in endpoint.log
