"""Steps on whole arrays of text. All are `large_string`, so no batch is too large for one."""

from __future__ import annotations

import struct

import pyarrow as pa
import pyarrow.compute as pc

TEXT = pa.large_string()


def literal(text: str) -> pa.Scalar:
    """Like `pyarrow.scalar`, which however takes the time to import pandas."""
    data = text.encode()
    buffers = [None, pa.py_buffer(struct.pack("2q", 0, len(data))), pa.py_buffer(data)]
    return pa.Array.from_buffers(TEXT, 1, buffers)[0]


def contents(texts: pa.Array) -> pa.Buffer:
    """Return the values end to end, with no copy."""
    _, offsets, data = texts.buffers()
    if not len(texts) or data is None:
        return pa.py_buffer(b"")
    start, stop = (
        struct.unpack_from("q", offsets, 8 * (texts.offset + row))[0] for row in (0, len(texts))
    )
    return data.slice(start, stop - start)


def found(texts: pa.Array, characters: str) -> list[str]:
    """Return those of some ASCII characters that occur. It is far quicker than a search by row."""
    data = contents(texts).to_pybytes()
    return [character for character in characters if ord(character) in data]


def concat(*pieces: pa.Array | str, separator: str = "", null: str | None = None) -> pa.Array:
    """Join row by row. A NULL piece is written as `null`, or else makes its row NULL."""
    values = [literal(piece) if isinstance(piece, str) else piece for piece in pieces]
    options = {} if null is None else {"null_handling": "replace", "null_replacement": null}
    return pc.binary_join_element_wise(*values, literal(separator), **options)


def with_nulls_of(array: pa.Array, texts: pa.Array) -> pa.Array:
    return pc.if_else(array.is_valid(), texts, pa.nulls(1, TEXT)[0]) if array.null_count else texts
