"""Paths of local files, told apart from URLs."""

from __future__ import annotations

import os
import re

# One slash is enough, as pathlib turns s3://bucket into s3:/bucket. One letter is a Windows drive.
# The schemes of object stores need no slash at all, as in s3:bucket/prefix.
_SCHEME = re.compile(
    r"\s*([a-z][a-z0-9+._:-]+(?=:[/\\])|s3a?|gcs|gs|az|azure|abfss?):", re.IGNORECASE
)


def local_path(path: str | os.PathLike[str]) -> str:
    """Return a path as text. Like the parsers in `units`, raise `ValueError` for a bad one.

    The system would take `s3://bucket/x` for a file in a folder named `s3:`. The message repeats
    only the scheme, as the rest of a URL may hold a secret.
    """
    text = os.fspath(path)
    if url := _SCHEME.match(text):
        raise ValueError(
            f"expected a local path, not a URL ({url[1]}://...); for a local folder named "
            f"'{url[1]}:', put ./ in front"
        )
    return text
