"""The URLs of lakes: the prefixes of buckets that `--allow-folder` lets SQL read.

No message repeats a URL as it was given, since its query may hold a key.
"""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Mapping
from pathlib import PurePosixPath
from urllib.parse import parse_qsl, unquote

from ..._util.paths import local_path
from ...buckets.options import BUCKET_KEYS, combined, plain_name
from ...buckets.urls import cloud_name, is_bucket_url, is_plain_key, query_options, split_bucket


def allowed_folder(text: str) -> str:
    """Check a value of `--allow-folder` and return it. Raise `ValueError` for a bad one."""
    if is_lake(text):
        split_lake(text)
        return text
    try:
        local_path(text)
    except ValueError as error:
        raise ValueError(f"{error}. A lake's URL starts with s3://, az:// or gs://") from None
    # Messages repeat the name of a folder, and this one would hold a lake's keys.
    if re.search(r"\w://|\?\w+=", text) and not os.path.exists(text):
        raise ValueError("a lake's URL starts with s3://, az:// or gs://, and stands alone")
    return text


def is_lake(folder: str) -> bool:
    """Return whether an allowed folder is in a bucket."""
    return is_bucket_url(folder)


def split_lake(text: str) -> tuple[str, dict[str, str]]:
    """Return a lake's URL, which ends in a slash, and the options in its query."""
    url, _, query = text.partition("?")
    prefix = split_bucket(url)[1]
    if re.search(r":/|\s/", prefix) or re.search(r"[\s,;](s3a?|gs|az|azure|abfss?)://", query):
        raise ValueError("give each lake and each folder a flag or a line of its own")
    if re.search(r"[*\[#\\]|&\w+=|^\s|\s$", prefix) or not is_plain_key(prefix.removesuffix("/")):
        raise ValueError(
            "a lake's prefix is a plain folder, with no wildcard, #, backslash, // or .. in it, "
            "and its options follow a ?"
        )
    return url.removesuffix("/") + "/", query_options(query)


def lake_options(url: str, own: Mapping[str, str], shared: Mapping[str, str]) -> dict[str, str]:
    """Return the options of `--store-option` that apply to a lake, overridden by its own."""
    return combined(cloud_name(url) or "", own, shared)


def overlaps_store(lake_url: str, store_url: str) -> bool:
    """Return whether one of a lake and a cloud store may hold the other.

    Endpoints and accounts are not compared, as one server can have many names. Nor are S3 and GCS
    told apart, as GCS also speaks S3's protocol.
    """
    if (cloud_name(lake_url) == "azure") != (cloud_name(store_url) == "azure"):
        return False
    store_url, _, query = store_url.partition("?")
    lake_bucket, lake = _location(lake_url)
    store_bucket, store = _location(unquote(store_url))  # as obstore reads it
    named = [value for key, value in parse_qsl(query) if plain_name(key) in BUCKET_KEYS]
    return lake_bucket in (store_bucket, *named) and (
        lake.is_relative_to(store) or store.is_relative_to(lake)
    )


def _location(url: str) -> tuple[str, PurePosixPath]:
    host, _, prefix = url.strip().partition("://")[2].partition("/")
    folder = posixpath.normpath("/" + prefix.lstrip("/"))
    return host.partition("@")[0].lower(), PurePosixPath(folder)
