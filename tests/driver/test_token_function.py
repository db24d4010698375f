"""`token=` as a function, on our endpoint and on a backend from another package."""

import pickle
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import sqlalchemy as sa

from cloudfetch_dbapi import InterfaceError, OperationalError, backends, connect, kit
from cloudfetch_dbapi._util.tokens import TokenCache
from cloudfetch_dbapi.options import parse_options


@pytest.fixture
def served(linked_endpoint):
    """The endpoint's URL without its token, and the token."""
    options = parse_options(linked_endpoint.url, {})
    return f"cloudfetch://{options.host}:{options.port}", options.token


def test_a_refused_token_is_replaced_and_a_good_one_is_reused(served):
    url, token = served
    left = ["expired", token]
    with connect(url, token=lambda: left.pop(0)) as connection:
        assert len(connection.cursor().execute("FROM range(50000)").fetchall()) == 50000
    assert not left


def test_the_function_wins_over_the_url_and_is_called_twice_at_most(linked_endpoint):
    left = ["wrong"] * 3
    with pytest.raises(OperationalError, match="HTTP 401"):
        connect(linked_endpoint.url, token=left.pop)
    assert len(left) == 1


def test_a_partition_holds_neither_the_function_nor_its_token(served):
    url, token = served
    with connect(url, token=lambda: token) as connection:
        data = pickle.dumps(connection.cursor().execute("FROM range(50000)").partitions())
    assert token.encode() not in data
    assert sum(len(partition.read()) for partition in pickle.loads(data)) == 50000


def test_through_sqlalchemy(served):
    url, token = served
    engine = sa.create_engine(url, connect_args={"token": lambda: token})
    with engine.connect() as connection:
        assert connection.scalar(sa.text("SELECT 7")) == 7
    engine.dispose()


def test_an_embedded_database_needs_no_token():
    with connect(token=lambda: 1 / 0) as connection:
        assert connection.cursor().execute("SELECT 7").fetchall() == [(7,)]


def failing():
    raise KeyError("hush".upper())


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (failing, "raised KeyError"),
        (lambda scope: "HUSH", "raised TypeError"),
        (lambda: None, "returned NoneType, not a str"),
        (lambda: b"HUSH", "returned bytes"),
        (lambda: {"access_token": "HUSH"}, "returned dict"),
        (lambda: " ", "an empty token"),
        (lambda: "HUSH\r\nX: y", "line break"),
        (lambda: "HUSHž", "cannot carry"),
    ],
)
def test_a_function_that_gives_no_token(served, function, message):
    with pytest.raises(OperationalError, match=f"the token function .*{message}") as caught:
        connect(served[0], token=function)
    assert caught.value.sqlstate == "28000"
    assert "HUSH" not in "".join(traceback.format_exception(caught.value))


def test_a_function_and_a_service_principal_exclude_each_other(served):
    with pytest.raises(InterfaceError, match="either a token"):
        connect(served[0], token=lambda: "a", client_id="app", client_secret="b")


def test_threads_that_are_refused_together_call_the_function_once():
    calls = []

    def function():
        calls.append(None)
        time.sleep(0.01)
        return f"token-{len(calls)}"

    cache = TokenCache(function)
    refused = cache.get()
    with ThreadPoolExecutor(8) as pool:
        tokens = set(pool.map(lambda _: cache.discard(refused) or cache.get(), range(8)))
    assert tokens == {"token-2"}


def test_a_token_is_reused_for_a_minute(monkeypatch):
    cache, now = TokenCache(iter("ab").__next__), time.time()
    for later, expected in [(0, "a"), (59, "a"), (61, "b")]:
        monkeypatch.setattr(time, "time", lambda later=later: now + later)
        assert cache.get() == expected


def test_another_package_reads_text_and_can_ask_for_more(monkeypatch):
    seen = []

    class Backend(kit.BaseBackend):
        def __init__(self, options, http):
            seen.extend([options.token, options.fresh_token()])

        def statement(self, query):
            raise NotImplementedError

    monkeypatch.setattr(backends, "_find", lambda name: Backend)
    for token in [iter("ab").__next__, "c"]:
        with closing(connect("cloudfetch+other://127.0.0.1", token=token)):
            pass
    assert seen == ["a", "b", "c", "c"]
