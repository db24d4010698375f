"""Buckets in S3, Azure Blob Storage and Google Cloud Storage, through obstore.

Loads, exports and the endpoint's stores share this layer. Importing it does not import obstore.
"""

from __future__ import annotations

from collections.abc import Mapping

from ..errors import InterfaceError
from .bucket import Bucket, Conflict, ObjectVersion
from .options import cloud_of, combined
from .urls import is_bucket_url, is_plain_key, query_options, split_bucket, split_query

__all__ = ["Bucket", "Conflict", "ObjectVersion", "is_bucket_url", "open_bucket", "without_options"]


def open_bucket(url: str, options: Mapping[str, str] | None = None) -> tuple[Bucket, str]:
    """Return the bucket that a URL names, and the key, folder or pattern within it.

    Options in the URL's query override `options`. The key is taken as it is written, with no
    percent-decoding, and has no slash at its end.
    """
    try:
        url, query = split_query(url)
        root, key = split_bucket(url)
        key = key.removesuffix("/")
        if not is_plain_key(key):
            raise ValueError("its path must have no //, . or .. in it")
        shared = {name: _text(value) for name, value in (options or {}).items()}
        all_options = combined(cloud_of(root), query_options(query), shared)
    except ValueError as error:
        raise InterfaceError(f"cannot open the bucket: {error}") from None
    return Bucket(root, all_options), key


def without_options(name: str) -> str:
    """Return a bucket's URL without the options in its query, and any other name as it is."""
    return split_query(name)[0] if is_bucket_url(name) else name


def _text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
