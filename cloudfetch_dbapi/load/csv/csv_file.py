"""One CSV file, made ready for DuckDB: UTF-8 on this machine, with lines that it can parse.

Most files are read where they are. Others are first copied to a temporary folder.
"""

from __future__ import annotations

import re
import warnings
from collections import deque
from collections.abc import Collection, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import asdict
from itertools import chain, islice
from pathlib import Path
from typing import Any

from ..._util.log import load_logger
from ..._util.units import counted
from ...errors import DataError
from ..files import File, find_encoding, lines_of
from .layout import Top
from .options import CsvOptions, option_text
from .records import MAX_LINE_SIZE, Record

_TOP_LINES = 200
_MOST_FOOTER_LINES = 10
_ROW_COUNT = re.compile(r"\(\d+ rows?( affected)?\)")  # as psql and sqlcmd end their output


class CsvFile:
    """A CSV file whose layout is known. `path` is where DuckDB can read it.

    `table` has the lower-case names of the table's columns. `folder` is for the copies.
    """

    def __init__(self, file: File, given: CsvOptions, table: Collection[str], folder: Path) -> None:
        self.source, self._given, self._folder = file, given, folder
        with closing(self._text()) as text:
            lines = list(islice(lines_of(text), given.get("skip", 0) + _TOP_LINES))
        self._check_is_text(lines)
        is_whole = len(lines) < given.get("skip", 0) + _TOP_LINES
        self._top = Top(file.name, self._above_footer(lines) if is_whole else lines, given, table)
        self.layout = layout = self._top.layout()
        self.dialect, self.width = layout.dialect, layout.width
        if "columns" in given or "names" in given:
            self.width = max(self.width, len(given.get("columns") or given["names"]))
        if given.get("null_padding"):
            self.width = max([self.width, *(len(row.cells) for row in layout.rows)])
        # The number of lines above the first row.
        self.skip = layout.first.end if given.get("header", True) else layout.first.line - 1
        self.row_bytes = sum(map(len, lines)) // len(lines)  # an estimate
        self._report_top()
        self.path, self.is_tidy = Path(file.path), False
        if self._must_be_tidied(lines):
            self.tidy()
        elif not self._is_readable_in_place(lines):
            self._copy(self._text())

    def __str__(self) -> str:
        return self.source.name

    @property
    def full_name(self) -> str:
        """The file's absolute path, or its URL."""
        return str(Path(self.source.path).absolute()) if self.source.is_local else self.source.name

    @property
    def options(self) -> dict[str, Any]:
        """The options by which DuckDB finds the file's rows."""
        is_gzip = self.path == self.source.path and self.source.codec == "gzip"
        compression = "gzip" if is_gzip else "none"
        return {**asdict(self.dialect), "skip": self.skip, "compression": compression}

    def tidy(self) -> None:
        """Copy the rows with one kind of line end, and without a footer or lines of only spaces.

        A line that does not fit raises `DataError`. Every row keeps its line number.
        """
        if not self.is_tidy:
            self._copy(chain(["\n" * self.skip], self._tidy_lines()))
        self.is_tidy = True

    def drop_spaces(self) -> None:
        """Empty the lines of only spaces, which in a file of one column are otherwise values."""
        lines = (line.lstrip(" \t") if line.isspace() else line for line in self._tidy_lines())
        self._copy(chain(["\n" * self.skip], lines))
        self.is_tidy = True

    def check_encoding(self) -> None:
        """Raise `DataError` if any of the file cannot be decoded."""
        deque(self._text(), maxlen=0)

    def _text(self) -> Generator[str, None, None]:
        name, line = self._given.get("encoding", "utf-8"), 1
        # Passed on as they are, bad bytes make DuckDB reject just their line.
        errors = "surrogateescape" if self._given.get("ignore_errors") else "strict"
        try:
            for block in self.source.text(find_encoding(name), errors):
                yield block
                line += block.count("\n")
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError):
                name, line = error.encoding, line + error.object.count(b"\n", 0, error.start)
            raise self._encoding_error(f"line {line} of {self} is not valid {name}") from None

    def _check_is_text(self, lines: Sequence[str]) -> None:
        if lines and "\0" in lines[0]:
            raise DataError(
                f"line 1 of {self} holds NUL characters; if the file is UTF-16, set the CSV option "
                f"{option_text(encoding='utf-16le')} or {option_text(encoding='utf-16be')}",
                sqlstate="22000",
            )
        # In the wrong width of character, a whole file is one line with no delimiter or digit.
        if "encoding" in self._given and len(lines) == 1 and not re.search(r"[\0-~].", lines[0]):
            given = option_text(encoding=self._given["encoding"])
            if not lines[0].endswith(("\n", "\r")):
                raise self._encoding_error(f"{self} has no lines when it is read with {given}")

    def _encoding_error(self, problem: str) -> DataError:
        return DataError(
            f"{problem}; name the encoding that the file was saved in: for Windows in Western "
            f"Europe and America, set the CSV option {option_text(encoding='cp1252')} "
            "(--csv encoding=cp1252)",
            sqlstate="22000",
        )

    def _is_readable_in_place(self, lines: Sequence[str]) -> bool:
        """Tell whether the stored bytes are already the UTF-8 of the text."""
        # DuckDB has no other codec but zstd, in which it takes a file that is cut short for whole.
        if not self.source.is_local or self.source.codec not in (None, "gzip"):
            return False
        if find_encoding(self._given.get("encoding", "utf-8")).name != "utf-8":
            return False
        first = lines[0].encode(errors="surrogateescape")
        with self.source.open() as content:
            return content.read(len(first) + 3).removeprefix(b"\xef\xbb\xbf").startswith(first)

    def _must_be_tidied(self, lines: Sequence[str]) -> bool:
        """Tell whether DuckDB might misread the file, where it would otherwise refuse it."""
        options = ("skip_footer", "comment", "null_padding", "ignore_errors")
        if any(map(self._given.get, options)) or not self._given.get("strict_mode", True):
            return True
        # It can skip every row if the lines that it should skip have unusual quotes or ends.
        top = lines[: self.skip + 1]
        ends = {line[len(line.rstrip("\r\n")) :] for line in top} - {""}
        quote = self.dialect.quote
        is_uneven = bool(quote) and any(line.count(quote) % 2 for line in top)
        return len(ends) > 1 or is_uneven or (self.width == 1 and self._ends_in_row_count())

    def _ends_in_row_count(self) -> bool:
        """Tell whether a file of one column has a footer, which would pass for one more row."""
        tail = "".join(deque(self._text(), maxlen=2)).rstrip().splitlines()
        return any(map(_ROW_COUNT.fullmatch, tail[-_MOST_FOOTER_LINES:]))

    def _copy(self, text: Iterable[str]) -> None:
        # The option hive_partitioning reads the names of the folders.
        folder = self._folder.joinpath(*(p for p in self.source.path.parent.parts if "=" in p))
        with self.source.reading():
            folder.mkdir(parents=True, exist_ok=True)
            self.path = folder / "copy.csv"
            with self.path.open("w", encoding="utf-8", errors="surrogateescape", newline="") as out:
                out.writelines(text)

    def _report_top(self) -> None:
        title, count = self.layout.title, self.layout.first.line - 1
        if filled := [record.text for record in title if not record.is_blank]:
            message = f"skipped {counted(count, 'line')} above the header of {self}"
            advice = f"if that is the header, set the CSV option {option_text(skip=0)}"
            warnings.warn(f"{message}, starting with {filled[0][:80]!r}; {advice}", stacklevel=2)
        elif count:
            load_logger.info("skipped %s at the top of %s", counted(count, "line"), self)

    def _above_footer(self, lines: Iterable[str]) -> list[str]:
        return list(_without_last(lines, self._given.get("skip_footer", 0)))

    def _tidy_lines(self) -> Iterator[str]:
        given, footer = self._given, self._given.get("skip_footer", 0)
        lines = islice(_without_last(lines_of(self._text()), footer), self.skip, None)
        records = self.dialect.records(lines, given.get("max_line_size", MAX_LINE_SIZE))
        skipped: dict[str, list[int]] = {}  # for each reason, a count and the first line

        def note(reason: str, record: Record) -> None:
            skipped.setdefault(reason, [0, record.line + self.skip])[0] += 1

        follows_blank = False
        for record in records:
            text = record.text
            if self.dialect.is_comment(text):
                note("skipped {} with a comment", record)
            elif len(record.cells) < self.width and record.is_blank:
                text = ""
                if record.text:
                    note("skipped {} with no values", record)
            elif any(record.cells[self.width :]) and not given.get("strict_mode", True):
                note("dropped the extra fields of {}", record)
            elif problem := self._problem(record):
                raise self._refuse(record, problem, follows_blank, records)
            follows_blank = not text
            yield text + "\n"
        for reason, (count, first) in skipped.items():
            message = f"{reason.format(counted(count, 'line'))} in {self}, from line {first}"
            if "comment" in reason:
                load_logger.info("%s", message)
            else:
                warnings.warn(message, stacklevel=2)
        if footer:
            load_logger.info("skipped %s at the end of %s", counted(footer, "line"), self)

    def _problem(self, record: Record) -> str | None:
        """Say what is wrong with a record, and which option would let it pass."""
        given, count = self._given, len(record.cells)
        if given.get("ignore_errors"):
            return None
        if not record.is_valid and given.get("strict_mode", True):
            return (
                "has a quote that is not closed, or text after a closing quote; if quotes in the "
                f"file are ordinary characters, set the CSV option {option_text(quote='')}"
            ) + self._size_advice(record, "; if the row is just long, set ")
        if advice := self._size_advice(record, "is too long; set the CSV option "):
            return advice
        if self.dialect.comment and self.dialect.comment in record.text:
            return None  # DuckDB will tell where the comment starts
        if self.width == 1 and "header" not in given and _ROW_COUNT.fullmatch(record.text):
            return f"counts the rows; if it is a value, set {option_text(header=True)}"
        fields = f"has {counted(count, 'field')} instead of {self.width}"
        if count < self.width and not given.get("null_padding"):
            return f"{fields}; to fill short rows with NULL, set {option_text(null_padding=True)}"
        if any(cell not in ("", '""') for cell in record.cells[self.width :]):
            return f"{fields}; to leave out such lines, set {option_text(ignore_errors=True)}"
        return None

    def _size_advice(self, record: Record, start: str) -> str:
        limit = self._given.get("max_line_size", MAX_LINE_SIZE)
        if len(record.text) * 4 < limit or (size := len(record.text.encode())) < limit - 2:
            return ""
        return start + option_text(max_line_size=size * 2)

    def _refuse(
        self, record: Record, problem: str, follows_blank: bool, rest: Iterator[Record]
    ) -> DataError:
        line, advice = record.line + self.skip, ""
        following = list(islice(rest, _MOST_FOOTER_LINES))
        filled = [record, *(other for other in following if other.text.strip())]
        is_last = len(following) < _MOST_FOOTER_LINES and record.is_valid
        if line <= self.skip + _TOP_LINES // 10:
            advice = self._top.title_advice(self.layout)
        is_apart = all(len(r.cells) <= self.width and self._problem(r) for r in filled)
        if not advice and is_last and (follows_blank or is_apart):
            count = filled[-1].line - record.line + 1 + self._given.get("skip_footer", 0)
            advice = f"; if it is a footer, set the CSV option {option_text(skip_footer=count)}"
        what, _, remedy = problem.partition("; ")
        return DataError(
            f"line {line} of {self}, {record.text[:80]!r}, {what}{advice}; {remedy}",
            sqlstate="22000",
        )


def _without_last(lines: Iterable[str], count: int) -> Iterator[str]:
    """Leave out the last `count` lines, and any blank lines after those."""
    if not count:
        yield from lines
        return
    held: deque[str] = deque()
    for line in lines:
        held.append(line)
        while line.strip() and len(held) > count:
            yield held.popleft()
