"""The layout of a CSV file, as its first lines show it: the delimiter, a title and the header."""

from __future__ import annotations

import re
import warnings
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from ...errors import DataError
from .options import CsvOptions, option_text
from .records import MAX_LINE_SIZE, Dialect, Record

_DELIMITERS = ",;\t|"
_NO_DELIMITER = "\x1f"  # for a file of one column, whose text may hold any of the others
_MOST_TITLE_LINES = 30
_SEP_LINE = re.compile(r'"?sep=([^\r\n])"?[,;\t| ]*[\r\n]*', re.IGNORECASE)
_NO_NAME = re.compile(r"^[-+]?\d|^(#?n/?a|nan|null|none|\\N|\W+)$", re.IGNORECASE)
_VALUES = {
    "year": re.compile(r"(19|20)\d\d"),
    "date": re.compile(r"\d{4}-\d\d(-\d\d)?|\d+([-/.])\d+\2\d+([ T][\d:.]+)?"),
    "number": re.compile(r"-?\d[\d.,:/ -]*"),
}


@dataclass(frozen=True)
class Layout:
    """One way to read the top of a file."""

    dialect: Dialect
    first: Record  # the header, or the first row if there is none
    rows: Sequence[Record]  # the next ones, but no blank ones
    title: Sequence[Record] = ()  # what is above `first`, unless an option or `sep=` covers it

    @property
    def width(self) -> int:
        """The number of fields in the first record."""
        return len(self.first.cells) if self.first.is_valid else 1

    @cached_property
    def names(self) -> list[str]:
        """The values of the first record."""
        return self.dialect.values(self.first)

    @cached_property
    def misfits(self) -> int:
        """The number of rows that cannot be split as the first record is."""
        return sum(not row.is_valid or len(row.cells) != self.width for row in self.rows)

    @property
    def quotes_nulls(self) -> bool:
        """Whether even plain words are in quotes and no field is empty, so that NULL is `""`."""
        quote, records = self.dialect.quote, (self.first, *self.rows)
        named = [index for index, name in enumerate(self.names) if name]
        cells = [r.cells[index] for r in records for index in named if index < len(r.cells)]
        return all(cells) and any(c[0] == quote and re.fullmatch(r".[\w .-]+.", c) for c in cells)

    def column(self, index: int) -> list[str]:
        """Return the values below one name, without the empty ones."""
        rows = (self.dialect.values(row) for row in self.rows if len(row.cells) > index)
        return [row[index] for row in rows if row[index]]

    def is_header_of(self, table: Collection[str]) -> bool:
        """Tell whether every name is among these lower-case names of a table's columns."""
        return any(self.names) and all(name.lower() in table for name in self.names if name)


class Top:
    """The first lines of a file. `table` has the lower-case names of the table's columns."""

    def __init__(
        self, file: str, lines: Sequence[str], given: CsvOptions, table: Collection[str]
    ) -> None:
        self._file, self._lines, self._given, self._table = file, lines, given, table
        stated = _SEP_LINE.fullmatch(lines[0]) if lines else None  # Excel's line, such as sep=;
        delimiter = given.get("delim") or (stated and stated[1])
        self._delimiters = [delimiter] if delimiter else list(_DELIMITERS)
        self._start = given.get("skip") or int(bool(stated))
        # To the option skip, a line break in quotes ends no line.
        records = Dialect.of(self._delimiters[0], given).records(lines)
        self._continued = [n for r in records if r.is_valid for n in range(r.line + 1, r.end + 1)]
        for line in self._continued:
            if line <= self._start + 1:
                self._start += 1
        self._own_names = {str(n).lower() for n in given.get("columns") or given.get("names", ())}

    def layout(self) -> Layout:
        """Return the file's layout, having checked that it has only one that makes sense."""
        finds_title = "skip" not in self._given and self._given.get("header", True)
        layouts = self._layouts(self._start, finds_title)
        if not layouts:
            below = f" below line {self._start}" if self._start else ""
            raise DataError(f"{self._file} is empty{below}: it has not even a header")
        best = max(layouts, key=self._rank)
        is_known = best.is_header_of(self._table)
        if best.width == 1:
            best = self._one_column(best, is_known)
        elif not is_known and len(self._delimiters) > 1:
            self._check_delimiter(best, layouts)
        if "header" not in self._given and not is_known:
            self._check_header(best)
        return best

    def title_advice(self, layout: Layout) -> str:
        """Return advice on `skip` if a table begins on a later line, and otherwise nothing."""
        if later := self._later_table(layout):
            line, skip = later.first.line, self._skip_to(later.first)
            return f"; if the header is on line {line}, set the CSV option {skip}"
        return ""

    def _skip_to(self, header: Record) -> str:
        """Return the option that skips the lines above this record."""
        return option_text(skip=header.line - 1 - sum(n < header.line for n in self._continued))

    def _layouts(self, start: int, finds_title: bool = False) -> list[Layout]:
        """Return the layouts for each delimiter, with the header at `start` or below a title."""
        layouts = []
        for delimiter in self._delimiters:
            dialect = Dialect.of(delimiter, self._given)
            limit = self._given.get("max_line_size", MAX_LINE_SIZE)
            records = [
                record._replace(line=record.line + start)
                for record in dialect.records(self._lines[start:], limit)
                if not dialect.is_comment(record.text)
            ]
            filled = [index for index, record in enumerate(records) if not record.is_blank]
            if "header" in self._given:  # even the first line may have only empty fields
                filled = [index for index, record in enumerate(records) if record.text.strip(" ")]
            found = (
                Layout(dialect, records[i], [records[j] for j in filled if j > i], records[:i])
                for i in filled[:_MOST_TITLE_LINES]
                if i == filled[0] or (finds_title and records[i - 1].is_blank)
            )
            if topmost := next(found, None):
                titled = (layout for layout in found if self._is_below_title(layout, topmost))
                layouts.append(next(titled, topmost))
        return layouts

    def _is_below_title(self, layout: Layout, topmost: Layout) -> bool:
        """Tell whether the lines above a blank one cannot be the start of the table."""
        if topmost.is_header_of(self._table) or layout.is_header_of(self._table):
            return not topmost.is_header_of(self._table)
        if topmost.width > 1 and ("header" in self._given or self._given.get("ignore_errors")):
            return False
        # With no rows below it, a line such as a;b may as well be the last value of one column.
        is_empty_table = not layout.rows and topmost.width == 1 and layout.dialect.delim == ","
        if not (is_empty_table or layout.misfits < len(layout.rows)) or _data_in_header(layout):
            return False
        widths = [sum(map(bool, layout.dialect.values(record))) for record in layout.title]
        is_header = topmost.width == layout.width and all(topmost.names[1:])
        if not is_header and max(widths) < sum(map(bool, layout.names)):
            return True
        # A blank line means nothing in a file that has one after every row.
        is_close = bool(layout.rows) and layout.rows[0].line == layout.first.end + 1
        return sum(map(bool, widths)) == 1 and is_close and _heads_numbers(layout)

    def _rank(self, layout: Layout) -> tuple[int, ...]:
        """Rate a layout. What the table's columns confirm counts most, then an even split."""
        return (
            layout.is_header_of(self._table),
            layout.width > 1,
            -layout.misfits,
            -layout.first.line,
            layout.width,
            layout.dialect.delim == ",",
        )

    def _later_table(self, layout: Layout) -> Layout | None:
        """Return the first table of several columns that begins below the first record."""
        for start in range(layout.first.line, layout.first.line + _MOST_TITLE_LINES):
            for later in sorted(self._layouts(start), key=self._rank, reverse=True):
                is_even = later.width > 1 and later.misfits * 2 < len(later.rows)
                is_header = sum(map(bool, later.names)) > 1 and not _data_in_header(later)
                is_other = (later.dialect, later.width) != (layout.dialect, layout.width)
                if is_even and is_header and (is_other or not all(layout.names[1:])):
                    return later
                if is_even and is_header:
                    return None
        return None

    def _one_column(self, layout: Layout, is_known: bool) -> Layout:
        """Read each line whole, unless the only reason for that is a title or a wrong option."""
        if "delim" in self._given:
            other = Top(self._file, self._lines, {}, ())._layouts(self._start)
            even = [o for o in other if o.width > 1 and not o.misfits and not self._own_names]
            if even and not is_known:
                raise DataError(
                    f"the CSV option {option_text(delim=self._given['delim'])} splits no line of "
                    f"{self._file}; set {option_text(delim=even[0].dialect.delim)}, or "
                    f"{option_text(names=layout.names)} if it has one column",
                    sqlstate="22000",
                )
            return layout
        has_delimiters = not set(self._delimiters).isdisjoint("".join(self._lines))
        if has_delimiters and not is_known and "header" not in self._given:
            self._check_not_title(layout)
        return replace(layout, dialect=Dialect.of(_NO_DELIMITER, self._given))

    def _check_not_title(self, layout: Layout) -> None:
        problem = f"line {layout.first.line} of {self._file} has one field, and others have more"
        advice = f"if it has one column, set {option_text(header=True)}"
        if later := self._later_table(layout):
            advice = f"{self.title_advice(layout)[2:]}; {advice}"
            has_numbers = any(_kind(v) for i in range(later.width) for v in later.column(i))
            # A program that writes one column of text has to quote its commas, but nothing else.
            if has_numbers or later.dialect.delim == "," or self._table:
                raise DataError(f"{problem}; {advice}", sqlstate="22000")
        below = self._layouts(layout.first.line)
        if later or any(b.width > 1 and b.rows and not b.misfits for b in below):
            warnings.warn(f"each line is read as one value, but {problem}; {advice}", stacklevel=2)

    def _check_delimiter(self, best: Layout, layouts: Sequence[Layout]) -> None:
        """Refuse a file that another delimiter would split as evenly."""
        found = best.dialect.delim
        for other in layouts:
            # Commas are common in names and numbers, so they cast no doubt on another delimiter.
            is_rival = other.dialect.delim not in (found, ",") and other.width > 1
            if is_rival and other.first.line == best.first.line and other.misfits <= best.misfits:
                raise DataError(
                    f"the lines of {self._file} can be split in two ways; set the CSV option "
                    f"{option_text(delim=other.dialect.delim)} or {option_text(delim=found)}",
                    sqlstate="22000",
                )
        if found == "," and best.width == 2 and not self._own_names:
            self._check_split_number(best)

    def _check_split_number(self, layout: Layout) -> None:
        """Report two columns that may be one, such as `Preis, netto` above `2,50`."""
        name, values = layout.first.text, [row.text for row in layout.rows]
        if ", " in name and values and all(re.fullmatch(r"[-+]?[\d.]+,\d+", v) for v in values):
            as_one = option_text(delim=";", names=[name], decimal_separator=",")
            problem = (
                f"{values[0]!r} in {self._file} may be one number or two; set the CSV option "
                f"{as_one} for one, or {option_text(delim=',')} for two"
            )
            if all(value[-3] == "," for value in values):  # as in amounts of money
                raise DataError(problem, sqlstate="22000")
            warnings.warn(f"the lines are split at the comma, but {problem}", stacklevel=2)

    def _check_header(self, layout: Layout) -> None:
        """Refuse a first line that is a row of data or a title."""
        start = f"line {layout.first.line} of {self._file}"
        keep = f"if it is the header, set {option_text(header=True)}"
        if layout.title:
            keep += f" and {self._skip_to(layout.first)}"
        as_row = f"if it is a row, set the CSV option {option_text(header=False)}"
        if not self._own_names:
            as_row += ", and list the columns in the option names"
        is_renamed = self._own_names and self._own_names.isdisjoint(map(str.lower, layout.names))
        # pandas writes its index with no name, so the first name may be missing.
        unnamed = [i for i, name in enumerate(layout.names) if i and not name and layout.column(i)]
        if value := _data_in_header(layout):
            problem = f"it holds {value!r}{self.title_advice(layout)}; {as_row}"
        elif unnamed and not self._own_names:
            problem = f"it has no name for column {unnamed[-1] + 1}{self.title_advice(layout)}"
        else:
            if value := next(filter(_kind, layout.names), None):
                message = f"{start} is taken for the header, though it holds {value!r}"
                warnings.warn(f"{message}; {as_row}; {keep}", stacklevel=2)
            elif layout.rows and _heads_numbers(
                Layout(layout.dialect, layout.rows[0], layout.rows[1:])
            ):
                skip = self._skip_to(layout.rows[0])
                message = f"{start} is taken for the header, though the next line looks like one"
                warnings.warn(f"{message}; if it is a title, set {skip}; {keep}", stacklevel=2)
            elif is_renamed and not _heads_numbers(layout):
                message = f"{start} is taken for the header, though it has other names"
                warnings.warn(f"{message}; {as_row}; {keep}", stacklevel=2)
            return
        raise DataError(f"{start} does not look like a header: {problem}; {keep}", sqlstate="22000")


def _kind(value: str) -> str | None:
    return next((kind for kind, pattern in _VALUES.items() if pattern.fullmatch(value)), None)


def _heads_numbers(layout: Layout) -> bool:
    """Tell whether the names are all words, and one of them is above a column of numbers."""
    if not all(name and not _NO_NAME.search(name) for name in layout.names):
        return False
    columns = map(layout.column, range(layout.width))
    return layout.width > 1 and any(values and all(map(_kind, values)) for values in columns)


def _data_in_header(layout: Layout) -> str | None:
    """Return a name that is a number or a date, unless it heads a column as in a pivot table."""
    for index, name in enumerate(layout.names):
        if kind := _kind(name):
            values = layout.column(index)
            below = set(map(_kind, values))
            is_period = kind != "number" and ("number" in below or not any(below))
            is_title = any(below) and not _NO_NAME.search(values[0])  # above the real name
            if is_title or not is_period or not layout.rows:
                return name
    return None
