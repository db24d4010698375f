"""The measurement of a link's speed, on a clock that the tests move."""

from contextlib import ExitStack, suppress

import pytest

from cloudfetch_dbapi.net.meter import LinkMeter

MB = 1_000_000


class Link:
    def __init__(self):
        self.now = 0
        self.meter = LinkMeter(lambda: self.now)

    def carry(self, sizes, seconds):
        with ExitStack() as transfers:
            for size in sizes:
                transfers.enter_context(self.meter.timing()).size = size
            self.now += seconds


@pytest.fixture
def link():
    return Link()


@pytest.mark.parametrize("streams", [1, 8])
def test_the_speed_is_that_of_all_streams_together(link, streams):
    link.carry([16 * MB // streams] * streams, 2)
    assert link.meter.speed == pytest.approx(8 * MB)


def test_idle_time_does_not_count(link):
    for _ in range(3):
        link.carry([4 * MB], 0.5)
        link.now += 60
    assert link.meter.speed == pytest.approx(8 * MB)


def test_small_and_failed_transfers_tell_nothing(link):
    for _ in range(100):
        link.carry([50_000], 0.1)
    with suppress(OSError), link.meter.timing() as transfer:
        transfer.size = 20 * MB
        raise OSError
    assert (link.meter.speed, link.meter.is_busy) == (None, False)


@pytest.mark.parametrize(("before", "after"), [(10 * MB, 1000 * MB), (1000 * MB, 10 * MB)])
def test_it_follows_a_change(link, before, after):
    for speed in [before] * 30 + [after] * 30:
        link.carry([20 * MB], 20 * MB / speed)
    assert link.meter.speed == pytest.approx(after, rel=0.05)


def test_a_slowdown_shows_before_any_transfer_ends(link):
    link.carry([20 * MB], 0.02)
    with link.meter.timing() as transfer:
        transfer.size = 20 * MB
        assert link.meter.speed == pytest.approx(1000 * MB)
        link.now += 1
        assert link.meter.speed < 40 * MB
