"""The API for connections in the endpoint's own process, which need no socket."""

from __future__ import annotations

import logging
import queue  # not `from queue`: gevent may replace its classes later
import re
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar
from urllib.parse import parse_qsl, unquote

import pyarrow as pa

from ..._util.cancel import SIGNAL_TICK, CancelToken
from ...errors import CONNECTION_LOST, Error
from ..request_errors import NotFound
from ..statements.results import StatementResult
from ..statements.submission import Json
from ..stores.folder import FolderStore
from ..tenancy.tenant import Tenant
from .calls import ApiCall, Reply
from .replies import ReplyBuilder
from .routes import ROUTES, Handler

logger = logging.getLogger("cloudfetch.endpoint")

T = TypeVar("T")

_MOST_IDLE = 4  # threads
_PATTERNS = [
    (method, re.compile(re.sub(r"{(\w+)}", r"(?P<\1>[^/]+)", path)), handler)
    for method, path, handler in ROUTES
]


class LocalApi:
    """The routes of one tenant, for callers in this process.

    A call runs on a thread of the endpoint, and never on the caller's. Ctrl-C can stop that one
    between any two steps, which would leave a lock held or a statement half started.
    """

    def __init__(self, tenant: Tenant) -> None:
        self._tenant = tenant
        self._replies = _LocalReplies(tenant)
        self._jobs: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._lock = threading.Lock()  # only the endpoint's threads take it
        self._idle = 0
        self._closed = False
        self._add_thread()

    def send(
        self, method: str, target: str, data: bytes | None, answer: Callable[[Reply], None]
    ) -> None:
        """Start a call, whose `target` is a path and a query. `answer` is given its reply."""
        if self._closed:
            answer(Reply.refusing(_closed()))
        else:
            self._jobs.put(lambda: answer(self._reply(method, target, data or b"")))

    def register(
        self, session_id: str, name: str, table: pa.Table | None, cancel: CancelToken
    ) -> None:
        """Give a table a name in a session, or with None take the name away."""
        outcome: queue.SimpleQueue[BaseException | None] = queue.SimpleQueue()

        def run() -> None:
            try:
                self._tenant.register(session_id, name, table, cancel).result()
                outcome.put(None)
            except BaseException as error:
                outcome.put(error)

        self._jobs.put(run)
        while not self._closed:
            with suppress(queue.Empty):
                if error := outcome.get(timeout=SIGNAL_TICK):
                    raise error
                return
        raise _closed()

    def close(self) -> None:
        """End the threads, after the calls that have been sent."""
        self._closed = True
        self._jobs.put(None)

    def _reply(self, method: str, target: str, data: bytes) -> Reply:
        path, _, query = target.partition("?")
        try:
            handler, path_params = _find_route(method, path)
            query_params = dict(parse_qsl(query)) if query else {}
            call = _LocalCall(self._tenant, path_params, query_params, data, self._replies)
            return Reply(_run(handler, call))
        except Error as error:
            return Reply.refusing(error)
        except Exception as error:
            logger.exception("%s %s met a fault in the endpoint", method, path)
            return Reply({"message": f"{type(error).__name__}: {error}"}, 500)

    def _add_thread(self) -> None:
        threading.Thread(target=self._work, name="cloudfetch-call", daemon=True).start()

    def _work(self) -> None:
        while self._run_one():
            pass

    def _run_one(self) -> bool:
        # A frame of its own, so that an idle thread holds nothing of its last call.
        with self._lock:
            if self._idle == _MOST_IDLE:
                return False
            self._idle += 1
        if (job := self._jobs.get()) is None:
            self._jobs.put(None)  # for the other threads
            return False
        with self._lock:
            self._idle -= 1
            was_last = not self._idle
        if was_last:  # this call may wait, and must not hold up the cancel that ends it
            with suppress(RuntimeError):  # no new threads once the interpreter is ending
                self._add_thread()
        job()
        return True


class _LocalCall(ApiCall):
    """A call that has a thread to itself, and so simply blocks. Its coroutines never suspend."""

    async def run_blocking(self, function: Callable[..., T], *args: object) -> T:
        return function(*args)

    async def wait_until(
        self, ready: Callable[[], bool], result: StatementResult, seconds: float
    ) -> None:
        over: queue.SimpleQueue[None] = queue.SimpleQueue()
        with result.watched_until(ready, partial(over.put, None)), suppress(queue.Empty):
            over.get(timeout=seconds)


class _LocalReplies(ReplyBuilder):
    """Replies that are never serialized. They hold Arrow objects, and paths in place of links."""

    def __init__(self, tenant: Tenant) -> None:
        store = tenant.storage.store
        assert isinstance(store, FolderStore)
        super().__init__(store, tenant.settings.link_life, "", extended=True)
        self._folder = store

    def _schema(self, schema: pa.Schema) -> pa.Schema:
        return schema

    def _attachment(self, data: pa.Buffer | bytes) -> Json:
        return {"attachment": pa.py_buffer(data)}

    def _download_urls(self, keys: Sequence[str]) -> Sequence[Path]:
        return [self._folder.path(key) for key in keys]

    def _upload_target(self, key: str, size: int) -> Json:
        return {"external_link": self._folder.path(key)}


def _closed() -> NotFound:
    return NotFound("the embedded database has been closed", sqlstate=CONNECTION_LOST)


def _find_route(method: str, path: str) -> tuple[Handler, dict[str, str]]:
    for wanted, pattern, handler in _PATTERNS:
        if method == wanted and (match := pattern.fullmatch(path)):
            return handler, {name: unquote(text) for name, text in match.groupdict().items()}
    raise NotFound("there is no such route")


def _run(handler: Handler, call: _LocalCall) -> Json:
    """Run a handler with no event loop."""
    try:
        handler(call).send(None)
    except StopIteration as returned:
        reply: Json = returned.value
        return reply
    raise RuntimeError("a handler waited for an event loop")
