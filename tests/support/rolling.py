"""Restarting the nodes of a fleet one by one, while clients read from it."""

import signal
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import cycle

import sqlalchemy as sa

import cloudfetch_dbapi

from . import eventually
from .balancers import node_of


@contextmanager
def _loss_allowed():
    """Let through no error but one which says that the connection or the result is lost."""
    try:
        yield
    except cloudfetch_dbapi.OperationalError as error:
        if error.sqlstate != "08006" and "lost when the endpoint restarted" not in str(error):
            raise


@contextmanager
def _a_reader_on_each_node(fleet, stopped, sql, rows):
    """Keep clients reading. Only the one on the node `stopped` may have to connect again."""
    reads, stopping = Counter(), threading.Event()

    def read(number, connection):
        with closing(connection), connection.cursor() as cursor:
            while not stopping.wait(0.1):
                assert cursor.execute(sql).fetchall() == rows
                reads[number] += 1

    def read_through_the_stop(number, connection):
        while not stopping.is_set():
            with _loss_allowed():
                read(number, connection or cloudfetch_dbapi.connect(fleet.url, autocommit=True))
            connection = None

    def wait_for_reads():
        before = reads.copy()
        eventually(
            lambda: len(reads - before) == len(readers) or any(r.done() for r in readers), 60
        )

    connections = {number: fleet.connect_to(number, autocommit=True) for number in fleet.nodes}
    with ThreadPoolExecutor() as threads:
        readers = [
            threads.submit(read_through_the_stop if number == stopped else read, number, connection)
            for number, connection in connections.items()
        ]
        try:
            yield wait_for_reads
        finally:
            stopping.set()
    for reader in readers:
        reader.result()


def _use_pool(engine, size, query=True):
    """Take `size` connections from a pool, run a query on each, and return their nodes."""
    with ExitStack() as stack:
        connections = [stack.enter_context(engine.connect()) for _ in range(size)]
        if query:
            assert [each.scalar(sa.text("SELECT 7")) for each in connections] == [7] * size
        return {node_of(each.connection.dbapi_connection) for each in connections}


def _fill_pool(engine, size, number):
    """Leave at least one connection to this node in the pool."""
    eventually(lambda: number in _use_pool(engine, size, query=False) or engine.dispose(), 60)


def restart_one_by_one(fleet, sql, rows):
    """Stop each node in the middle of a read, by a drain and a kill in turn, and start it again."""
    size = len(fleet.nodes)
    pinging, plain = (sa.create_engine(fleet.url, pool_pre_ping=ping) for ping in (True, False))
    for number, stop in zip(fleet.nodes, cycle([signal.SIGTERM, signal.SIGKILL])):
        _fill_pool(pinging, size, number)
        _fill_pool(plain, size, number)
        # With so little room to download ahead, the rest of its read needs the node.
        slow = fleet.connect_to(number, autocommit=True, memory_limit="1MB")
        with closing(slow), _a_reader_on_each_node(fleet, number, sql, rows) as wait_for_reads:
            _stop_during_a_read(fleet, number, stop, slow.cursor().execute(sql), rows)
            assert number not in _use_pool(pinging, size)
            fleet.start_node(number)
            wait_for_reads()
        # With no ping, a pool learns of the loss from one error, and then replaces them all.
        with suppress(sa.exc.OperationalError):
            _use_pool(plain, size)
        _use_pool(plain, size)
    pinging.dispose()
    plain.dispose()


def _stop_during_a_read(fleet, number, stop, cursor, rows):
    node, first = fleet.nodes[number].popen, cursor.fetchmany(10)
    node.send_signal(stop)
    if stop == signal.SIGKILL:
        node.wait()
        with _loss_allowed():
            assert first + cursor.fetchall() == rows
    else:
        eventually(lambda: "draining" in fleet.request("GET", "/ready", number).text)
        assert first + cursor.fetchall() == rows
        cursor.close()
        assert node.wait(45) == 0  # well before its drain time is up
