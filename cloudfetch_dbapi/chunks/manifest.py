"""The manifest of a stored result. Its JSON form is a stored format: see docs/formats.md."""

from __future__ import annotations

import base64
import json
import math
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import pyarrow as pa

from ..errors import NotSupportedError, OperationalError
from .codec import LZ4
from .untrusted import read_schema

FORMAT_VERSION = 1
STAGED_PREFIX = "staged-"

_CHUNK_NAME = re.compile(r"\w[\w.-]{0,200}", re.ASCII)


@dataclass(frozen=True)
class StoredChunk:
    """The description of one chunk file."""

    name: str  # the file's name within the result's folder
    row_count: int
    stored_size: int
    decoded_size: int
    checksum: str
    codec: str = LZ4  # it is in no manifest, as a kept result is always in LZ4

    def checked(self) -> StoredChunk:
        """Return it, or raise `ValueError` if a field that came from JSON has the wrong form."""
        counts = self.row_count, self.stored_size, self.decoded_size
        if not all(type(count) is int and 0 <= count < 2**63 for count in counts):
            raise ValueError("a chunk's rows and sizes must be whole numbers below 2**63")
        if not all(type(text) is str and text.isascii() for text in (self.checksum, self.codec)):
            raise ValueError("a chunk's checksum must be ASCII text")
        if not (type(self.name) is str and _CHUNK_NAME.fullmatch(self.name)):
            raise ValueError("a chunk's name must be that of a file in the result's folder")
        return self

    def to_entry(self) -> dict[str, Any]:
        """Return it as a manifest lists it. Release 0.1.0 refuses an entry with any other key."""
        return {key: value for key, value in asdict(self).items() if key != "codec"}


@dataclass(frozen=True)
class Manifest:
    """The description of a complete stored result: its schema, chunks and expiry time."""

    schema: pa.Schema
    chunks: Sequence[StoredChunk]
    expires_at: float
    grant: str = field(repr=False)  # the secret that lets a `Partition` ask for links

    def to_json(self) -> bytes:
        """Return the manifest in the current format version."""
        document = {
            "format_version": FORMAT_VERSION,
            "schema": schema_to_text(self.schema),
            "expires_at": self.expires_at,
            "grant": self.grant,
            "chunks": [chunk.to_entry() for chunk in self.chunks],
        }
        return json.dumps(document).encode()

    @classmethod
    def from_json(cls, data: bytes) -> Manifest:
        """Read a manifest of this format version or an earlier one."""
        try:
            return cls._from_document(json.loads(data))
        except (ValueError, KeyError, TypeError, OverflowError, RecursionError) as error:
            raise OperationalError(f"the result's manifest is damaged: {error!r:.200}") from None

    @classmethod
    def _from_document(cls, document: dict[str, Any]) -> Manifest:
        if (version := document["format_version"]) > FORMAT_VERSION:
            raise NotSupportedError(
                f"the result's manifest has format version {version}, and this endpoint reads "
                f"up to version {FORMAT_VERSION}: upgrade it"
            )
        entries, expires_at, grant = document["chunks"], document["expires_at"], document["grant"]
        if not isinstance(entries, list) or math.isnan(expires_at):
            raise ValueError("its chunks or its expiry time have the wrong form")
        if not (isinstance(grant, str) and grant.isascii() and grant):
            raise ValueError("its grant has the wrong form")
        chunks = [StoredChunk(**entry).checked() for entry in entries]
        return cls(read_schema(document["schema"]), chunks, expires_at, grant)


def staged_name(index: int) -> str:
    """Return the file name of a chunk that a client uploads."""
    return f"{STAGED_PREFIX}{index:06d}.chunk"


def schema_to_text(schema: pa.Schema) -> str:
    """Return a schema as base64 of its Arrow IPC form, for use in JSON."""
    return base64.b64encode(schema.serialize()).decode()


def schema_from_text(text: str) -> pa.Schema:
    """Read a schema that `schema_to_text` wrote."""
    return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(text)))
