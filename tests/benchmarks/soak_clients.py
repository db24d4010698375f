"""The client processes of the soak test: ordinary ones, one that times, and those that do harm.

Each writes what it does to a journal at once, so that its record survives a SIGKILL.
"""

import itertools
import json
import os
import random
import threading
import time
import traceback
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

import cloudfetch_dbapi as cf
from tests.support.big import ENDLESS

NOISY, QUIET = "noisy", ("north", "south", "west")
TENANTS = (NOISY, *QUIET)
PARTS = 3  # the rows that each transaction writes
RUNAWAYS = 32

SQL = "SELECT i, i * 2654435761 AS k, i::VARCHAR AS s FROM range(?, ?) t(i)"
MOST_ROWS = 200_000
NESTED = "[" * 100_000 + "]" * 100_000


@dataclass(frozen=True)
class Plan:
    """What all processes agree on. The run is in cycles, and each one's second half is a flood."""

    port: int
    journals: Path
    start: float
    seconds: float
    pause: float

    @property
    def cycle(self):
        return min(60, self.seconds / 2)

    @property
    def is_over(self):
        return time.time() >= self.start + self.seconds

    def flood_left(self):
        """Return the seconds that remain of the present flood, or 0."""
        left = self.cycle - (time.time() - self.start) % self.cycle
        return left if left < self.cycle / 2 and not self.is_over else 0

    def connect(self, tenant, **options):
        url = f"cloudfetch://127.0.0.1:{self.port}"
        return closing(cf.connect(url, token=f"{tenant}-secret", **options))

    def note(self, kind, tenant, **fields):
        with open(self.journals / str(os.getpid()), "a") as journal:
            journal.write(json.dumps({"kind": kind, "tenant": tenant, **fields}) + "\n")

    @contextmanager
    def noting_errors(self, tenant):
        """Note the driver's errors, and apart from them anything else, such as a wrong row."""
        try:
            yield
        except cf.Error as error:
            self.note("error", tenant, sqlstate=error.sqlstate, text=str(error)[:300])
            time.sleep(0.2)
        except Exception:
            self.note("wrong", tenant, text=traceback.format_exc()[-2000:])


def on_threads(jobs):
    threads = [threading.Thread(target=job, args=arguments) for job, *arguments in jobs]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def ordinary_clients(plan, tenant, names):
    os.nice(10)  # or so many processes would starve the store's proxy, and wait for it all the time
    on_threads((ordinary_client, plan, tenant, name) for name in names)


def ordinary_client(plan, tenant, name):
    """Read and write with pauses, often in the middle, so that a kill finds something open."""
    pick, numbers = random.Random(name), itertools.count()

    def pause():
        time.sleep(pick.uniform(0, plan.pause))

    while not plan.is_over:
        with plan.noting_errors(tenant), plan.connect(tenant) as connection:
            session = connection.session_id
            for _ in range(20):
                pause()
                if plan.is_over:
                    break
                with plan.noting_errors(tenant):
                    if pick.random() < 0.5:
                        plan.note("read", tenant, rows=read(connection, pick, pause))
                    else:
                        write(plan, tenant, connection, [name, next(numbers)], pick, pause)
                connection.rollback()
                if connection.session_id != session:
                    plan.note("session lost", tenant)
                    break


def read(connection, pick, pause):
    """Read a random range of rows, check each, and return how many there were."""
    first, count = pick.randrange(10**9), int(MOST_ROWS * pick.random() ** 3)
    with connection.cursor() as cursor:
        head = cursor.execute(SQL, [first, first + count]).fetchmany(pick.randrange(1, 500))
        assert head == [(i, i * 2654435761, str(i)) for i in range(first, first + len(head))]
        pause()
        i = pc.add(pc.cumulative_sum(pa.repeat(1, count - len(head))), first + len(head) - 1)
        expected = pa.table({"i": i, "k": pc.multiply(i, 2654435761), "s": i.cast(pa.string())})
        assert cursor.fetchall_arrow().equals(expected)
        assert cursor.rowcount == count
    return count


def write(plan, tenant, connection, key, pick, pause):
    """Write a transaction's rows in two steps, and commit nine times in ten."""
    connection.execute("INSERT INTO ledger VALUES (?, ?, 0)", key).close()
    pause()
    rows = [{"client": key[0], "number": key[1], "part": part} for part in range(1, PARTS)]
    if pick.random() < 0.3:
        connection.load("ledger", pa.Table.from_pylist(rows), mode="append")
    else:
        sql = "INSERT INTO ledger SELECT ?, ?, i FROM range(1, ?) t(i)"
        connection.execute(sql, [*key, PARTS]).close()
    if pick.random() < 0.9:
        plan.note("committing", tenant, key=key)
        connection.commit()
        plan.note("committed", tenant, key=key)


def timers(plan):
    on_threads((time_small_queries, plan, tenant) for tenant in QUIET)


def time_small_queries(plan, tenant):
    """Time `SELECT 1` ten times a second, in one session that has to last for the whole run."""
    with plan.noting_errors(tenant), plan.connect(tenant, autocommit=True) as connection:
        connection.execute("CREATE TEMPORARY TABLE mine AS SELECT 1").close()
        while not plan.is_over:
            time.sleep(0.1)
            in_flood, began = plan.flood_left(), time.perf_counter()
            assert connection.execute("SELECT 1").fetchall() == [(1,)]
            seconds = time.perf_counter() - began
            plan.note("timed", tenant, seconds=seconds, flood=bool(in_flood or plan.flood_left()))
        assert connection.execute("FROM mine").fetchall() == [(1,)]
        plan.note("timed to the end", tenant)


def vandals(plan):
    """Flood the noisy tenant with runaway queries and with requests, and crash it in each flood."""
    floods = [*[run_away] * RUNAWAYS, *[hammer] * 4, commit_on]
    on_threads([(crash, plan), *((in_floods, plan, job) for job in floods)])


def in_floods(plan, job):
    while not plan.is_over:
        time.sleep(0.05)
        if left := plan.flood_left():
            with (
                plan.noting_errors(NOISY),  # a flood of refused statements would do no harm
                suppress(cf.OperationalError),
                plan.connect(NOISY, autocommit=True, timeout=left) as client,
            ):
                job(plan, client)


def run_away(plan, connection):
    plan.note("runaway", NOISY)
    connection.execute(ENDLESS).fetchall()


def hammer(plan, connection):
    while plan.flood_left():
        assert connection.execute("SELECT 1").fetchall() == [(1,)]


def commit_on(plan, connection):
    """Commit with no pause, so that the crash comes right after a commit or in the midst of one."""
    name, pick = -time.time_ns(), random.Random(1)
    connection.autocommit = False
    for number in itertools.takewhile(lambda _: plan.flood_left(), itertools.count()):
        write(plan, NOISY, connection, [name, number], pick, lambda: None)
        connection.rollback()


def crash(plan):
    for cycle in range(int(plan.seconds / plan.cycle)):
        time.sleep(max(0, plan.start + (cycle + 0.8) * plan.cycle - time.time()))
        with plan.noting_errors(NOISY), plan.connect(NOISY, autocommit=True) as connection:
            connection.execute("SELECT ?::JSON::VARIANT", [NESTED]).fetchall()
