"""The command `cloudfetch serve`, which runs an endpoint until it is signalled to stop."""

from __future__ import annotations

import argparse
import logging
import os
import signal
import socket
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import fields
from functools import partial
from typing import TYPE_CHECKING

from urllib3.util import parse_url

from .._util import units
from .._util.paths import local_path
from ..endpoint.engines.registry import DEFAULT_ENGINE, ENGINES
from ..endpoint.settings import Settings
from ..endpoint.stores.lake_urls import allowed_folder
from ..errors import InterfaceError
from ..options import DEFAULT_PORT, is_loopback
from ..sql import FLAVOURS
from .arguments import add_command, add_setting, checked, key_value

if TYPE_CHECKING:
    from ..endpoint.http.server import ListenAddress
    from ..endpoint.tenancy.config import ServeConfig
    from .arguments import Commands

logger = logging.getLogger("cloudfetch.endpoint")

_EXAMPLES = """\
A flag that takes one value can be set in the environment: --chunk-size is CLOUDFETCH_CHUNK_SIZE.

examples:
  cloudfetch serve --database sales.duckdb --token SECRET
  cloudfetch serve --tenants tenants.ini --store s3://bucket/results \\
      --host 0.0.0.0 --tls-cert cert.pem --tls-key key.pem
  cloudfetch serve --allow-folder s3://bucket/lake --init-sql views.sql --token SECRET
  cloudfetch serve --engine postgresql --source postgresql://reader@db/sales --token SECRET
  cloudfetch serve --engine spark --master spark://master:7077 --token SECRET \\
      --store s3://bucket/results --conf spark.executor.memory=8g
"""


def register(commands: Commands) -> None:
    """Add the `serve` command and its flags."""
    parser = add_command(commands, "serve", "run a SQL endpoint", _EXAMPLES)
    parser.set_defaults(run=run)
    add_setting(
        parser, "--host", "HOST", "address to listen on (127.0.0.1)", _not_blank, "127.0.0.1"
    )
    add_setting(parser, "--port", "PORT", f"port ({DEFAULT_PORT}); 0 picks one", int, DEFAULT_PORT)
    add_setting(parser, "--tls-cert", "FILE", "certificate chain, in PEM", _file)
    add_setting(parser, "--tls-key", "FILE", "its private key, in PEM", _file)
    add_setting(
        parser, "--token", "TOKEN", "what clients must present; needed off loopback", _token
    )
    add_setting(parser, "--tenants", "FILE", "INI file of tenants, in place of --token", _file)
    engines = (f"{name} (the default)" if name == DEFAULT_ENGINE else name for name in ENGINES)
    add_setting(parser, "--engine", "NAME", " or ".join(engines), default=DEFAULT_ENGINE)
    add_setting(parser, "--master", "URL", "Spark's master, or an sc:// address (local[*])")
    add_setting(parser, "--source", "URL", "the PostgreSQL database to serve")
    add_setting(
        parser, "--scan-connections", "N", "connections of a PostgreSQL scan (4)", units.count
    )
    add_setting(parser, "--database", "FILE", "DuckDB file (in memory)", local_path)
    add_setting(parser, "--init-sql", "FILE", "SQL for DuckDB to run before it is locked", _file)
    add_setting(
        parser, "--store", "URL", "folder or bucket for chunks (a temporary one)", _not_blank
    )
    for flag, what in [
        ("--conf", "setting of the engine"),
        ("--store-option", "option of the store and of lakes"),
    ]:
        parser.add_argument(
            flag, metavar="KEY=VALUE", help=what, type=key_value, action="append", default=[]
        )
    parser.add_argument(
        "--allow-folder",
        metavar="FOLDER",
        help="folder that SQL may read and write, or s3://, az:// or gs:// prefix to read (none)",
        type=checked(allowed_folder),
        action="append",
        default=[],
    )
    parser.add_argument("--read-only", action="store_true", help="refuse writes to the database")
    _add_limits(parser.add_argument_group("results and sessions"))
    _add_tenant_limits(parser.add_argument_group("limits of each tenant"))
    _add_operations(parser.add_argument_group("operations"))


def _add_limits(group: argparse._ArgumentGroup) -> None:
    size, time = units.positive_size, units.duration
    add_setting(group, "--inline-threshold", "SIZE", "smaller results go inline (1MB)", units.size)
    add_setting(group, "--chunk-size", "SIZE", "chunk size before compression (20MB)", size)
    leads = "how far a query leads its reader (500MB; 10GB on PostgreSQL)"
    add_setting(group, "--read-ahead", "SIZE", leads, size)
    add_setting(group, "--link-life", "TIME", "how long a link works (15min)", time)
    add_setting(group, "--result-life", "TIME", "how long a result is stored (1h)", time)
    add_setting(group, "--lease", "TIME", "when all that a dead client held is freed (1min)", time)
    idle = "when an idle session with no heartbeat is closed (1h)"
    add_setting(group, "--session-idle", "TIME", idle, time)


def _add_tenant_limits(group: argparse._ArgumentGroup) -> None:
    size, count, share = units.positive_size, units.count, "with --tenants, a share of the"
    add_setting(group, "--max-running", "N", "running statements; the rest wait (64)", count)
    add_setting(group, "--max-sessions", "N", "open sessions (1000)", count)
    add_setting(group, "--max-statement-time", "TIME", "a statement's run time", units.duration)
    add_setting(group, "--max-stored-bytes", "SIZE", f"stored results ({share} disk)", size)
    add_setting(group, "--max-spill", "SIZE", f"DuckDB's temporary files ({share} disk)", size)
    add_setting(group, "--max-memory", "SIZE", f"memory ({share} machine's)", size)
    add_setting(group, "--max-threads", "N", "cores (all)", count)


def _add_operations(group: argparse._ArgumentGroup) -> None:
    sees = "token that sees every tenant's sessions and metrics, and runs no SQL"
    add_setting(group, "--operator-token", "TOKEN", sees, _token)
    opened = "open sockets (what the limit on descriptors allows)"
    add_setting(group, "--max-connections", "N", opened, units.count)
    add_setting(group, "--public-url", "URL", "the balancer's address, for links", _public_url)
    add_setting(group, "--node", "N", "this endpoint's number behind a balancer", _node)
    waits = "how long SIGTERM waits for reads and transactions (0)"
    add_setting(group, "--drain-time", "TIME", waits, _time_or_zero)
    add_setting(group, "--log-format", "NAME", "text (the default) or json", _log_format)
    group.add_argument("--log-sql", action="store_true", help="show SQL in the log and in sessions")


def _public_url(text: str) -> str:
    with suppress(ValueError):  # its message would quote a password
        url = parse_url(text)
        has_more = url.auth or url.query is not None or url.fragment is not None
        if url.scheme in ("http", "https") and url.host and not has_more:
            return url.url.rstrip("/")
    raise ValueError("expected an address such as https://sql.example.com, with no login or ?")


def _node(text: str) -> int:
    if (number := units.count(text)) > 0xFFFF:
        raise ValueError("expected a number from 1 to 65535")
    return number


def _time_or_zero(text: str) -> float:
    return 0 if text in ("0", "0s") else units.duration(text)


def _log_format(text: str) -> str:
    if text not in ("text", "json"):
        raise ValueError("expected text or json")
    return text


def _not_blank(text: str) -> str:
    """Refuse a blank, as from an unset variable: it would turn off a login, TLS or loopback."""
    if not text.strip():
        raise ValueError("the value is blank; give one, or leave the flag out")
    return text


def _file(text: str) -> str:
    return local_path(_not_blank(text))


def _token(text: str) -> str:
    if not (_not_blank(text).isascii() and text.isprintable()) or text != text.strip():
        raise ValueError("no client could send it: use printable ASCII, with no space at its ends")
    return text


def _warn_of_repeats(flag: str, pairs: Sequence[tuple[str, str]]) -> None:
    last = {key.lower(): value for key, value in pairs}
    for key in sorted({key.lower() for key, value in pairs if value != last[key.lower()]}):
        logger.warning("%s %s is given more than once; the last value counts", flag, key)


def _warn_of_unread_variables() -> None:
    for name in ("READ_ONLY", "ALLOW_FOLDER", "CONF", "STORE_OPTION", "LOG_SQL"):
        if os.environ.get(f"CLOUDFETCH_{name}"):
            flag = name.lower().replace("_", "-")
            logger.warning("CLOUDFETCH_%s is ignored: --%s can only be a flag", name, flag)


def serve_config(arguments: argparse.Namespace) -> ServeConfig:
    """Collect the flags that concern tenants and their engines."""
    from ..endpoint.tenancy.config import ServeConfig, TenantConfig
    from ..endpoint.tenancy.tenants_file import KEYS

    return ServeConfig(
        defaults=TenantConfig("default", **{key: getattr(arguments, key) for key in KEYS}),
        tenants_file=arguments.tenants,
        engine=arguments.engine,
        engine_settings=dict(arguments.conf),
        master=arguments.master,
        store_url=arguments.store,
        store_options=dict(arguments.store_option),
        tls_key_file=arguments.tls_key or arguments.tls_cert,  # one file may hold both
        read_ahead=arguments.read_ahead,
        operator_token=arguments.operator_token,
    )


def run(arguments: argparse.Namespace) -> None:
    """Open the tenants and the store, and serve them until a signal arrives."""
    if hasattr(signal, "SIGHUP"):  # a reload that comes during these slow imports must not kill
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
    from ..endpoint import logs
    from ..endpoint.http.server import ListenAddress
    from ..endpoint.running import serve

    given = {field.name: getattr(arguments, field.name, None) for field in fields(Settings)}
    if arguments.engine in ENGINES:
        given["read_ahead"] = arguments.read_ahead or ENGINES[arguments.engine].read_ahead
    settings = Settings(**{name: value for name, value in given.items() if value is not None})
    logs.configure(settings)
    if arguments.tls_key and not arguments.tls_cert:
        raise InterfaceError("--tls-key needs --tls-cert")
    if os.environ.get("CLOUDFETCH_TOKEN") == "" and not (arguments.token or arguments.tenants):
        logger.warning("CLOUDFETCH_TOKEN is blank, so clients need no token")
    _warn_of_unread_variables()
    _warn_of_repeats("--conf", arguments.conf)
    _warn_of_repeats("--store-option", arguments.store_option)
    address = ListenAddress(arguments.host, arguments.port, arguments.tls_cert, arguments.tls_key)
    has_token = bool(arguments.token or arguments.tenants)
    announce = partial(_print_addresses, address, settings.public_url, arguments.engine, has_token)
    serve(serve_config(arguments), settings, address, announce)


def _print_addresses(
    address: ListenAddress, public_url: str | None, engine: str, has_token: bool, port: int
) -> None:
    """Print where the endpoint listens, and the URL that `connect` takes."""
    listening = f"{'https' if address.tls_cert else 'http'}://{address.host}:{port}"
    is_wildcard = address.host in ("0.0.0.0", "::")
    host, has_tls = socket.gethostname() if is_wildcard else address.host, bool(address.tls_cert)
    if public_url:
        public = parse_url(public_url)
        host, has_tls = str(public.host).strip("[]"), public.scheme == "https"
        port = public.port or (443 if has_tls else 80)
    url = f"{FLAVOURS[engine].scheme}://{f'[{host}]' if ':' in host else host}:{port}"
    if has_tls == is_loopback(host):  # a client uses TLS unless the host is loopback
        url += f"?tls={'true' if has_tls else 'false'}"
    login = " with their token" if has_token else ""
    print(f"Serving on {listening}\nClients connect to {url}{login}", flush=True)
