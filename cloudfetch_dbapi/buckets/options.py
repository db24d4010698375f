"""A bucket's URL and options, checked and turned into the arguments of obstore's `from_url`.

A bad option raises `ValueError`, with a message that holds no option's value.
"""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from ..errors import InterfaceError
from .aws_profiles import implied_profile, profile_credentials

CLOUDS = {"s3": "s3", "s3a": "s3", "gs": "gcs"} | dict.fromkeys(
    ["az", "azure", "abfs", "abfss"], "azure"
)
# obstore's own default tries for three minutes, which no waiting client would see the end of.
_RETRIES = {"max_retries": 6, "retry_timeout": timedelta(seconds=15)}
_ENDPOINT_VARIABLES = ("AWS_ENDPOINT_URL", "AZURE_STORAGE_ENDPOINT", "GOOGLE_BASE_URL")
_ENDPOINT_KEYS = ("endpoint", "endpoint_url", "endpoint_url_s3", "base_url")
_VARIABLE_PREFIXES = {"s3": "AWS_", "azure": "AZURE_", "gcs": "GOOGLE_"}
# obstore takes the HTTP client's keys apart from the store's, and panics on one among those.
_CLIENT_KEYS = (
    "allow_http",
    "allow_invalid_certificates",
    "connect_timeout",
    "default_content_type",
    "disable_system_certificates",
    "http1_only",
    "http2_keep_alive_interval",
    "http2_keep_alive_timeout",
    "http2_keep_alive_while_idle",
    "http2_max_frame_size",
    "http2_only",
    "pool_idle_timeout",
    "pool_max_idle_per_host",
    "proxy_ca_certificate",
    "proxy_excludes",
    "proxy_url",
    "randomize_addresses",
    "read_timeout",
    "root_certificate",
    "timeout",
    "user_agent",
)
BUCKET_KEYS = ("bucket", "bucket_name", "container_name")
_LOGIN = re.compile(
    r"key|secret|token|sas|credential|service_account|profile|signature|client_id|use_azure_cli"
)


def cloud_of(url: str) -> str:
    """Return the cloud that a URL names. No message repeats the URL, which may hold a key."""
    scheme, _, rest = url.partition("://")
    if scheme not in CLOUDS:
        raise InterfaceError(
            f"a store is a folder, or an s3://, az:// or gs:// URL, and not {scheme}://"
        )
    # obstore would drop a key or a port, and go to the public cloud with the machine's login.
    if ":" in rest.partition("/")[0] or "#" in rest:
        raise InterfaceError(
            f"a store's URL is {scheme}://bucket/prefix, with no #; "
            "give a server's address and its keys as options, such as endpoint=http://host:9000"
        )
    return CLOUDS[scheme]


def cloud_of_option(key: str) -> str | None:
    """Return the cloud that an option's name starts with, as `aws_region` does."""
    prefixes = _VARIABLE_PREFIXES.items()
    return next((cloud for cloud, prefix in prefixes if key.upper().startswith(prefix)), None)


def suits_every_cloud(key: str) -> bool:
    """Return whether an option is one of the HTTP client's."""
    return plain_name(key) in _CLIENT_KEYS


def is_login(key: str) -> bool:
    """Return whether an option is a part of a login."""
    return bool(_LOGIN.search(plain_name(key)))


def for_cloud(cloud: str, options: Mapping[str, str]) -> dict[str, str]:
    """Return the options without those that only another cloud takes."""
    return {
        key: value
        for key, value in options.items()
        if cloud_of_option(key) in (cloud, None) or suits_every_cloud(key)
    }


def combined(cloud: str, own: Mapping[str, str], shared: Mapping[str, str]) -> dict[str, str]:
    """Return the shared options that apply to a bucket, overridden by those in its own URL."""
    names = {plain_name(key) for key in own}
    has_login = any(map(is_login, own))  # parts of two logins would not make one
    inherited = {
        key: value
        for key, value in for_cloud(cloud, shared).items()
        if plain_name(key) not in names and not (has_login and is_login(key))
    }
    options = {**inherited, **own}
    if key := next((key for key in options if plain_name(key) in BUCKET_KEYS), None):
        raise ValueError(f"the option {key} is not supported, as a URL names its bucket")
    return options


def summary(error: Exception, options: Mapping[str, str]) -> str:
    """Shorten an error to its first line and its code. The rest may hold signatures."""
    text = str(error)
    for key, value in options.items():
        if is_login(key) and len(value) > 5:  # a shorter one would match ordinary words
            text = text.replace(value, "***")
    code = re.search(r"<Code>(\w+)</Code>", text)
    line = re.sub(r"\?\S*|(?<=://)[^/\s]*:[^/\s]*@", "", re.split(r"[\n<]", text)[0]).strip()
    return f"{line} {code[1]}" if code else line


def obstore_arguments(cloud: str, options: Mapping[str, str]) -> dict[str, Any]:
    """Return the keyword arguments that open a store in `cloud`: "s3", "azure" or "gcs"."""
    config: dict[str, str] = {}
    client: dict[str, str] = {}
    for key, value in options.items():
        name = plain_name(key)
        if name in _ENDPOINT_KEYS and not re.fullmatch(r"https?://\S+", value, re.IGNORECASE):
            raise ValueError(f"{key} must be an address that starts with http:// or https://")
        if name in _CLIENT_KEYS:
            client[name] = _with_unit(value) if name.endswith(("timeout", "interval")) else value
        else:
            config[key.lower()] = value

    endpoints = [*config.values(), *(os.environ.get(name, "") for name in _ENDPOINT_VARIABLES)]
    if any(endpoint.lower().startswith("http://") for endpoint in endpoints):
        client.setdefault("allow_http", "true")
    arguments = {"config": config, "client_options": client or None, "retry_config": _RETRIES}
    return arguments | (_configure_s3(config) if cloud == "s3" else {})


def plain_name(key: str) -> str:
    """Return a key's shortest spelling: obstore ignores case, and allows the cloud as a prefix."""
    return re.sub(r"^(aws|azure_storage|azure|google)_", "", key.lower())


def variables(cloud: str) -> list[str]:
    """Return the names of the environment's variables that obstore reads as options."""
    prefix = _VARIABLE_PREFIXES[cloud]
    return [name for name, value in os.environ.items() if name.startswith(prefix) and value]


def _with_unit(duration: str) -> str:
    """Read a bare number as seconds, as our own flags do."""
    return f"{duration}s" if duration.isdecimal() else duration


def _configure_s3(config: dict[str, str]) -> dict[str, Any]:
    """Add our defaults to `config`, and return the further arguments that a profile needs."""
    names = {plain_name(key) for key in config}
    # A chunk has a checksum of its own, so hashing it for the signature only costs time.
    if "unsigned_payload" not in names:
        config["unsigned_payload"] = "true"
    profile = config.pop("profile", None) or config.pop("aws_profile", None)
    if not profile and "access_key_id" not in names:
        profile = implied_profile()
    if not profile:
        return {}
    provider, region = profile_credentials(profile)
    if region and "region" not in names and not os.environ.get("AWS_REGION"):
        config["region"] = region
    return {"credential_provider": provider}
