"""The check of a request's token, and the record of those that fail it."""

from __future__ import annotations

import ipaddress
import logging
import math
import time
from functools import lru_cache

from starlette.types import Scope

from ...options import is_loopback
from ..api.hosts import Directory, TenantHost
from ..logs import Event
from ..request_errors import Unauthenticated
from .connection import CONNECTION, HEADERS
from .urls import host_name

logger = logging.getLogger("cloudfetch.endpoint")

_OPERATOR = "(operator)"  # as the owner of connections; no tenant can have this name
_LOG_INTERVAL = 60.0
_LINES_PER_INTERVAL = 20


class Logins:
    """The gate that requests pass with a token. `refused` counts those that did not."""

    def __init__(self, directory: Directory) -> None:
        self.refused = 0
        self._directory = directory
        self._logged: set[tuple[str, str]] = set()
        self._logged_since = -math.inf

    def identify(self, scope: Scope) -> TenantHost | None:
        """Return the host of a request's tenant, or None if the request is the operator's.

        This raises `Unauthenticated`, or `Busy` if there is no room for the connection.
        """
        if host := self.find_host(scope):
            scope[CONNECTION].authenticate(host.name)
            return host
        offered = scope[HEADERS].get(b"authorization", b"")
        if self._directory.is_operator(offered):
            scope[CONNECTION].authenticate(_OPERATOR)
            return None
        self.note_refusal(scope, "wrong_token" if offered else "no_token")
        raise Unauthenticated("the token is missing or wrong")

    def find_host(self, scope: Scope) -> TenantHost | None:
        """Return the host that a request's token stands for at this moment, if any."""
        headers = scope[HEADERS]
        offered = headers.get(b"authorization", b"")
        if host := self._directory.by_token(offered):
            return host
        # With no token, any web page open on this machine could otherwise send SQL.
        host = self._directory.without_token
        if host and b"origin" not in headers and is_loopback(host_name(scope)):
            return None if self._directory.is_operator(offered) else host
        return None

    def note_refusal(self, scope: Scope, reason: str) -> None:
        """Count a refusal. Log it once a minute for each address, and for only a few of them."""
        self.refused += 1
        if time.monotonic() - self._logged_since >= _LOG_INTERVAL:
            self._logged, self._logged_since = set(), time.monotonic()
        address = client_address(scope)
        if (address, reason) not in self._logged and len(self._logged) < _LINES_PER_INTERVAL:
            self._logged.add((address, reason))
            event = Event("login_refused", address=address, reason=reason, total=self.refused)
            logger.warning(event)


def client_address(scope: Scope) -> str:
    """Return the client's IP address, which a trusted proxy may have given in a header."""
    return _checked_address(scope["client"][0][:64]) if scope.get("client") else ""


@lru_cache(maxsize=1024)
def _checked_address(text: str) -> str:
    try:
        return str(ipaddress.ip_address(text.partition("%")[0]))
    except ValueError:
        return "unknown"
