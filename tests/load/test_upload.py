"""Chunks on their way to the store: faults, streams, memory, cancelling and clean-up."""

import os
import signal
import threading
import time
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import cloudfetch_dbapi
from cloudfetch_dbapi import IntegrityError, OperationalError
from cloudfetch_dbapi.net import retry, transfer
from tests.support import eventually
from tests.support.proxy import RESET, STALL, Reply
from tests.support.servers import serve

ROWS = 100_000  # 13 chunks under a memory_limit of 2 MB
DATA = pa.table({"a": range(ROWS)})


def is_put(request):
    return request.method == "PUT"


def is_third(request):
    return is_put(request) and "000002.chunk" in request.url


def content(connection):
    return connection.cursor().execute("FROM t").fetchall_arrow()


def staged(folder):
    return list(Path(folder).rglob("staged-*"))


def test_data_goes_to_signed_links_and_one_statement_loads_it(remote, proxy, store):
    connection = remote()
    assert connection.load("t", DATA, "create") == ROWS
    puts = list(filter(is_put, proxy.requests))
    assert len(puts) == 13
    assert all("signature=" in put.url and "Authorization" not in put.headers for put in puts)
    assert [request.sql for request in proxy.requests if request.sql] == ["LOAD"]
    assert not staged(store)
    assert content(connection).equals(DATA)


@pytest.mark.parametrize(
    "fault",
    [
        lambda request: RESET,
        lambda request: STALL,
        lambda request: Reply(503, headers={"Retry-After": "0"}),
        lambda request: request.forward() and RESET,
    ],
    ids=["reset", "stall", "busy", "reply lost"],
)
def test_an_upload_is_tried_again(remote, proxy, fault):
    connection = remote(retry_timeout=3)
    proxy.once(is_third, fault)
    connection.load("t", DATA, "create")
    assert len(list(filter(is_third, proxy.requests))) >= 2
    assert content(connection).equals(DATA)


def test_a_refused_link_is_renewed(remote, proxy):
    connection = remote()
    proxy.once(is_third, lambda request: Reply(403))
    connection.load("t", DATA, "create")
    assert len({request.url for request in proxy.requests if is_third(request)}) == 2


@pytest.mark.parametrize("status", [400, 403])
def test_a_link_that_is_refused_before_the_body_is_read_is_renewed(remote, proxy, status):
    # One chunk that does not compress, and is too large for the sockets' buffers.
    data = pa.table({"a": [os.urandom(1000) for _ in range(7000)]})
    connection, refused = remote(memory_limit="512MB", retry_timeout=10), []

    def expire_first_link(request):
        if is_put(request) and not refused:
            refused.append(request.url)
            return Reply(status, b"<Error><Code>ExpiredToken</Code></Error>")
        return None

    proxy.early_rule = expire_first_link
    connection.load("t", data, "create")
    link_requests = [r for r in proxy.requests if "/loads/" in r.url and r.method == "POST"]
    assert len(link_requests) == 2
    assert [bool(put.body) for put in filter(is_put, proxy.requests)] == [False, True]
    assert content(connection).equals(data)


def test_an_upload_that_outlasts_retry_timeout_and_is_then_cut_is_tried_again(
    remote, proxy, monkeypatch
):
    clock = SimpleNamespace(now=0.0)
    for module in (retry, transfer):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: clock.now))

    def cut_after_an_hour(request):
        clock.now += 3600
        return RESET

    connection = remote(retry_timeout=30)
    proxy.once(is_third, cut_after_an_hour)
    connection.load("t", DATA, "create")
    assert len(list(filter(is_third, proxy.requests))) == 2
    assert content(connection).equals(DATA)


def test_a_lost_reply_to_the_statement_does_not_load_twice(remote, proxy):
    connection = remote()
    connection.cursor().execute("CREATE TABLE t (a BIGINT)")
    proxy.once(lambda request: request.sql == "LOAD", lambda request: request.forward() and RESET)
    assert connection.load("t", DATA) == ROWS
    assert content(connection).equals(DATA)


def damage(request):
    request.body = request.body[:-9] + bytes([request.body[-9] ^ 1]) + request.body[-8:]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda request: Reply(500), "HTTP 500; gave up"),
        (lambda request: Reply(200), "not in the store"),
        (damage, "checksum does not match"),
    ],
    ids=["down", "lost", "damaged"],
)
def test_a_failed_replace_keeps_the_old_table_and_no_files(remote, proxy, store, fault, message):
    connection = remote(retry_timeout=1.5)
    connection.cursor().execute("CREATE TABLE t AS SELECT 7 AS old")
    proxy.rule = lambda request: fault(request) if is_third(request) else None
    with pytest.raises(OperationalError, match=message) as caught:
        connection.load("t", DATA, "replace")
    assert "signature" not in str(caught.value)
    assert content(connection).to_pydict() == {"old": [7]}
    assert not staged(store)


def test_files_are_removed_when_the_statement_fails(remote, store):
    connection = remote()
    connection.cursor().execute("CREATE TABLE t (a BIGINT CHECK (a < 99999))")
    with pytest.raises(IntegrityError):
        connection.load("t", DATA)
    assert not staged(store)


@pytest.mark.parametrize("streams", [1, 4])
def test_max_streams_run_at_once_and_no_more(remote, proxy, streams):
    running, seen, full = set(), [], threading.Event()

    def rule(request):
        if not is_put(request):
            return None
        running.add(request.url)
        seen.append(len(running))
        if len(running) >= streams:
            time.sleep(0.01)  # for one too many to show itself
            full.set()
        if len(seen) > 2:  # the first two pass, as their speed decides how many follow
            full.wait(8)
        reply = request.forward()
        running.remove(request.url)
        return reply

    proxy.rule = rule
    remote(max_streams=streams).load("t", DATA, "create")
    assert max(seen) == streams


def test_a_slow_store_holds_the_source_back(remote, proxy):
    limit, size, made = 2_000_000, 50_000, []

    def noise():
        for _ in range(80):
            stored = sum(len(request.body) for request in list(done))
            made.append(len(made) * size - stored)
            yield pa.record_batch({"a": [os.urandom(size)]})

    def slowly(request):
        if is_put(request):
            time.sleep(0.05)
            done.append(request)

    done, proxy.rule = [], slowly
    assert remote(memory_limit=limit, max_streams=8).load("t", noise(), "create") == 80
    assert max(made) < limit * 0.6


@pytest.mark.parametrize("kind", ["pandas", "parquet"])
def test_a_large_source_is_converted_a_piece_at_a_time(remote, proxy, tmp_path, kind):
    data = pd.DataFrame({"a": pd.Series(["x" * 1000] * 40_000, dtype=object)})  # 40 MB in Arrow
    if kind == "parquet":
        pq.write_table(pa.Table.from_pandas(data), data := tmp_path / "a.parquet")
    before, used = pa.total_allocated_bytes(), []
    proxy.rule = lambda request: used.append(pa.total_allocated_bytes() - before)
    assert remote(memory_limit="16MB").load("t", data, "create") == 40_000
    assert 0 < max(used) < 16_000_000


@pytest.mark.parametrize("how", ["cancel", "close", "ctrl-c"])
def test_a_stalled_upload_can_be_stopped(remote, proxy, store, how):
    connection, threads = remote(retry_timeout=600), set(threading.enumerate())
    main = threading.get_ident()
    stop = getattr(connection, how, lambda: signal.pthread_kill(main, signal.SIGINT))
    stored = threading.Semaphore(0)

    def stall_after_two(request):
        """No chunk may be on its way to the store at the stop, as it could land after it."""
        if not is_put(request):
            return None
        if next(arrivals) < 2:
            reply = request.forward()
            stored.release()
            return reply
        if next(stalls) == 0:
            assert stored.acquire(timeout=20) and stored.acquire(timeout=20) and staged(store)
            stop()
        return STALL

    arrivals, stalls, proxy.rule = count(), count(), stall_after_two
    endless = (pa.record_batch({"a": pa.repeat(i, 8000)}) for i in count())
    with pytest.raises(KeyboardInterrupt if how == "ctrl-c" else OperationalError):
        connection.load("t", endless, "create")
    assert not [t for t in set(threading.enumerate()) - threads if "cloudfetch" in t.name]
    assert remote().cursor().execute("SHOW TABLES").fetchall() == []
    eventually(lambda: not staged(store))


@pytest.mark.slow
def test_a_chunk_that_lands_after_the_clean_up_is_refused(proxy, tmp_path):
    with serve("--store", tmp_path) as server:
        with cloudfetch_dbapi.connect(server.url, proxy=proxy.url) as connection:
            proxy.once(is_put, lambda request: connection.cancel() or STALL)
            with pytest.raises(OperationalError):
                connection.load("t", DATA, "create")
        assert next(filter(is_put, proxy.requests)).forward().status == 400
        assert not staged(tmp_path)


def test_progress_goes_to_stderr(remote, capsys):
    remote(progress=True).load("t", DATA, "create")
    captured = capsys.readouterr()
    assert "100,000 rows" in captured.err
    assert not captured.out


@pytest.mark.servers
def test_s3(bucket):
    from obstore.store import from_url

    def staged_keys():
        store = from_url(bucket.url, config=bucket.options, client_options={"allow_http": True})
        listed = store.list("default").collect()  # other tests have stores beside this tenant
        return [item["path"] for item in listed if "staged-" in item["path"]]

    def breaking():
        yield from DATA.to_batches(5000)
        eventually(staged_keys)
        raise ZeroDivisionError

    # A chunk may land after the clean-up, and then goes at the next sweep.
    with serve(*bucket.flags, "--result-life", "20s") as server:
        with cloudfetch_dbapi.connect(server.url, memory_limit="2MB") as connection:
            assert connection.load("t", DATA, "create") == ROWS
            with pytest.raises(ZeroDivisionError):
                connection.load("t", breaking(), "replace")
            assert content(connection).equals(DATA)
        eventually(lambda: not staged_keys())
