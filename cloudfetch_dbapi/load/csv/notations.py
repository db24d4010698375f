"""A profile of how a CSV column's values are written, such as 12.000, 007 or 01/02/2024."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from decimal import Decimal
from enum import Enum
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from ...arrow.formatting import characters_in
from ...arrow.sql_types import MAX_DECIMAL_DIGITS
from ..values.targets import OTHER_ZONE

_MONTH = r"(0?[1-9]|1[0-2])"
_DAY_OF_MONTH = r"(0?[1-9]|[12]\d|3[01])"
_MARK = r"[-/. ]"
_SPACES = " \u00a0\u202f"  # the last two do not break a line
_TIME = r"[ T]+\d\d?:\d\d.*"
_MONTH_NAME = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
_ISO_DATE = rf"\d{{4}}{_MARK}\d\d?{_MARK}\d\d?"
_NANOSECONDS = r"\d\d:\d\d:\d\d\.\d{6}\d*[1-9]0*"
_PAST_MIDNIGHT = r"[ Tt]([0:.]*:[0:.]*[1-9]|0?[1-9]\d?:)"


class Notation(Enum):
    """A way to write a value, as a regular expression.

    A value has the first notation that matches all of it, so the common ones lead.
    """

    INTEGER = r"[-+]?(0|[1-9]\d{0,37})"
    POINT_OR_THOUSANDS = r"[-+]?[1-9]\d{0,2}\.\d{3}"
    FRACTION = r"[-+]?((0|[1-9]\d*)\.\d*|\.\d+)(e[-+]?\d+)?|[-+]?\d+e[-+]\d+"
    ISO_DATE = _ISO_DATE
    ISO_NANOSECONDS = rf"{_ISO_DATE}[ T]{_NANOSECONDS}"
    ZONED_NANOSECONDS = rf"{_ISO_DATE}[ T]{_NANOSECONDS}\D.*"
    TIME_NANOSECONDS = rf"{_NANOSECONDS}(\D.*)?"
    ISO_ZONED = rf"{_ISO_DATE}[ T]+\d[\d:.]*\s*([-+]\d|[b-oq-z]|[a-z]{{3}}).*"  # not AM or PM
    ISO_TIMESTAMP = rf"{_ISO_DATE}[ T]+\d\d?:\d\d[\d:.]*"
    TWELVE_HOURS = _ISO_DATE + _TIME  # DuckDB's cast takes PM for a time zone, and drops it
    TIME = r"\d\d?:\d\d(:\d\d(\.\d+)?)?"
    BOOLEAN = "true|false"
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
    SHORT_YEAR = (
        rf"(({_DAY_OF_MONTH}[-/.]{_MONTH}|{_MONTH}[-/.]{_DAY_OF_MONTH})[-/.]\d\d"
        rf"|\d\d[-/.]{_MONTH}[-/.](0[1-9]|[12]\d|3[01]))({_TIME})?"
    )
    THREE_NUMBERS = rf"\d+{_MARK}\d+{_MARK}\d+({_TIME})?"  # DuckDB reads 1-2-3 as a date
    NAMED_MONTH = (
        rf"(\d\d?{_MARK}*{_MONTH_NAME},?{_MARK}*|{_MONTH_NAME}\.?{_MARK}\d\d?,?{_MARK})"
        rf"(\d\d){{1,2}}({_TIME})?"
    )
    TEXT = r"(?s:.*)"


class CommonForm(NamedTuple):
    """The way in which programs usually write one SQL type. Such values need no other check."""

    type: str
    notation: Notation
    pattern: str


_WHOLE = r"-?(0|[1-9]\d{0,17})"
_DAY = r"\d{4}-\d\d-\d\d"
_CLOCK = r"([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,6})?"
_COMMON_FORMS = [
    CommonForm("BIGINT", Notation.INTEGER, _WHOLE),
    CommonForm("DOUBLE", Notation.FRACTION, rf"{_WHOLE}(\.\d+)?([eE][-+]\d\d?)?"),
    CommonForm("BOOLEAN", Notation.BOOLEAN, "(?i:true|false)"),
    CommonForm("DATE", Notation.ISO_DATE, _DAY),
    CommonForm("TIME", Notation.TIME, _CLOCK),
    CommonForm("TIMESTAMP", Notation.ISO_TIMESTAMP, rf"{_DAY}[ T]{_CLOCK}"),
    CommonForm("TIMESTAMPTZ", Notation.ISO_ZONED, rf"{_DAY}[ T]{_CLOCK}(Z|[-+]\d\d(:\d\d)?)"),
]
_CALENDAR_TYPES = {
    "DATE": pa.date32(),
    "TIMESTAMP": pa.timestamp("us"),
    "TIMESTAMPTZ": pa.timestamp("us", "UTC"),
}


class ColumnProfile:
    """A summary of one column of a file: an example of each notation, and of each hazard.

    `decimal` and `thousands` are the marks that the user has named, if any. A number that is
    written with them counts as its plain spelling, so 1.234,5 has the notation of 1234.5.
    """

    def __init__(self, name: str, decimal: str | None, thousands: str | None) -> None:
        self.name = name
        self.notations: dict[Notation, str] = {}
        self.places = 0  # the most decimal places, without zeros at the end
        self.most_precise: str | None = None  # a number with that many
        self.round_thousands: str | None = None  # a number such as 12.500, which ends in a zero
        self.timed: str | None = None  # a timestamp that is not at midnight
        self.zoned: str | None = None  # a time in another zone than UTC
        self.inexact: str | None = None  # a number that a DOUBLE would change
        self.marked: str | None = None  # a number that needs the user's marks
        self.mismatch: str | None = None  # digits with other marks, or with marks out of place
        self.common_form: CommonForm | None = None  # that of the first rows, while all keep to it
        self.has_empty = False  # whether it has "", as opposed to nothing between the delimiters
        self.has_spaces = False  # whether it has a value of only spaces
        self._has_marks = bool(decimal or thousands)
        self._decimal, self._thousands = decimal or ".", thousands

    @classmethod
    def combined(cls, profiles: Sequence[ColumnProfile]) -> ColumnProfile:
        """Return what decides the type of a column that several files have."""
        whole = cls(profiles[0].name, None, None)
        for profile in profiles:
            whole.notations = profile.notations | whole.notations
            whole.marked = whole.marked or profile.marked
            whole.inexact = whole.inexact or profile.inexact
            whole.zoned = whole.zoned or profile.zoned
        forms = {profile.common_form for profile in profiles if profile.notations}
        whole.common_form = forms.pop() if len(forms) == 1 else None
        return whole

    @property
    def format_option(self) -> str:
        """The option that would give the format of the column's dates."""
        has_time = any(":" in value for value in self.notations.values())
        return "timestampformat" if has_time else "dateformat"

    def example(self, *notations: Notation) -> str | None:
        """Return a value in the first of these notations that the column has, if any."""
        return next(
            (self.notations[notation] for notation in notations if notation in self.notations), None
        )

    def has_only(self, notations: Collection[Notation]) -> bool:
        """Tell whether the column has values, and all are in these notations."""
        return bool(self.notations) and all(notation in notations for notation in self.notations)

    def note_empty(self, values: pa.Array) -> pa.Array:
        """Note whether there is an empty string, and return the values that are not empty."""
        values = values.drop_null()
        if len(values) and not pc.min(lengths := pc.binary_length(values)).as_py():
            self.has_empty = True
            return values.filter(pc.greater(lengths, 0))
        return values

    def start(self, values: pa.Array) -> None:
        """Take in the first values, none of which is empty."""
        self._classify(values)
        if not self._has_marks:
            forms = (form for form in _COMMON_FORMS if form.notation in self.notations)
            text = _joined(values)
            self.common_form = next((form for form in forms if _all_have(form, values, text)), None)

    def add(self, values: pa.Array) -> None:
        """Take in more values. That is far quicker while they keep to a common form."""
        if not len(values):
            return
        form, text = self.common_form, _joined(values)
        if not form or not _all_have(form, values, text):
            self.common_form = None
            self._classify(values)
        elif form.notation is Notation.FRACTION and not _contains(text, self._more_places):
            self.inexact = self.inexact or _first_inexact(values, values)
        else:
            self._note(form.notation, values, values)

    @property
    def _more_places(self) -> str:
        """Return a pattern that is in any number with more decimal places than those so far."""
        return rf"\.\d{{{self.places}}}\d*[1-9]|[eE]"

    def _classify(self, values: pa.Array) -> None:
        written = pc.utf8_trim_whitespace(values.unique())
        is_filled = pc.not_equal(written, "")
        self.has_spaces = self.has_spaces or bool(is_filled.false_count)
        written = written.filter(is_filled)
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
        if notation is Notation.POINT_OR_THOUSANDS and not self.round_thousands:
            self.round_thousands = _first(written, pc.ends_with(plain, "0"))
        if notation in ALL_DATES and not self.timed:
            self.timed = _first_containing(written, plain, _PAST_MIDNIGHT)
        if notation in (Notation.ISO_ZONED, Notation.ZONED_NANOSECONDS) and not self.zoned:
            self.zoned = _first_containing(written, plain, OTHER_ZONE)
        if notation in PLAIN_NUMBERS and not self.inexact:
            self.inexact = _first_inexact(written, plain)

    def _note_places(self, written: pa.Array, plain: pa.Array) -> None:
        may_have_more = pc.match_substring_regex(plain, self._more_places)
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
    Notation.ZONED_NANOSECONDS,
}
ALL_DATES = {Notation.NAMED_MONTH, Notation.TWELVE_HOURS, *LOCAL_DATES, *ISO_DATES}


def _matches(values: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(values, f"^(?:{pattern})$", ignore_case=True)


def _joined(values: pa.Array) -> pa.Array:
    """Return one text of all values, each followed by NUL. It is much faster to search."""
    items = pa.concat_arrays([values, pa.array([""], values.type)])
    return pc.binary_join(pa.ListArray.from_arrays([0, len(items)], items), "\0")


def _contains(text: pa.Array, pattern: str) -> bool:
    return bool(pc.match_substring_regex(text, pattern).true_count)


def _all_have(form: CommonForm, values: pa.Array, text: pa.Array) -> bool:
    if not _contains(text, rf"^({form.pattern}\x00)*$"):
        return False
    if form.type in _CALENDAR_TYPES:
        try:
            values.cast(_CALENDAR_TYPES[form.type])
        except pa.ArrowInvalid:  # no such day, as with 0000-00-00
            return False
    return True


def _first_containing(written: pa.Array, plain: pa.Array, pattern: str) -> str | None:
    if not _contains(_joined(plain), pattern):
        return None
    return _first(written, pc.match_substring_regex(plain, pattern))


def _first(values: pa.Array, chosen: pa.Array) -> str | None:
    return values.filter(chosen)[0].as_py() if chosen.true_count else None


def _has_exponent(numbers: pa.Array) -> bool:
    return bool(characters_in(numbers.cast(pa.large_string()), "eE"))


def _decimal_places(numbers: pa.Array) -> pa.Array:
    if _has_exponent(numbers):
        parts = pc.extract_regex(numbers, r"(?i)(?P<digits>[^e]*)e?\+?(?P<exponent>.*)")
        exponents = pc.replace_substring_regex(parts.field("exponent"), "^$", "0")
        return pc.subtract(_decimal_places(parts.field("digits")), exponents.cast(pa.float64()))
    trimmed = pc.ascii_rtrim(numbers, "0")
    point = pc.find_substring(trimmed, ".")
    places = pc.subtract(pc.binary_length(trimmed), pc.add(point, 1))
    return pc.if_else(pc.less(point, 0), 0, places)


def _first_inexact(written: pa.Array, plain: pa.Array) -> str | None:
    # A DOUBLE holds any 15 digits, and a number that it prints back the same.
    at_risk = pc.greater(pc.binary_length(plain), 15)
    if _has_exponent(plain):
        at_risk = pc.or_(at_risk, pc.match_substring(pc.ascii_lower(plain), "e"))
    if not at_risk.true_count:
        return None
    written, plain = written.filter(at_risk), plain.filter(at_risk)
    differs = pc.not_equal(plain.cast(pa.float64()).cast(pa.string()), plain)
    pairs = zip(written.filter(differs).to_pylist(), plain.filter(differs).to_pylist(), strict=True)
    return next((value for value, number in pairs if not fits_a_double(number)), None)


def fits_a_double(text: str) -> bool:
    """Tell whether the nearest DOUBLE prints as this number, at its shortest or at this length."""
    try:
        number, double = Decimal(text), float(text)
    except ArithmeticError:  # an exponent beyond even Decimal's range
        return False
    places = len(number.as_tuple().digits) - 1
    return number == Decimal(repr(double)) or number == Decimal(f"{double:.{places}e}")
