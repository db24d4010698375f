"""A check that hangs ends in time, and holds only one thread."""

import threading

import pytest

from cloudfetch_dbapi import OperationalError
from cloudfetch_dbapi.endpoint.engines.probes import Probe


def test_callers_share_a_call_that_hangs():
    probe, calls, over = Probe("no answer"), [], threading.Event()

    def hang():
        calls.append(1)
        over.wait(30)

    for _ in range(3):
        with pytest.raises(OperationalError, match=r"no answer after 0\.01 s"):
            probe.run(hang, 0.01)
    threading.Timer(0.05, over.set).start()
    probe.run(over.wait, 30)
    assert calls == [1]


def test_an_error_is_raised_and_not_remembered():
    probe = Probe("no answer")
    with pytest.raises(ZeroDivisionError):
        probe.run(lambda: 1 / 0, 30)
    probe.run(lambda: None, 30)
