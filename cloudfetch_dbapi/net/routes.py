"""The origin of a URL, and the choice of a proxy for it."""

from __future__ import annotations

from typing import NamedTuple
from urllib.parse import urlsplit

from ..errors import OperationalError
from ..options import Options, is_loopback


class Origin(NamedTuple):
    """The scheme, host and port of a URL. Unlike the rest of a link, they are no secret."""

    scheme: str
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def url(self) -> str:
        """The URL with no path."""
        return f"{self.scheme}://{self}"

    @property
    def uses_tls(self) -> bool:
        """Whether the scheme is an encrypted one, of HTTP or of gRPC."""
        return self.scheme in ("https", "grpc+tls")


def origin_of(url: str) -> Origin:
    """Return the origin of an http or https URL."""
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname:
            port = parts.port or (443 if parts.scheme == "https" else 80)
            return Origin(parts.scheme, parts.hostname, port)
    except ValueError:
        pass
    raise OperationalError("the server gave a link that is not a valid http or https URL")


def proxy_for(origin: Origin, options: Options) -> str | None:
    """Return the URL of the proxy to use: the option's, or the one that requests would choose."""
    proxy = options.proxy
    if proxy is None and not is_loopback(origin.host):
        from requests.utils import get_environ_proxies, select_proxy  # slow to import

        url = f"{origin.scheme}://{origin}/"
        proxy = select_proxy(url, get_environ_proxies(url))
    if not proxy:
        return None
    return proxy if "://" in proxy else f"http://{proxy}"
