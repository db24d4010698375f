"""Credentials from the profiles in AWS's own files, which obstore does not read."""

from __future__ import annotations

import configparser
import os
from collections.abc import Callable
from datetime import datetime, timedelta, timezone
from typing import Any

_KEY_VARIABLES = ("AWS_ACCESS_KEY_ID", "AWS_WEB_IDENTITY_TOKEN_FILE")
# A profile with none of these holds only settings, such as a region.
_LOGIN_KEYS = (
    "aws_access_key_id",
    "credential_process",
    "login_session",
    "role_arn",
    "sso_session",
    "sso_start_url",
)
# How long obstore may keep credentials. botocore renews them 15 minutes before they end.
_CACHE_TIME = timedelta(minutes=10)


def implied_profile() -> str | None:
    """Return the profile that the environment selects, or None to go on to the machine's role."""
    if any(os.environ.get(name) for name in _KEY_VARIABLES):
        return None
    return os.environ.get("AWS_PROFILE") or ("default" if _default_has_login() else None)


def profile_credentials(profile: str) -> tuple[Callable[[], dict[str, Any]], str | None]:
    """Return a credential provider for obstore, and the profile's region."""
    try:
        import boto3
        from botocore.credentials import RefreshableCredentials
        from botocore.exceptions import BotoCoreError
    except ImportError:
        raise ValueError(f"reading the AWS profile {profile!r} needs boto3 installed") from None
    try:
        session = boto3.Session(profile_name=profile)
        credentials = session.get_credentials()
    except BotoCoreError as error:
        raise ValueError(error) from None
    if credentials is None:
        raise ValueError(f"the AWS profile {profile!r} has no credentials")

    # obstore's own provider keeps any credentials for 30 minutes, even past their end.
    def provide() -> dict[str, Any]:
        current = credentials.get_frozen_credentials()
        ends_soon = isinstance(credentials, RefreshableCredentials) and credentials.refresh_needed(
            _CACHE_TIME.total_seconds()
        )
        return {
            "access_key_id": current.access_key,
            "secret_access_key": current.secret_key,
            "token": current.token,
            "expires_at": datetime.now(timezone.utc) + (timedelta() if ends_soon else _CACHE_TIME),
        }

    return provide, session.region_name


def _default_has_login() -> bool:
    credentials = os.environ.get("AWS_SHARED_CREDENTIALS_FILE") or "~/.aws/credentials"
    config = os.environ.get("AWS_CONFIG_FILE") or "~/.aws/config"
    files = [os.path.expanduser(file) for file in (credentials, config)]
    if not os.path.exists(files[0]):
        return False
    parser = configparser.RawConfigParser()
    try:
        parser.read(files)
    except (configparser.Error, UnicodeError):
        # Its own message quotes the line, which may hold a key.
        raise ValueError(f"{' or '.join(files)} is not a valid INI file") from None
    sections = ("default", "profile default")
    return any(parser.has_option(section, key) for section in sections for key in _LOGIN_KEYS)
