"""The cancel token: its reason, deadline, callbacks and children."""

import threading

import pytest

from cloudfetch_dbapi import InterfaceError, OperationalError, ProgrammingError
from cloudfetch_dbapi._util.cancel import CancelToken, cancelled_error

HOUR = 3600


def test_the_first_reason_stays_and_keeps_no_traceback():
    cancel = CancelToken()
    cancel.check()
    cancel.set(InterfaceError("closed", sqlstate="08003"))
    cancel.set()
    with pytest.raises(InterfaceError, match="closed") as caught:
        cancel.check()
    assert caught.value.sqlstate == "08003"
    assert cancel.reason.__traceback__ is None


def test_another_thread_ends_a_sleep():
    cancel = CancelToken()
    threading.Timer(0.01, cancel.set).start()
    with pytest.raises(OperationalError, match=r"was cancelled$") as caught:
        cancel.sleep(HOUR)
    assert caught.value.sqlstate == "57014"


def test_the_deadline_ends_a_sleep_and_names_the_timeout():
    with pytest.raises(OperationalError, match=r"after its timeout of 0\.01 s"):
        CancelToken(0.01).sleep(HOUR)


def test_a_callback_runs_once_unless_it_was_removed():
    cancel, calls = CancelToken(), []
    cancel.add_callback(lambda: calls.append("before"))
    with cancel.calling(lambda: calls.append("removed")):
        pass
    cancel.set()
    cancel.set()
    cancel.add_callback(lambda: calls.append("after"))
    assert calls == ["before", "after"]


def test_a_child_follows_its_parent_but_not_the_reverse():
    parent = CancelToken()
    with parent.child() as first, parent.child() as second:
        first.set()
        assert not (parent.is_set or second.is_set)
        parent.set(InterfaceError("closed"))
        assert second.reason is parent.reason


@pytest.mark.parametrize(("outer", "inner"), [(0.01, HOUR), (HOUR, 0.01), (0.01, None)])
def test_a_child_has_the_earlier_deadline(outer, inner):
    with CancelToken(outer).child(inner) as child, pytest.raises(OperationalError, match=r"0\.01"):
        child.sleep(HOUR)


@pytest.mark.parametrize(
    ("timeout", "raised", "message"),
    [
        (0, cancelled_error(), "after its timeout"),
        (HOUR, cancelled_error(), "was cancelled$"),
        (0, OperationalError("unknown", sqlstate="08007"), "unknown"),
        (0, ProgrammingError("bad SQL"), "bad SQL"),
    ],
)
def test_only_a_cancel_that_the_token_caused_is_explained(timeout, raised, message):
    with pytest.raises(type(raised), match=message), CancelToken(timeout).explaining():
        raise raised


@pytest.mark.parametrize(
    ("timeout", "sequel"), [(0, "; its timeout of 0 s had passed"), (HOUR, ""), (None, "")]
)
def test_an_unknown_outcome_stays_one_and_names_a_timeout_that_has_passed(timeout, sequel):
    with pytest.raises(OperationalError) as caught, CancelToken(timeout).explaining():
        raise OperationalError("the outcome is unknown", sqlstate="08007")
    assert (caught.value.sqlstate, str(caught.value)) == (
        "08007",
        f"the outcome is unknown{sequel}",
    )
