"""The policies, which need no socket."""

import time
from email.utils import formatdate

import pytest

from cloudfetch_dbapi.net.pace import DECODERS, Pace
from cloudfetch_dbapi.net.retry import RetryPolicy, parse_retry_after
from cloudfetch_dbapi.options import parse_options


def settled(connection_rate, link_rate, max_streams=64, decode_rate=3e9):
    pace = Pace(max_streams)
    for _ in range(500):
        pace.record_decode(decode_rate / DECODERS, 1)
        rate = min(connection_rate, link_rate / pace.streams)
        pace.record(4_000_000, 4_000_000 / rate, pace.streams)
    return pace.streams


def test_streams_are_many_where_each_connection_is_slow():
    assert settled(25e6, 2e9) >= 32
    assert settled(25e6, 2e9, max_streams=5) == 5


def test_streams_are_no_more_than_the_decoders_can_use():
    assert settled(25e6, 2e9, decode_rate=250e6) == 10


@pytest.mark.parametrize("link_rate", [10e6, 100e6, 3e9])
def test_streams_are_few_where_one_fills_the_link(link_rate):
    assert settled(link_rate, link_rate) <= 7


def test_hedged_requests_have_a_delay_and_a_budget():
    pace = Pace(8)
    for _ in range(100):
        pace.record(1_000_000, 0.1, 8)
    assert 0.2 < pace.hedge_delay(1_000_000) < 1
    assert pace.hedge_budget == 5_000_000
    pace.record_hedge(6_000_000)
    assert pace.hedge_budget < 0


def test_by_default_a_lasting_fault_is_an_error_within_30_seconds():
    policy = RetryPolicy(parse_options("cloudfetch://", {}).retry_timeout)
    delays = []
    while (delay := policy.delay(len(delays) + 1, sum(delays))) is not None:
        delays.append(delay)
    assert 25 < sum(delays) < 30
    assert delays[0] < 0.1 < 1 < delays[-1]
    assert len({policy.delay(3, 0) for _ in range(5)}) > 1


def test_retry_after_is_seconds_or_a_date():
    assert [parse_retry_after(text) for text in ("2", None, "soon", "-1")] == [2, 0, 0, 0]
    assert 50 < parse_retry_after(formatdate(time.time() + 60, usegmt=True)) <= 60
