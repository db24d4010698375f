"""The forms in which a CSV column's values are written, such as 12.000, 007 or 01/02/2024."""

from __future__ import annotations

import re
from collections.abc import Collection
from decimal import Decimal
from enum import Enum

import pyarrow as pa
import pyarrow.compute as pc

from ...arrow.sql_types import MAX_DECIMAL_DIGITS

_MONTH = r"(0?[1-9]|1[0-2])"
_MARK = r"[-/. ]"
_SPACES = " \u00a0\u202f"  # the last two do not break a line
_TIME = r"[ T]+\d\d?:\d\d.*"
_MONTH_NAME = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_ISO_DATE = rf"\d{{4}}{_MARK}\d\d?{_MARK}\d\d?"
_NANOSECONDS = r"\d\d:\d\d:\d\d\.\d{6}\d*[1-9]0*"
_PAST_MIDNIGHT = r".*[ T]([0:.]*:[0:.]*[1-9]|0?[1-9]\d?:).*"


class Notation(Enum):
    """A value has the first form whose pattern matches all of it, so the common ones lead."""

    INTEGER = r"[-+]?(0|[1-9]\d{0,37})"
    POINT_OR_THOUSANDS = r"[-+]?[1-9]\d{0,2}\.\d{3}"
    FRACTION = r"[-+]?((0|[1-9]\d*)\.\d*|\.\d+)(e[-+]?\d+)?|[-+]?\d+e[-+]\d+"
    ISO_DATE = _ISO_DATE
    ISO_NANOSECONDS = rf"{_ISO_DATE}[ T]{_NANOSECONDS}"
    OTHER_NANOSECONDS = rf"({_ISO_DATE}[ T])?{_NANOSECONDS}(\D.*)?"
    ISO_ZONED = rf"{_ISO_DATE}[ T]+\d[\d:.]*(\s*[-+]\d.*|\s*[b-oq-z].*)"  # not AM or PM
    ISO_TIMESTAMP = _ISO_DATE + _TIME
    DIGIT_CODE = r"[-+]?\d+"  # with leading zeros, or too long for any SQL integer
    PADDED_FRACTION = r"[-+]?\d+\.\d*"
    EXPONENT_OR_CODE = r"[-+]?\d+e\d+"
    NOT_FINITE = r"[-+]?(inf|infinity|nan)"
    WORD_CODE = r"[tf]|yes|no|epoch|0[xb][\da-f_]+"  # DuckDB reads a boolean, a date or a number
    COMMA_NUMBER = (
        rf"[-+]?(\d+([.,{_SPACES}]\d{{3}})*,\d+|\d+(,\d{{2,3}})*,\d{{3}}\.\d+|\d+(,\d\d)+,\d{{3}})"
    )
    GROUPED_NUMBER = rf"[-+]?\d+([.{_SPACES}]\d{{3}})+(\.\d{{1,2}})?"
    EITHER_ORDER = rf"{_MONTH}{_MARK}{_MONTH}{_MARK}\d{{4}}({_TIME})?"
    ONE_ORDER = rf"\d\d?{_MARK}\d\d?{_MARK}\d{{4}}({_TIME})?"
    SHORT_YEAR = rf"\d\d?[-/.]\d\d?[-/.]\d\d({_TIME})?"
    THREE_NUMBERS = rf"\d+{_MARK}\d+{_MARK}\d+({_TIME})?"  # DuckDB reads 1-2-3 as a date
    NAMED_MONTH = rf"(\d\d?{_MARK}*{_MONTH_NAME}|{_MONTH_NAME}\.? \d\d?),?{_MARK}*\d+({_TIME})?"
    TEXT = r"(?s:.*)"


class ColumnProfile:
    """What has been seen of one column of a file: an example of each form, and of each hazard.

    `decimal` and `thousands` are the marks that the user has named, if any. A number that is
    written with them counts as its plain spelling, so 1.234,5 has the form of 1234.5.
    """

    def __init__(self, name: str, decimal: str | None, thousands: str | None) -> None:
        self.name = name
        self.notations: dict[Notation, str] = {}
        self.places = 0  # the most decimal places, without zeros at the end
        self.most_precise: str | None = None  # a number with that many
        self.timed: str | None = None  # a timestamp that is not at midnight
        self.inexact: str | None = None  # a number that a DOUBLE would change
        self.marked: str | None = None  # a number that needs the user's marks
        self.mismatch: str | None = None  # digits with other marks, or with marks out of place
        self._has_marks = bool(decimal or thousands)
        self._decimal, self._thousands = decimal or ".", thousands

    def example(self, *notations: Notation) -> str | None:
        return next(
            (self.notations[notation] for notation in notations if notation in self.notations), None
        )

    def has_only(self, notations: Collection[Notation]) -> bool:
        return bool(self.notations) and all(notation in notations for notation in self.notations)

    def add(self, values: pa.Array) -> None:
        written = pc.utf8_trim_whitespace(values.unique().drop_null())
        written = written.filter(pc.not_equal(written, ""))
        plain = self._without_marks(written) if self._has_marks else written
        for notation in Notation:
            if not len(plain):
                break
            if (found := _matches(plain, notation.value)).true_count:
                self._note(notation, written.filter(found), plain.filter(found))
                written, plain = written.filter(pc.invert(found)), plain.filter(pc.invert(found))

    def _note(self, notation: Notation, written: pa.Array, plain: pa.Array) -> None:
        self.notations.setdefault(notation, written[0].as_py())
        if notation in FRACTIONS:
            self._note_places(written, plain)
        if notation in (*ISO_DATES, *LOCAL_DATES) and not self.timed:
            self.timed = _first(written, _matches(plain, _PAST_MIDNIGHT))
        if notation in PLAIN_NUMBERS and not self.inexact:
            self.inexact = _first_inexact(written, plain)

    def _note_places(self, written: pa.Array, plain: pa.Array) -> None:
        may_have_more = _matches(plain, rf".*(\.\d{{{self.places}}}\d*[1-9]|e).*")
        if may_have_more.true_count:
            places = _decimal_places(plain.filter(may_have_more))
            most = pc.max(places)
            if most.as_py() > self.places:
                self.places = int(min(most.as_py(), MAX_DECIMAL_DIGITS + 1))
                self.most_precise = _first(written.filter(may_have_more), pc.equal(places, most))

    def _without_marks(self, written: pa.Array) -> pa.Array:
        digits, plain = r"\d*", written
        if self._thousands:
            mark = re.escape(self._thousands)
            digits = rf"(\d*|[1-9]\d{{0,2}}({mark}\d{{2,3}})*{mark}\d{{3}})"  # also 12,34,567
            plain = pc.replace_substring(plain, self._thousands, "")
        plain = pc.replace_substring(plain, self._decimal, ".")
        fits = _matches(written, rf"[-+]?{digits}({re.escape(self._decimal)}\d*)?(e[-+]?\d+)?")
        self.marked = self.marked or _first(written, pc.and_(fits, pc.not_equal(written, plain)))
        self.mismatch = self.mismatch or _first(
            written, pc.and_not(_matches(written, ".*\\d.*"), fits)
        )
        return pc.if_else(fits, plain, written)


FRACTIONS = {Notation.POINT_OR_THOUSANDS, Notation.FRACTION, Notation.PADDED_FRACTION}
PLAIN_NUMBERS = {Notation.INTEGER, Notation.DIGIT_CODE, Notation.EXPONENT_OR_CODE, *FRACTIONS}
NUMBERS = {Notation.COMMA_NUMBER, Notation.GROUPED_NUMBER, Notation.NOT_FINITE, *PLAIN_NUMBERS}
LOCAL_DATES = {Notation.EITHER_ORDER, Notation.ONE_ORDER, Notation.SHORT_YEAR}
ISO_DATES = {
    Notation.ISO_DATE,
    Notation.ISO_TIMESTAMP,
    Notation.ISO_ZONED,
    Notation.ISO_NANOSECONDS,
}


def _matches(values: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(values, f"^(?:{pattern})$", ignore_case=True)


def _first(values: pa.Array, chosen: pa.Array) -> str | None:
    return values.filter(chosen)[0].as_py() if chosen.true_count else None


def _decimal_places(numbers: pa.Array) -> pa.Array:
    if _matches(numbers, ".*e.*").true_count:
        parts = pc.extract_regex(numbers, r"(?i)(?P<digits>[^e]*)e?\+?(?P<exponent>.*)")
        exponents = pc.replace_substring_regex(parts.field("exponent"), "^$", "0")
        return pc.subtract(_decimal_places(parts.field("digits")), exponents.cast(pa.float64()))
    trimmed = pc.ascii_rtrim(numbers, "0")
    point = pc.find_substring(trimmed, ".")
    places = pc.subtract(pc.binary_length(trimmed), pc.add(point, 1))
    return pc.if_else(pc.less(point, 0), 0, places)


def _first_inexact(written: pa.Array, plain: pa.Array) -> str | None:
    # A DOUBLE holds any 15 digits, and a number that it prints back the same.
    is_long = pc.greater(pc.binary_length(plain), 15)
    at_risk = pc.or_(is_long, pc.match_substring(pc.ascii_lower(plain), "e"))
    written, plain = written.filter(at_risk), plain.filter(at_risk)
    differs = pc.not_equal(plain.cast(pa.float64()).cast(pa.string()), plain)
    pairs = zip(written.filter(differs).to_pylist(), plain.filter(differs).to_pylist(), strict=True)
    return next((value for value, number in pairs if not _fits_a_double(number)), None)


def _fits_a_double(text: str) -> bool:
    """Tell whether the nearest DOUBLE prints as this number, at its shortest or at this length."""
    try:
        number, double = Decimal(text), float(text)
    except ArithmeticError:  # an exponent beyond even Decimal's range
        return False
    places = len(number.as_tuple().digits) - 1
    return number == Decimal(repr(double)) or number == Decimal(f"{double:.{places}e}")
