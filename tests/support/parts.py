"""A backend whose result is any list of parts, and a store for its chunks."""

import re
import threading
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import pairwise
from unittest.mock import patch

import pyarrow as pa

import cloudfetch_dbapi as cf
from cloudfetch_dbapi.backends.base import BaseBackend, BaseStatement
from cloudfetch_dbapi.chunks import codec
from cloudfetch_dbapi.contract.parts import InlinePart, Link, LinkPart, StreamPart

from .proxy import Reply

SCHEMA = pa.schema({"i": pa.int64()})


def batch(start, stop):
    return pa.record_batch([pa.array(range(start, stop), pa.int64())], SCHEMA)


def batches(start, stop, size):
    return [batch(first, min(first + size, stop)) for first in range(start, stop, size)]


def bare(*batches):
    return codec.encode(SCHEMA, batches, compress=False).data.to_pybytes()


def numbers(start, stop):
    return [(i,) for i in range(start, stop)]


def driver_threads():
    return {thread for thread in threading.enumerate() if thread.name.startswith("cloudfetch")}


@dataclass
class Source(BaseStatement):
    """A statement whose result is the parts in `items`. It skips those that end before a row."""

    items: list
    row_count: int | None = None
    schema = SCHEMA

    def run(self):
        pass

    def cancel(self):
        pass

    def parts(self, row):
        for part in self.items:
            if not row or part.row_offset is None or part.row_offset + part.row_count > row:
                yield part


@dataclass
class Stream:
    batches: object
    read: int = 0
    closed: bool = False

    def __iter__(self):
        for item in self.batches:
            self.read += 1
            yield item

    def close(self):
        self.closed = True


def stream_part(batches, repeatable=False, **place):
    """Unless it is repeatable, its batches are gone once they have been read."""
    rest = iter(batches)
    return StreamPart(
        open=lambda: Stream(batches if repeatable else rest), repeatable=repeatable, **place
    )


def random_source(pick, count, repeatable, store=None):
    """Return the numbers below `count` as streams and inline parts, with no total.

    With a `store`, the first part and some others are links, which give no sizes.
    """
    cuts = sorted([0, count, *(pick.randint(0, count) for _ in range(pick.randrange(5)))])
    has_offsets, parts = pick.random() < 0.5, []
    for start, stop in pairwise(cuts):
        place = {"row_offset": start, "row_count": stop - start} if has_offsets else {}
        pieces = batches(start, stop, max(count // pick.choice([1, 7, 60]), 1))
        if store and (start == 0 or pick.random() < 0.5):
            parts.append(store.part(bare(*pieces), **place))
        elif pick.random() < 0.25:
            parts.append(InlinePart(batches=pieces, **place))
        else:
            parts.append(stream_part(pieces, repeatable, **place))
    return Source(parts)


class Store:
    """A rule that makes a `FaultProxy` serve chunks itself."""

    def __init__(self, url):
        self._url, self._bodies = url, []

    def __call__(self, request):
        body = self._bodies[request.chunk]
        if not (wanted := re.fullmatch(r"bytes=(\d+)-(\d+)", request.headers.get("Range", ""))):
            return Reply(200, body)
        first, piece = int(wanted[1]), body[int(wanted[1]) : int(wanted[2]) + 1]
        headers = {"Content-Range": f"bytes {first}-{first + len(piece) - 1}/{len(body)}"}
        return Reply(206, piece, headers)

    def part(self, body, renew=None, **sizes):
        link = Link(f"{self._url}/{len(self._bodies)}.chunk?signature=s3cr3t")
        self._bodies.append(body)
        return LinkPart(renew=lambda: (renew and renew()) or link, **sizes)


def count_splits(proxy):
    """Count the downloads that were split into ranges, and not those that were only resumed."""
    return sum(get.headers.get("Range", "").startswith("bytes=0-") for get in proxy.gets())


@contextmanager
def cursor_on(source, **options):
    """Yield a cursor whose result is `source`, and close its connection afterwards."""

    class Backend(BaseBackend):
        def statement(self, query):
            return source

    with patch("cloudfetch_dbapi._session.open_backend", Backend):
        connection = cf.connect("cloudfetch://127.0.0.1", **options)
    with closing(connection):
        yield connection.cursor().execute("SELECT i")
