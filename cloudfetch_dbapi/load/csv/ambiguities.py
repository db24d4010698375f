"""The choice of each CSV column's type, and checks for values that can be read in two ways.

Such a value is refused, with a message that names the option for each reading.
"""

from __future__ import annotations

import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import pyarrow as pa

from ...errors import DataError
from .notations import FRACTIONS, ISO_DATES, LOCAL_DATES, NUMBERS, ColumnProfile, Notation
from .options import CsvOptions, option_text

_CODES = (Notation.DIGIT_CODE, Notation.PADDED_FRACTION, Notation.WORD_CODE)
_DATES = (
    Notation.SHORT_YEAR,
    Notation.EITHER_ORDER,
    Notation.ONE_ORDER,
    Notation.NAMED_MONTH,
    Notation.ISO_DATE,
)
_NUMBER_TYPE = re.compile(r".*INT(EGER|\d*)$|DEC|NUMERIC|DOUBLE|FLOAT|REAL", re.IGNORECASE)
_DATE_TYPE = re.compile(r"DATE|TIMESTAMP", re.IGNORECASE)


@dataclass
class FileColumn:
    """One column of one file, with the options and the table column that decide its type."""

    path: Path
    delimiter: str
    profile: ColumnProfile
    options: CsvOptions
    chosen: str | None  # the type that the user's options give it
    target: pa.DataType | None  # the type of the table's column, in an append
    all_profiles: Sequence[ColumnProfile] = ()  # of the file's columns

    @property
    def is_inferred(self) -> bool:
        """Tell whether the values alone decide the type."""
        return self.chosen is None and self.target is None

    @property
    def must_be_number(self) -> bool:
        """Tell whether the table or the user's options make it a number."""
        return _is_number(self.target) or bool(_NUMBER_TYPE.match(self.chosen or ""))

    @property
    def must_be_date(self) -> bool:
        """Tell whether the table or the user's options make it a date or a timestamp."""
        return _is_date(self.target) or bool(_DATE_TYPE.match(self.chosen or ""))

    @property
    def needs_more_values(self) -> bool:
        """Tell whether later rows could change the column's type, or be refused."""
        if self.is_inferred:
            return Notation.TEXT not in self.profile.notations or bool(self.profile.common_form)
        return self.must_be_number or self.must_be_date

    def confirms(self, kind: pa.DataType, is_declared: bool) -> bool:
        """Tell whether a type that DuckDB took from the first rows holds for the whole file.

        `is_declared` tells whether DuckDB was given the type, and so did not infer it.
        """
        profile, form = self.profile, self.profile.common_form
        if is_declared and not pa.types.is_temporal(kind):  # for dates, it also infers a format
            return True
        if pa.types.is_string(kind):
            return profile.starts_with_text or not profile.notations
        if form and has_zone(form.kind):
            return has_zone(kind)
        return form is not None and form.kind == kind

    def refuse(self, value: str, problem: str) -> DataError:
        """Return the error for a value of this column."""
        name = self.profile.name
        message = f"{value!r} in column {name!r} of {self.path} {problem}"
        if self.is_inferred:
            message += f"; to keep it as text, set {option_text(types={name: 'VARCHAR'})}"
        return DataError(message, sqlstate="22000")


def chosen_types(names: Sequence[str], options: CsvOptions) -> list[str | None]:
    """Return the type that the user's options give each column, if any."""
    default = "VARCHAR" if options.get("all_varchar") else None
    chosen = options.get("columns") or options.get("types")
    items = chosen.items() if isinstance(chosen, Mapping) else []
    by_name = {str(name).lower(): str(kind) for name, kind in items}
    return [by_name.get(name.lower(), default) for name in names]


def choose_type(files: Sequence[FileColumn]) -> str | None:
    """Return the type of one column of all files, unless DuckDB's or the user's choice holds."""
    for column in files:
        _check_numbers(column)
        check_dates(column)
    first = files[0]
    if first.chosen:
        return None
    profile = ColumnProfile(first.profile.name, None, None)
    for column in files:
        profile.notations |= column.profile.notations
        profile.marked = profile.marked or column.profile.marked
        profile.inexact = profile.inexact or column.profile.inexact
    if first.target is None:
        return _new_type(profile, first.options)
    if _is_float(first.target) and profile.inexact and not profile.marked:
        return "VARCHAR"  # so that the checks of text see every digit
    if not pa.types.is_integer(first.target):
        return _read_as(first.target)
    # Told that it is an integer, DuckDB would round a fraction. But left to guess, it may keep the
    # text, and the engine knows nothing of the user's marks.
    if profile.marked:
        return "DECIMAL(38,0)" if FRACTIONS.isdisjoint(profile.notations) else "DOUBLE"
    return None


def _new_type(profile: ColumnProfile, options: CsvOptions) -> str | None:
    if profile.has_only(LOCAL_DATES):
        option = _format_option(profile)
        # DuckDB would make text of dates that do not fit their format, and a number of 25.12.2024
        # where a point groups thousands.
        if option in options or (option == "dateformat" and options.get("thousands")):
            is_zoned = "%z" in options.get(option, "").lower()
            return "DATE" if option == "dateformat" else "TIMESTAMP" + "TZ" * is_zoned
    if profile.has_only(ISO_DATES) and Notation.ISO_NANOSECONDS in profile.notations:
        return None if Notation.ISO_ZONED in profile.notations else "TIMESTAMP_NS"
    if profile.has_only([Notation.NOT_FINITE]):
        return "DOUBLE"  # DuckDB would take it for a date
    # DuckDB's guess overlooks the user's marks after the first rows.
    if profile.marked and profile.has_only([Notation.INTEGER]):
        return "BIGINT"
    if profile.marked and profile.has_only(
        [Notation.INTEGER, Notation.FRACTION, Notation.POINT_OR_THOUSANDS]
    ):
        return "DOUBLE"
    digits = profile.example(Notation.DIGIT_CODE)
    if digits and _fits_format(digits, options.get("dateformat", "")):
        return None  # perhaps dates, such as 01022024
    return (
        "VARCHAR"
        if profile.example(*_CODES, Notation.THREE_NUMBERS, Notation.GROUPED_NUMBER)
        else None
    )


def _fits_format(value: str, date_format: str) -> bool:
    try:
        return datetime.strptime(value, date_format).strftime(date_format) == value
    except (ValueError, re.error):
        return False


def _check_numbers(column: FileColumn) -> None:
    profile, options = column.profile, column.options
    if not (column.must_be_number or (column.is_inferred and profile.has_only(NUMBERS))):
        return
    if options.get("decimal_separator") or options.get("thousands"):
        is_code = column.is_inferred and profile.example(*_CODES)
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
    signs = [
        column.delimiter == ",",  # where a point groups thousands, commas seldom part fields
        any(p.example(Notation.FRACTION) and p.has_only(NUMBERS) for p in column.all_profiles),
    ]
    if column.target is not None and pa.types.is_integer(column.target):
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


def check_dates(column: FileColumn) -> None:
    """Refuse dates whose order of day, month and year is unclear."""
    profile = column.profile
    if not (column.must_be_date or (column.is_inferred and profile.has_only(LOCAL_DATES))):
        return
    option = _format_option(profile)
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
        advice = " or ".join(option_text(**{option: text}) for text in _formats_for(value))
        raise column.refuse(
            value, f"may be a date in more than one order; set the CSV option {advice}"
        )


def _format_option(profile: ColumnProfile) -> str:
    has_time = any(":" in value for value in profile.notations.values())
    return "timestampformat" if has_time else "dateformat"


def _formats_for(value: str) -> list[str]:
    """Return the formats that a date of three numbers may be in."""
    [(first, mark, second, other_mark, third, time)] = re.findall(
        r"(\d+)(\D)(\d+)(\D)(\d+)(.*)", value
    )
    hour = "%I" if time.upper().endswith("M") else "%H"
    for pattern, code in [
        (r"\d+:\d+", f"{hour}:%M"),
        (r":\d+", ":%S"),
        (r"\.\d+", ".%f"),
        (r"(?i)[AP]M$", "%p"),
        (r"[-+]\d.*", "%z"),
    ]:
        time = re.sub(pattern, code, time, count=1)
    year = "%Y" if len(third) == 4 else "%y"
    orders = [("%d", "%m", year)] if int(second) <= 12 else []
    if int(first) <= 12:
        orders.append(("%m", "%d", year))
    if year == "%y" or not orders:
        orders.append((year, "%m", "%d"))
    return [f"{a}{mark}{b}{other_mark}{c}{time}" for a, b, c in orders]


def check_result(column: FileColumn, kind: pa.DataType) -> None:
    """Refuse the type that a column is about to be read as, if it would change a value."""
    profile = column.profile
    if _is_number(kind):
        _check_digits_kept(column, kind)
    elif pa.types.is_temporal(kind) and not column.chosen:
        _check_time_kept(column, kind)
    elif profile.marked and _is_number(column.target) and pa.types.is_string(kind):
        raise column.refuse(
            profile.marked,
            "would reach the table as text, to which decimal_separator and thousands do not apply; "
            "leave out all_varchar, or this column's entry in types",
        )


def _check_digits_kept(column: FileColumn, kind: pa.DataType) -> None:
    profile, thousands = column.profile, column.options.get("thousands")
    # DuckDB drops the mark wherever it stands, so that 1,2,3 would be 123.
    if thousands and profile.mismatch and thousands in profile.mismatch:
        given = option_text(thousands=thousands)
        raise column.refuse(profile.mismatch, f"does not fit the CSV option {given}")
    exact = option_text(types={profile.name: f"DECIMAL(38,{min(38, profile.places)})"})
    if not pa.types.is_floating(kind):
        if profile.most_precise and profile.places > (scale := getattr(kind, "scale", 0)):
            advice = f"set {exact}" if column.target is None else "round it, or widen the column"
            raise column.refuse(
                profile.most_precise, f"would be rounded to {scale} places; {advice}"
            )
    elif profile.inexact and not (column.chosen or _is_float(column.target)):
        raise column.refuse(
            profile.inexact,
            f"has more digits than a DOUBLE holds; set the CSV option {exact}, "
            f"or {option_text(types={profile.name: 'DOUBLE'})} to round it",
        )


def _check_time_kept(column: FileColumn, kind: pa.DataType) -> None:
    profile, zone = column.profile, getattr(kind, "tz", None)
    nanoseconds = profile.example(Notation.OTHER_NANOSECONDS, Notation.ISO_NANOSECONDS)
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


def check_options_used(
    file_columns: Sequence[FileColumn], schema: pa.Schema, options: CsvOptions
) -> None:
    """Refuse a format that left its values unread, and warn of one that had nothing to read."""
    kinds = dict(zip(schema.names, schema.types, strict=True))
    for column in file_columns:
        profile, kind = column.profile, kinds[column.profile.name]
        # Part of the column is written as the options say, and the rest makes it all text.
        is_unread = column.is_inferred and pa.types.is_string(kind) and profile.marked
        if is_unread and (value := profile.example(Notation.TEXT)):
            problem = f"is not a number, as {profile.marked!r} is; if it means NULL, set "
            error = column.refuse(value, problem + option_text(nullstr=["", value]))
            if not any(
                r.profile.marked and _is_number(kinds[r.profile.name]) for r in file_columns
            ):
                raise error
            warnings.warn(f"a column stays text: {error}", stacklevel=2)
    for option, is_kind in [
        ("dateformat", pa.types.is_date),
        ("timestampformat", pa.types.is_timestamp),
    ]:
        if option not in options or any(map(is_kind, schema.types)):
            continue
        given = option_text(**{option: options[option]})
        for column in file_columns:
            value = column.profile.example(*_DATES)
            if value and column.is_inferred and not pa.types.is_date(kinds[column.profile.name]):
                raise column.refuse(
                    value,
                    f"looks like a date, but not every value of the column fits the CSV option "
                    f"{given}; correct it, or set nullstr to the text that means NULL",
                )
        if any(column.profile.notations for column in file_columns):
            warnings.warn(f"the CSV option {given} applies to no column", stacklevel=2)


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


def _read_as(kind: pa.DataType) -> str:
    """Return the type to read for a column of the table. The engine converts text to any other."""
    if pa.types.is_decimal(kind):
        return f"DECIMAL({kind.precision},{kind.scale})"
    if pa.types.is_timestamp(kind):
        return ("TIMESTAMPTZ" if kind.tz else "TIMESTAMP") + ("_NS" if kind.unit == "ns" else "")
    if pa.types.is_floating(kind):
        return "DOUBLE"
    return {pa.bool_(): "BOOLEAN", pa.date32(): "DATE"}.get(kind, "VARCHAR")
