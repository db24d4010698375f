"""How the cores are shared between children."""

import random

import pytest

from cloudfetch_dbapi.endpoint.supervision.cores import Demand, share

IDLE, QUERY, FLOOD = Demand(0, False), Demand(1, True), Demand(32, True)


@pytest.mark.parametrize(
    ("demands", "counts"),
    [
        ([FLOOD, IDLE], [8, 8]),
        ([FLOOD, QUERY], [4, 8]),
        ([FLOOD, Demand(0, True)], [4, 8]),
        ([QUERY, QUERY], [8, 8]),
        ([FLOOD, QUERY, QUERY, QUERY], [2, 8, 8, 8]),
        ([Demand(32, True, max_threads=3), IDLE], [3, 8]),
        ([Demand(1, True, max_threads=99)], [8]),
    ],
)
def test_only_a_flood_is_held_to_its_share_and_only_while_others_are_active(demands, counts):
    assert [len(cores) for cores in share(range(8), demands)] == counts


def test_floods_get_cores_of_their_own():
    first, _, second, _ = share([2, 3, 6, 7], [FLOOD, IDLE, FLOOD, IDLE])
    assert sorted([*first, *second]) == [2, 3, 6, 7]


def test_a_tenant_with_max_threads_moves_away_from_a_flood():
    for between in ([], [QUERY], [QUERY, QUERY]):
        flood, *_, bounded = share([0, 1], [FLOOD, *between, Demand(1, True, max_threads=1)])
        assert not flood & bounded


def test_every_child_gets_a_core_and_no_more_than_its_limit():
    rng = random.Random(1)
    for _ in range(500):
        cores = rng.sample(range(64), rng.randint(1, 16))
        demands = [
            Demand(running := rng.choice([0, 1, 40]), running > 0, rng.choice([None, 1, 3]))
            for _ in range(rng.randint(1, 20))
        ]
        for demand, given in zip(demands, share(cores, demands), strict=True):
            assert given <= set(cores)
            assert 1 <= len(given) <= (demand.max_threads or len(cores))
