"""Stores, which hold chunks: a local folder, or a cloud's object store."""

from __future__ import annotations

import logging
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from ..._util.paths import local_path
from ..._util.scratch import ScratchFolder
from ...errors import InterfaceError
from .folder import FolderStore
from .protocol import Store

logger = logging.getLogger("cloudfetch.endpoint")

_TEMPORARY_PREFIX = "cloudfetch-"


def folder_of(url: str | None) -> Path | None:
    """Return the folder that a store's URL names, or with no URL, where a temporary one goes."""
    if url is None:
        return Path(tempfile.gettempdir(), _TEMPORARY_PREFIX)
    if url.startswith("file://"):
        parts = urlsplit(url)
        if parts.netloc not in ("", "localhost") or not parts.path:
            raise InterfaceError("a folder's URL has three slashes: file:///data/results")
        return Path(url2pathname(parts.path))
    if "://" in url:
        return None
    try:
        return Path(local_path(url))
    except ValueError:
        raise InterfaceError("a store's URL needs two slashes, as in s3://bucket/prefix") from None


@contextmanager
def temporary_store() -> Iterator[FolderStore]:
    """Open a store in a private folder, which is deleted at the end of the block.

    The folders of endpoints that were killed are deleted first.
    """
    with closing(ScratchFolder(_TEMPORARY_PREFIX)) as folder:
        yield FolderStore(Path(folder.path), is_private=True)


def open_store(url: str, options: Mapping[str, str]) -> Store:
    """Open the store that a URL or a folder's path names."""
    if folder := folder_of(url):
        if options:
            logger.warning("the store is a folder, so it ignores %s", ", ".join(options))
        return FolderStore(folder)
    try:
        from .cloud import CloudStore
    except ImportError as error:
        raise InterfaceError(f"a cloud store needs the `cloud` extra (obstore): {error}") from None
    return CloudStore(url, options)
