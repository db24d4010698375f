"""The compiled decoder. Importing this fails where the extension was not built."""

from __future__ import annotations

import ctypes
import struct
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any

import pyarrow as pa
from psycopg import pq

from . import _native
from .plan import Plan, Problem, Undecodable

if TYPE_CHECKING:
    from psycopg.pq.abc import PGconn

# In the order of `Libpq` in native.c.
_FUNCTIONS = """PQgetResult PQresultStatus PQntuples PQnfields PQftype PQgetvalue PQgetlength
    PQgetisnull PQresultErrorMessage PQresultErrorField PQclear""".split()  # noqa: SIM905


@cache
def libpq_functions() -> bytes | None:
    """Return the addresses of libpq's functions, or None if this platform hides them.

    A process may hold several copies of libpq, so they are looked up through psycopg's module.
    """
    module = sys.modules[pq.PGconn.__module__]
    library = module.impl.pq if pq.__impl__ == "python" else ctypes.CDLL(module.__file__)
    if not all(hasattr(library, name) for name in _FUNCTIONS):
        return None
    addresses = [ctypes.cast(getattr(library, name), ctypes.c_void_p).value for name in _FUNCTIONS]
    return struct.pack(f"{len(addresses)}P", *addresses)


class CompiledDecoder:
    """A decoder like `PythonDecoder`, which can also take rows from a connection by itself."""

    def __init__(self, plans: Sequence[Plan]) -> None:
        self._plans = plans
        self._native = _native.Decoder(tuple(map(_native_plan, plans)))

    def append(self, row: list[bytes | None]) -> None:
        """Decode one row, or raise `Undecodable`."""
        with _translated():
            self._native.append(row)

    def receive(
        self, functions: bytes, pgconn: PGconn, types: Sequence[int], limit: int
    ) -> tuple[bool, bytes, bytes | None] | None:
        """Decode about `limit` bytes of a running query's rows, which have these type OIDs.

        If the query has ended, return whether it succeeded, and its error's message and SQLSTATE.
        """
        address = pgconn.pgconn_ptr
        assert address is not None
        with _translated():
            oids = struct.pack(f"{len(types)}I", *types)
            return self._native.receive(functions, address, oids, limit)

    def take(self) -> tuple[int, list[pa.Array]]:
        """Return the number of rows since the last call, and an array for each column."""
        length, _, (_, _, _, *columns) = self._native.take(pa.allocate_buffer)
        return length, list(map(_array, self._plans, columns))


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except _native.BadValue as error:
        raise Undecodable(error.args[0], Problem(error.args[1])) from None


def _native_plan(plan: Plan) -> Any:
    digits = getattr(plan.type, "precision", 0), getattr(plan.type, "scale", 0)
    return plan.format, *digits, tuple(map(_native_plan, plan.children))


def _array(plan: Plan, node: _native.Node) -> pa.Array:
    length, null_count, (validity, offsets, data, *children) = node
    if not length:
        return pa.nulls(0, plan.type)
    buffers = [validity, *filter(None, [offsets, data])]
    buffers += [pa.py_buffer(b"")] * (
        plan.type.num_buffers - len(buffers)
    )  # text that is all empty
    arrays = list(map(_array, plan.children, children))
    return pa.Array.from_buffers(plan.type, length, buffers, null_count, children=arrays)
