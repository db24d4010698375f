"""Seeded damage to JSON and to bytes. For a long run, set FUZZ_SCALE, and vary FUZZ_SEED."""

import copy
import os
import random
from datetime import date, datetime
from decimal import Decimal

import pyarrow as pa

NUMBERS = [0, 1, -1, 2, 255, 2**31 - 1, 2**31, 2**63 - 1, 2**63, -(2**63), 10**30, 10**400]
TEXTS = [
    *["", " ", "\0", "a\0b", "\ud800", "é", "../x", "a'\"`b", "\n", "%s", "x" * 5000, "9" * 5000],
    *["1e999999999", "-1e-999999999", "1e400", "NaN", "sNaN", "-Infinity", "٣", "1_0", "-1", "0"],
    *["0001-01-01T00:00:00+23:59", "9999-12-31 23:59:59-23:59", "12:00+23:59:59.9", str(2**63 - 1)],
    *["2147483648 0 0", "[]", "{}", "[[]]", '[["LIST",5]]', '[["DOUBLE",[]]]', "[" * 3000],
    '[["LIST",[]],["INT","1"]]',
    '[["VOID",null],["VOID",null]]',
    '[["STRING",""],["STRING","a"],["STRING","\\u0000"],["INT","1"]]',
    '[["BIGDECIMAL","1e999999999"],["DOUBLE",1.5]]',
]
ODD = [None, True, False, 0.5, float("inf"), float("nan"), [], {}, [[]], [None], {"a": {}}]


def rounds(count):
    """Yield a random generator for each round. A failure's round can be run again alone."""
    seed = os.environ.get("FUZZ_SEED", "0")
    for number in range(count * int(os.environ.get("FUZZ_SCALE", "1"))):
        yield random.Random(f"{seed} {number}")


def damaged_json(rng, document, words=()):
    """Return a copy in which a few values are dropped, repeated or replaced, some by `words`."""
    root = [copy.deepcopy(document)]
    for _ in range(rng.choice([1, 1, 1, 2, 3])):
        places = list(_places(root))
        owner, key = rng.choice(places)
        old, way = owner[key], rng.random()
        if way < 0.1 and owner is not root:
            del owner[key]
        elif way < 0.2:
            other, at = rng.choice(places)
            owner[key] = copy.deepcopy(other[at])
        elif way < 0.25 and isinstance(owner, dict):
            owner[rng.choice(TEXTS)] = owner.pop(key)
        elif way < 0.75 and isinstance(old, str | int):
            owner[key] = rng.choice([*TEXTS, *words] if isinstance(old, str) else NUMBERS)
        else:
            owner[key] = copy.deepcopy(rng.choice(rng.choice([ODD, TEXTS, NUMBERS])))
    return root[0]


def _places(owner):
    for key in owner if isinstance(owner, dict) else range(len(owner)):
        yield owner, key
        if isinstance(owner[key], dict | list):
            yield from _places(owner[key])


def damaged_bytes(rng, data):
    """Return a copy in which a few bytes, lengths or offsets are changed, or which is cut."""
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 4])):
        at, way = rng.randrange(len(data)), rng.random()
        if way < 0.5:
            data[at] = rng.choice([0, 1, 2, 4, 8, 0x7F, 0xFF, rng.randrange(256)])
        elif way < 0.95:
            width = rng.choice([4, 8])
            number = rng.choice(NUMBERS) % 256**width
            data[at - at % width : at - at % width + width] = number.to_bytes(width, "little")
        else:
            del data[at + 1 :]
    return bytes(data)


def varied_batch(rng):
    """Return three rows of a few columns, out of every layout that a chunk can have."""
    arrays = [
        pa.array([1, None, 3]),
        pa.array([True, None, False]),
        pa.nulls(3),
        pa.array(["a", None, "é" * 9]),
        pa.array([b"a", None, b"c"], pa.large_binary()),
        pa.array(["a", None, "long enough to be apart"], pa.string_view()),
        pa.array(["a", "b", "a"]).dictionary_encode(),
        pa.array([Decimal("1.5"), None, Decimal("-2.0")]),
        pa.array([date(2020, 1, 2), None, date.min]),
        pa.array([datetime(2020, 1, 2), None, None], pa.timestamp("us", "UTC")),
        pa.array([[1, 2], None, []]),
        pa.array([[1, 2], [3, 4], None], pa.list_(pa.int32(), 2)),
        pa.array([{"a": 1, "b": ["x"]}, None, {"a": None, "b": []}]),
        pa.array([[("k", 1)], None, []], pa.map_(pa.string(), pa.int8())),
        pa.UnionArray.from_sparse(
            pa.array([0, 1, 0], pa.int8()), [pa.array([1, 2, 3]), pa.array(list("abc"))]
        ),
    ]
    return pa.record_batch(dict(zip("abc", rng.sample(arrays, rng.randint(1, 3)), strict=False)))
