"""DuckDB's lexical rules: reserved words, dotted names, tokens and literals."""

from __future__ import annotations

import datetime
import math
import re
import string
import uuid
from collections.abc import Sequence
from decimal import Decimal
from itertools import pairwise

from cloudfetch_dbapi.sql import DUCKDB
from cloudfetch_dbapi.sql.lexer import TokenKind, replace_tokens

# Every word that `duckdb_keywords()` does not call unreserved. A test compares the two.
_KEYWORDS = """
    all analyse analyze and anti any array as asc asof asymmetric at authorization between bigint
    binary bit boolean both by case cast char character check coalesce collate collation column
    columns concurrently constraint create cross dec decimal default deferrable desc describe
    distinct do else end except exists extract false fetch float for foreign freeze from full
    generated glob group grouping grouping_id having ilike in initially inner inout int integer
    intersect interval into is isnull join lambda lateral leading left like limit map national
    natural nchar none not notnull null nullif numeric offset on only or order out outer overlaps
    overlay pivot pivot_longer pivot_wider placing position positional precision primary qualify
    real references returning right row select semi setof show similar smallint some struct
    substring summarize symmetric table tablesample then time timestamp to trailing treat trim true
    try_cast tuple union unique unpack unpivot using values varchar variadic verbose when where
    window with xmlattributes xmlconcat xmlelement xmlexists xmlforest xmlnamespaces xmlparse xmlpi
    xmlroot xmlserialize xmltable
"""
# The words that must be quoted when they are names.
RESERVED_WORDS = set(_KEYWORDS.split())

_PART = r'"(?:[^"]|"")*"|[^".]+'
_ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)


def tokens(sql: str) -> list[str]:
    """Return the text of each token."""
    return [token.text for token in DUCKDB.tokens(sql)]


def join(tokens: Sequence[str]) -> str:
    """Join the tokens of a type's name into its SQL."""
    spaced = (
        after if before in ("", "(", "[") or after in ("(", ")", "[", "]", ",") else f" {after}"
        for before, after in pairwise(["", *tokens])
    )
    return "".join(spaced)


def arguments(tokens: Sequence[str]) -> list[list[str]]:
    """Return the tokens of each item of the first list in parentheses."""
    items: list[list[str]] = []
    depth = 0
    for token in tokens:
        depth -= token in (")", "]", "}")
        if (depth, token) in ((0, "("), (1, ",")):
            items.append([])
        elif depth:
            items[-1].append(token)
        elif items:
            break
        depth += token in ("(", "[", "{")
    return [item for item in items if item]


def string_value(token: str) -> str:
    """Return the content of a string as DuckDB prints it, or any other token unchanged."""
    return token[1:-1].replace("''", "'") if token.startswith("'") else token


def fold(name: str) -> str:
    """Return a name as DuckDB compares it: with ASCII letters, and no others, in lower case."""
    return name.translate(_ASCII_LOWER)


def with_name_replaced(sql: str, old: str, new: str) -> str:
    """Replace a column's name in an expression that DuckDB printed."""
    uses = [
        token
        for token in DUCKDB.tokens(sql)
        if fold(DUCKDB.unquote(token.text)) == fold(old)
        and token.kind in (TokenKind.WORD, TokenKind.QUOTED_NAME)
        and not sql.startswith("(", token.end)
    ]
    return replace_tokens(sql, uses, [DUCKDB.quote(new)] * len(uses))


def schema_parts(schema: str) -> list[str]:
    """Split `catalog.schema`. A part with a dot of its own is in double quotes."""
    if getattr(schema, "quote", None) or not re.fullmatch(rf"({_PART})(\.({_PART}))*", schema):
        return [str(schema)]
    return [DUCKDB.unquote(part) for part in re.findall(_PART, schema)]


def schema_name(*parts: str) -> str:
    """Join names into `catalog.schema`, quoting those that need it."""
    return ".".join(DUCKDB.quote(part) if re.search('[".]', part) else part for part in parts)


def qualified_name(schema: str | None, name: str) -> str:
    """Return the quoted name of an object in a schema."""
    return DUCKDB.quote(*(schema_parts(schema) if schema else []), name)


def literal(value: object) -> str:
    """Return a literal of the type that the value would have as a parameter."""
    match value:
        case None:
            return "NULL"
        case int():
            return str(int(value))
        case Decimal() if value.is_finite():
            return format(value, "f")
        case float() if math.isfinite(value):
            digits = repr(float(value))
            return digits if "e" in digits else f"{digits}e0"  # without an exponent, a DECIMAL
        case float() | Decimal():
            return f"DOUBLE '{float(value)}'"
        case str():
            return DUCKDB.string_literal(value)
        case bytes() | bytearray() | memoryview():
            return f"from_hex('{value.hex()}')"
        case datetime.datetime():
            return f"TIMESTAMP{_zoned(value)} '{value.isoformat(' ')}'"
        case datetime.date():
            return f"DATE '{value.isoformat()}'"
        case datetime.time():
            return f"TIME{_zoned(value)} '{value.isoformat()}'"
        case datetime.timedelta():
            return f"INTERVAL '{value.days} days {value.seconds} s {value.microseconds} us'"
        case uuid.UUID():
            return f"UUID '{value}'"
    raise TypeError(f"DuckDB has no literal for a {type(value).__name__}")


def _zoned(value: datetime.datetime | datetime.time) -> str:
    return "" if value.utcoffset() is None else "TZ"
