"""The parts of a request's URL, checked: its host and its query."""

from __future__ import annotations

import re
from urllib.parse import parse_qsl

from starlette.types import Scope

from ..request_errors import RequestError
from . import limits
from .connection import HEADERS

_HOST = re.compile(rb"(?:([\w.~-]{1,253})|\[([\w:.%-]{2,64})\])(?::[0-9]{0,5})?")


def base_url(scope: Scope) -> str:
    """Return the URL by which a client has reached the endpoint."""
    scheme = "https" if scope["scheme"] in ("https", "wss") else "http"
    return f"{scheme}://{_host(scope)[0].decode()}"


def host_name(scope: Scope) -> str:
    """Return the name or address that a client has asked for, without the port."""
    host = _host(scope)
    return (host[1] or host[2]).decode().lower()


def query_params(scope: Scope) -> dict[str, str]:
    """Return a request's query. Of a repeated field, the last counts."""
    if not (query := scope["query_string"]):
        return {}
    if query.count(b"&") >= limits.MAX_QUERY_FIELDS:
        raise RequestError(f"the URL's query is over the limit of {limits.MAX_QUERY_FIELDS} fields")
    return dict(parse_qsl(query.decode("latin-1"), keep_blank_values=True))


def _host(scope: Scope) -> re.Match[bytes]:
    if (host := scope[HEADERS].get(b"host")) is None:  # HTTP/1.0 needs none
        address, port = scope["server"]
        host = (f"[{address}]:{port}" if ":" in address else f"{address}:{port}").encode()
    if match := _HOST.fullmatch(host):
        return match
    raise RequestError(
        "the Host header must be an address or a name of at most 253 characters, "
        "with or without a port"
    )
