"""What /ready and /metrics cost, when they are hammered and when a tenant hangs."""

import asyncio

import pytest

from cloudfetch_dbapi.endpoint.http import probes
from cloudfetch_dbapi.endpoint.http.probes import Probe
from cloudfetch_dbapi.errors import OperationalError


@pytest.mark.parametrize(("reuse", "answers"), [(3600, [1, 1]), (0, [1, 2])])
def test_callers_share_one_question(reuse, answers):
    asked = []

    async def ask():
        asked.append(True)
        await asyncio.sleep(0)
        return len(asked)

    async def hammer():
        probe = Probe(ask, reuse)
        return [await asyncio.gather(*(probe.answer() for _ in range(100))) for _ in range(2)]

    assert asyncio.run(hammer()) == [[answer] * 100 for answer in answers]


def test_a_question_that_hangs_fails_and_is_not_asked_again(monkeypatch, caplog):
    monkeypatch.setattr(probes, "_DEADLINE", 0.01)
    caplog.set_level("INFO", "cloudfetch.endpoint")
    asked = []

    async def scenario():
        woken = asyncio.Event()

        async def ask():
            asked.append(True)
            return await woken.wait()

        probe = Probe(ask, 3600, check="store")
        assert [await probe.answer() for _ in range(50)] == [None] * 50
        woken.set()
        await asyncio.sleep(0)
        assert await probe.answer()

    asyncio.run(scenario())
    assert len(asked) == 1
    assert caplog.messages == [
        'event=check_failed check=store reason="there was no answer in 0.01 s"',
        "event=check_passed check=store",
    ]


@pytest.mark.parametrize("error", [OperationalError("down"), KeyError("a fault")])
def test_an_error_is_a_failed_check(error):
    async def ask():
        raise error

    assert asyncio.run(Probe(ask, 0).answer()) is None
