"""The driver's HTTP client, and the one place where network errors are translated."""

from __future__ import annotations

import ssl
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import cached_property
from http.client import HTTPException, HTTPResponse, InvalidURL
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import urllib3

from .._util.cancel import CancelToken, raised_by_signal_handler
from ..errors import CONNECTION_LOST, OperationalError
from ..options import Options
from .meter import LinkMeter, Transfer
from .pools import Exchange, open_pool
from .retry import RetryPolicy, Transient
from .routes import Origin, origin_of, proxy_for
from .tls import make_context

if TYPE_CHECKING:
    import requests

USER_AGENT = "cloudfetch"

# Seconds for which an idle socket is kept. A NAT may drop one without telling either end.
IDLE_LIFE = 15.0

_SEND_SIZE = 2**18
_NETWORK_ERRORS = (OSError, HTTPException, urllib3.exceptions.HTTPError, ValueError)


class HttpClient:
    """A connection's HTTP client. The server and the store get the same proxy and certificates."""

    def __init__(self, options: Options) -> None:
        self.policy = RetryPolicy(options.retry_timeout)
        self.downloads, self.uploads = LinkMeter(), LinkMeter()  # from and to the store
        self._options = options
        self._lock = threading.Lock()
        self._pools: dict[Origin, urllib3.HTTPConnectionPool] = {}
        self._last_fault: dict[Origin, float] = {}
        self._closed = False

    @contextmanager
    def request(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str],
        body: bytes | memoryview | Iterable[memoryview] | None = None,
        *,
        peer: str,
        cancel: CancelToken,
        timeout: float,
        on_sent: Callable[[], object] | None = None,
    ) -> Iterator[HTTPResponse]:
        """Send one request, with no retry or redirect, and yield the reply with its body unread.

        A fault, here or while the body is read, raises `Transient`. `peer` names the other end in
        messages, and `timeout` is how long it may be silent. `on_sent` is called before the wait
        for the reply.
        """
        origin = origin_of(url)
        headers = {"User-Agent": USER_AGENT, **headers}
        meter = self.uploads if body else self.downloads
        timing = meter.timing() if peer == "store" else nullcontext(Transfer())
        body_size = len(body) if isinstance(body, bytes | memoryview) else 0
        if isinstance(body, bytes | memoryview) and body_size > _SEND_SIZE:
            headers["Content-Length"] = str(len(body))
            body = _in_pieces(memoryview(body))
        response: Any = None
        reusable = False
        try:
            with self._exchanging(origin, peer, cancel) as exchange, timing as transfer:
                transfer.size, exchange.on_sent = body_size, on_sent
                pool = self._pool(origin)
                if pool.proxy and origin.scheme == "http":  # forwarded, not tunnelled
                    target, headers = url, headers | dict(pool.proxy_headers)
                else:
                    target = _path_and_query(url)
                response = pool.urlopen(
                    method,
                    target,
                    body,  # type: ignore[arg-type]
                    headers,
                    retries=False,
                    redirect=False,
                    assert_same_host=False,
                    timeout=urllib3.Timeout(connect=min(timeout, self.policy.stall), read=timeout),
                    preload_content=False,
                )
                # urllib3's own `readinto` copies, which costs half as much CPU again.
                reply: HTTPResponse = response._fp
                transfer.size = body_size or reply.length or 0
                yield reply
            reusable = exchange.sent_whole and reply.isclosed() and not reply.length
        finally:
            if response is not None:
                _release(response, reusable and not self._closed)

    @contextmanager
    def requests_session(
        self, url: str, *, peer: str = "server", cancel: CancelToken | None = None
    ) -> Iterator[requests.Session]:
        """Yield a requests session for the origin of `url`, with this client's settings.

        As in `request`, `cancel` ends its calls, none is logged, and faults raise `Transient`.
        """
        import requests  # slow to import

        origin = origin_of(url)
        proxy = proxy_for(origin, self._options)
        with (
            self._exchanging(origin, peer, cancel or CancelToken()),
            open_pool(origin, proxy, lambda: self._tls) as pool,
            requests.Session() as session,
        ):
            adapter: Any = requests.adapters.HTTPAdapter()
            adapter.get_connection_with_tls_context = lambda *args, **kwargs: pool
            adapter.cert_verify = lambda *args: None  # the pool has its certificates already
            session.mount(f"{origin.scheme}://", adapter)
            session.trust_env = False  # or ~/.netrc would replace the login
            session.headers["User-Agent"] = USER_AGENT
            if proxy:
                session.proxies[origin.scheme] = proxy
                if origin.scheme == "http":
                    session.headers.update(pool.proxy_headers)
            yield session

    def close(self) -> None:
        """Close the idle sockets. A request that still runs closes its own when it ends."""
        with self._lock:
            self._closed = True
            pools, self._pools = self._pools, {}
        for pool in pools.values():
            pool.close()

    @contextmanager
    def _exchanging(self, origin: Origin, peer: str, cancel: CancelToken) -> Iterator[Exchange]:
        self._refuse_downgrade(origin)
        cancel.check()
        # Whatever broke one socket has probably broken those that were idle at the time too.
        exchange = Exchange(cancel, max(time.time() - IDLE_LIFE, self._last_fault.get(origin, 0)))
        try:
            with exchange.running():
                yield exchange
        except _NETWORK_ERRORS as error:
            cause = _first_cause(error)
            if raised_by_signal_handler(cause):
                raise cause from None
            cancel.check()
            self._last_fault[origin] = time.time()
            raise _translate(cause, f"the {peer} at {origin}", exchange.sent) from None

    def _refuse_downgrade(self, origin: Origin) -> None:
        options = self._options
        if origin.scheme == "http" and options.uses_tls and not options.allow_http_links:
            raise OperationalError(
                f"the server uses TLS but gave an unencrypted link to {origin}; "
                "set allow_http_links=true to follow it"
            )

    def _pool(self, origin: Origin) -> urllib3.HTTPConnectionPool:
        with self._lock:
            if origin not in self._pools:
                proxy = proxy_for(origin, self._options)
                self._pools[origin] = open_pool(origin, proxy, lambda: self._tls)
            return self._pools[origin]

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        return make_context(self._options)


def _path_and_query(url: str) -> str:
    parts = urlsplit(url)
    return (parts.path or "/") + (f"?{parts.query}" if parts.query else "")


def _in_pieces(body: memoryview) -> Iterator[memoryview]:
    """Cut a body up, because a socket's timeout is for the whole of one write."""
    return (body[start : start + _SEND_SIZE] for start in range(0, len(body), _SEND_SIZE))


def _release(response: Any, reusable: bool) -> None:
    if reusable:
        response.connection.last_used = time.time()
    else:
        response.close()
    response.release_conn()


def _first_cause(error: BaseException) -> BaseException:
    """Return the error of the socket, from inside those that urllib3 and requests wrap it in."""
    while type(error).__module__.startswith(("urllib3", "requests")):
        inner = [item for item in (error.__cause__, *error.args) if isinstance(item, Exception)]
        if not inner:
            break
        error = inner[0]
    return error


def _translate(error: BaseException, peer: str, sent: bool) -> Exception:
    """Return our error for one of the network. It quotes no URL or header."""
    reason = getattr(error, "reason", None)
    if isinstance(error, ssl.SSLCertVerificationError):
        return OperationalError(
            f"the certificate of {peer} is not trusted: {error.verify_message} "
            "(ca_file adds a private CA)",
            sqlstate=CONNECTION_LOST,
        )
    if isinstance(error, InvalidURL | ValueError):
        return OperationalError(f"the address or a header for {peer} is malformed")
    # The libraries' own errors may quote the URL, or what the peer sent.
    is_plain = isinstance(error, OSError) and not type(error).__module__.startswith("requests")
    cause = str(error) if is_plain else type(error).__name__
    if reason == "WRONG_VERSION_NUMBER":
        cause = "it does not speak TLS (tls=false turns TLS off)"
    elif reason == "TLSV13_ALERT_CERTIFICATE_REQUIRED":
        cause = "it asks for a client certificate (set cert_file and key_file)"
        sent = False  # the handshake failed, though in TLS 1.3 the client learns so only now
    what = "lost the connection to" if sent else "cannot reach"
    return Transient(f"{what} {peer}: {cause}", delivered=sent)
