"""Logging in through the `Config` of databricks-sdk, for the options `profile` and `auth_type`.

The SDK takes each setting from the first source that has it, so it would send one source's
credentials to another source's host. Here, every source that names a host must name the same one.
"""

from __future__ import annotations

import configparser
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from ._util.tokens import LoginError
from .errors import InterfaceError
from .net.routes import Origin
from .options import Options

_PORTS = {"https": 443, "http": 80}


def apply_databricks_config(options: Options) -> Options:
    """Fill in the host, warehouse and login from the SDK, if `profile` or `auth_type` is set."""
    if not options.uses_databricks_config:
        return options
    try:
        from databricks.sdk.config import Config
    except ImportError as error:
        raise InterfaceError(f"{error}; run: pip install 'cloudfetch[databricks]'") from error
    profile = options.profile or os.environ.get("DATABRICKS_CONFIG_PROFILE") or None
    agreed = _agreed_workspace(options, profile)
    with _translated(options):
        config = Config(
            host=agreed and f"{agreed.scheme}://{agreed}".removesuffix(f":{_PORTS[agreed.scheme]}"),
            profile=profile,
            auth_type=None if options.auth_type == "default" else options.auth_type,
            retry_timeout_seconds=max(1, round(options.retry_timeout)),
            http_timeout_seconds=max(1, options.retry_timeout),
        )
    workspace = agreed or _origin(config.host or "", "the Databricks configuration")
    return replace(
        options,
        host=workspace.host,
        port=workspace.port,
        tls=workspace.scheme == "https",
        http_path=options.http_path or _http_path(config),
        token_function=partial(_bearer_token, config, options),
        profile=None,
        auth_type=None,
    )


def _agreed_workspace(options: Options, profile: str | None) -> Origin | None:
    """Return the workspace that the URL, the environment and the profile name, if any does."""
    named = {}
    if options.host:
        scheme = "https" if options.uses_tls else "http"
        named["the URL"] = Origin(scheme, options.host, options.port or _PORTS[scheme])
    hosts = {
        "DATABRICKS_HOST": os.environ.get("DATABRICKS_HOST"),
        f"the profile {profile!r}": profile and _host_of_profile(profile),
    }
    named |= {source: _origin(host, source) for source, host in hosts.items() if host}
    if len(set(named.values())) > 1:
        places = ", but ".join(f"{source} names {o.scheme}://{o}" for source, o in named.items())
        raise InterfaceError(f"{places}; a login is sent only to the workspace that it is for")
    return next(iter(named.values()), None)


def _host_of_profile(profile: str) -> str | None:
    path = os.path.expanduser(os.environ.get("DATABRICKS_CONFIG_FILE") or "~/.databrickscfg")
    # For the SDK, DEFAULT is a profile like any other, from which none inherits.
    profiles = configparser.ConfigParser(default_section="", interpolation=None)
    try:
        profiles.read(path)
    except (configparser.Error, UnicodeError) as error:  # its message would quote the file
        raise InterfaceError(f"cannot parse {path}: {type(error).__name__}") from None
    if not profiles.has_section(profile):
        known = ", ".join(profiles.sections()) or "none"
        raise InterfaceError(f"there is no profile {profile!r} in {path}; it has: {known}")
    return profiles[profile].get("host")


def _origin(host: str, source: str) -> Origin:
    try:
        parts = urlsplit(host if "://" in host else f"https://{host}")
        if parts.hostname and parts.scheme in _PORTS:
            return Origin(parts.scheme, parts.hostname, parts.port or _PORTS[parts.scheme])
    except ValueError:
        pass
    raise InterfaceError(f"{source} has no valid host, such as https://NAME.cloud.databricks.com")


def _http_path(config: Any) -> str:
    if not config.warehouse_id:
        raise InterfaceError(
            "name a SQL warehouse: give the option http_path, or set warehouse_id in the profile "
            "or DATABRICKS_WAREHOUSE_ID"
        )
    workspace_id = getattr(config, "workspace_id", None)  # older SDKs have none
    query = f"?o={workspace_id}" if workspace_id else ""
    return f"/sql/1.0/warehouses/{config.warehouse_id}{query}"


def _bearer_token(config: Any, options: Options) -> str:
    with _translated(options):
        header: str = config.authenticate().get("Authorization", "")
    scheme, _, token = header.partition(" ")
    if scheme.lower() != "bearer":
        raise LoginError(f"the Databricks login {config.auth_type!r} gives no bearer token")
    return token


@contextmanager
def _translated(options: Options) -> Iterator[None]:
    """Raise the SDK's errors as `LoginError`, with no secret in the message."""
    try:
        yield
    except Exception as error:
        # The SDK masks the secrets in its own messages. Those of a parser quote the file.
        is_plain = isinstance(error, ValueError | OSError) and not isinstance(error, UnicodeError)
        reason = re.sub(r"\s+", " ", str(error)) if is_plain else type(error).__name__
        if options.proxy or options.ca_file:
            reason += (
                " (it does not use the options proxy and ca_file: set HTTPS_PROXY and "
                "REQUESTS_CA_BUNDLE for it)"
            )
        raise LoginError(f"databricks-sdk could not log in: {reason}") from None
