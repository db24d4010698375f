"""The splitting of CSV text into records and fields, by the same rules as DuckDB's parser.

DuckDB reads the data. This slower code looks at the top of a file, and at files that DuckDB has
refused. Python's `csv` module would not do: its limit on a field is global, it takes only a
delimiter of one character, and it does not tell which fields had quotes.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from .options import CsvOptions

MAX_LINE_SIZE = 2_000_000  # DuckDB's default


class Record(NamedTuple):
    """One row of a file. It spans several lines if it has a line break in quotes."""

    line: int  # the number of its first line
    text: str  # without the line end
    cells: list[str]  # the fields as they are written, with their quotes
    is_valid: bool = True  # false if a quote is not closed, or has text after it

    @property
    def end(self) -> int:
        """The number of its last line."""
        return self.line + len(re.findall(r"\r\n?|\n", self.text))

    @property
    def is_blank(self) -> bool:
        """Whether it has only delimiters and spaces, or the mark with which DOS ends a file."""
        return not "".join(self.cells).strip(" \t\x1a")


@dataclass(frozen=True)
class Dialect:
    """The characters that give a CSV file its structure."""

    delim: str
    quote: str
    escape: str
    comment: str

    @classmethod
    def of(cls, delim: str, given: CsvOptions) -> Dialect:
        """Return the dialect with this delimiter, and otherwise as the user's options say."""
        quote = given.get("quote", '"')
        return cls(delim, quote, given.get("escape", quote or '"'), given.get("comment", ""))

    def records(self, lines: Iterable[str], limit: int = MAX_LINE_SIZE) -> Iterator[Record]:
        """Group lines into records. One whose quote is still open after `limit` ends there."""
        parts: list[str] = []
        number = size = 0
        for number, line in enumerate(lines, 1):
            if not parts and (not self.quote or self.quote not in line or self.is_comment(line)):
                text = line.rstrip("\r\n")
                fields = text.partition(self.comment)[0] if self.comment else text
                yield Record(number, text, fields.split(self.delim))
                continue
            size = size + len(line) if parts else len(line)
            cells = self._cell.findall(self.quote + line if parts else line.rstrip("\r\n"))
            parts.append(line)
            if size > limit or not any(opened and not closed for _, opened, closed, _, _ in cells):
                yield self._record(number, parts, cells if len(parts) == 1 else None)
                parts = []
        if parts:
            yield self._record(number, parts, None)

    def is_comment(self, line: str) -> bool:
        """Tell whether a whole line is a comment."""
        return bool(self.comment) and line.startswith(self.comment)

    def values(self, record: Record) -> list[str]:
        """Return the fields of a record, without the spaces and the quotes around them."""
        cells = (cell.strip() for cell in record.cells)
        quote = self.quote
        return [
            cell[1:-1].replace(self.escape + quote, quote).strip()
            if quote and cell.startswith(quote)
            else cell
            for cell in cells
        ]

    def _record(self, last: int, parts: list[str], found: list[tuple[str, ...]] | None) -> Record:
        text = "".join(parts).rstrip("\r\n")
        cells, is_valid = [], True
        for cell, opened, closed, rest, delimiter in found or self._cell.findall(text):
            cells.append(cell)
            if opened and (not closed or rest.strip()):
                is_valid = False
            if not delimiter:
                break
        return Record(last - len(parts) + 1, text, cells, is_valid)

    @cached_property
    def _cell(self) -> re.Pattern[str]:
        """A pattern for one field: all of it, its two quotes, the rest, and the delimiter."""
        quote, escape, delim = map(re.escape, (self.quote, self.escape or self.quote, self.delim))
        plain = f"[^{quote}{escape}]*"
        inside = f"{plain}(?:{escape}{quote if escape == quote else '.'}{plain})*"
        return re.compile(rf"((?: ?({quote}){inside}({quote})?)?(.*?))({delim}|\Z)", re.DOTALL)
