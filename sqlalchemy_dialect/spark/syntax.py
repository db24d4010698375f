"""Spark SQL's lexical rules: reserved words, dotted names and literals."""

from __future__ import annotations

import datetime
import math
import re
import uuid
from decimal import Decimal

from cloudfetch_dbapi.sql import SPARK

# What `sql_keywords()` reserves in ANSI mode, which a test checks; then other words that would
# change a query's meaning as an alias or a column.
_KEYWORDS = """
    all and any as authorization both call case cast check collate collation collations column
    constraint create cross current_date current_path current_schema current_time current_timestamp
    current_user distinct else end escape except execute false fetch filter for foreign from full
    grant group having in inner intersect into is join lateral leading left localtime natural not
    null offset on only or order outer overlaps primary recursive references right select
    session_user some sql table then time to trailing union unique unknown user using when where
    with within

    anti between cluster default distribute div ilike interval like limit minus pivot qualify regexp
    rlike semi sort tablesample true unpivot values window
"""
# The words that must be quoted when they are names.
RESERVED_WORDS = set(_KEYWORDS.split())

_PART = r"`(?:[^`]|``)*`|[^`.]+"


def schema_parts(schema: str) -> list[str]:
    """Split `catalog.schema`. A part with a dot of its own is in backticks."""
    if getattr(schema, "quote", None) or not re.fullmatch(rf"({_PART})(\.({_PART}))*", schema):
        return [str(schema)]
    return [SPARK.unquote(part) for part in re.findall(_PART, schema)]


def literal(value: object) -> str:
    """Return a literal of the type that the value would have as a parameter."""
    match value:
        case None:
            return "NULL"
        case bool():
            return str(value).lower()
        case int():
            return str(int(value))
        case Decimal() if value.is_finite():
            return f"{value:f}BD"
        case float() if math.isfinite(value):
            return f"{float(value)!r}D"
        case float() | Decimal():
            return f"CAST('{float(value)}' AS DOUBLE)"
        case str() | uuid.UUID():
            return SPARK.string_literal(value if isinstance(value, str) else str(value))
        case bytes() | bytearray() | memoryview():
            return f"X'{value.hex()}'"
        case datetime.datetime():
            return f"TIMESTAMP_{'NTZ' if value.utcoffset() is None else 'LTZ'} '{value}'"
        case datetime.date():
            return f"DATE '{value}'"
        case datetime.time(tzinfo=None):
            return f"TIME '{value}'"
        case datetime.timedelta():
            seconds = Decimal(value // datetime.timedelta(microseconds=1)).scaleb(-6)
            return f"CAST(INTERVAL '{seconds:f}' SECOND AS INTERVAL DAY TO SECOND)"
    raise TypeError(f"Spark has no literal for {value!r}")
