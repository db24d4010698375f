"""Connection options: parsing and checking of a URL and keywords. See docs/options.md."""

from __future__ import annotations

import difflib
import ipaddress
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any
from urllib.parse import SplitResult, unquote, urlsplit

from ._option_checks import check_use, read_query
from ._util import units
from ._util.paths import local_path
from ._util.tokens import call_for_token, fits_header
from .chunks.codec import CODECS
from .errors import InterfaceError
from .sql import FLAVOURS, Flavour

DEFAULT_PORT = 8815


def _text(value: Any) -> str:
    if not isinstance(value, str | os.PathLike):
        raise ValueError(f"expected text, not {type(value).__name__}")
    return str(os.fspath(value))


def _path(value: object) -> str:
    return local_path(_text(value))


def _token(value: object) -> str:
    if not fits_header(token := _text(value)):
        raise ValueError("it holds a line break or another character that a header cannot carry")
    return token


def _codec(value: object) -> str:
    if (name := _text(value).strip().lower()) not in ("auto", *CODECS):
        raise ValueError("expected auto, lz4, zstd or none")
    return name


def _locations(value: object) -> tuple[tuple[str, int | None], ...]:
    """Read `host` or `host:port` patterns, in a list or with commas between them."""
    items = value if isinstance(value, list | tuple) else _text(value).split(",")
    found = []
    for item in filter(None, (_text(item).strip() for item in items)):
        parts = urlsplit("//" + item.rpartition("://")[2])
        if not parts.hostname or parts.path.strip("/") or parts.query or parts.username:
            raise ValueError("expected hosts, such as node1:8815,*.example.com")
        found.append((parts.hostname, parts.port))
    return tuple(found)


def _headers(value: object) -> tuple[tuple[str, str], ...]:
    """Read a mapping, or `name:value` pairs in a list or with commas between them."""
    if isinstance(value, Mapping):
        pairs = list(value.items())
    else:
        items = value if isinstance(value, list | tuple) else _text(value).split(",")
        pairs = [_text(item).partition(":")[::2] for item in items if item]
    headers: dict[str, str] = {}
    # No message shows a name: in a pair that is written wrongly, it may hold the value.
    for name, text in ((_text(name).strip().lower(), _text(text).strip()) for name, text in pairs):
        if not (re.fullmatch(r"[a-z0-9_.-]+", name) and text and fits_header(text)):
            raise ValueError("expected name:value pairs in ASCII, such as database:sales,x-team:7")
        if re.fullmatch(r"grpc-.*|.*-bin|connection|content-type|host|te|user-agent", name):
            raise ValueError("it names a binary header, or one that gRPC sets itself")
        if name in headers:
            raise ValueError("it names a header twice")
        headers[name] = text
    return tuple(headers.items())


def _engine_settings(value: object) -> tuple[tuple[str, str], ...]:
    """Read a mapping, or `name=value` pairs in a list or with commas between them."""
    if isinstance(value, Mapping):
        pairs = [(_text(name), str(setting)) for name, setting in value.items()]
    else:
        # A value may hold commas, as a search path does.
        items = (
            value if isinstance(value, list | tuple) else re.split(r",(?=\s*\w+=)", _text(value))
        )
        if not all("=" in _text(item) for item in items if item):
            raise ValueError("expected name=value pairs, such as threads=4,memory_limit=2GB")
        pairs = [item.partition("=")[::2] for item in items if item]
    return tuple(sorted({name.strip(): setting.strip() for name, setting in pairs}.items()))


def _option(parse: Callable[[Any], Any], default: Any = None, **traits: bool) -> Any:
    """Declare a field of `Options` that users can set, with the function that parses it.

    The trait `secret` keeps the value out of `repr`, and `embedded` refuses it for a server.
    """
    return field(
        default=default, repr=not traits.get("secret"), metadata={"parse": parse, **traits}
    )


@dataclass(frozen=True)
class Options:
    """The parsed settings of a connection. docs/options.md describes each one."""

    flavour: str  # "duckdb", "postgresql" or "spark": the scheme's first half
    backend: str | None  # the scheme's second half, as in `cloudfetch+flight`
    host: str | None  # None: embedded
    port: int | None
    database: str  # embedded only: a path, `:memory:NAME`, or empty
    user: str | None
    has_retry_timeout: bool = field(default=False, kw_only=True)  # whether the user set it

    token: str | None = _option(_token, secret=True)
    catalog: str | None = _option(_text)
    schema: str | None = _option(_text)
    autocommit: bool = _option(units.flag, False)
    timeout: float | None = _option(units.duration)
    retry_timeout: float = _option(units.duration, 30.0)
    memory_limit: int = _option(units.positive_size, 256_000_000)
    max_streams: int = _option(units.count, 64)
    codec: str = _option(_codec, "auto")
    progress: bool = _option(units.flag, False)
    tls: bool | None = _option(units.flag)
    ca_file: str | None = _option(_path)
    cert_file: str | None = _option(_path)
    key_file: str | None = _option(_path)
    proxy: str | None = _option(_text, secret=True)
    allow_http_links: bool = _option(units.flag, False)
    allowed_locations: tuple[tuple[str, int | None], ...] = _option(_locations, ())
    http_path: str | None = _option(_text)
    client_id: str | None = _option(_text)
    client_secret: str | None = _option(_text, secret=True)
    profile: str | None = _option(_text)
    auth_type: str | None = _option(_text)
    headers: tuple[tuple[str, str], ...] = _option(_headers, (), secret=True)

    read_only: bool | None = _option(units.flag, embedded=True)
    inline_threshold: int | None = _option(units.size, embedded=True)
    chunk_size: int | None = _option(units.positive_size, embedded=True)
    link_life: float | None = _option(units.duration, embedded=True)
    result_life: float | None = _option(units.duration, embedded=True)

    # What `token=` was, if it was a function. It is kept apart so that `token` is always text.
    token_function: Callable[[], object] | None = field(default=None, repr=False)

    source: str | None = _option(_text, embedded=True, secret=True)
    scan_connections: int | None = _option(units.count, embedded=True)
    read_ahead: int | None = _option(units.positive_size, embedded=True)
    conf: tuple[tuple[str, str], ...] | None = _option(_engine_settings, embedded=True, secret=True)
    total_memory_limit: int | None = _option(units.positive_size)

    @property
    def uses_databricks_config(self) -> bool:
        """Whether databricks-sdk supplies the login, and perhaps the host."""
        return bool(self.profile or self.auth_type)

    @property
    def uses_tls(self) -> bool:
        """Whether to connect with TLS: as `tls` says, or else unless the host is loopback."""
        return not is_loopback(self.host) if self.tls is None else self.tls

    def without_login(self) -> Options:
        """Return a copy with no user name, token or other credential."""
        return replace(
            self,
            user=None,
            token=None,
            token_function=None,
            client_id=None,
            client_secret=None,
            profile=None,
            auth_type=None,
            headers=(),
            source=None,
            conf=None,
        )

    def fresh_token(self) -> str | None:
        """Return a new token if `token=` was a function, and otherwise the one that was given."""
        return call_for_token(self.token_function) if self.token_function else self.token


_OPTIONS = {option.name: option.metadata for option in fields(Options) if option.metadata}
EMBEDDED_OPTIONS = [name for name, traits in _OPTIONS.items() if traits.get("embedded")]
_SCHEMES = {flavour.scheme: flavour for flavour in FLAVOURS.values()}

# What to do in place of the keywords that people know from other drivers.
_OTHER_DRIVERS = {
    name: advice
    for names, advice in {
        "host hostname server server_hostname port dsn conninfo uri": (
            "name the server in the URL, as in connect('cloudfetch://HOST:8815', token=...)"
        ),
        "user username password access_token": (
            "log in with token=..., or put the login in the URL: cloudfetch://token:SECRET@HOST"
        ),
        "database dbname db": (
            "name it in the URL's path: cloudfetch://HOST:8815/CATALOG, or cloudfetch:///FILE.duckdb"
        ),
        "config": "give DuckDB's settings as conf={'threads': 4}",
        "cursor_factory": "pass row_factory=cloudfetch_dbapi.rows.dict_row to connect or cursor",
        "sslmode ssl": "use tls=true or tls=false",
    }.items()
    for name in names.split()
}


def is_loopback(host: str | None) -> bool:
    """Tell whether a host is this machine. None, which means embedded, counts as that."""
    try:
        return host is None or host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def parse_options(url: str, keywords: Mapping[str, object]) -> Options:
    """Return the options for a URL and keywords, or raise `InterfaceError`.

    Keywords override the URL. No message repeats the URL, because it may hold a token.
    """
    flavour, backend, parts = _split(url)
    host, path = parts.hostname, unquote(parts.path[1:])
    given = read_query(parts.query)
    if "source" in given and not given.keys() <= _OPTIONS.keys():  # it may be of the password
        raise InterfaceError("the URL has an unknown option; percent-encode any & in the source")
    if parts.password is not None:
        given.setdefault("token", unquote(parts.password))
    given |= keywords
    function = given.pop("token") if callable(given.get("token")) else None
    # With a user's name, Flight takes the secret as a password, which may be any text.
    is_password = backend == "flight" and parts.username not in (None, "", "token")
    password = given.pop("token") if is_password and isinstance(given.get("token"), str) else None
    values = {name: _parse(name, value, host) for name, value in given.items()}
    values.setdefault("token", password)
    values["token_function"] = function
    _check_login(values, flavour, backend, is_password)
    host_may_follow = not parts.netloc and (values.get("profile") or values.get("auth_type"))
    if host is None and not host_may_follow and (not flavour.can_embed or backend or parts.netloc):
        raise InterfaceError(
            "the URL has no host; only cloudfetch:// runs embedded, and cloudfetch_postgresql:// "
            "with a source"
        )
    if host is not None or host_may_follow:
        values["catalog"] = _catalog(parts, values.get("catalog"), keywords.get("catalog"))
        path = ""
    user = unquote(parts.username) if parts.username else None
    values = {name: value for name, value in values.items() if value is not None}
    check_use(values, backend, embedded=host is None and not host_may_follow)
    values["has_retry_timeout"] = "retry_timeout" in values
    return Options(flavour.name, backend, host, parts.port, path, user, **values)


def _catalog(parts: SplitResult, option: str | None, keyword: object) -> str | None:
    """Return the catalog of a URL with a host: the keyword's, the option's or the path's."""
    name = parts.path[1:].removesuffix("/")
    if "@" in name:  # the token was cut at a slash, and its first half was taken for the host
        raise InterfaceError("the URL's path holds an @; percent-encode any / ? or @ in the token")
    if name.endswith((".duckdb", ".ddb", ".db")) and ":" not in parts.netloc:
        raise InterfaceError("a database file needs three slashes: cloudfetch:///folder/x.duckdb")
    if name.startswith("sql/") and "/" in name[4:]:
        raise InterfaceError("a warehouse's path is an option: write ?http_path=/sql/1.0/...")
    if "/" in name:
        raise InterfaceError("the path after a host is one name, the catalog's; add ?schema=NAME")
    if name and keyword is None and option and option != unquote(name):
        raise InterfaceError("the URL's path and its option 'catalog' differ; keep one")
    return option or unquote(name) or option


def _check_login(
    values: Mapping[str, Any], flavour: Flavour, backend: str | None, has_user: bool
) -> None:
    """Refuse a login that the server cannot use, and two logins at once."""
    has_token = values["token"] or values["token_function"]
    if has_user and values["token_function"]:
        raise InterfaceError(
            "a token function gives a bearer token; take the user name off the URL"
        )
    if values.get("headers") and backend is None:
        raise InterfaceError("option 'headers' is for Flight SQL: cloudfetch+flight://")
    if "authorization" in dict(values.get("headers") or ()) and (has_token or has_user):
        raise InterfaceError("give either a token or password, or an authorization header")
    for name in filter(values.get, ["profile", "auth_type"]):
        if not flavour.has_databricks_logins or backend:
            raise InterfaceError(f"option {name!r} is for Databricks: cloudfetch_spark://")
        if has_token or values.get("client_id") or values.get("client_secret"):
            raise InterfaceError(f"give either option {name!r}, or a token or client_id")


def _split(url: str) -> tuple[Flavour, str | None, SplitResult]:
    if not isinstance(url, str):
        raise InterfaceError(f"the URL must be a str, not {type(url).__name__}")
    scheme, separator, rest = url.partition("://")
    name, _, backend = scheme.partition("+")
    if not separator or name not in _SCHEMES:
        schemes = ", ".join(f"{known}://" for known in _SCHEMES)
        raise InterfaceError(
            f"the URL's scheme must be {schemes} or cloudfetch+BACKEND://;"
            " for a database file write cloudfetch:///sales.duckdb, and for PostgreSQL"
            " give its own URL as the option `source` of cloudfetch_postgresql://"
        )
    try:
        parts = urlsplit("//" + rest, allow_fragments=False)
        if parts.port == 0:  # it would be taken for no port; reading it checks any other
            raise ValueError
    except ValueError:
        raise InterfaceError(
            "the URL's host or port is not valid; percent-encode any / ? or @ in the token"
        ) from None
    return _SCHEMES[name], backend or None, parts


def _parse(name: str, value: object, host: str | None) -> Any:
    if name in _OTHER_DRIVERS:
        raise InterfaceError(f"unknown option {name!r}; {_OTHER_DRIVERS[name]}")
    if name not in _OPTIONS:
        nearest = difflib.get_close_matches(name, _OPTIONS, n=1, cutoff=0)[0]
        raise InterfaceError(f"unknown option {name!r}; the nearest is {nearest!r}")
    if value is None:
        return None
    if host is not None and _OPTIONS[name].get("embedded"):
        raise InterfaceError(f"option {name!r} is for embedded use; a server sets it for itself")
    try:
        return _OPTIONS[name]["parse"](value)
    except ValueError as error:
        raise InterfaceError(f"bad value for option {name!r}: {error}") from None
