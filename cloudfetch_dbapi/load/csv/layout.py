"""The layout of a CSV file: its first rows, its delimiter, and checks that both are as meant."""

from __future__ import annotations

import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa

from ...errors import DataError
from . import header
from .options import DEFAULTS, CsvOptions, option_text, without
from .queries import (
    BATCH_ROWS,
    call,
    file_pattern,
    read_as_text,
    read_files,
    text_options,
    translated,
)

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_DELIMITERS = ",;\t|"
_ADDING_COLUMNS = ("filename", "file_row_number", "hive_partitioning", "hive_types")
LENIENT_OPTIONS = ("null_padding", "ignore_errors", "store_rejects", "strict_mode")


def read_head(connection: DuckDBPyConnection, path: Path, given: CsvOptions) -> pa.Table:
    """Return a file's first rows as text, having checked that they are a header and a table."""
    if not path.stat().st_size:
        raise DataError(f"{path} is empty: it has not even a header")
    with translated([path]):
        head = read_as_text(connection, path, given).limit(BATCH_ROWS).to_arrow_table()
    if str(given.get("encoding")).lower() == "latin-1":
        _check_not_utf_8(path, head)
    is_renamed = not given.keys().isdisjoint(["names", "columns"])
    if head.num_columns == 1:
        _check_one_column(connection, path, head, given, is_renamed)
    if "header" not in given and not is_renamed:
        header.check_header(path, head)
    elif "header" not in given:
        _check_replaced_header(connection, path, given)
    return head


def find_delimiter(
    connection: DuckDBPyConnection, path: Path, head: pa.Table, given: CsvOptions
) -> str:
    """Return the delimiter that DuckDB has found, unless another would do as well."""
    if head.num_columns == 1:
        return ","
    layout = text_options(without(given, *_ADDING_COLUMNS, "union_by_name"))
    if not layout.get("auto_detect", True):
        return ","
    with translated([path]):
        sniffed = call(connection, "sniff_csv", file_pattern(path), layout)
        [(found,)] = sniffed["Delimiter"].fetchall()
    # Commas are common in names and numbers, so they cast no doubt on another delimiter.
    if other := _other_delimiter(connection, path, head, given, {found, ","}):
        raise DataError(
            f"the lines of {path} can be split in two ways; set the CSV option "
            f"{option_text(delim=other)} or {option_text(delim=found)}",
            sqlstate="22000",
        )
    if found == "," and head.num_columns == 2 and given.keys().isdisjoint(["names", "columns"]):
        _check_split_number(connection, path, head, given)
    return str(found)


def check_lengths(
    connection: DuckDBPyConnection, path: Path, given: CsvOptions, lines: Sequence[str | None]
) -> None:
    """Find the line at fault, if the lines are unsplit only because they differ in length."""
    text = "".join(filter(None, lines))
    delimiter = max(_DELIMITERS, key=text.count)
    if delimiter not in text:
        return
    columns = {f"c{index}": "VARCHAR" for index in range(str(lines[0]).count(delimiter) + 1)}
    kept = without(given, "types", "names")
    options = {**DEFAULTS, **kept, "auto_detect": False, "delim": delimiter, "columns": columns}
    with translated([path]):
        read_files(connection, [path], options).count("c0").fetchall()
    if len(columns) > 1 and "strict_mode" in given:  # the option let every line pass
        raise DataError(
            f"the rows of {path} differ in length; set the CSV option "
            f"{option_text(auto_detect=False, delim=delimiter)}, and columns to their types",
            sqlstate="22000",
        )


def _check_split_number(
    connection: DuckDBPyConnection, path: Path, head: pa.Table, given: CsvOptions
) -> None:
    """Report two columns that may be one, such as `Preis, netto` above `2,50`."""
    import duckdb

    places = head[1].cast(pa.string()).drop_null().to_pylist()
    if not places or not all(map(str.isdecimal, places)):
        return
    with suppress(duckdb.Error):  # with quotes around its fields, a line cannot be read whole
        lines = read_as_text(connection, path, {**given, "delim": ";"}).limit(1).to_arrow_table()
        name, value = lines.column_names[0], str(lines[0][0])
        if ", " in name and re.fullmatch(r"[-+]?[\d.]+,\d+", value):
            as_one = option_text(delim=";", names=[name], decimal_separator=",")
            problem = (
                f"{value!r} in {path} may be one number or two; set the CSV option {as_one} for "
                f"one, or {option_text(delim=',')} for two"
            )
            if all(len(digits) == 2 for digits in places):  # as in amounts of money
                raise DataError(problem, sqlstate="22000")
            warnings.warn(f"the lines are split at the comma, but {problem}", stacklevel=2)


def _other_delimiter(
    connection: DuckDBPyConnection, path: Path, head: pa.Table, given: CsvOptions, known: set[str]
) -> str | None:
    """Return a delimiter that is not `known`, and that splits the first lines evenly."""
    import duckdb

    first_rows = [str(value) for row in head.slice(0, 1).to_pylist() for value in row.values()]
    text = "".join([*head.column_names, *first_rows])
    strict = without(given, *_ADDING_COLUMNS, *LENIENT_OPTIONS)
    for delimiter in _DELIMITERS:
        if delimiter in text and delimiter not in known:
            with suppress(duckdb.Error):
                rows = read_as_text(connection, path, {**strict, "delim": delimiter})
                if rows.limit(BATCH_ROWS).to_arrow_table().num_columns > 1:
                    return delimiter
    return None


def _check_not_utf_8(path: Path, head: pa.Table) -> None:
    """Refuse to read UTF-8 as Latin-1, in which any bytes are valid and ä would become Ã¤."""
    columns = (column.drop_null().to_pylist() for column in head.columns)
    text = " ".join(map(str, chain(head.column_names, *columns)))
    with suppress(UnicodeError):
        if text.encode("latin-1").decode("utf-8") != text:
            raise DataError(
                f"{path} is UTF-8, and {option_text(encoding='latin-1')} would garble its letters; "
                f"set the CSV option {option_text(encoding='utf-8')}",
                sqlstate="22000",
            )


def _check_replaced_header(connection: DuckDBPyConnection, path: Path, given: CsvOptions) -> None:
    import duckdb

    with suppress(duckdb.Error):  # a file may be readable only with the user's columns
        own = read_as_text(connection, path, without(given, "names", "columns", "auto_detect"))
        header.check_replaced_header(path, own.limit(0).to_arrow_table())


def _check_one_column(
    connection: DuckDBPyConnection, path: Path, head: pa.Table, given: CsvOptions, is_renamed: bool
) -> None:
    """Refuse a file that has one column only because an option or a line does not fit."""
    lines = [*head.column_names, *head[0].to_pylist()]
    is_one_line = len(head) == (0 if given.get("header", True) else 1)
    is_utf_16 = str(given.get("encoding")).lower() == "utf-16"
    # Other text, read as UTF-16, has no line end, no delimiter and no other ASCII character.
    if is_utf_16 and is_one_line and (is_renamed or not any(map(str.isascii, str(lines[-1])[:-1]))):
        raise DataError(
            f"{path} has no lines when it is read with {option_text(encoding='utf-16')}; set the "
            "CSV option encoding to the one that the file was saved in",
            sqlstate="22000",
        )
    if given.keys().isdisjoint(["delim", "columns"]):
        check_lengths(connection, path, given, lines)
    elif not is_renamed and (other := _other_delimiter(connection, path, head, given, set())):
        raise DataError(
            f"the CSV option {option_text(delim=given['delim'])} splits no line of {path}; set "
            f"{option_text(delim=other)}, or {option_text(names=head.column_names)} "
            "if it has one column",
            sqlstate="22000",
        )
