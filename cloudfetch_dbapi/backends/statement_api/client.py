"""Control calls: JSON over HTTP, with a login and retries."""

from __future__ import annotations

import copy
import json
import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, TypeVar

from ..._util.cancel import CancelToken
from ..._util.log import control_logger, login_logger
from ...contract.query import MAX_REQUEST_BYTES
from ...errors import (
    CONNECTION_LOST,
    IO_FAILED,
    LIMIT_EXCEEDED,
    NOT_AUTHORIZED,
    Error,
    OperationalError,
    outcome_unknown,
)
from ...net.http import HttpClient
from ...net.retry import Retries, Transient
from ...net.routes import Origin
from ...options import DEFAULT_PORT, Options
from .auth import FixedToken, make_login
from .nodes import ANY_NODE, NODE_HEADER, node_of
from .refusals import Declined, Postponed, raise_refusal

Json = dict[str, Any]
T = TypeVar("T")

_EXTENSIONS = "Cloudfetch-Extensions"
_FAREWELL_TIMEOUT = 1.0
_ANNOUNCED_TIMEOUT = 900.0  # seconds for which Databricks' own clients wait for a warehouse


class ApiClient:
    """The client for the control calls of one connection. Threads may share it."""

    def __init__(self, options: Options, http: HttpClient) -> None:
        scheme = "https" if options.uses_tls else "http"
        port = options.port or (443 if options.http_path else DEFAULT_PORT)
        self.origin = Origin(scheme, str(options.host), port)
        self._base = f"{scheme}://{self.origin}/api/2.0/sql"
        self._peer = f"the endpoint at {self.origin}"
        self._http = http
        self.meter = http.downloads  # of the connection's link to the store
        self._policy = http.policy
        # Only for a warehouse: our own endpoint sends Retry-After whenever it is busy.
        if options.http_path and not options.has_retry_timeout:
            self._policy = replace(http.policy, announced_timeout=_ANNOUNCED_TIMEOUT)
        self._login = make_login(options, f"{scheme}://{self.origin}", http)
        self.last_token: str | None = None  # that of the latest request
        self.node: int | None = None  # the one behind a balancer that requests are meant for
        self._headers = {
            "Content-Type": "application/json",
            "User-Agent": "cloudfetch",
            _EXTENSIONS: "1",
        }
        if workspace := re.search(r"[?&]o=([0-9]+)", options.http_path or ""):
            self._headers["X-Databricks-Org-Id"] = workspace[1]
            self._headers["X-Databricks-Workspace-Id"] = workspace[1]

    def drop_extensions(self) -> None:
        """Stop asking for our extensions, as the server does not have them."""
        del self._headers[_EXTENSIONS]
        self.route_to(None)

    def route_anywhere(self) -> None:
        """Let a balancer send the requests from now on to any of its nodes."""
        self.node, self._headers = None, self._headers | {NODE_HEADER: ANY_NODE}

    def route_to(self, node: int | None) -> None:
        """Name a node in the requests from now on, or with None stop naming any."""
        headers = {name: value for name, value in self._headers.items() if name != NODE_HEADER}
        self.node, self._headers = node, headers | ({NODE_HEADER: str(node)} if node else {})

    def for_id(self, id_: str) -> ApiClient:
        """Return a client for the node that has a session or a statement, if there are nodes."""
        if self.node is None or (node := node_of(id_)) is None:
            return self
        client = copy.copy(self)
        client.route_to(node)
        return client

    def token(self) -> str | None:
        """Return the token that the next request will carry."""
        return self._token(CancelToken())

    def replace_token(self, refused: str | None, cancel: CancelToken) -> str | None:
        """Return a token in place of one that was refused. It is the same if there is no other."""
        self._login.discard(refused)
        return self._token(cancel)

    def with_token(self, token: str | None) -> ApiClient:
        """Return a client that sends this token, and never asks the login for another."""
        client = copy.copy(self)
        client._login = FixedToken(token)
        return client

    def call(
        self,
        method: str,
        path: str,
        body: Mapping[str, object] | None = None,
        *,
        cancel: CancelToken | None = None,
        wait: float = 0,
        reachable: bool = True,
        repeat_after: tuple[type[Transient], ...] = (Transient,),
        writes: bool = False,
        on_lost_reply: Callable[[], object] | None = None,
    ) -> Json:
        """Make a call that the server may hold for `wait` seconds.

        Once it may have arrived, it is sent again only after the faults in `repeat_after`.
        Unless the server has been `reachable` before, failing to connect is an error at once.
        If it `writes` and may have arrived, every failure has the SQLSTATE `OUTCOME_UNKNOWN`.
        `on_lost_reply` is called for each try that may have arrived, and got no answer.
        """
        data, cancel = _encode(body), cancel or CancelToken()
        retries = Retries(self._policy, cancel, CONNECTION_LOST)
        may_have_arrived = False
        try:
            while True:
                cancel.check()
                began = time.monotonic()
                try:
                    return self._send(method, path, data, cancel, wait + self._http.policy.stall)
                except Error:
                    may_have_arrived |= cancel.is_set
                    raise
                except Transient as fault:
                    _log_fault(method, path, fault, time.monotonic() - began)
                    if isinstance(fault, Postponed):
                        reachable |= fault.sqlstate is not None  # it may be about to restart
                    elif fault.delivered:
                        may_have_arrived = True
                        if on_lost_reply:
                            on_lost_reply()
                    _check_repeatable(fault, reachable, repeat_after)
                    _pause(retries, fault)
        except Error as error:
            # A refusal of a later try says nothing of an earlier one, nor does a garbled reply.
            if writes and (may_have_arrived or error.sqlstate == IO_FAILED):
                raise outcome_unknown(error) from None
            raise

    def notify(
        self, method: str, path: str, body: Mapping[str, object] | None = None
    ) -> Error | None:
        """Make one brief try at a call whose failure is no error. Return a lasting failure."""
        try:
            self._send(method, path, _encode(body), CancelToken(), _FAREWELL_TIMEOUT)
        except Transient:
            pass
        except Error as error:
            return error
        return None

    def delete(self, path: str) -> bool:
        """Make one brief try at a DELETE, and return whether the server has dealt with it."""
        try:
            self._send("DELETE", path, None, CancelToken(), _FAREWELL_TIMEOUT)
        except Transient:
            return False
        except Error as error:
            return error.sqlstate != NOT_AUTHORIZED
        return True

    def open_spare_socket(self, cancel: CancelToken) -> None:
        """Leave one more open socket in the pool, by a request that every endpoint answers."""
        url, timeout = f"{self.origin.url}/health", self._policy.stall
        with (
            suppress(Transient, Error),
            self._http.request(
                "GET", url, {}, peer="endpoint", cancel=cancel, timeout=timeout
            ) as response,
        ):
            response.read(2**16)

    def hold(
        self,
        path: str,
        cancel: CancelToken,
        timeout: float,
        on_sent: Callable[[], object],
        on_data: Callable[[], object],
    ) -> None:
        """Send one GET whose reply trickles in, and read it all. A fault raises `Transient`."""

        def attempt(headers: Mapping[str, str]) -> None:
            with self._http.request(
                "GET",
                self._base + path,
                headers,
                peer="endpoint",
                cancel=cancel,
                timeout=timeout,
                on_sent=on_sent,
            ) as response:
                while response.status == 200 and response.read1(2**16):
                    on_data()
                text = response.read()
            if response.status != 200:
                raise_refusal(self._peer, response, _decode(text) or {}, headers)

        self._with_login(attempt, cancel)

    def _send(
        self, method: str, path: str, data: bytes | None, cancel: CancelToken, timeout: float
    ) -> Json:
        def attempt(headers: Mapping[str, str]) -> Json:
            return self._exchange(method, self._base + path, headers, data, cancel, timeout)

        return self._with_login(attempt, cancel)

    def _with_login(self, send: Callable[[Mapping[str, str]], T], cancel: CancelToken) -> T:
        """Call `send` with the request's headers, and once more if a new token may help."""

        def attempt(token: str | None) -> T:
            self.last_token = token
            return send(self._headers | ({"Authorization": f"Bearer {token}"} if token else {}))

        token = self._token(cancel)
        try:
            return attempt(token)
        except OperationalError as error:
            if error.sqlstate != NOT_AUTHORIZED or not self._login.discard(token):
                raise
        login_logger.info("the server refused the token; trying once more with a new one")
        return attempt(self._token(cancel))

    def _token(self, cancel: CancelToken) -> str | None:
        try:
            return self._login.token(cancel)
        except Transient as fault:
            if not fault.delivered:
                raise
            # The call that needs the token has not been sent.
            raise Postponed(str(fault), retry_after=fault.retry_after) from None

    def _exchange(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str],
        data: bytes | None,
        cancel: CancelToken,
        timeout: float,
    ) -> Json:
        with self._http.request(
            method, url, headers, data, peer="endpoint", cancel=cancel, timeout=timeout
        ) as response:
            text = response.read()
        if response.status != 200 or (reply := _decode(text)) is None:
            raise_refusal(self._peer, response, _decode(text) or {}, headers)
        return reply


@contextmanager
def awaiting_outcome(writes: bool) -> Iterator[None]:
    """Wrap a poll or a cancel of a running statement. If it `writes`, a failure leaves a doubt."""
    try:
        yield
    except Error as error:
        if writes:
            raise outcome_unknown(error) from None
        raise


def _check_repeatable(
    fault: Transient, reachable: bool, kinds: tuple[type[Transient], ...]
) -> None:
    if not (reachable or fault.delivered):
        raise OperationalError(str(fault), sqlstate=CONNECTION_LOST) from None
    if fault.delivered and not isinstance(fault, kinds):
        message = f"{fault}; it may have run, so it was not sent again"
        raise OperationalError(message, sqlstate=_sqlstate(fault)) from None


def _log_fault(method: str, path: str, fault: Transient, seconds: float) -> None:
    # The server's own words follow the status, and can quote the request.
    cause = re.sub(r"(answered HTTP \d+).*", r"\1", str(fault), flags=re.DOTALL)
    control_logger.info("%s %s failed after %.3f s: %s", method, path, seconds, cause)


def _pause(retries: Retries, fault: Transient) -> None:
    try:
        retries.pause(fault)
    except OperationalError as error:
        if error.sqlstate == CONNECTION_LOST:  # and not a cancel that ended the pause
            error.sqlstate = _sqlstate(fault)
        raise


def _sqlstate(fault: Transient) -> str:
    """Return the SQLSTATE for a fault that has lasted."""
    # A server that names its reason is still there, so a pool should keep the connection.
    return (isinstance(fault, Declined) and fault.sqlstate) or CONNECTION_LOST


def _encode(body: Mapping[str, object] | None) -> bytes | None:
    if body is None:
        return None
    data = json.dumps(body, separators=(",", ":")).encode()
    if len(data) > MAX_REQUEST_BYTES:
        raise OperationalError(
            f"the statement and its parameters take {len(data):,} bytes, "
            f"over the limit of {MAX_REQUEST_BYTES:,}",
            sqlstate=LIMIT_EXCEEDED,
        )
    return data


def _decode(text: bytes) -> Json | None:
    try:
        reply = json.loads(text or b"{}")
    except ValueError:
        return None
    return reply if isinstance(reply, dict) else None
