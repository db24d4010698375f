"""Atomic file writes: a file appears complete, or not at all."""

from __future__ import annotations

import os
import secrets
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, cast

from ..buckets import open_bucket
from ..errors import InterfaceError

DRAFTS = ".cloudfetch-*.tmp"


@contextmanager
def atomic_file(path: Path, drafts: Path) -> Iterator[BinaryIO]:
    """Open a temporary file in the folder `drafts`, and rename it to `path` on success.

    `drafts` must be on the same file system as `path`. If the block raises, `path` is unchanged.
    """
    draft = drafts / DRAFTS.replace("*", secrets.token_hex(8))
    try:
        with open(draft, "xb") as file:
            with suppress(FileNotFoundError):
                shutil.copymode(path, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())  # or a power cut could leave the new name on an empty file
        draft.replace(path)
    except OSError as error:
        if error.filename in (None, str(draft)):
            error.filename = str(path)  # the name that the user knows
        raise
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def atomic_object(url: str, options: Mapping[str, str]) -> Iterator[BinaryIO]:
    """Open an object in a bucket for writing. If the block raises, the bucket is unchanged."""
    bucket, key = open_bucket(url, options)
    if not key:
        raise InterfaceError(f"{bucket.url} is a whole bucket: add the name of a file")
    bucket.check(key)
    with bucket.create(key) as upload:
        yield cast(BinaryIO, upload)
