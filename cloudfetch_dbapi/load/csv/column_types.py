"""The choice of each CSV column's type, from the notations of its values."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from ...arrow.sql_types import sql_type
from ...errors import ProgrammingError
from . import dates
from .ambiguities import CODES, FileColumn
from .notations import ALL_DATES, FRACTIONS, ISO_DATES, PLAIN_NUMBERS, ColumnProfile, Notation
from .options import CsvOptions, option_text
from .queries import identifier, literal

_FORMAT_OPTIONS = {"DATE": "dateformat", "TIMESTAMP": "timestampformat"}


@dataclass(frozen=True)
class Reading:
    """A way to read a column as an SQL type. Both of its expressions are on the column's text.

    If there is a `test`, it must be true of every value. If there is a `conversion`, it makes the
    values, which DuckDB's parser does otherwise.
    """

    type: str
    test: str | None = None
    conversion: str | None = None
    option: str | None = None  # the user's option whose format it applies


TEXT = Reading("VARCHAR")


def chosen_types(names: Sequence[str], options: CsvOptions) -> list[str | None]:
    """Return the type that the user's options give each column, if any."""
    default = "VARCHAR" if options.get("all_varchar") else None
    chosen = options.get("columns") or options.get("types") or {}
    if not isinstance(chosen, Mapping):
        if len(chosen) > len(names):
            raise ProgrammingError(f"the CSV option types has more than the {len(names)} columns")
        chosen = dict(zip(names, chosen, strict=False))
    by_name = {str(name).lower(): str(kind) for name, kind in chosen.items()}
    if unknown := sorted(by_name.keys() - set(map(str.lower, names))):
        raise ProgrammingError(
            f"the CSV option types names {unknown[0]!r}, but the columns are {', '.join(names)}"
        )
    return [by_name.get(name.lower(), default) for name in names]


def readings(files: Sequence[FileColumn]) -> list[Reading]:
    """Return the ways to read one column of all files, best first. The last one has no test."""
    column, profile = files[0], ColumnProfile.combined([file.profile for file in files])
    if column.is_inferred:
        return [*_with_user_formats(profile, column.options), *_inferred(profile, column), TEXT]
    if not column.chosen and sql_type(column.target) == "BYTEA":
        # Our files write each byte's escape. PostgreSQL's own have one before all the digits.
        name = identifier(profile.name)
        is_hex = rf"regexp_full_match({name}, '\\x([0-9a-fA-F]{{2}}){{2,}}')"
        return [Reading("BLOB", f"NOT {is_hex} AND try_cast({name} AS BLOB) IS NOT NULL"), TEXT]
    kind = column.chosen or _for_table(column.target, profile)
    if column.must_be_date:
        return [_declared_dates(kind, profile, column.options)]
    return [Reading(kind)]


def check_failed_dates(
    columns: Sequence[Sequence[FileColumn]],
    chosen: Mapping[str, Reading],
    misfits: Mapping[str, tuple[FileColumn, str]],
) -> None:
    """Report the dates that did not fit their format, and a format that had nothing to read.

    `misfits` has, by column name, the first value that failed a test.
    """
    options = columns[0][0].options
    applied = {reading.option for reading in chosen.values()}
    applied |= {_format_option(chosen[c.profile.name].type) for c, *_ in columns if c.must_be_date}
    unused = [name for name in _FORMAT_OPTIONS.values() if name in options and name not in applied]
    for files in columns:
        profile = ColumnProfile.combined([file.profile for file in files])
        reading = chosen[profile.name]
        if reading.option or profile.name not in misfits or not profile.example(*ALL_DATES):
            continue
        column, value = misfits[profile.name]
        is_lost = reading == TEXT and profile.has_only(ALL_DATES)
        option = profile.format_option
        if (is_lost and option in options) or (unused and (option in unused or reading == TEXT)):
            given = option_text(**{n: options[n] for n in _FORMAT_OPTIONS.values() if n in options})
            raise column.refuse(
                value,
                f"does not fit the CSV option {given}; correct that, or if the value means NULL, "
                f"set {column.as_null(value)}",
            )
        if is_lost:
            problem = f"cannot be read as a date; if it means NULL, set {column.as_null(value)}"
            warnings.warn(f"a column stays text: {column.refuse(value, problem)}", stacklevel=2)
    if any(column.profile.notations for files in columns for column in files):
        for name in unused:
            given = option_text(**{name: options[name]})
            warnings.warn(f"the CSV option {given} applies to no column", stacklevel=2)


def _format_option(kind: str) -> str:
    return "dateformat" if kind.upper() == "DATE" else "timestampformat"


def _parsed(name: str, kind: str, formats: Sequence[str], option: str | None = None) -> Reading:
    arguments = f"(trim({identifier(name)}), [{', '.join(map(literal, formats))}])"
    test = f"try_strptime{arguments} IS NOT NULL"
    return Reading(kind, test, f"strptime{arguments}::{kind}", option)


def _timestamp_type(formats: Sequence[str]) -> str:
    if any("%z" in text.lower() for text in formats):
        return "TIMESTAMPTZ"
    return "TIMESTAMP_NS" if any("%n" in text for text in formats) else "TIMESTAMP"


def _with_user_formats(profile: ColumnProfile, options: CsvOptions) -> list[Reading]:
    found = []
    for kind, option in _FORMAT_OPTIONS.items():
        if option in options and profile.notations:
            formats = [options[option]]
            kind = kind if kind == "DATE" else _timestamp_type(formats)
            reading = _parsed(profile.name, kind, formats, option)
            if profile.has_only(PLAIN_NUMBERS):  # strptime would find a date in 1234, too
                printed = f"strftime(try({reading.conversion}), {literal(formats[0])})"
                test = f"{printed} = trim({identifier(profile.name)})"
                reading = Reading(kind, test, reading.conversion, option)
            found.append(reading)
    return found


def _inferred(profile: ColumnProfile, column: FileColumn) -> list[Reading]:
    """Return the types that a new column's notations allow."""
    options, text = column.options, identifier(profile.name)
    trimmed = f"trim({text})"
    has_formats = not options.keys().isdisjoint(_FORMAT_OPTIONS.values())

    def cast(kind: str, value: str = text, condition: str = "true") -> Reading:
        is_certain = profile.common_form is not None and profile.common_form.type == kind
        test = None if is_certain else f"{condition} AND try_cast({value} AS {kind}) IS NOT NULL"
        # The parser would apply the user's date formats, and DuckDB moves a bare cast into it.
        is_shadowed = has_formats and kind.startswith(("DATE", "TIMESTAMP"))
        return Reading(kind, test, f"{trimmed}::{kind}" if is_shadowed else None)

    if profile.example(*CODES):
        return []
    if profile.has_only([*PLAIN_NUMBERS, Notation.NOT_FINITE]):
        number = text
        for option, plain in [("thousands", ""), ("decimal_separator", ".")]:
            if options.get(option):
                number = f"replace({number}, {literal(options[option])}, '{plain}')"
        # A plus sign starts a telephone number.
        unsigned = "true" if profile.marked else f"NOT starts_with(ltrim({text}), '+')"
        if not profile.has_only([Notation.INTEGER]):
            return [cast("DOUBLE", number, unsigned)]
        return [cast("BIGINT", number, unsigned), cast("HUGEINT", number, unsigned)]
    if profile.has_only([Notation.BOOLEAN]):
        return [
            cast("BOOLEAN"),
            replace(cast("BOOLEAN", trimmed), conversion=f"{trimmed}::BOOLEAN"),
        ]
    if profile.has_only([Notation.TIME, Notation.TIME_NANOSECONDS]):
        return [cast("TIME")]
    found = []
    if profile.has_only([*ISO_DATES, Notation.NOT_FINITE]):
        found.append(cast(_iso_type(profile)))
    elif profile.format_option in options:
        return []
    if profile.has_only(ALL_DATES):
        days, times = dates.formats_of(profile)
        found += [_parsed(profile.name, "DATE", days)] if days else []
        found += [_parsed(profile.name, "TIMESTAMP", times + days)] if times else []
    return found


def _iso_type(profile: ColumnProfile) -> str:
    zoned = profile.example(Notation.ISO_ZONED, Notation.ZONED_NANOSECONDS)
    if zoned and (profile.zoned or not zoned.upper().endswith("UTC")):
        return "TIMESTAMPTZ"
    if profile.example(Notation.ISO_NANOSECONDS):
        return "TIMESTAMP_NS"
    return "TIMESTAMP" if zoned or profile.example(Notation.ISO_TIMESTAMP) else "DATE"


def _declared_dates(kind: str, profile: ColumnProfile, options: CsvOptions) -> Reading:
    """Return how to read a column that the table or the user declares as dates or timestamps."""
    option = profile.format_option
    if _format_option(kind) in options or not dates.need_formats(profile):
        return Reading(kind)
    days, times = ([options[option]], []) if option in options else dates.formats_of(profile)
    if not (formats := times + days if option == "timestampformat" else days + times):
        return Reading(kind)
    conversion = _parsed(profile.name, kind, formats).conversion
    return Reading(kind, None, conversion, option if option in options else None)


def _for_table(target: pa.Field, profile: ColumnProfile) -> str:
    """Return the type to read for a column of the table. The engine converts text to any other."""
    kind = target.type
    if pa.types.is_integer(kind):
        # Told that it is an integer, DuckDB would round a fraction.
        if profile.example(*FRACTIONS, Notation.EXPONENT_OR_CODE):
            return "DOUBLE"
        if profile.common_form and profile.common_form.type == "BIGINT":
            return "BIGINT"
        if word := profile.example(Notation.BOOLEAN, Notation.WORD_CODE):
            return "BIGINT" if word.startswith("0") else "BOOLEAN"  # as in 0x1F
        return "DECIMAL(38,0)"
    if pa.types.is_floating(kind):
        # As text, every digit reaches the checks of the load.
        return "VARCHAR" if profile.inexact and not profile.marked else "DOUBLE"
    if pa.types.is_decimal(kind):
        return f"DECIMAL({kind.precision},{kind.scale})"
    if pa.types.is_timestamp(kind):
        return "TIMESTAMPTZ" if kind.tz else "TIMESTAMP_NS" if kind.unit == "ns" else "TIMESTAMP"
    if sql_type(target) == "BLOB":
        return "BLOB"  # in a file, bytes are written with escapes such as \xFF
    return {pa.bool_(): "BOOLEAN", pa.date32(): "DATE"}.get(kind, "VARCHAR")
