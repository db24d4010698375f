"""The counters behind `cursor.stats`."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass
class Stats:
    """Counters that show how a result has been delivered so far."""

    delivery: str = "inline"  # "inline", "links" or "streams"
    chunks: int = 0  # downloaded and checked
    bytes: int = 0  # received from the store, or from streams
    retries: int = 0  # requests made again after a fault
    races: int = 0  # hedged requests: second requests for bytes that were slow to come
    streams: int = 0  # the most that ran at once
    codec: str | None = None  # of the latest chunk

    # The time for which the caller waited, in `execute` or in a fetch, by what it waited for.
    query_seconds: float = field(default=0.0, compare=False)
    network_seconds: float = field(default=0.0, compare=False)
    # The CPU time of checking and decompressing chunks, which runs beside everything else.
    decode_seconds: float = field(default=0.0, compare=False)
    convert_seconds: float = field(default=0.0, compare=False)  # from Arrow to rows or DataFrames
