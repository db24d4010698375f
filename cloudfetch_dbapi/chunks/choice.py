"""The choice of a codec for each chunk: the one that gets the chunk to its reader soonest.

Compression trades time on the CPU for time on the link. While earlier chunks still wait for the
link, compressing costs no time at all. So a link that cannot keep up gets zstd, a link that is
always idle gets no compression, and one in between gets a mix that keeps both it and the CPU busy.

Spark's tasks carry this code to executors, which have no other library than obstore and pyarrow.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from .codec import LZ4, NONE, ZSTD, Encoded, encode_in_place, encode_stream, serialize

NO_LINK = 10**15  # bytes a second: the speed that stands for an embedded connection's link

# Seconds for a byte of Arrow data on one core of a 2.6 GHz Xeon.
_COMPRESS_TIME = {NONE: 0.0, LZ4: 2.2e-9, ZSTD: 4.2e-9}
_DECOMPRESS_TIME = {NONE: 0.0, LZ4: 0.45e-9, ZSTD: 1.4e-9}
_STORE_TIME = 1.2e-9  # for a stored byte: to hash it, write it and send it
_DECODERS = 2  # the fewest chunks that a reader decompresses at once
_BURST = 0.1  # seconds of backlog that come and go even on a link that keeps up
_SIZE_BESIDE_LZ4 = {LZ4: 1.0, ZSTD: 0.6}
# Data is never taken to be incompressible, or no chunk would find out that it has changed.
_LARGEST_LZ4_SHARE = 0.9


@dataclass(frozen=True)
class Conditions:
    """The measurements from which a codec is chosen."""

    link_speed: float | None = None  # bytes a second; None until it has been measured
    backlog: float = 0  # bytes of earlier chunks that have yet to cross the link
    spare_cpu: float = 1  # the speed at which a chunk is compressed; 1 is the Xeon's whole core
    lz4_share: float = 0.5  # the share of this data's size that LZ4 leaves

    def stored_size(self, size: int, codec: str) -> float:
        """Estimate what a codec makes of `size` bytes."""
        if codec == NONE:
            return size
        return size * min(self.lz4_share, _LARGEST_LZ4_SHARE) * _SIZE_BESIDE_LZ4[codec]


def choose_codec(size: int, codecs: Sequence[str], conditions: Conditions) -> str:
    """Return the one of `codecs` with which a chunk of `size` bytes is readable soonest."""
    speed = conditions.link_speed
    if speed is None:  # LZ4 is never far from the best
        return LZ4 if LZ4 in codecs else codecs[0]

    waiting = conditions.backlog / speed - _BURST

    def seconds(codec: str) -> float:
        stored = conditions.stored_size(size, codec)
        encoding = (size * _COMPRESS_TIME[codec] + stored * _STORE_TIME) / conditions.spare_cpu
        sending = stored / speed
        decoding = size * _DECOMPRESS_TIME[codec] / _DECODERS
        return max(encoding, waiting) + sending + decoding

    return min(codecs, key=seconds)


def compressing(codecs: Sequence[str]) -> Sequence[str]:
    """Return those of the codecs that compress. If none does, the user has asked for that."""
    return [codec for codec in codecs if codec != NONE] or codecs


class ChunkEncoder:
    """An encoder of the chunks of one result or upload, which measures as it goes.

    Threads may share it. `codecs` and `link_speed` may be changed at any time.
    """

    def __init__(self, codecs: Sequence[str] = (LZ4,), link_speed: float | None = None) -> None:
        self.codecs, self.link_speed = codecs, link_speed
        self._lock = threading.Lock()
        self._conditions = Conditions()
        self._drained_at: float | None = None

    @property
    def awaits_speed(self) -> bool:
        """Whether it has a choice to make, and does not yet know the link's speed."""
        return self.link_speed is None and len(self.codecs) > 1

    def require_compression(self) -> None:
        """Compress every later chunk, unless its user has asked for no compression."""
        with self._lock:
            self.codecs = compressing(self.codecs)

    def encode(self, schema: pa.Schema, batches: Sequence[pa.RecordBatch]) -> Encoded:
        """Return batches as the bytes of one chunk."""
        plain = encode_in_place(schema, batches)
        with self._lock:
            conditions = self._drained()
            codec = choose_codec(plain.size, self.codecs, conditions)
            # It counts at once, as other threads choose while this one compresses.
            expected = conditions.stored_size(plain.size, codec)
            self._conditions = replace(conditions, backlog=conditions.backlog + expected)
        if codec == NONE:
            return plain
        stream, began = serialize(schema, batches), time.perf_counter()
        encoded = encode_stream(stream, codec)
        self._learn(encoded, expected, time.perf_counter() - began)
        return encoded

    def _drained(self) -> Conditions:
        """Return the conditions, less the backlog that the link has carried since last time."""
        now, speed, conditions = time.monotonic(), self.link_speed, self._conditions
        since = now if self._drained_at is None else self._drained_at
        self._drained_at = since if speed is None else now
        backlog = max(0, conditions.backlog - (speed or 0) * (now - since))
        return replace(conditions, link_speed=speed, backlog=backlog)

    def _learn(self, encoded: Encoded, expected: float, seconds: float) -> None:
        # Time on the clock, so that whatever else runs on the machine counts against spare CPU.
        size, stored = encoded.decoded_size, encoded.size
        spare_cpu = size * _COMPRESS_TIME[encoded.codec] / max(seconds, 1e-6)
        with self._lock:
            old = self._conditions
            self._conditions = replace(
                old,
                backlog=old.backlog + stored - expected,
                spare_cpu=(old.spare_cpu + spare_cpu) / 2,
                lz4_share=stored / size / _SIZE_BESIDE_LZ4[encoded.codec],
            )
