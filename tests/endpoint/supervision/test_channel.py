"""Calls over the socket between a parent and its child."""

import asyncio
import socket

import pytest

from cloudfetch_dbapi import DataError, InternalError
from cloudfetch_dbapi.endpoint.supervision.channel import Answerer, Caller, ChannelClosed


def talk(handler, script):
    async def run():
        ends = Caller(), Answerer(handler)
        for end, sock in zip(ends, socket.socketpair(), strict=True):
            await end.connect(sock)
        try:
            await asyncio.wait_for(script(*ends), 20)
        finally:
            for end in ends:
                end.close()
                await end.closed.wait()

    asyncio.run(run())


def test_each_call_gets_its_own_answer_whatever_its_size_and_order():
    async def echo(data):
        await asyncio.sleep(0.01 * (len(data) % 3))
        return data

    async def script(caller, _):
        sent = [bytes([n]) * (n**5 + n) for n in range(20)]
        abandoned = asyncio.ensure_future(caller.call(b"ab"))
        await asyncio.sleep(0)
        abandoned.cancel()
        assert await asyncio.gather(*map(caller.call, sent)) == sent
        assert caller.unanswered == 0

    talk(echo, script)


def test_errors_keep_their_class_and_faults_hide_their_text():
    async def fail(is_ours):
        raise DataError("out of range", sqlstate="22003") if is_ours else KeyError("secret")

    async def script(caller, _):
        with pytest.raises(DataError, match="out of range") as caught:
            await caller.call(True)
        assert caught.value.sqlstate == "22003"
        with pytest.raises(InternalError, match="KeyError") as caught:
            await caller.call(False)
        assert "secret" not in str(caught.value)

    talk(fail, script)


def test_calls_fail_when_the_other_end_closes():
    async def script(caller, answerer):
        waiting = asyncio.ensure_future(caller.call(b"x" * 5_000_000))
        await asyncio.sleep(0)
        answerer.close()
        for call in (waiting, caller.call(0)):
            with pytest.raises(ChannelClosed):
                await call

    talk(asyncio.sleep, script)
