"""The files of a load, on disk or in a bucket: finding them, and reading their bytes and text."""

from __future__ import annotations

import codecs
import glob
import io
import os
import re
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum
from functools import cached_property, partial
from pathlib import Path, PurePath
from typing import BinaryIO

import pyarrow as pa
import webencodings

from .._util.paths import local_path
from ..buckets import is_bucket_url, open_bucket
from ..errors import IO_FAILED, DataError, Error, OperationalError, ProgrammingError

_BLOCK_BYTES = 2**16
_CODECS = {
    rb"\x1f\x8b": "gzip",
    rb"\x28\xb5\x2f\xfd": "zstd",
    rb"BZh\d(1AY|\x17rE)": "bz2",
    rb"\x04\x22\x4d\x18": "lz4",
}
_CODEC_SUFFIXES = (".gz", ".gzip", ".zst", ".zstd", ".bz2", ".lz4")
_ZIP, _OLD_OFFICE = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"


class Format(Enum):
    """A format that `load` reads."""

    CSV = "CSV"
    JSON_LINES = "JSON Lines"
    PARQUET = "Parquet"
    ARROW = "Arrow"


_SIGNATURES = {
    b"PAR1\x15": Format.PARQUET,
    b"ARROW1\0\0": Format.ARROW,
    b"\xff\xff\xff\xff": Format.ARROW,  # the stream format
}
_SUFFIXES = {
    **dict.fromkeys([".csv", ".tsv", ".psv", ".txt"], Format.CSV),
    **dict.fromkeys([".jsonl", ".ndjson", ".json"], Format.JSON_LINES),
    **dict.fromkeys([".arrow", ".arrows", ".feather"], Format.ARROW),
    ".parquet": Format.PARQUET,
}


@dataclass(frozen=True, eq=False)
class File:
    """One file of a load. As text, it is its name for messages."""

    name: str
    path: PurePath  # for an object in a bucket, /bucket/key
    pattern: PurePath  # the path or the pattern by which it was found
    open_stored: Callable[[], BinaryIO]
    is_local: bool = True

    def __str__(self) -> str:
        return self.name

    @cached_property
    def codec(self) -> str | None:
        """The compression of the whole file, if it has any."""
        return next((c for mark, c in _CODECS.items() if re.match(mark, self._first_bytes)), None)

    @cached_property
    def _first_bytes(self) -> bytes:
        with self.reading(), self.open_stored() as stored:
            return stored.read(8)

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        """Open the file's content. It can seek, unless the file is compressed."""
        with self.reading(), self.open_stored() as stored:
            yield pa.CompressedInputStream(stored, self.codec) if self.codec else stored

    def text(
        self, encoding: webencodings.Encoding = webencodings.UTF8, errors: str = "strict"
    ) -> Generator[str, None, None]:
        """Yield the text in blocks. A byte order mark overrules `encoding`."""
        with self.open() as content:
            blocks = iter(partial(content.read, _BLOCK_BYTES), b"")
            yield from webencodings.iter_decode(blocks, encoding, errors)[0]

    @contextmanager
    def reading(self, what: str = "file") -> Iterator[None]:
        """Turn the errors of the system and of Arrow into ours."""
        try:
            yield
        except (Error, TimeoutError):  # a bucket's error, or a signal handler's
            raise
        except (OSError, pa.ArrowException) as error:
            if reason := getattr(error, "strerror", None):
                message = f"cannot read {self}: {reason}"
                raise OperationalError(message, sqlstate=IO_FAILED) from None
            raise DataError(f"{self} is not a readable {what}: {error}", sqlstate="22000") from None

    def format(self, has_csv_options: bool) -> Format:
        """Return the format that the file's first bytes state, or else its name."""
        start, name = self._first_bytes, PurePath(self.path.name.lower())
        if self.codec:
            with self.open() as content:
                start = content.read(8)
        suffix = PurePath(name.stem).suffix if name.suffix in _CODEC_SUFFIXES else name.suffix
        if suffix == ".zip" and start.startswith(_ZIP):
            raise ProgrammingError(f"{self} is a ZIP archive; unpack it, and load its files")
        if start.startswith((_ZIP, _OLD_OFFICE)):
            raise ProgrammingError(
                f"{self} is an Excel workbook or a similar archive; save its sheet as CSV, or "
                "load the DataFrame that pandas.read_excel returns"
            )
        for signature, found in _SIGNATURES.items():
            if start.startswith(signature):
                return found
        if has_csv_options and suffix != ".parquet":
            return Format.CSV
        if suffix in _SUFFIXES:
            return _SUFFIXES[suffix]
        if not suffix:
            return Format.JSON_LINES if start.startswith(b'{"') else Format.CSV
        raise ProgrammingError(
            f"{self} is not named as CSV, JSON Lines, Parquet or Arrow; if it is CSV, rename it, "
            "or set the CSV option header=True"
        )


def find_encoding(name: str) -> webencodings.Encoding:
    """Return the encoding that the web or Python knows by this name, or raise `LookupError`."""
    if encoding := webencodings.lookup(name):
        return encoding
    "".encode(name)  # refuses the codecs that are not for text, such as zlib
    codec = codecs.lookup(name)
    return webencodings.lookup(codec.name) or webencodings.Encoding(codec.name, codec)


def find_files(
    names: Iterable[str | os.PathLike[str] | File], store_options: Mapping[str, str] | None
) -> list[File]:
    """Return the files that paths, URLs and patterns stand for. Each must match at least one."""
    files = []
    for name in names:
        if isinstance(name, File):
            files.append(name)
        elif is_bucket_url(text := os.fspath(name)):
            files += _in_bucket(text, store_options)
        else:
            files += _on_disk(os.path.expanduser(text))
    return files


def local_file(path: str | Path, pattern: str | Path, name: str | None = None) -> File:
    """Return a file on this machine."""
    return File(name or str(path), Path(path), Path(pattern), lambda: open(path, "rb"))


def _on_disk(pattern: str) -> list[File]:
    try:
        local_path(pattern)
    except ValueError as error:
        raise OperationalError(f"cannot load a file: {error}", sqlstate=IO_FAILED) from None
    found = [pattern] if os.path.exists(pattern) else sorted(glob.glob(pattern, recursive=True))
    if not found:
        raise OperationalError(f"there is no file {pattern!r}", sqlstate=IO_FAILED)
    if others := [path for path in found if not os.path.isfile(path)]:
        raise ProgrammingError(
            f"{others[0]!r} is not a regular file; for a folder give a pattern, such as "
            f"{os.path.join(others[0], '**', '*.parquet')!r}"
        )
    return [local_file(path, pattern) for path in found]


def _in_bucket(url: str, store_options: Mapping[str, str] | None) -> list[File]:
    bucket, pattern = open_bucket(url, store_options)
    if not (found := bucket.glob(pattern)):
        bucket.check(pattern)
        raise OperationalError(
            f"there is no file {bucket.url_of(pattern)!r}; for a folder give a pattern, such as "
            "FOLDER/**/*.parquet",
            sqlstate=IO_FAILED,
        )
    root = PurePath("/", bucket.url.partition("://")[2])
    return [
        File(item.url, root / item.key, root / pattern, partial(bucket.open, item), is_local=False)
        for item in found
    ]


def lines_of(blocks: Iterable[str]) -> Iterator[str]:
    """Split text into lines. Each keeps its end, which is LF, CRLF or CR."""
    unfinished: list[str] = []
    for block in blocks:
        unfinished.append(block)
        if "\n" in block or "\r" in block:
            *lines, last = io.StringIO("".join(unfinished), newline="").readlines()
            yield from lines
            unfinished = [last]  # even a CR at its end may be half of a CRLF
    yield from io.StringIO("".join(unfinished), newline="")
