"""Logging in: with a token, with a function that gives tokens, or by OAuth machine-to-machine."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable
from typing import Any, Protocol

from ..._util.cancel import CancelToken
from ..._util.log import login_logger
from ..._util.tokens import LoginError, TokenCache, fits_header
from ...errors import InterfaceError, OperationalError
from ...net.http import HttpClient
from ...net.retry import Transient, is_transient, parse_retry_after
from ...options import Options

_DISCOVERY_PATH = "/oidc/.well-known/oauth-authorization-server"
_SCOPES = ("all-apis", "sql")  # a secret may be limited to either, and nothing says to which
_REFRESH_MARGIN = 60.0


class Login(Protocol):
    """A source of bearer tokens, which threads share."""

    def token(self, cancel: CancelToken) -> str | None:
        """Return the token for a request. A fault that may pass raises `Transient`."""

    def discard(self, token: str | None) -> bool:
        """Forget a token that the server refused. Return whether another can be had."""


def make_login(options: Options, address: str, http: HttpClient) -> Login:
    """Return the kind of login that the options ask for. `address` is the server's URL."""
    if not (options.client_id or options.client_secret):
        # An embedded endpoint puts its own token in place of the user's function.
        if options.token_function and not options.token:
            return FunctionToken(options.token_function)
        return FixedToken(options.token)
    has_token = options.token or options.token_function
    if not (options.client_id and options.client_secret) or has_token:
        raise InterfaceError("give either a token, or both client_id and client_secret")
    return ServicePrincipal(options.client_id, options.client_secret, address, http)


class FixedToken:
    """A login with the one token that was given, or with none."""

    def __init__(self, token: str | None) -> None:
        self._token = token

    def token(self, cancel: CancelToken) -> str | None:
        return self._token

    def discard(self, token: str | None) -> bool:
        return False


class FunctionToken:
    """A login with the tokens that a function gives."""

    def __init__(self, function: Callable[[], object]) -> None:
        self._tokens = TokenCache(function)

    def token(self, cancel: CancelToken) -> str | None:
        return self._tokens.get()

    def discard(self, token: str | None) -> bool:
        self._tokens.discard(token)
        return True


class OAuthRefusal(OperationalError):
    """An error for a request that the OAuth server refused. `code` is OAuth's name for why."""

    code: object = None


class ServicePrincipal:
    """A login by OAuth's client credentials. Threads refresh its token once between them."""

    def __init__(self, client_id: str, secret: str, address: str, http: HttpClient) -> None:
        self._client_id, self._secret = client_id, secret
        self._address, self._http = address, http
        self._lock = threading.Lock()
        self._token_url: str | None = None
        self._scope = _SCOPES[0]  # the one that last worked
        self._token: str | None = None
        self._refresh_at = 0.0

    def token(self, cancel: CancelToken) -> str | None:
        with self._lock:
            # The wall clock, as the monotonic one stands still while a laptop sleeps.
            if self._token is None or time.time() >= self._refresh_at:
                self._refresh(cancel)
            return self._token

    def discard(self, token: str | None) -> bool:
        with self._lock:
            if self._token == token:
                self._token = None
        return True

    def _refresh(self, cancel: CancelToken) -> None:
        began = time.monotonic()
        try:
            self._token_url = self._token_url or self._discover(cancel)
            token, life = _read_grant(self._grant(self._token_url, cancel))
        except OperationalError as error:
            cancel.check()
            login_logger.info("the OAuth login failed after %.3f s", time.monotonic() - began)
            message = f"the login with client_id and client_secret failed: {error}"
            raise LoginError(message) from None
        seconds = time.monotonic() - began
        login_logger.info("logged in by OAuth in %.3f s; the token lasts %.0f s", seconds, life)
        self._token, self._refresh_at = token, time.time() + life - min(_REFRESH_MARGIN, life / 2)

    def _discover(self, cancel: CancelToken) -> str:
        url = self._request("GET", self._address + _DISCOVERY_PATH, cancel).get("token_endpoint")
        if not isinstance(url, str):
            raise OperationalError("the server names no token endpoint")
        # `allow_http_links` is for a store, and must not expose the secret.
        if self._address.startswith("https:") and not url.startswith("https:"):
            raise OperationalError("the server uses TLS, but its token endpoint does not")
        return url

    def _grant(self, url: str, cancel: CancelToken) -> dict[str, Any]:
        """Ask for a token with each scope in turn, until one is granted."""
        login = (self._client_id.encode(), self._secret.encode())
        refusals = []
        for scope in dict.fromkeys([self._scope, *_SCOPES]):
            form = {"grant_type": "client_credentials", "scope": scope}
            try:
                reply = self._request("POST", url, cancel, data=form, auth=login)
            except OAuthRefusal as refusal:
                if refusal.code == "invalid_client":  # the secret is wrong, whatever the scope
                    raise
                refusals.append(f"for the scope {scope}, {refusal}")
            else:
                self._scope = scope
                return reply
        raise OperationalError("; ".join(refusals))

    def _request(
        self, method: str, url: str, cancel: CancelToken, **content: Any
    ) -> dict[str, Any]:
        with self._http.requests_session(url, peer="OAuth server", cancel=cancel) as session:
            response = session.request(
                method, url, allow_redirects=False, timeout=self._http.policy.stall, **content
            )
        try:
            reply = response.json()
        except ValueError:
            reply = None
        reply = reply if isinstance(reply, dict) else {}
        if response.status_code == 200:
            return reply
        said = [str(reply[key]) for key in ("error", "error_description") if reply.get(key)]
        message = ": ".join([f"the OAuth server answered HTTP {response.status_code}", *said])
        # A server may quote what it refuses.
        basic = str(response.request.headers.get("Authorization", "")).removeprefix("Basic ")
        for secret in filter(None, [basic, self._secret]):
            message = message.replace(secret, "***")
        if is_transient(response.status_code):
            delay = parse_retry_after(response.headers.get("Retry-After"))
            raise Transient(message, retry_after=delay)
        refusal = OAuthRefusal(message)
        refusal.code = reply.get("error")
        raise refusal


def _read_grant(reply: dict[str, Any]) -> tuple[str, float]:
    """Return the token in a reply, and the seconds for which it lasts."""
    token = reply.get("access_token")
    if not (isinstance(token, str) and token and fits_header(token)):
        raise OperationalError("the server gave no token")
    try:
        return token, float(reply["expires_in"])
    except (KeyError, TypeError, ValueError):
        return token, math.inf  # until it is refused
