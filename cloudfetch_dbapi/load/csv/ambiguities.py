"""Checks for CSV values that can be read in two ways, or that a type would change.

Such a value is refused, with a message that names the option for each reading.
"""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa

from ...errors import DataError
from ..values.casts import is_bytes
from ..values.targets import holds_text
from .csv_file import CsvFile
from .dates import possible_formats
from .notations import LOCAL_DATES, NUMBERS, ColumnProfile, Notation
from .options import CsvOptions, option_text

CODES = (Notation.DIGIT_CODE, Notation.PADDED_FRACTION, Notation.WORD_CODE)
_NUMBER_TYPE = re.compile(r".*INT(EGER|\d*)$|(DEC|NUMERIC|DOUBLE|FLOAT|REAL)[^[]*$", re.IGNORECASE)
_DATE_TYPE = re.compile(r"(DATE|TIMESTAMP)[^[]*$", re.IGNORECASE)
_TEXT_TYPE = re.compile(r"(VARCHAR|TEXT|STRING|BLOB)[^[]*$", re.IGNORECASE)


@dataclass(eq=False)
class FileColumn:
    """One column of one file, with the options and the table column that decide its type."""

    file: CsvFile
    profile: ColumnProfile
    options: CsvOptions
    chosen: str | None  # the type that the user's options give it
    target: pa.Field | None  # the table's column, in an append
    siblings: Sequence[FileColumn]  # all the file's columns

    @property
    def target_type(self) -> pa.DataType | None:
        """The type of the table's column, if there is one."""
        return None if self.target is None else self.target.type

    @property
    def is_inferred(self) -> bool:
        """Whether the values alone decide the type."""
        return self.chosen is None and self.target is None

    @property
    def must_be_number(self) -> bool:
        """Whether the table or the user's options make it a number."""
        return _is_number(self.target_type) or bool(_NUMBER_TYPE.match(self.chosen or ""))

    @property
    def must_be_date(self) -> bool:
        """Whether the table or the user's options make it a date or a timestamp."""
        return _is_date(self.target_type) or bool(_DATE_TYPE.match(self.chosen or ""))

    @property
    def is_text(self) -> bool:
        """Whether it is known to hold text or bytes, so that no later value can matter."""
        if self.is_inferred:
            return Notation.TEXT in self.profile.notations
        if self.target is None:
            return bool(_TEXT_TYPE.match(self.chosen or ""))
        is_text = holds_text(self.target) or is_bytes(self.target.type)
        return is_text and bool(_TEXT_TYPE.match(self.chosen or "TEXT"))

    @property
    def can_be_empty(self) -> bool:
        """Whether the empty string is a value of its type."""
        is_code = not self.profile.notations or self.profile.example(*CODES)
        return self.is_text or (self.is_inferred and bool(is_code))

    def take(self, values: pa.Array) -> None:
        """Add the next values to the profile, as far as they can matter."""
        values = self.profile.note_empty(values)
        if self.must_be_number or self.must_be_date or (self.is_inferred and not self.is_text):
            (self.profile.add if self.profile.notations else self.profile.start)(values)

    def as_null(self, value: str) -> str:
        """Return the option that makes this value NULL, too."""
        given = self.options.get("nullstr", "")
        return option_text(nullstr=[*([given] if isinstance(given, str) else given), value])

    def refuse(self, value: str, problem: str) -> DataError:
        """Return the error for a value of this column."""
        name = self.profile.name
        message = f"{value!r} in column {name!r} of {self.file} {problem}"
        if self.is_inferred:
            message += f"; to keep it as text, set {option_text(types={name: 'VARCHAR'})}"
        return DataError(message, sqlstate="22000")


def check_values(column: FileColumn) -> None:
    """Refuse numbers and dates that can be read in more than one way."""
    _check_numbers(column)
    _check_dates(column)


def conversion_advice(columns: Iterable[FileColumn]) -> str:
    """Return advice on a value that is not of its column's type, to add to DuckDB's message."""
    for column in columns:
        if not column.is_inferred and (value := column.profile.example(Notation.TEXT)):
            return f"; if {value!r} means NULL, set the CSV option {column.as_null(value)}"
    return (
        "; the CSV options dateformat, timestampformat, decimal_separator, thousands and nullstr "
        "say how values are written"
    )


def _check_numbers(column: FileColumn) -> None:
    profile, options = column.profile, column.options
    if not (column.must_be_number or (column.is_inferred and profile.has_only(NUMBERS))):
        return
    if options.get("decimal_separator") or options.get("thousands"):
        is_code = column.is_inferred and profile.example(*CODES)
        if profile.mismatch and profile.has_only(NUMBERS) and not is_code:
            raise column.refuse(profile.mismatch, _mismatch_advice(profile.mismatch, options))
    elif value := profile.example(Notation.COMMA_NUMBER):
        if not value.isascii():  # DuckDB takes only a mark of one byte
            raise column.refuse(value, "may be a number; remove the no-break spaces in it")
        raise column.refuse(value, f"may be a number; set the CSV option {_marks_for(value)}")
    elif not profile.example(Notation.FRACTION, Notation.PADDED_FRACTION):
        _check_point(column)
    value = profile.example(Notation.EXPONENT_OR_CODE)
    if (
        value
        and column.is_inferred
        and profile.has_only([Notation.EXPONENT_OR_CODE, Notation.INTEGER])
    ):
        advice = option_text(types={profile.name: "DOUBLE"})
        raise column.refuse(value, f"may be a number or a code; for a number, set {advice}")


def _check_point(column: FileColumn) -> None:
    """Refuse a number such as 12.000, unless the rest of the file suggests that it is twelve.

    With only one sign of that, the load goes on with a warning.
    """
    profile = column.profile
    if not (value := profile.round_thousands or profile.example(Notation.POINT_OR_THOUSANDS)):
        return
    error = column.refuse(value, f"can be read in two ways; set the CSV option {_marks_for(value)}")
    profiles = (sibling.profile for sibling in column.siblings)
    signs = [
        # Where a point groups thousands, commas seldom part fields.
        column.file.dialect.delim == "," or column.file.width == 1,
        any(p.example(Notation.FRACTION) and p.has_only(NUMBERS) for p in profiles),
    ]
    if column.target is not None and pa.types.is_integer(column.target.type):
        raise error
    # A program that pads 12.5 to 12.500 would not write 950 without a point.
    is_grouped = profile.round_thousands and profile.example(Notation.INTEGER) not in (None, "0")
    confidence = sum(signs) - bool(is_grouped)
    if confidence < 1:
        raise error
    if confidence == 1:
        warnings.warn(f"a point is taken for the decimal mark, but {error}", stacklevel=2)


def _marks_for(value: str) -> str:
    """Name the options for each way to read a number."""
    marks = re.findall(r"[^-+\de]", value, re.IGNORECASE)
    first, last = marks[0], marks[-1]
    other = "," if last == "." else "."
    if first != last:
        return option_text(decimal_separator=last, thousands=first)
    as_decimal = option_text(decimal_separator=last)
    as_thousands = option_text(decimal_separator=other, thousands=last)
    if len(marks) > 1 or last.isspace():
        return as_thousands
    if not re.fullmatch(r"[-+]?[1-9]\d{0,2}.\d{3}", value):
        return as_decimal
    return (
        f"{as_thousands} if it is {value.replace(last, '')}, "
        f"or {as_decimal} if it is {float(value.replace(last, '.')):g}"
    )


def _mismatch_advice(value: str, options: CsvOptions) -> str:
    given = {name: options[name] for name in ("decimal_separator", "thousands") if name in options}
    return f"does not fit the CSV option {option_text(**given)}; it needs {_marks_for(value)}"


def _check_dates(column: FileColumn) -> None:
    """Refuse dates whose order of day, month and year is unclear."""
    profile = column.profile
    if not (column.must_be_date or (column.is_inferred and profile.has_only(LOCAL_DATES))):
        return
    option = profile.format_option
    short = profile.example(Notation.SHORT_YEAR, Notation.THREE_NUMBERS)
    if option in column.options:
        if short and "%Y" in column.options[option]:  # DuckDB would read 24 as the year 24
            given = option_text(**{option: column.options[option]})
            raise column.refuse(short, f"does not fit {given}: a year of two digits is %y")
        return
    either = (
        None if Notation.ONE_ORDER in profile.notations else profile.example(Notation.EITHER_ORDER)
    )
    if value := short or either:
        advice = " or ".join(option_text(**{option: text}) for text in possible_formats(value))
        raise column.refuse(
            value, f"may be a date in more than one order; set the CSV option {advice}"
        )


def check_result(column: FileColumn, kind: pa.DataType) -> None:
    """Refuse the type that a column is about to be read as, if it would change a value."""
    profile = column.profile
    if _is_number(kind):
        _check_digits_kept(column, kind)
    elif pa.types.is_temporal(kind) and not column.chosen:
        _check_time_kept(column, kind)
    elif profile.marked and _is_number(column.target_type) and pa.types.is_string(kind):
        raise column.refuse(
            profile.marked,
            "would reach the table as text, to which decimal_separator and thousands do not apply; "
            "leave out all_varchar, or this column's entry in types",
        )


def _check_grouping(column: FileColumn) -> None:
    profile, thousands = column.profile, column.options.get("thousands")
    # DuckDB drops the mark wherever it stands, so that 1,2,3 would be 123.
    if thousands and profile.mismatch and thousands in profile.mismatch:
        given = option_text(thousands=thousands)
        raise column.refuse(profile.mismatch, f"does not fit the CSV option {given}")


def _check_digits_kept(column: FileColumn, kind: pa.DataType) -> None:
    _check_grouping(column)
    profile = column.profile
    exact = option_text(types={profile.name: f"DECIMAL(38,{min(38, profile.places)})"})
    if not pa.types.is_floating(kind):
        if profile.most_precise and profile.places > (scale := getattr(kind, "scale", 0)):
            advice = f"set {exact}" if column.target is None else "round it, or widen the column"
            raise column.refuse(
                profile.most_precise, f"would be rounded to {scale} places; {advice}"
            )
    elif profile.inexact and not (column.chosen or _is_float(column.target_type)):
        raise column.refuse(
            profile.inexact,
            f"has more digits than a DOUBLE holds; set the CSV option {exact}, "
            f"or {option_text(types={profile.name: 'DOUBLE'})} to round it",
        )


def _check_time_kept(column: FileColumn, kind: pa.DataType) -> None:
    profile, zone = column.profile, getattr(kind, "tz", None)
    nanoseconds = profile.example(
        Notation.ZONED_NANOSECONDS, Notation.TIME_NANOSECONDS, Notation.ISO_NANOSECONDS
    )
    if pa.types.is_date(kind):
        value, part, sql_type = profile.timed or nanoseconds, "time of day", "DATE"
    elif pa.types.is_time(kind):
        value, part, sql_type = nanoseconds, "nanoseconds", "TIME"
    elif kind.unit == "us" and nanoseconds:
        value, part, sql_type = nanoseconds, "nanoseconds", "TIMESTAMPTZ" if zone else "TIMESTAMP"
    else:
        value, part, sql_type = None if zone else profile.zoned, "time zone", "TIMESTAMP"
    if value:
        advice = option_text(types={profile.name: sql_type})
        raise column.refuse(value, f"would lose its {part}; to allow that, set {advice}")
    local = profile.example(Notation.ISO_TIMESTAMP, Notation.ISO_DATE)
    if zone and local and column.is_inferred:
        problem = "has no time zone, as others have, and is read in that of this machine"
        warnings.warn(str(column.refuse(local, problem)), stacklevel=2)


def check_marks_used(file_columns: Sequence[FileColumn], kinds: Mapping[str, pa.DataType]) -> None:
    """Report numbers that are written as the options say, but that stay text."""
    for column in file_columns:
        profile, kind = column.profile, kinds[column.profile.name]
        thousands = column.options.get("thousands")
        if column.is_inferred and thousands and pa.types.is_string(kind):
            digits = [value.replace(thousands, "") for value in profile.notations.values()]
            if all(map(str.isdecimal, digits)):
                _check_grouping(column)
        # Part of the column is written as the options say, and the rest makes it all text.
        is_unread = column.is_inferred and pa.types.is_string(kind) and profile.marked
        if is_unread and (value := profile.example(Notation.TEXT)):
            problem = f"is not a number, as {profile.marked!r} is; if it means NULL, set "
            error = column.refuse(value, problem + column.as_null(value))
            if not any(
                r.profile.marked and _is_number(kinds[r.profile.name]) for r in file_columns
            ):
                raise error
            warnings.warn(f"a column stays text: {error}", stacklevel=2)


def _is_number(kind: pa.DataType | None) -> bool:
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
    return kind is not None and any(test(kind) for test in tests)


def has_zone(kind: pa.DataType) -> bool:
    """Tell whether a type is a timestamp with a time zone."""
    return bool(pa.types.is_timestamp(kind) and kind.tz)


def _is_float(kind: pa.DataType | None) -> bool:
    return kind is not None and pa.types.is_floating(kind)


def _is_date(kind: pa.DataType | None) -> bool:
    return kind is not None and (pa.types.is_date(kind) or pa.types.is_timestamp(kind))
