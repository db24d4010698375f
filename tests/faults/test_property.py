"""Any mix of fetches, scrolls, parts, limits, faults and interrupts reads as a list would."""

import random
from contextlib import closing
from functools import partial

import pytest

import cloudfetch_dbapi as cf
from cloudfetch_dbapi.net.pace import Pace
from tests.support import eventually, interrupts, servers
from tests.support.chaos import Chaos
from tests.support.data import plain_duckdb
from tests.support.interrupts import despite_interrupts, random_lines
from tests.support.parts import (
    Store,
    count_splits,
    cursor_on,
    driver_threads,
    numbers,
    random_source,
)

# A row's width depends on the case, and with it the number of rows in a chunk.
SQL = "SELECT i, CASE WHEN i % 7 > 0 THEN repeat('é', i % ?) END FROM range(?) t(i)"


@pytest.fixture(scope="module", params=["3kB", "50kB"])
def endpoint(request):
    flags = ["--inline-threshold", "2kB", "--chunk-size", request.param, "--read-ahead", "60kB"]
    with servers.serve(*flags) as endpoint:
        yield endpoint


def tuples(table):
    return list(zip(*(column.to_pylist() for column in table.columns), strict=True))


def one_by_one(fetch_one, count):
    return [row for _ in range(count) if (row := fetch_one()) is not None]


# `run` makes a call of the driver's, and makes it again after each interrupt.
FETCHES = [
    lambda run, cursor, n: run(cursor.fetchmany, n),
    lambda run, cursor, n: tuples(run(cursor.fetchmany_arrow, n)),
    lambda run, cursor, n: one_by_one(partial(run, next, cursor, None), n),
    lambda run, cursor, n: one_by_one(partial(run, cursor.fetchone), n),
]
RESTS = [
    lambda run, cursor: run(cursor.fetchall),
    lambda run, cursor: tuples(run(cursor.fetchall_arrow)),
    lambda run, cursor: tuples(cursor.arrow_reader().read_all()),
]


def runner(seed):
    """With two seeds of three, calls are interrupted at random lines."""
    pick = random.Random(seed)
    interrupts.raised.clear()

    def run(call, *args):
        return despite_interrupts(partial(call, *args), random_lines(pick) if seed % 3 else [])

    return run


def check_against(rows, cursor, seed, can_go_back=True):
    pick, run, count, at = random.Random(-seed), runner(seed), len(rows), 0
    for _ in range(12):
        size = pick.choice([0, 1, 2, 300, 1500])
        target = pick.choice([pick.randint(-9 if can_go_back else at, count + 9)] * 5 + [10**7])
        if pick.random() < 0.6:
            assert pick.choice(FETCHES)(run, cursor, size) == rows[at : at + size]
            at = min(at + size, count)
        elif 0 <= target < count or target == at:
            if pick.random() < 0.5:
                cursor.scroll(target - at)
            else:
                run(cursor.scroll, target, "absolute")
            at = target
        else:
            with pytest.raises(IndexError):
                run(cursor.scroll, target - at)
        assert cursor.rownumber == at
    assert pick.choice(RESTS)(run, cursor) == rows[at:]
    assert cursor.rowcount == count
    assert interrupts.raised or seed % 3 == 0


def random_options(pick, small_limit="20kB"):
    return {
        "memory_limit": pick.choice([1, small_limit, "256MB"]),
        "max_streams": pick.choice([1, 3, 64]),
    }


@pytest.fixture(autouse=True)
def no_thread_is_left():
    before = driver_threads()
    yield
    eventually(lambda: driver_threads() <= before)


def hedge_at_once(monkeypatch):
    monkeypatch.setattr(Pace, "hedge_delay", lambda self, size: 0)
    monkeypatch.setattr(Pace, "hedge_budget", 10**12)


@pytest.mark.parametrize("seed", range(20))
def test_a_cursor_reads_as_a_list_does(endpoint, proxy, monkeypatch, seed):
    pick = random.Random(seed)
    width, count = pick.choice([1, 9, 40]), pick.choice([0, 1, 50, 1000, 2049, 4000])
    rows = [(i, "é" * (i % width) if i % 7 else None) for i in range(count)]
    options = random_options(pick)
    proxy.rule = Chaos(seed, share=pick.choice([0, 0.1]))
    if seed % 4 == 0:
        hedge_at_once(monkeypatch)
    with closing(cf.connect(endpoint.url, proxy=proxy.url, **options)) as connection:
        check_against(rows, connection.cursor().execute(SQL, [width, count]), seed)


@pytest.mark.parametrize("repeatable", [True, False])
@pytest.mark.parametrize("seed", range(30))
def test_streams_with_an_unknown_total_read_as_a_list_does(seed, repeatable):
    pick = random.Random(seed)
    count = pick.choice([0, 1, 50, 2049, 4000])
    with cursor_on(random_source(pick, count, repeatable), **random_options(pick)) as cursor:
        check_against(numbers(0, count), cursor, seed, can_go_back=repeatable)


@pytest.mark.parametrize("seed", range(12))
def test_split_links_of_unknown_size_among_streams_read_as_a_list_does(proxy, monkeypatch, seed):
    pick, repeatable = random.Random(seed), seed % 4 > 0
    proxy.rule = store = Store(proxy.url)
    monkeypatch.setattr(Pace, "range_size", lambda *args: 3000)
    if seed % 2:
        hedge_at_once(monkeypatch)
    source = random_source(pick, 4000, repeatable, store)
    options = random_options(pick) | {"max_streams": 64, "proxy": proxy.url}
    with cursor_on(source, **options) as cursor:
        check_against(numbers(0, 4000), cursor, seed, can_go_back=repeatable)
        assert cursor.stats.races > 0 or seed % 2 == 0
    assert count_splits(proxy) > 0


@pytest.fixture(scope="module")
def large():
    """A kept result whose chunks do not compress, and are large enough to be split into ranges."""
    sql = "SELECT hash(i) AS h FROM range(2000000) t(i) ORDER BY i"
    with servers.serve("--chunk-size", "6MB") as endpoint, cf.connect(endpoint.url) as connection:
        cursor = connection.cursor().execute(sql, keep=True)
        yield endpoint.url, cursor.statement_id, plain_duckdb().sql(sql).to_arrow_table()["h"]


@pytest.mark.parametrize("seed", range(8))
def test_split_and_hedged_chunks_read_as_a_list_does(large, proxy, monkeypatch, seed):
    url, statement_id, expected = large
    pick, run, at = random.Random(seed), runner(seed), 0
    options = random_options(pick, "20MB") | {"max_streams": 64 if seed % 2 else 3}
    proxy.rule = Chaos(seed, share=0.15)
    if seed % 2:
        hedge_at_once(monkeypatch)
    with closing(cf.connect(url, proxy=proxy.url, **options)) as connection:
        cursor = connection.attach(statement_id)
        for size in [pick.randrange(900_000), pick.randrange(900_000), len(expected)]:
            assert run(cursor.fetchmany_arrow, size)["h"].equals(expected[at : at + size])
            run(cursor.scroll, at := pick.randrange(len(expected)), "absolute")
        assert cursor.fetchone() == (expected[at].as_py(),)
    assert count_splits(proxy) > 0
    assert interrupts.raised or seed % 3 == 0
    assert cursor.stats.races > 0 or seed % 2 == 0
