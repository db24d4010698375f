"""Copying the result of a query from one database into a table of another."""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from typing import Any, Literal

import pyarrow as pa

from ..arrow.sql_types import sql_type
from ..connection import Connection, connect
from ..errors import Error, ProgrammingError
from ..options import Options, parse_options
from ..sql import DUCKDB, POSTGRESQL, flavour_of

_POSTGRESQL_URL = re.compile(r"postgres(ql)?(\+\w+)?://")
_NO_SUCH_TABLE = "42P01"
_SCHEMA_OR_CATALOG = """SELECT 1 FROM information_schema.schemata
    WHERE schema_name = ? OR catalog_name = ?"""

LoadMode = Literal["append", "create", "replace", "merge"]


@dataclass(frozen=True)
class Database:
    """One end of a copy. `role` names it in messages, as its URL may hold a password."""

    role: str
    url: str
    keywords: Mapping[str, object]

    @classmethod
    def at(cls, role: str, url: str) -> Database:
        """Take any URL of `connect`, or PostgreSQL's own, which the embedded engine then reads."""
        if _POSTGRESQL_URL.match(url):
            return cls(role, f"{POSTGRESQL.scheme}://", {"source": url})
        return cls(role, url, {})

    @property
    def options(self) -> Options:
        """The parsed URL."""
        with self.named_in_errors():
            return parse_options(self.url, self.keywords)

    @property
    def file(self) -> str | None:
        """The real path of an embedded database's file, if it has one."""
        name = self.options.database
        return os.path.realpath(name) if name and not name.startswith(":memory:") else None

    @property
    def is_in_memory(self) -> bool:
        """Whether the URL names neither a file nor a server."""
        options = self.options
        return options.flavour == DUCKDB.name and not (options.host or self.file)

    def connect(self, **keywords: object) -> closing[Connection[Any]]:
        """Open a connection, which closes with no commit at the end of a `with` block."""
        with self.named_in_errors():
            return closing(connect(self.url, **self.keywords, **keywords))

    @contextmanager
    def named_in_errors(self) -> Iterator[None]:
        """Start the message of an error in the block with this database's role."""
        try:
            yield
        except Error as error:
            raise type(error)(f"{self.role}: {error}", sqlstate=error.sqlstate) from None


class Copier:
    """Copies queries into tables, each in one transaction and on connections of its own."""

    def __init__(self, origin: Database, destination: Database, progress: bool) -> None:
        self._origin, self._destination, self._progress = origin, destination, progress
        # DuckDB would create a mistyped file, and would lock other readers out of a real one.
        is_own_file = origin.file and origin.file != destination.file
        self._reading = {"autocommit": False} | ({"read_only": True} if is_own_file else {})

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Connect once, to report a bad URL only once and to keep embedded databases open."""
        with self._origin.connect(**self._reading), self._destination.connect():
            yield

    def copy(self, sql: str, table: Sequence[str], mode: LoadMode, **load_options: Any) -> int:
        """Load a query's result into a table, and return the number of rows."""
        with (
            self._origin.connect(**self._reading) as origin,
            self._destination.connect(autocommit=True, progress=self._progress) as destination,
        ):
            data = self._read(origin, sql)
            if mode in ("create", "replace"):
                self._warn_of_text_numbers(table, data.schema)
                self._create_schema(destination, table)
            try:
                return destination.load(table, data, mode, **load_options)
            except ProgrammingError as error:
                if error.sqlstate != _NO_SUCH_TABLE:
                    raise
                raise ProgrammingError(
                    f"{self._destination.role} has no such table; to make it, use --mode create",
                    sqlstate=_NO_SUCH_TABLE,
                ) from error

    def _read(self, origin: Connection[Any], sql: str) -> pa.RecordBatchReader:
        """Run a query, and return its batches. The last of them ends the transaction."""
        with self._origin.named_in_errors():
            cursor = origin.cursor().execute(sql)
            if cursor.description is None:
                raise ProgrammingError("the statement has no result to copy")
            reader = cursor.arrow_reader()

        def batches() -> Iterator[pa.RecordBatch]:
            with self._origin.named_in_errors():
                yield from reader
                # If both ends are one database, the load would wait for this transaction's locks.
                origin.rollback()

        return pa.RecordBatchReader.from_batches(reader.schema, batches())

    def _create_schema(self, destination: Connection[Any], table: Sequence[str]) -> None:
        """Create the schema of a table named `schema.name`, unless it exists."""
        if len(table) != 2:
            return
        cursor = destination.cursor()
        # Looking first needs no right to create one, and in DuckDB the name may be a catalog's.
        with suppress(ProgrammingError):  # Spark has no such view
            if cursor.execute(_SCHEMA_OR_CATALOG, [table[0]] * 2).fetchall():
                return
        name = flavour_of(self._destination.options).quote(table[0])
        with self._destination.named_in_errors():
            cursor.execute(f"CREATE SCHEMA IF NOT EXISTS {name}")

    def _warn_of_text_numbers(self, table: Sequence[str], schema: pa.Schema) -> None:
        if self._origin.options.flavour == self._destination.options.flavour:
            return
        for field in schema:
            if field.type == pa.string() and (sql_type(field) or "").startswith("NUMERIC"):
                warnings.warn(
                    f"{'.'.join(table)}: column {field.name!r} is copied as text, as it may have "
                    "over 38 digits; for a number, cast it in a query, as in ::numeric(18, 2)",
                    stacklevel=1,
                )
