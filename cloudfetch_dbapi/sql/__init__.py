"""What the project knows about SQL text: one lexer, and a `Flavour` for each kind of server.

Other code asks a flavour, and never compares its name. To add an engine, subclass `Flavour` and
list it in `FLAVOURS`.
"""

from __future__ import annotations

from typing import Protocol

from .duckdb import DuckDBFlavour
from .flavour import Flavour
from .postgresql import PostgreSQLFlavour
from .spark import SparkFlavour

__all__ = ["DUCKDB", "FLAVOURS", "GENERIC", "POSTGRESQL", "SPARK", "Flavour", "flavour_of"]

GENERIC = Flavour()
DUCKDB = DuckDBFlavour()
POSTGRESQL = PostgreSQLFlavour()
SPARK = SparkFlavour()

# The engines by name. Listing one here is what makes its URL scheme valid.
FLAVOURS: dict[str, Flavour] = {flavour.name: flavour for flavour in [DUCKDB, POSTGRESQL, SPARK]}


class _Scheme(Protocol):
    """The two halves of a URL's scheme, as `Options` has them."""

    @property
    def flavour(self) -> str: ...

    @property
    def backend(self) -> str | None: ...


def flavour_of(options: _Scheme) -> Flavour:
    """Return the flavour of the server that a connection's options name."""
    flavour = FLAVOURS.get(options.flavour, GENERIC)
    # `cloudfetch+flight://` names a protocol alone, and any engine may be behind it.
    return GENERIC if options.backend == "flight" and flavour.scheme == GENERIC.scheme else flavour
