"""A fuzzer for the decoders. It damages valid values, and both must then do the same with them.

As a program, it takes the path of a build of the extension, a seed, a number of rounds, and
optionally a database to read from as well.
"""

import importlib.util
import random
import struct
import sys
from collections import Counter

import numpy
import pyarrow as pa

PACKAGE = "cloudfetch_dbapi.endpoint.engines.postgresql.decoding"
EDGES = [0, 1, -1, -2, 4, 6, 7, 9999, 10000, 0x4000, 0x7FFF, 0xC000, 2**31 - 1, -(2**31), 2**30]
SIGNS = [0, 0x4000] * 20 + [0xC000, 0xD000, 0xF000]  # the last are NaN and the infinities


def member(data):
    return struct.pack(">i", -1) if data is None else struct.pack(">i", len(data)) + data


def random_column(rng, depth=0):
    """Return a plan, and a function that makes a valid value for it."""
    from cloudfetch_dbapi.endpoint.engines.postgresql.decoding import plan as p

    def numeric():
        digits = [
            rng.choice([1, 1000, 9999, rng.randint(1, 9999)]) for _ in range(rng.randint(0, 5))
        ]
        head = len(digits), rng.randint(-4, 6), rng.choice(SIGNS), rng.randint(0, 30)
        return struct.pack(f">HhHH{len(digits)}H", *head, *digits)

    def signed(bits):
        most = 2 ** (bits - 1)
        value = rng.choice(
            [most - 1, -most, most - 2, *(rng.randrange(-9999, 9999) for _ in range(30))]
        )
        return value.to_bytes(bits // 8, "big", signed=True)

    precision = rng.choice([38, rng.randint(1, 38)])
    flat = [
        (p.Format.BOOLEAN, pa.bool_(), lambda: rng.choice([b"\0", b"\1"])),
        (p.Format.FIXED2, pa.int16(), lambda: rng.randbytes(2)),
        (p.Format.FIXED4, pa.uint32(), lambda: rng.randbytes(4)),
        (p.Format.FIXED8, pa.int64(), lambda: rng.randbytes(8)),
        (p.Format.DATE, pa.date32(), lambda: signed(32)),
        (p.Format.TIMESTAMP, pa.timestamp("us"), lambda: signed(64)),
        (p.Format.INTERVAL, pa.month_day_nano_interval(), lambda: signed(64) + rng.randbytes(8)),
        (p.Format.DECIMAL, pa.decimal128(precision, rng.randint(0, precision)), numeric),
        (p.Format.NUMERIC_TEXT, pa.string(), numeric),
        (p.Format.BYTES, pa.binary(), lambda: rng.randbytes(rng.choice([0, 3, 200]))),
        (p.Format.JSONB, pa.binary(), lambda: b"\1{}"),
        (p.Format.UUID, pa.string(), lambda: rng.randbytes(16)),
    ]
    if depth == 2 or rng.random() < 0.5:
        format_, kind, make = rng.choice(flat)
        return p.Plan(format_, kind), make
    inner, make = random_column(rng, depth + 1)

    def array():
        sizes = [rng.randint(1, 3) for _ in range(rng.choice([0, 1, 1, 2, 3]))]
        count = int(numpy.prod(sizes)) if sizes else 0
        head = struct.pack(">iii", len(sizes), 0, 0) + b"".join(
            struct.pack(">ii", n, 1) for n in sizes
        )
        return head + b"".join(member(make() if rng.random() < 0.8 else None) for _ in range(count))

    def span():
        flags = rng.choice([1, 2, 6, 8, 18, 24])
        return bytes([flags]) + b"".join(member(make()) for no in (9, 17) if not flags & no)

    def spans():
        count = rng.randint(0, 3)
        return struct.pack(">i", count) + b"".join(member(span()) for _ in range(count))

    planner, maker = rng.choice(
        [(p.array_plan, array), (p.range_plan, span), (p.multirange_plan, spans)]
    )
    return planner(inner), maker


def damaged(rng, data):
    at, size = rng.randint(0, len(data)), rng.choice([1, 2, 4])
    edge = (rng.choice(EDGES) % 256**size).to_bytes(size, "big")
    return rng.choice(
        [
            data[:at],
            data + edge,
            data[:at] + data[at + size :],
            *[data[:at] + edge + data[at + size :]] * 3,
            data[:at] + rng.randbytes(size) + data[at + size :],
        ]
    )


def outcome(decoder, batches, wrap):
    from cloudfetch_dbapi.endpoint.engines.postgresql.decoding.plan import Undecodable

    taken = []
    try:
        for rows in batches:
            for row in rows:
                decoder.append([None if value is None else wrap(value) for value in row])
            taken.append(decoder.take())
    except Undecodable as error:
        return error.problem.name, error.column
    for _, arrays in taken:
        for array in arrays:
            array.validate(full=True)
    return "OK", taken


def exactly_allocated(data):
    """`bytes` has a byte to spare at its end, in which a sanitizer would miss a read."""
    return numpy.frombuffer(data, "u1").copy()


def fuzz(seed, rounds):
    """Return how often each outcome occurred."""
    from cloudfetch_dbapi.endpoint.engines.postgresql.decoding import compiled, python

    rng, seen = random.Random(seed), Counter()
    for _ in range(rounds):
        plans, makers = zip(*(random_column(rng) for _ in range(2)), strict=True)
        batches = [
            [[make() if rng.random() < 0.8 else None for make in makers] for _ in range(count)]
            for count in (rng.choice([1, 1, 2, 11]), rng.randint(0, 1))
        ]
        row = rng.choice(batches[0])
        for _ in range(rng.randint(0, 2)):
            row[0] = damaged(rng, row[0] or b"")
        in_c = outcome(compiled.CompiledDecoder(plans), batches, exactly_allocated)
        assert in_c == outcome(python.PythonDecoder(plans), batches, bytes), (plans, batches)
        seen[in_c[0]] += 1
    return seen


def read_from(source):
    """Run the loop on libpq's results: to their end, into errors, and giving up half way."""
    import cloudfetch_dbapi

    rows = "SELECT i, i / 7.0, ARRAY[i::text], numrange(0, i), {} FROM generate_series(1, 99999) i"
    with cloudfetch_dbapi.connect("cloudfetch_postgresql://", source=source, autocommit=True) as c:
        assert len(c.cursor().execute(rows.format("NULL::date")).fetchall_arrow()) == 99999
        for bad in ["1 / (i - 90000)", "CASE i WHEN 90000 THEN 'infinity'::date END"]:
            try:
                c.cursor().execute(rows.format(bad)).fetchall_arrow()
            except cloudfetch_dbapi.DataError:
                continue
            raise AssertionError(bad)
        assert c.cursor().execute("SELECT generate_series(1, 1e12::int8)").fetchone() == (1,)


if __name__ == "__main__":
    path, seed, rounds, *sources = sys.argv[1:]
    spec = importlib.util.spec_from_file_location(f"{PACKAGE}._native", path)
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    print(dict(fuzz(int(seed), int(rounds))))
    for source in sources:
        read_from(source)
