"""Hosts, through which the HTTP server reaches a tenant in this process or in another."""

from __future__ import annotations

import asyncio
import hashlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

from ..._util.workers import Workers
from ...errors import Error
from ..statements.results import StatementResult
from ..tenancy.tenant import Tenant
from . import routes
from .calls import ApiCall, Reply
from .replies import ReplyBuilder, is_large, to_bytes

T = TypeVar("T")

_THREADS = 40  # of one tenant, for the parts of its calls that block


@dataclass(frozen=True)
class ApiRequest:
    """A call of the API as plain data, which can be sent to another process."""

    handler: str  # a key of `routes.HANDLERS`
    path_params: Mapping[str, Any] = field(default_factory=dict)
    query_params: Mapping[str, str] = field(default_factory=dict)
    data: bytes | bytearray = b""  # the body, as JSON
    base_url: str = ""  # for the links that the endpoint serves itself
    extended: bool = False  # the client has announced our extensions
    authorization: bytes = field(default=b"", repr=False)  # the header, if it holds a grant
    address: str = ""  # the client's


@dataclass(frozen=True)
class EncodedReply:
    """A reply whose body is ready to be sent."""

    body: bytes
    status: int = 200
    retry_after: str | None = None

    @classmethod
    def of(cls, reply: Reply) -> EncodedReply:
        return cls(to_bytes(reply.body), reply.status, reply.retry_after)


@dataclass(frozen=True)
class ProcessReport:
    """The state of the child process that a tenant runs in."""

    is_up: bool
    restarts: int
    last_cause: str | None  # of the latest restart
    memory: int  # resident bytes
    max_memory: int | None
    cpu_seconds: float


class TenantHost(Protocol):
    """The place where one tenant's calls are answered."""

    name: str

    async def call(self, request: ApiRequest) -> EncodedReply:
        """Answer a call. An error is a reply too."""

    def process(self) -> ProcessReport | None:
        """Describe the tenant's process, unless that is this one. This never blocks."""


class InProcessHost:
    """The host of a tenant in this process. Its handlers run on the caller's event loop."""

    def __init__(self, tenant: Tenant) -> None:
        self.name, self._tenant = tenant.name, tenant
        self._threads = Workers("call", _THREADS)

    async def call(self, request: ApiRequest) -> EncodedReply:
        tenant, settings = self._tenant, self._tenant.settings
        replies = ReplyBuilder(
            tenant.storage.store,
            settings.link_life,
            request.base_url,
            request.extended,
            settings.node,
        )
        call = _LoopCall(
            tenant,
            request.path_params,
            request.query_params,
            request.data,
            replies,
            request.authorization,
            request.address,
        )
        call.threads = self._threads
        try:
            reply = Reply(await routes.HANDLERS[request.handler](call))
            if is_large(reply.body):
                return await call.run_blocking(EncodedReply.of, reply)
            return EncodedReply.of(reply)
        except Error as error:
            return EncodedReply.of(Reply.refusing(error))

    def process(self) -> None:
        return None

    def close(self) -> None:
        self._threads.close()


class _LoopCall(ApiCall):
    """A call that is handled on an event loop. A wait holds no thread, so it scales."""

    threads: Workers

    async def run_blocking(self, function: Callable[..., T], *args: object) -> T:
        return await asyncio.wrap_future(self.threads.submit(function, *args))

    async def wait_until(
        self, ready: Callable[[], bool], result: StatementResult, seconds: float
    ) -> None:
        loop = asyncio.get_running_loop()
        over = asyncio.Event()

        def wake() -> None:
            with suppress(RuntimeError):  # the server has stopped
                loop.call_soon_threadsafe(over.set)

        timer = loop.call_later(seconds, over.set)
        try:
            with result.watched_until(ready, wake):
                await over.wait()
        finally:
            timer.cancel()


class Directory:
    """The hosts of an endpoint's tenants, by token and by name.

    Another thread may `replace` them at any time. A token is looked up by its digest, so the time
    that a lookup takes tells nothing of the token.
    """

    def __init__(self, operator_token: str | None = None) -> None:
        self.is_draining = False
        self._operator = operator_token and _key(operator_token)
        self._by_token: dict[bytes | None, TenantHost] = {}

    def replace(self, hosts: Mapping[str | None, TenantHost]) -> None:
        """Serve these hosts, by their tokens. One whose token is None needs none."""
        self._by_token = {_key(token) if token else None: host for token, host in hosts.items()}

    @property
    def hosts(self) -> Sequence[TenantHost]:
        return list(self._by_token.values())

    @property
    def without_token(self) -> TenantHost | None:
        """The host of an endpoint that has no token, and so serves only this machine."""
        return self._by_token.get(None)

    def by_token(self, authorization: bytes) -> TenantHost | None:
        """Find the tenant whose token is in an `Authorization` header."""
        return self._by_token.get(hashlib.sha256(authorization).digest())

    def by_name(self, name: str) -> TenantHost | None:
        return next((host for host in self.hosts if host.name == name), None)

    def is_operator(self, authorization: bytes) -> bool:
        return hashlib.sha256(authorization).digest() == self._operator


def _key(token: str) -> bytes:
    return hashlib.sha256(f"Bearer {token}".encode()).digest()
