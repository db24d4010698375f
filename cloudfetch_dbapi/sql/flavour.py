"""`Flavour`, the one place to ask how a kind of server reads and spells SQL."""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping
from typing import ClassVar

import pyarrow as pa

from .inserts import Insert, parse_insert
from .lexer import (
    BACKTICK_NAME,
    DOLLAR_STRING,
    ESCAPE_STRING,
    STANDARD_NAME,
    STANDARD_STRING,
    Lexer,
    Token,
    TokenKind,
)
from .statements import Effects, StatementKind, effects_of, kind_of
from .value_lists import ValueList

_STANDARD_TYPES = {
    pa.bool_(): "BOOLEAN",
    **dict.fromkeys([pa.int8(), pa.uint8(), pa.int16()], "SMALLINT"),
    **dict.fromkeys([pa.uint16(), pa.int32()], "INTEGER"),
    **dict.fromkeys([pa.uint32(), pa.int64()], "BIGINT"),
    pa.uint64(): "DECIMAL(20, 0)",
    pa.float32(): "REAL",
    pa.float64(): "DOUBLE PRECISION",
    **dict.fromkeys([pa.string(), pa.large_string()], "VARCHAR"),
    **dict.fromkeys([pa.binary(), pa.large_binary()], "BLOB"),
    pa.date32(): "DATE",
}


class Flavour:
    """A dialect of SQL, and what the driver must know of the engine that speaks it.

    This class is the generic flavour, for a server whose dialect is unknown: it writes standard
    SQL, and reads every common kind of quote. An engine's flavour overrides what differs.
    """

    name = "generic"  # for an engine, as in `Options.flavour` and `cloudfetch serve --engine`
    scheme = "cloudfetch"  # of its URLs, before any `+backend`

    lexer = Lexer(
        quotes=[STANDARD_STRING, ESCAPE_STRING, DOLLAR_STRING, STANDARD_NAME, BACKTICK_NAME],
        word=r"\w[\w$]*",
        line_comment=r"--[^\n]*",
        nested_comments=False,
    )
    name_quote = '"'
    type_names: ClassVar[Mapping[str, str]] = {}  # its own names for the standard types

    can_embed = False  # a URL with no host runs the engine in this process
    has_transactions = True
    has_databricks_logins = False  # the options `profile` and `auth_type` apply
    renames_to_full_name = False  # `RENAME TO` takes the schema as well as the table
    reads_type_names = False  # a load heeds the SQL types in the metadata of uploaded chunks
    json_type: str | None = None  # for a new column of dicts, where there is no STRUCT
    loads_like_insert = True  # so a large `executemany` may run as a load
    upload_checksum = "xxh3_64"
    # Expressions in which {0} stands for a column.
    utc_date = "CAST({0} AT TIME ZONE 'UTC' AS DATE)"  # of a timestamp with a time zone
    column_digest = "max({0})"  # an aggregate that changes with the values; best, with any of them
    # Given a table's name, this has rows if one INSERT of many rows differs from many INSERTs.
    row_dependency_query: str | None = None
    # Its one row has a session's current catalog, schema and time zone.
    session_state_query = "SELECT current_catalog, current_schema, current_setting('TimeZone')"

    def tokens(self, sql: str) -> Iterator[Token]:
        """Yield the tokens. Override this if only context tells a marker from an operator."""
        return self.lexer.tokens(sql)

    def markers(self, sql: str) -> list[Token]:
        """Return the parameter markers, of every style, in order."""
        return [token for token in self.tokens(sql) if token.kind is TokenKind.MARKER]

    def named_markers(self, sql: str, names: Container[str] | None = None) -> list[Token]:
        """Return the markers of the style `:name`: all of them, or those with one of the names."""
        markers = self.markers(sql) if ":" in sql else []
        return [m for m in markers if m.text[0] == ":" and (names is None or m.text[1:] in names)]

    def without_terminator(self, sql: str) -> str:
        """Return a statement without the semicolons and comments that end it, as for a subquery."""
        return sql[: max((token.end for token in self.tokens(sql) if token.text != ";"), default=0)]

    def kind_of(self, sql: str) -> StatementKind:
        """Tell whether a statement gives rows or a count."""
        return kind_of(sql, self.tokens(sql))

    def effects_of(self, sql: str) -> Effects:
        """Tell what a statement or a script may change."""
        return effects_of(sql, self.lexer)

    def parse_insert(self, sql: str) -> Insert | None:
        """Return the parts of an `INSERT INTO ... VALUES` of one row, or None for other SQL."""
        return parse_insert(sql, self.tokens(sql), self.name_quote)

    def repeatable_insert(self, sql: str) -> Insert | None:
        """Return the parts of an INSERT if repeating its row means the same as repeating it."""
        insert = self.parse_insert(sql)
        return insert if insert and self._can_repeat(insert) else None

    def parse_value_list(self, sql: str, parameters: object) -> ValueList | None:
        """Return the parts of an INSERT of many rows of markers, if they may be sent by column."""
        return None

    def _can_repeat(self, insert: Insert) -> bool:
        return bool(insert.table) and insert.has_only_markers

    def quote(self, *parts: str) -> str:
        """Return a name in quotes. Several parts, such as a schema and a table, get dots."""
        mark = self.name_quote
        return ".".join(mark + part.replace(mark, mark * 2) + mark for part in parts)

    def unquote(self, name: str) -> str:
        """Return one part of a name without its quotes, if it has any."""
        mark = self.name_quote
        return name[1:-1].replace(mark * 2, mark) if name.startswith(mark) else name

    def string_literal(self, text: str) -> str:
        """Return text as a string in SQL, for where no parameter can stand, such as a comment."""
        return "'" + text.replace("'", "''") + "'"

    def column_type(self, arrow_type: pa.DataType) -> str | None:
        """Return the type for a new column of such values, or None if no standard type fits."""
        if pa.types.is_decimal(arrow_type):
            return f"DECIMAL({arrow_type.precision}, {arrow_type.scale})"
        if pa.types.is_timestamp(arrow_type):
            name = "TIMESTAMP WITH TIME ZONE" if arrow_type.tz else "TIMESTAMP"
        elif not (name := _STANDARD_TYPES.get(arrow_type, "")):
            return None
        return self.type_names.get(name, name)
