"""psycopg's own value classes, as the text that PostgreSQL reads."""

from __future__ import annotations

import json
import sys
from typing import Any


class JsonText(str):
    """A parameter that is to be bound as `json`."""


class JsonbText(str):
    """A parameter that is to be bound as `jsonb`."""


def psycopg_text(value: Any) -> str | None:
    """Return the text of a `Range`, `Multirange`, `Json` or `Jsonb`, and None for anything else."""
    if not sys.modules.get("psycopg"):
        return None
    from psycopg.types.json import Json, Jsonb
    from psycopg.types.multirange import Multirange
    from psycopg.types.range import Range

    if isinstance(value, Json | Jsonb):
        text = (value.dumps or json.dumps)(value.obj)
        kind = JsonbText if isinstance(value, Jsonb) else JsonText
        return kind(text if isinstance(text, str) else text.decode())
    if isinstance(value, Range):
        return range_text(value.lower, value.upper, value.lower_inc, value.upper_inc, value.isempty)
    if isinstance(value, Multirange):
        return "{" + ",".join(str(psycopg_text(item)) for item in value) + "}"
    return None


def range_text(
    lower: object, upper: object, lower_inc: bool, upper_inc: bool, isempty: bool
) -> str:
    """Return a range as PostgreSQL writes it. A bound is None if there is no end on that side."""
    bounds = ",".join("" if bound is None else quoted(str(bound)) for bound in (lower, upper))
    return "empty" if isempty else "(["[lower_inc] + bounds + ")]"[upper_inc]


def quoted(text: str) -> str:
    """Return text as a member of a range or an array."""
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'
