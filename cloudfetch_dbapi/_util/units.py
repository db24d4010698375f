"""Sizes, durations and flags as people write them. Each parser raises `ValueError`."""

from __future__ import annotations

import re
from collections.abc import Mapping

_SIZES = {"": 1, "b": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", start=1)
    for suffix, base in [("b", 1000), ("ib", 1024)]
}
_DURATIONS = {"": 1, "ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_FLAGS = dict.fromkeys(["true", "yes", "on", "1"], True) | dict.fromkeys(
    ["false", "no", "off", "0"], False
)
# Larger values can only mean "no limit", and would overflow the system's timers and integers.
_LARGEST_SIZE = 2**62
_LONGEST_DURATION = 100 * 365 * 86400.0


def size(value: object) -> int:
    """Parse a number of bytes, such as `1000000`, `256MB` or `1GiB`."""
    return int(min(_quantity(value, _SIZES, "a size, such as 1000000 or 256MB"), _LARGEST_SIZE))


def positive_size(value: object) -> int:
    """Parse a number of bytes that must be above zero."""
    if (result := size(value)) < 1:
        raise ValueError("expected a size above zero")
    return result


def duration(value: object) -> float:
    """Parse a time above zero, such as `30`, `30s` or `15min`, into seconds."""
    if (result := _quantity(value, _DURATIONS, "a time, such as 30, 30s or 15min")) <= 0:
        raise ValueError("expected a time above zero")
    return min(result, _LONGEST_DURATION)


def count(value: object) -> int:
    """Parse a whole number above zero."""
    if not str(value).isdecimal() or int(str(value)) < 1:
        raise ValueError(f"expected a whole number above zero, not {value!r}")
    return int(str(value))


def flag(value: object) -> bool:
    """Parse true or false, which may also be written as yes or no, on or off, 1 or 0."""
    if (result := _FLAGS.get(str(value).lower())) is None:
        raise ValueError(f"expected true or false, not {value!r}")
    return result


def _quantity(value: object, units: Mapping[str, float], expected: str) -> float:
    match = re.fullmatch(r"\s*(\d+\.?\d*(?:e[-+]?\d\d?)?)\s*([a-z]*)\s*", str(value).lower())
    if not match or match[2] not in units:
        raise ValueError(f"expected {expected}, not {value!r}")
    return float(match[1]) * units[match[2]]


def counted(count: int, noun: str) -> str:
    """Return a count with its noun, such as `1 row` or `1,200 rows`."""
    return f"{count:,} {noun}{'s' * (count != 1)}"
