"""A gRPC channel to each location, and the rule for which of them get the login."""

from __future__ import annotations

import base64
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any, TypeVar
from urllib.parse import urlsplit

import pyarrow as pa
from pyarrow import flight

from ..._util.log import login_logger
from ..._util.tokens import TokenCache
from ...errors import NOT_AUTHORIZED, InterfaceError, OperationalError
from ...net import tls
from ...net.retry import RetryPolicy
from ...net.routes import Origin
from ...options import DEFAULT_PORT, Options, is_loopback
from .failures import translated

T = TypeVar("T")

_PLAIN, _TLS = "grpc+tcp", "grpc+tls"
_GRPC_SCHEMES = {"grpc": _PLAIN, _PLAIN: _PLAIN, _TLS: _TLS}
_KEEPALIVE_MS = 330_000  # gRPC servers hang up on a client that pings within five minutes
_LEAST_WINDOW = 2**20

_first_process: list[int] = []  # the one that started gRPC's threads


class Channels:
    """A connection's gRPC clients, one for each location, and the login that they send."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self.policy = RetryPolicy(options.retry_timeout)
        port = options.port or DEFAULT_PORT
        self.home = Origin(_TLS if options.uses_tls else _PLAIN, str(options.host), port)
        self._authorization: str | None = None  # the header, unless a function gives tokens
        self._tokens = TokenCache(options.token_function) if options.token_function else None
        self._recent_tokens: deque[str] = deque(maxlen=8)  # to keep them out of messages
        self._window = min(max(options.memory_limit // 32, _LEAST_WINDOW), 2**28)
        self._lock = threading.Lock()
        self._clients: dict[Origin, flight.FlightClient] = {}

    @property
    def has_login(self) -> bool:
        """Whether calls carry a login or any header of the user's."""
        return bool(self._authorization or self._tokens or self.options.headers)

    def log_in(self) -> None:
        """Set up the login. With a user name, the secret is a password to trade for a token."""
        user, secret = self.options.user, self.options.token
        if user in (None, "token"):
            self._authorization = f"Bearer {secret}" if secret else None
            return
        began = time.monotonic()
        _, header = self.call(
            self.home,
            lambda client, call: client.authenticate_basic_token(user, secret or "", call),
            self.policy.timeout,
        )
        self._authorization = header.decode() or None
        login_logger.info("logged in with a password in %.3f s", time.monotonic() - began)

    def address(self, uri: str) -> Origin | None:
        """Return where a location is, or None if it is not a gRPC server."""
        try:
            parts = urlsplit(uri)
            if not uri or parts.scheme == "arrow-flight-reuse-connection":
                return self.home
            if parts.scheme in _GRPC_SCHEMES and parts.hostname and parts.port:
                return Origin(_GRPC_SCHEMES[parts.scheme], parts.hostname, parts.port)
        except ValueError:
            pass
        return None

    def trusts(self, address: Origin | None) -> bool:
        """Return whether a location may get the login: the user's server, or an allowed one."""
        if address is None or self.is_downgrade(address):
            return False
        return (address.host, address.port) == (self.home.host, self.home.port) or any(
            fnmatchcase(address.host, host) and port in (None, address.port)
            for host, port in self.options.allowed_locations
        )

    def is_downgrade(self, address: Origin) -> bool:
        """Return whether following a location would give up TLS without the user's consent."""
        return self.home.uses_tls and not address.uses_tls and not self.options.allow_http_links

    def headers(self) -> dict[str, str]:
        """Return the login and the user's own headers, which only a trusted location may get."""
        login = self._authorization
        if self._tokens:
            if (token := self._tokens.get()) not in list(self._recent_tokens)[-1:]:
                self._recent_tokens.append(token)
            login = f"Bearer {token}"
        return dict(self.options.headers) | ({"authorization": login} if login else {})

    def renew_token(self) -> None:
        """Get a new token now, if a function gives them, for a call that has only one try."""
        if self._tokens:
            self._tokens.discard(self._recent_tokens[-1])
            self.headers()

    def with_headers(self, address: Origin, job: Callable[[dict[str, str]], T]) -> T:
        """Run `job` with the headers for `address`, and once more if its token is refused.

        A server checks the login before it acts, so even a write can be sent again.
        """
        headers = self.headers() if self.trusts(address) else {}
        try:
            with self.translating(address):
                return job(headers)
        except OperationalError as error:
            if not (self._tokens and headers and error.sqlstate == NOT_AUTHORIZED):
                raise
            self._tokens.discard(headers["authorization"].removeprefix("Bearer "))
        login_logger.info("the server refused the token; trying once more with a new one")
        with self.translating(address):
            return job(self.headers())

    def call(
        self,
        address: Origin,
        job: Callable[[flight.FlightClient, flight.FlightCallOptions], T],
        timeout: float | None = None,
    ) -> T:
        """Run `job` with a client and the options for a call on it, and translate its errors."""
        if self.is_downgrade(address):
            raise OperationalError(
                f"the server uses TLS but gave the unencrypted location {address}; "
                "set allow_http_links=true to follow it"
            )

        def attempt(headers: dict[str, str]) -> T:
            return job(self._client(address), _call_options(headers, timeout))

        return self.with_headers(address, attempt)

    def check_login(self, headers: dict[str, str]) -> None:
        """Raise Flight's own error if the server refuses the login in `headers`."""
        try:
            self._client(self.home).list_actions(_call_options(headers, self.policy.stall))
        except flight.FlightUnauthenticatedError:
            raise
        except (pa.ArrowException, flight.FlightError):
            pass  # many servers do not list their actions

    def translating(self, address: Origin) -> AbstractContextManager[None]:
        """Return a context manager that turns the errors of a call into PEP 249 errors."""
        peer = f"the server at {address}"
        if self.has_login and not self.trusts(address):
            peer += ", which gets no login unless it is in allowed_locations,"
        return translated(peer, self._secrets())

    def act(self, action: tuple[str, bytes]) -> bytes:
        """Run an action on the server that the user named, and return its reply."""

        def run(client: flight.FlightClient, call: flight.FlightCallOptions) -> bytes:
            return b"".join(reply.body.to_pybytes() for reply in client.do_action(action, call))

        return self.call(self.home, run, self.policy.stall)

    def close(self) -> None:
        """Let go of the clients."""
        with self._lock:
            self._clients.clear()  # each closes when the last call on it has ended

    @cached_property
    def certificates(self) -> str:
        """The authorities to trust, as PEM text."""
        return tls.authorities_pem(self.options)

    @cached_property
    def identity(self) -> tuple[str, str] | None:
        """The client's certificate chain and key, as PEM text."""
        return tls.client_certificate_pem(self.options)

    def _secrets(self) -> Iterator[str]:
        """Yield what a server's message must not show. It is read only once a call has failed."""
        user, secret = self.options.user, self.options.token
        if secret:
            yield secret
            yield base64.b64encode(f"{user}:{secret}".encode()).decode()
        yield from tuple(self._recent_tokens)
        if self._authorization:
            yield self._authorization.rpartition(" ")[2]
        for _, value in self.options.headers:
            yield value

    def _client(self, address: Origin) -> flight.FlightClient:
        _refuse_forked()
        with self._lock:
            if address not in self._clients:
                chain, key = (address.uses_tls and self.identity) or (None, None)
                self._clients[address] = flight.FlightClient(
                    address.url,
                    tls_root_certs=self.certificates if address.uses_tls else None,
                    cert_chain=chain,
                    private_key=key,
                    generic_options=[
                        ("grpc.enable_http_proxy", not is_loopback(address.host)),
                        ("grpc.keepalive_time_ms", _KEEPALIVE_MS),
                        # Left to itself, gRPC reads ahead of each stream without a bound.
                        ("grpc.http2.bdp_probe", 0),
                        ("grpc.http2.lookahead_bytes", self._window),
                        ("grpc.http2.max_frame_size", _LEAST_WINDOW),
                    ],
                )
            return self._clients[address]


def _refuse_forked() -> None:
    if not _first_process:
        _first_process.append(os.getpid())
    if _first_process[0] != os.getpid():
        raise InterfaceError(
            "gRPC would hang in a process that was forked after its parent had used Flight; "
            "start processes with multiprocessing's 'spawn' or 'forkserver' method"
        )


def _call_options(headers: dict[str, str], timeout: float | None) -> flight.FlightCallOptions:
    pairs = [(name.encode(), value.encode()) for name, value in headers.items()]
    return flight.FlightCallOptions(timeout, headers=pairs, read_options=_read_options())


def _read_options() -> Any:
    # gRPC's buffers start at any address, which Arrow's compute engine warns about.
    if not hasattr(pa.ipc, "Alignment"):  # before pyarrow 21
        return None
    return pa.ipc.IpcReadOptions(ensure_alignment=pa.ipc.Alignment.DataTypeSpecific)
