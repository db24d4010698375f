"""The type of each CSV column, and the values that can be read in two ways.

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
from .notations import FRACTIONS, ISO_DATES, LOCAL_DATES, NUMBERS, Column, Form
from .options import Options, spell

_CODES = (Form.DIGIT_CODE, Form.PADDED_FRACTION, Form.WORD_CODE)
_DATES = (Form.SHORT_YEAR, Form.EITHER_ORDER, Form.ONE_ORDER, Form.NAMED_MONTH, Form.ISO_DATE)
_NUMBER_TYPE = re.compile(r".*INT(EGER|\d*)$|DEC|NUMERIC|DOUBLE|FLOAT|REAL", re.IGNORECASE)
_DATE_TYPE = re.compile(r"DATE|TIMESTAMP", re.IGNORECASE)


@dataclass
class Reading:
    """One column of one file, and all that has a say in how it is read."""

    path: Path
    delimiter: str
    column: Column
    options: Options
    chosen: str | None  # the type that the user's options give it
    target: pa.DataType | None  # the type of the table's column, in an append

    @property
    def is_open(self) -> bool:
        """Tell whether the values alone decide the type."""
        return self.chosen is None and self.target is None

    @property
    def must_be_number(self) -> bool:
        return _is_number(self.target) or bool(_NUMBER_TYPE.match(self.chosen or ""))

    @property
    def must_be_date(self) -> bool:
        return _is_date(self.target) or bool(_DATE_TYPE.match(self.chosen or ""))

    @property
    def needs_more_values(self) -> bool:
        if self.is_open:
            return Form.TEXT not in self.column.forms
        return self.must_be_number or self.must_be_date

    def refuse(self, value: str, problem: str) -> DataError:
        name = self.column.name
        message = f"{value!r} in column {name!r} of {self.path} {problem}"
        if self.is_open:
            message += f"; to keep it as text, set {spell(types={name: 'VARCHAR'})}"
        return DataError(message, sqlstate="22000")


def chosen_types(names: Sequence[str], options: Options) -> list[str | None]:
    """Return the type that the user's options give each column, if any."""
    default = "VARCHAR" if options.get("all_varchar") else None
    chosen = options.get("columns") or options.get("types")
    items = chosen.items() if isinstance(chosen, Mapping) else []
    by_name = {str(name).lower(): str(kind) for name, kind in items}
    return [by_name.get(name.lower(), default) for name in names]


def settle_type(files: Sequence[Reading]) -> str | None:
    """Return the type of one column of all files, unless DuckDB's or the user's choice holds."""
    for reading in files:
        _check_numbers(reading)
        check_dates(reading)
    first = files[0]
    if first.chosen:
        return None
    column = Column(first.column.name, None, None)
    for reading in files:
        column.forms |= reading.column.forms
        column.marked = column.marked or reading.column.marked
    if first.target is None:
        return _new_type(column, first.options)
    if not pa.types.is_integer(first.target):
        return _read_as(first.target)
    # Told that it is an integer, DuckDB would round a fraction. But left to guess, it may keep the
    # text, and the engine knows nothing of the user's marks.
    if column.marked:
        return "DECIMAL(38,0)" if FRACTIONS.isdisjoint(column.forms) else "DOUBLE"
    return None


def _new_type(column: Column, options: Options) -> str | None:
    if column.has_only(LOCAL_DATES):
        option = _format_option(column)
        # DuckDB would make text of dates that do not fit their format, and a number of 25.12.2024
        # where a point groups thousands.
        if option in options or (option == "dateformat" and options.get("thousands")):
            has_zone = "%z" in options.get(option, "").lower()
            return "DATE" if option == "dateformat" else "TIMESTAMP" + "TZ" * has_zone
    if column.has_only(ISO_DATES) and Form.ISO_NANOSECONDS in column.forms:
        return None if Form.ISO_ZONED in column.forms else "TIMESTAMP_NS"
    if column.has_only([Form.NOT_FINITE]):
        return "DOUBLE"  # DuckDB would take it for a date
    # DuckDB's guess overlooks the user's marks after the first rows.
    if column.marked and column.has_only([Form.INTEGER]):
        return "BIGINT"
    if column.marked and column.has_only([Form.INTEGER, Form.FRACTION, Form.POINT_OR_THOUSANDS]):
        return "DOUBLE"
    digits = column.example(Form.DIGIT_CODE)
    if digits and _fits_format(digits, options.get("dateformat", "")):
        return None  # perhaps dates, such as 01022024
    return "VARCHAR" if column.example(*_CODES, Form.THREE_NUMBERS, Form.GROUPED_NUMBER) else None


def _fits_format(value: str, date_format: str) -> bool:
    try:
        return datetime.strptime(value, date_format).strftime(date_format) == value
    except (ValueError, re.error):
        return False


def _check_numbers(reading: Reading) -> None:
    column, options = reading.column, reading.options
    if not (reading.must_be_number or (reading.is_open and column.has_only(NUMBERS))):
        return
    if options.get("decimal_separator") or options.get("thousands"):
        is_code = reading.is_open and column.example(*_CODES)
        if column.misfit and column.has_only(NUMBERS) and not is_code:
            raise reading.refuse(column.misfit, _misfit(column.misfit, options))
    elif value := column.example(Form.COMMA_NUMBER):
        if not value.isascii():  # DuckDB takes only a mark of one byte
            raise reading.refuse(value, "may be a number; remove the no-break spaces in it")
        raise reading.refuse(value, f"may be a number; set the CSV option {_marks_for(value)}")
    elif (value := column.example(Form.POINT_OR_THOUSANDS)) and not _point_is_decimal(reading):
        raise reading.refuse(
            value, f"can be read in two ways; set the CSV option {_marks_for(value)}"
        )
    value = column.example(Form.EXPONENT_OR_CODE)
    if value and reading.is_open and column.has_only([Form.EXPONENT_OR_CODE, Form.INTEGER]):
        advice = spell(types={column.name: "DOUBLE"})
        raise reading.refuse(value, f"may be a number or a code; for a number, set {advice}")


def _point_is_decimal(reading: Reading) -> bool:
    """Tell whether 12.000 can only be twelve in this column."""
    if reading.column.example(Form.FRACTION, Form.PADDED_FRACTION):
        return True
    # Where a point groups thousands, the comma is the decimal mark and does not part fields.
    wants_integers = reading.target is not None and pa.types.is_integer(reading.target)
    return reading.delimiter == "," and not wants_integers


def _marks_for(value: str) -> str:
    """Name the options for each way to read a number."""
    marks = re.findall(r"[^-+\de]", value, re.IGNORECASE)
    first, last = marks[0], marks[-1]
    other = "," if last == "." else "."
    if first != last:
        return spell(decimal_separator=last, thousands=first)
    as_decimal = spell(decimal_separator=last)
    as_thousands = spell(decimal_separator=other, thousands=last)
    if len(marks) > 1 or last.isspace():
        return as_thousands
    if not re.fullmatch(r"[-+]?[1-9]\d{0,2}.\d{3}", value):
        return as_decimal
    return (
        f"{as_thousands} if it is {value.replace(last, '')}, "
        f"or {as_decimal} if it is {float(value.replace(last, '.')):g}"
    )


def _misfit(value: str, options: Options) -> str:
    given = {name: options[name] for name in ("decimal_separator", "thousands") if name in options}
    return f"does not fit the CSV option {spell(**given)}; it needs {_marks_for(value)}"


def check_dates(reading: Reading) -> None:
    column = reading.column
    if not (reading.must_be_date or (reading.is_open and column.has_only(LOCAL_DATES))):
        return
    option = _format_option(column)
    short = column.example(Form.SHORT_YEAR, Form.THREE_NUMBERS)
    if option in reading.options:
        if short and "%Y" in reading.options[option]:  # DuckDB would read 24 as the year 24
            given = spell(**{option: reading.options[option]})
            raise reading.refuse(short, f"does not fit {given}: a year of two digits is %y")
        return
    either = None if Form.ONE_ORDER in column.forms else column.example(Form.EITHER_ORDER)
    if value := short or either:
        advice = " or ".join(spell(**{option: text}) for text in _formats_for(value))
        raise reading.refuse(
            value, f"may be a date in more than one order; set the CSV option {advice}"
        )


def _format_option(column: Column) -> str:
    has_time = any(":" in value for value in column.forms.values())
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


def check_result(reading: Reading, kind: pa.DataType) -> None:
    """Refuse the type that a column is about to be read as, if it would change a value."""
    column = reading.column
    if _is_number(kind):
        _check_digits_kept(reading, kind)
    elif pa.types.is_temporal(kind) and not reading.chosen:
        _check_time_kept(reading, kind)
    elif column.marked and _is_number(reading.target) and pa.types.is_string(kind):
        raise reading.refuse(
            column.marked,
            "would reach the table as text, to which decimal_separator and thousands do not apply; "
            "leave out all_varchar, or this column's entry in types",
        )


def _check_digits_kept(reading: Reading, kind: pa.DataType) -> None:
    column, thousands = reading.column, reading.options.get("thousands")
    # DuckDB drops the mark wherever it stands, so that 1,2,3 would be 123.
    if thousands and column.misfit and thousands in column.misfit:
        given = spell(thousands=thousands)
        raise reading.refuse(column.misfit, f"does not fit the CSV option {given}")
    exact = spell(types={column.name: f"DECIMAL(38,{min(38, column.places)})"})
    if not pa.types.is_floating(kind):
        if column.finest and column.places > (scale := getattr(kind, "scale", 0)):
            advice = f"set {exact}" if reading.target is None else "round it, or widen the column"
            raise reading.refuse(column.finest, f"would be rounded to {scale} places; {advice}")
    elif column.inexact and not (reading.chosen or _is_float(reading.target)):
        raise reading.refuse(
            column.inexact,
            f"has more digits than a DOUBLE holds; set the CSV option {exact}, "
            f"or {spell(types={column.name: 'DOUBLE'})} to round it",
        )


def _check_time_kept(reading: Reading, kind: pa.DataType) -> None:
    column, zone = reading.column, getattr(kind, "tz", None)
    nanoseconds = column.example(Form.OTHER_NANOSECONDS, Form.ISO_NANOSECONDS)
    if pa.types.is_date(kind):
        value, part, sql_type = column.timed or nanoseconds, "time of day", "DATE"
    elif pa.types.is_time(kind):
        value, part, sql_type = nanoseconds, "nanoseconds", "TIME"
    elif kind.unit == "us" and nanoseconds:
        value, part, sql_type = nanoseconds, "nanoseconds", "TIMESTAMPTZ" if zone else "TIMESTAMP"
    else:
        with_zone = column.example(Form.ISO_ZONED, Form.OTHER_NANOSECONDS)
        value, part, sql_type = None if zone else with_zone, "time zone", "TIMESTAMP"
    if value:
        advice = spell(types={column.name: sql_type})
        raise reading.refuse(value, f"would lose its {part}; to allow that, set {advice}")


def check_options_used(readings: Sequence[Reading], schema: pa.Schema, options: Options) -> None:
    """Refuse a format that left its values unread, and warn of one that had nothing to read."""
    kinds = dict(zip(schema.names, schema.types, strict=True))
    for reading in readings:
        column, kind = reading.column, kinds[reading.column.name]
        # Part of the column is written as the options say, and the rest makes it all text.
        is_unread = reading.is_open and pa.types.is_string(kind) and column.marked
        if is_unread and (value := column.example(Form.TEXT)):
            problem = f"is not a number, as {column.marked!r} is; if it means NULL, set "
            error = reading.refuse(value, problem + spell(nullstr=["", value]))
            if not any(r.column.marked and _is_number(kinds[r.column.name]) for r in readings):
                raise error
            warnings.warn(f"a column stays text: {error}", stacklevel=2)
    for option, is_kind in [
        ("dateformat", pa.types.is_date),
        ("timestampformat", pa.types.is_timestamp),
    ]:
        if option not in options or any(map(is_kind, schema.types)):
            continue
        given = spell(**{option: options[option]})
        for reading in readings:
            value = reading.column.example(*_DATES)
            if value and reading.is_open and not pa.types.is_date(kinds[reading.column.name]):
                raise reading.refuse(
                    value,
                    f"looks like a date, but not every value of the column fits the CSV option "
                    f"{given}; correct it, or set nullstr to the text that means NULL",
                )
        if any(reading.column.forms for reading in readings):
            warnings.warn(f"the CSV option {given} applies to no column", stacklevel=2)


def _is_number(kind: pa.DataType | None) -> bool:
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
    return kind is not None and any(test(kind) for test in tests)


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
