"""When a cancel token interrupts an engine, and when it must not."""

import threading
import time

import pytest

from cloudfetch_dbapi import OperationalError
from cloudfetch_dbapi._util.cancel import CancelToken
from cloudfetch_dbapi.endpoint.engines.interrupts import Interrupter

INTERVAL = 0.001


@pytest.fixture
def interrupts():
    return threading.Semaphore(0)


@pytest.fixture
def interrupter(interrupts):
    return Interrupter(interrupts.release, INTERVAL)


def test_interrupts_repeat_and_never_reach_the_next_statement(interrupter, interrupts):
    with interrupter.interruptible(cancel := CancelToken()):
        cancel.set()
        assert all(interrupts.acquire(timeout=30) for _ in range(3))
    while interrupts.acquire(blocking=False):
        pass
    with interrupter.interruptible(CancelToken()):
        time.sleep(20 * INTERVAL)
    assert not interrupts.acquire(blocking=False)


def test_a_cancelled_statement_does_not_enter_the_engine(interrupter):
    (cancel := CancelToken()).set()
    with pytest.raises(OperationalError, match="cancelled"), interrupter.interruptible(cancel):
        pytest.fail("the block ran")


def test_a_disarmed_block_runs_to_its_end(interrupter, interrupts):
    with interrupter.interruptible(cancel := CancelToken()):
        interrupter.disarm()
        cancel.set()
        assert not interrupts.acquire(timeout=20 * INTERVAL)


def test_whoever_cancels_does_not_wait_for_a_slow_interrupt():
    started, may_end, ended = threading.Event(), threading.Event(), threading.Event()

    def interrupt():
        started.set()
        may_end.wait(30)
        ended.set()

    with Interrupter(interrupt, INTERVAL).interruptible(cancel := CancelToken()):
        cancel.set()
        assert started.wait(30)
        cancel.set()
        assert not ended.is_set()
        may_end.set()
