"""Binding parameters: `?` and `:name` become `$1`, and psycopg gives each value its type."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import psycopg
import pyarrow as pa
from psycopg.adapt import AdaptersMap, Dumper

from ....contract.query import Parameters
from ....errors import DataError, ProgrammingError
from ....sql import POSTGRESQL
from ....sql.lexer import replace_tokens
from ....wire.json_text import to_json
from ....wire.psycopg_values import JsonbText, JsonText


def numbered(sql: str, parameter_sets: Sequence[Parameters]) -> tuple[str, list[list[object]]]:
    """Return the statement with PostgreSQL's own markers, and each set as a list of values.

    Without parameters, the statement stays as it was written.
    """
    first = parameter_sets[0]
    if not all(isinstance(each, Mapping) == isinstance(first, Mapping) for each in parameter_sets):
        raise _mismatch("the sets of parameters must be all sequences or all mappings")
    if not any(parameter_sets):
        return sql, [[] for _ in parameter_sets]
    if isinstance(first, Mapping):
        markers = POSTGRESQL.named_markers(sql, first)
        numbers = {name: n for n, name in enumerate(dict.fromkeys(m.text[1:] for m in markers), 1)}
        texts = [f" ${numbers[marker.text[1:]]}" for marker in markers]
        return replace_tokens(sql, markers, texts), [
            _pick(s, list(numbers)) for s in parameter_sets
        ]
    found = POSTGRESQL.markers(sql)
    own = [int(marker.text[1:]) for marker in found if marker.text[0] == "$"]
    markers = [] if own else [marker for marker in found if marker.text == "?"]
    for values in parameter_sets:
        require_count(max(own, default=len(markers)), len(values))
    # The spaces keep `LIMIT?OFFSET?` from becoming one word.
    texts = [f" ${number} " for number in range(1, len(markers) + 1)]
    return replace_tokens(sql, markers, texts), [list(values) for values in parameter_sets]


def require_count(wanted: int, given: int) -> None:
    """Refuse a wrong number of values. PostgreSQL's own code for it means a broken connection."""
    if wanted != given:
        raise _mismatch(
            f"the statement takes {wanted} parameter{'s' * (wanted != 1)}, but was given {given}; "
            "write ? or $1 for a sequence, and :name for a mapping"
        )


def interval_text(value: pa.MonthDayNano) -> str:
    """Return an interval as text. Each part has a sign, as `IntervalStyle` may extend the first."""
    if value.nanoseconds % 1000:
        raise ValueError("an INTERVAL cannot hold a fraction of a microsecond")
    return f"{value.months:+} months {value.days:+} days {value.nanoseconds // 1000:+} microseconds"


def _pick(parameters: Any, names: list[str]) -> list[object]:
    if absent := [name for name in names if name not in parameters]:
        raise _mismatch(f"no value was given for the parameter {absent[0]!r}")
    return [parameters[name] for name in names]


def _mismatch(message: str) -> ProgrammingError:
    return ProgrammingError(message, sqlstate="07001")


def _no_nanoseconds(value: object) -> str:
    raise ValueError("a TIMESTAMP cannot hold a fraction of a microsecond")


# The values that reach an engine and that psycopg does not know, with a type and a text for each.
_TEXTS: dict[type, tuple[str, Any]] = {
    dict: ("jsonb", to_json),
    JsonText: ("json", str),
    JsonbText: ("jsonb", str),
    pa.MonthDayNano: ("interval", interval_text),
    pa.TimestampScalar: ("timestamp", _no_nanoseconds),
}


class _TextDumper(Dumper):
    """psycopg's adapter for the types in `_TEXTS`."""

    def __init__(self, cls: type, context: Any = None) -> None:
        super().__init__(cls, context)
        name, self._write = _TEXTS[cls]
        self.oid = psycopg.postgres.types[name].oid

    def dump(self, obj: Any) -> bytes:
        try:
            return str(self._write(obj)).encode()
        except ValueError as error:
            raise DataError(f"a parameter cannot be bound: {error}", sqlstate="22023") from None


ADAPTERS = AdaptersMap(psycopg.adapters)
for _kind in _TEXTS:
    ADAPTERS.register_dumper(_kind, _TextDumper)
