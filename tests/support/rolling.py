"""Restarting the nodes of a fleet one by one, while clients read from it."""

import signal
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress

import sqlalchemy as sa

import cloudfetch_dbapi

from . import eventually
from .balancers import node_of


@contextmanager
def _lost_connection_allowed(outcomes):
    """Let through no error but one which says that the connection is lost."""
    try:
        yield
    except cloudfetch_dbapi.OperationalError as error:
        assert error.sqlstate == "08006", (error.sqlstate, error)
        outcomes["lost"] += 1


@contextmanager
def _readers(url, sql, rows, count):
    """Keep clients reading, each on a new connection whenever it has lost one."""
    outcomes, stopping = Counter(), threading.Event()

    def read():
        while not stopping.is_set():
            with (
                _lost_connection_allowed(outcomes),
                closing(cloudfetch_dbapi.connect(url, autocommit=True)) as connection,
            ):
                for _ in range(3):
                    assert connection.cursor().execute(sql).fetchall() == rows
                    outcomes["exact"] += 1

    def wait_for_a_read():
        before = outcomes["exact"]
        eventually(lambda: outcomes["exact"] > before or any(r.done() for r in readers), 60)

    with ThreadPoolExecutor(count) as threads:
        readers = [threads.submit(read) for _ in range(count)]
        try:
            yield wait_for_a_read
        finally:
            stopping.set()
    for reader in readers:
        reader.result()


def _use_pool(engine, size):
    """Run a query on `size` connections of a pool, and return the nodes that answered."""
    with ExitStack() as stack:
        connections = [stack.enter_context(engine.connect()) for _ in range(size)]
        nodes = set()
        for connection in connections:
            result = connection.exec_driver_sql("SELECT 7")
            nodes.add(node_of(result.cursor.statement_id))
            assert result.all() == [(7,)]
        return nodes


def _fill_pool(engine, size, number):
    """Leave at least one connection to this node in the pool."""
    eventually(lambda: number in _use_pool(engine, size) or engine.dispose(), 60)


def restart_one_by_one(fleet, stops, sql, rows, readers=2):
    """For each node and signal of `stops`, stop the node in the middle of a read, and start it."""
    size = len(fleet.nodes)
    pinging, plain = (sa.create_engine(fleet.url, pool_pre_ping=ping) for ping in (True, False))
    with ExitStack() as stack:
        stack.callback(pinging.dispose)
        stack.callback(plain.dispose)
        wait_for_a_read = stack.enter_context(_readers(fleet.url, sql, rows, readers))
        for number, stop in stops:
            _fill_pool(pinging, size, number)
            _fill_pool(plain, size, number)
            _stop_during_a_read(fleet, number, stop, sql, rows)
            wait_for_a_read()
            assert number not in _use_pool(pinging, size)
            fleet.start_node(number)
            # With no ping, a pool learns of the loss from one error, and then replaces them all.
            with suppress(sa.exc.OperationalError):
                _use_pool(plain, size)
            _use_pool(plain, size)
        fleet.connect_to(number).close()


def _stop_during_a_read(fleet, number, stop, sql, rows):
    node = fleet.nodes[number].popen
    # With so little room to download ahead, the rest of the read needs the node.
    with closing(fleet.connect_to(number, autocommit=True, memory_limit="1MB")) as connection:
        cursor = connection.cursor().execute(sql)
        first = cursor.fetchmany(10)
        node.send_signal(stop)
        if stop == signal.SIGKILL:
            node.wait()
            with _lost_connection_allowed(Counter()):
                assert first + cursor.fetchall() == rows
        else:
            eventually(lambda: "draining" in fleet.request("GET", "/ready", number).text)
            assert first + cursor.fetchall() == rows
    assert node.wait(45) == (-stop if stop == signal.SIGKILL else 0)
