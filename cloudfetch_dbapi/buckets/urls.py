"""The URLs of buckets, such as s3://bucket/key?option=value.

No message repeats a URL as it was given, since its query may hold a key.
"""

from __future__ import annotations

import re
from urllib.parse import parse_qsl

from .options import CLOUDS

_BUCKET = re.compile(r"[\w$.-]+(@[\w.-]+)?", re.ASCII)  # Azure's may be container@account


def is_bucket_url(text: object) -> bool:
    """Return whether something is a URL with the scheme of a cloud's object store."""
    return isinstance(text, str) and "://" in text and cloud_name(text) is not None


def cloud_name(url: str) -> str | None:
    """Return the cloud that a URL's scheme names, if it names one."""
    return CLOUDS.get(url.partition("://")[0])


def split_bucket(url: str) -> tuple[str, str]:
    """Split a URL that has no query into its bucket's URL, which ends in a slash, and the rest."""
    scheme, _, rest = url.partition("://")
    bucket, _, key = rest.partition("/")
    # obstore would drop a key or a port, and go to the public cloud with the machine's login.
    if not _BUCKET.fullmatch(bucket) or ("@" in bucket and cloud_name(url) != "azure"):
        raise ValueError(
            f"the URL must be {scheme}://bucket/prefix; give a server's address and its keys as "
            "options, such as endpoint=http://host:9000"
        )
    return f"{scheme}://{bucket}/", key


def split_query(text: str) -> tuple[str, str]:
    """Split a URL at the `?` that starts its options. Any other `?` is a pattern's wildcard."""
    url, *query = re.split(r"\?(?=\w+=)", text, maxsplit=1)
    return url, "".join(query)


def query_options(query: str) -> dict[str, str]:
    """Return the options in a URL's query."""
    if query and not re.fullmatch(r"\w+=[^&]+(&\w+=[^&]+)*", query):
        raise ValueError("options follow the URL as ?key=value&key=value, with no blanks")
    # Keys often hold a +, which a form's encoding would turn into a space.
    return dict(parse_qsl(query.replace("+", "%2B")))


def is_plain_key(key: str) -> bool:
    """Return whether a key or a prefix means the same to every store, and leads nowhere else."""
    return not key or all(part not in ("", ".", "..") for part in key.split("/"))
