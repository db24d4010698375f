"""The encoding of a chunk: one Arrow IPC stream, in LZ4 frames, in zstd or uncompressed."""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeAlias

import lz4.frame
import pyarrow as pa
import xxhash

MAX_DECODED_SIZE = 2**31

NONE, LZ4, ZSTD = CODECS = ("none", "lz4", "zstd")

Segment: TypeAlias = "pa.Buffer | bytes"  # some of a chunk's bytes

_MAGIC_NUMBERS = {b"\x04\x22\x4d\x18": LZ4, b"\x28\xb5\x2f\xfd": ZSTD}
_ZSTD_LEVEL = 1  # level 3 takes two to four times as long, to save a few percent
_BLOCK_CHECKSUMS, _CONTENT_CHECKSUM = 0x10, 0x04  # bits of the byte after the magic number
_USUAL_RATIO, _LARGEST_STEP = 4, 2**28  # so that most frames decompress in one step
_ZSTD_STEP = 2**22
_ARROW_END = b"\xff" + bytes(4)


class DamagedChunk(Exception):
    """A chunk's bytes are not what the server described. Downloading it again may help."""


@dataclass(frozen=True)
class Encoded:
    """A chunk's stored bytes, the size of the Arrow stream in them, and their codec."""

    segments: Sequence[Segment]
    decoded_size: int
    codec: str

    @property
    def size(self) -> int:
        return sum(map(len, self.segments))

    @property
    def data(self) -> pa.Buffer:
        """The bytes in one buffer. That costs a copy if the chunk is uncompressed."""
        return pa.py_buffer(joined(self.segments))


def encode(
    schema: pa.Schema, batches: Sequence[pa.RecordBatch], *, compress: bool = True
) -> Encoded:
    """Return batches as the bytes of one chunk, in a form that every client reads."""
    return encode_stream(serialize(schema, batches), LZ4 if compress else NONE)


def serialize(schema: pa.Schema, batches: Sequence[pa.RecordBatch]) -> pa.Buffer:
    """Return batches as an Arrow IPC stream."""
    # Measuring first is nearly free, and a growing buffer would copy the chunk several times.
    measure = pa.MockOutputStream()
    _write(measure, schema, batches)
    stream = pa.allocate_buffer(measure.size())
    _write(pa.FixedSizeBufferWriter(stream), schema, batches)
    return stream


def encode_in_place(schema: pa.Schema, batches: Sequence[pa.RecordBatch]) -> Encoded:
    """Return batches as an uncompressed chunk that points into their buffers, with no copy."""
    segments = _Segments()
    _write(pa.PythonFile(segments, mode="w"), schema, batches)
    return Encoded(segments, sum(map(len, segments)), NONE)


def encode_stream(stream: pa.Buffer, codec: str) -> Encoded:
    """Return an Arrow IPC stream as the bytes of one chunk."""
    if codec == NONE:
        return Encoded([stream], stream.size, codec)
    data = pa.Codec(codec, _ZSTD_LEVEL if codec == ZSTD else None).compress(stream)
    # The codec shrinks its buffer, and without `slice` a memoryview would have the old length.
    return Encoded([data.slice()], stream.size, codec)


def joined(segments: Sequence[Segment]) -> Segment:
    """Return the segments' bytes in one piece."""
    return segments[0] if len(segments) == 1 else b"".join(segments)


class _Segments(list[Segment]):
    """A file that keeps whatever is written to it."""

    closed = False
    write = list.append


def _write(sink: pa.NativeFile, schema: pa.Schema, batches: Sequence[pa.RecordBatch]) -> None:
    with pa.ipc.new_stream(sink, schema) as writer:
        for batch in batches:
            writer.write_batch(batch)


def _xxh3_64(segments: Sequence[Segment]) -> str:
    state = xxhash.xxh3_64()
    for segment in segments:
        state.update(segment)
    return state.hexdigest()


def _crc32(segments: Sequence[Segment]) -> str:
    return f"{zlib.crc32(joined(segments)):08x}"


_DIGESTS = {"xxh3_64": _xxh3_64, "crc32": _crc32}  # the second is for writers without xxhash


def checksum(data: Segment | Encoded, algorithm: str = "xxh3_64") -> str:
    """Return the algorithm's name and the digest of a chunk's stored bytes."""
    segments = data.segments if isinstance(data, Encoded) else [data]
    return f"{algorithm}:{_DIGESTS[algorithm](segments)}"


def codec_of(data: pa.Buffer | bytes) -> str:
    """Return the codec of a chunk, which its first bytes show."""
    return _MAGIC_NUMBERS.get(bytes(data[:4]), NONE)


def decode(
    data: pa.Buffer, *, expected_checksum: str | None = None, decoded_size: int | None = None
) -> list[pa.RecordBatch]:
    """Return a chunk's batches, or raise `DamagedChunk`.

    The batches of an uncompressed chunk point into `data`, with no copy.
    """
    verify(data, expected_checksum)
    if decoded_size and not 0 < decoded_size <= MAX_DECODED_SIZE:
        decoded_size = None  # too much to allocate on a server's word
    try:
        return _read_bounded(pa.ipc.open_stream(_open(data, decoded_size)))
    except (pa.ArrowException, OSError) as error:
        raise DamagedChunk(f"it is not a readable Arrow stream ({error})") from None


def require_schema(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """Return the batch, or raise `DamagedChunk` if its columns are not the result's."""
    if not batch.schema.equals(schema):
        raise DamagedChunk("its columns are not those of the result")
    return batch


def decompress(data: pa.Buffer, most: int) -> pa.Buffer:
    """Return a chunk's Arrow stream. Raise `DamagedChunk` as soon as that passes `most` bytes."""
    if (codec := codec_of(data)) != NONE:
        stream = pa.CompressedInputStream(pa.BufferReader(data), codec)
        data = stream.read_buffer(most + 1).slice()
    if data.size > most:
        raise DamagedChunk(f"it decodes to more than the {most:,} bytes that were announced")
    return data


def verify(data: pa.Buffer, expected: str | None) -> None:
    """Raise `DamagedChunk` if a checksum of a known algorithm does not match."""
    algorithm = (expected or "").partition(":")[0]
    if algorithm in _DIGESTS and checksum(data, algorithm) != expected:
        raise DamagedChunk("its checksum does not match")


def _open(data: pa.Buffer, decoded_size: int | None) -> pa.NativeFile:
    if (codec := codec_of(data)) == NONE:
        return pa.BufferReader(data)
    if codec == ZSTD:
        return pa.BufferReader(_decompress_zstd(data, decoded_size))
    if not decoded_size:
        return pa.BufferReader(_decompress_frames(data))
    # Decompressing in one call is twice as fast as streaming. But if `decoded_size` is too large,
    # the output ends in uninitialised memory. That is safe only if an end marker stops Arrow first.
    if _has_end_marker(data):
        with suppress(OSError):  # the size is too small, or there are several frames
            return pa.BufferReader(pa.Codec("lz4").decompress(data, decoded_size))
    return pa.CompressedInputStream(pa.BufferReader(data), "lz4")


def _decompress_zstd(data: pa.Buffer, decoded_size: int | None) -> pa.Buffer | bytes:
    if decoded_size:
        with suppress(OSError):  # unlike LZ4, it refuses any size but the true one
            return pa.Codec(ZSTD).decompress(data, decoded_size)
    stream = pa.CompressedInputStream(pa.BufferReader(data), ZSTD)
    pieces, size = [], 0
    while piece := stream.read_buffer(_ZSTD_STEP):
        pieces.append(piece)
        size += piece.size
        _check_size(size)
    return b"".join(pieces)


def _decompress_frames(data: pa.Buffer) -> bytes:
    """Decompress one or more LZ4 frames whose decoded size is unknown, up to the limit."""
    context, rest = lz4.frame.create_decompression_context(), memoryview(data)
    step = min(_USUAL_RATIO * len(data) + 2**20, _LARGEST_STEP)
    pieces, size, frame_ended = [], 0, False
    while rest or not frame_ended:
        try:
            piece, used, frame_ended = lz4.frame.decompress_chunk(context, rest, max_length=step)
        except RuntimeError as error:
            raise DamagedChunk(f"it is not a readable LZ4 frame ({error})") from None
        if not (piece or used):
            raise DamagedChunk("its last LZ4 frame is cut short")
        pieces.append(piece)
        rest, size = rest[used:], size + len(piece)
        _check_size(size)
    return b"".join(pieces)


def _has_end_marker(frame: pa.Buffer) -> bool:
    """Tell whether the Arrow stream in an LZ4 frame has its end marker, without decompressing.

    LZ4 stores the last five bytes of a block uncompressed, just before the frame's trailer.
    """
    flags = int.from_bytes(frame[4:5], "little")
    trailer = 4 * (1 + bool(flags & _BLOCK_CHECKSUMS) + bool(flags & _CONTENT_CHECKSUM))
    return bytes(frame[-trailer - len(_ARROW_END) : -trailer]) == _ARROW_END


def _read_bounded(reader: pa.RecordBatchReader) -> list[pa.RecordBatch]:
    batches, size = [], 0
    for batch in reader:
        batches.append(batch)
        size += batch.get_total_buffer_size()
        _check_size(size)
    return batches


def _check_size(size: int) -> None:
    if size > MAX_DECODED_SIZE:
        raise DamagedChunk(f"it decodes to more than the limit of {MAX_DECODED_SIZE:,} bytes")
