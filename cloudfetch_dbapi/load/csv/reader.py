"""The reading of CSV files into Arrow batches, with DuckDB's `read_csv`.

Left to guess, that function drops lines that do not fit and picks one meaning for a value that has
two. So it runs with defaults that lose nothing, after a first pass over each file as text.
"""

from __future__ import annotations

import glob
import os
import re
import tempfile
import warnings
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from functools import reduce
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc

from ...arrow.sql_types import sql_type
from ...errors import DataError, ProgrammingError
from .. import tables
from . import ambiguities, header
from .ambiguities import FileColumn
from .notations import ColumnProfile
from .options import DEFAULTS, CsvOptions, option_text, parse_csv_options, without

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection, DuckDBPyRelation

_THREAD_MEMORY = 32_000_000  # what one of DuckDB's threads needs, besides its batches
_BATCH_ROWS = 2048
_PROFILE_BYTES = 4 * 2**20  # enough to repay the calls for each column
_DELIMITERS = ",;\t|"
_ADDING_COLUMNS = ("filename", "file_row_number", "hive_partitioning", "hive_types")
_LENIENT = ("null_padding", "ignore_errors", "store_rejects", "strict_mode")
_NEEDING_ALL_ROWS = ("sample_size", "dateformat", "timestampformat", *_LENIENT)
_LAYOUT_ADVICE = (
    "set the CSV option skip to the number of lines above the header, such as a title; delim if "
    "the delimiter is another; null_padding=true if rows may be short; or strict_mode=false if "
    "quotes or line ends are irregular"
)
# The first pattern that is in DuckDB's message gives the advice.
_ADVICE = {
    "Invalid unicode|not .* encoded|UTF-16": "set the CSV option encoding, to latin-1 or utf-16",
    "when converting column": (
        "set the CSV option dateformat, timestampformat, decimal_separator, thousands or nullstr "
        "to say how such values are written, types to read the column as another type, or skip if "
        "the header is not the first line"
    ),
    "Original Line:;": (
        "the line has only spaces: set the CSV option null_padding=true, and nullstr to a list of "
        "those spaces and the empty string"
    ),
    "Maximum line size": "raise the CSV option max_line_size",
    "could not allocate|failed to (allocate|pin)": "raise the connection's memory_limit",
    "when sniffing|CSV Error": _LAYOUT_ADVICE,
}


@contextmanager
def read_csv_files(
    paths: Sequence[Path], options: CsvOptions, columns: pa.Schema | None, memory: int
) -> Iterator[tuple[pa.Schema, Generator[pa.RecordBatch, None, None]]]:
    """Open CSV files, and yield their schema and their batches.

    `columns` are those of an existing table, whose types the text is then read as.
    """
    given = parse_csv_options(options)
    keep_empty_rows = given.pop("keep_empty_rows", False)
    threads = max(1, min(os.cpu_count() or 1, memory // _THREAD_MEMORY))
    with _duckdb(threads) as connection:
        if zones := [field.type.tz for field in columns or [] if ambiguities.has_zone(field.type)]:
            connection.execute("SET TimeZone = ?", zones[:1])
        heads = {path: _read_head(connection, path, given) for path in paths}
        least = threads * (_THREAD_MEMORY + max(map(_batch_memory, heads.values())))
        connection.execute(f"SET memory_limit = '{max(memory, least)}B'")
        blank = [] if "header" in given else header.blank_columns(heads[paths[0]])
        with closing(_open(connection, paths, heads, given, columns)) as reader:
            schema = pa.schema(field for field in reader.schema if field.name not in blank)
            yield schema, _batches(reader, paths, blank, keep_empty_rows)


@contextmanager
def _duckdb(threads: int) -> Iterator[DuckDBPyConnection]:
    import duckdb

    # A compressed file cannot be read twice, so DuckDB keeps what it has sampled.
    with tempfile.TemporaryDirectory(prefix="cloudfetch-csv-") as spill:
        config: dict[str, Any] = {
            "autoinstall_known_extensions": False,
            "threads": threads,
            "temp_directory": spill,
        }
        with duckdb.connect(config=config) as connection:
            connection.execute("SET enable_progress_bar = false")
            yield connection


def _batch_memory(head: pa.Table) -> int:
    """DuckDB reads 2,048 rows at a time, however wide they are, and holds a few copies."""
    return int(4 * (head.nbytes + head.num_columns * _BATCH_ROWS * 16))


def _open(
    connection: DuckDBPyConnection,
    paths: Sequence[Path],
    heads: Mapping[Path, pa.Table],
    given: CsvOptions,
    table: pa.Schema | None,
) -> pa.RecordBatchReader:
    names = set(heads[paths[0]].column_names)
    if isinstance(listed := given.get("types"), list | tuple) and 0 < len(listed) <= len(names):
        given = {**given, "types": dict(zip(heads[paths[0]].column_names, listed, strict=False))}
    file_columns: list[FileColumn] = []
    for path, head in heads.items():
        if differing := sorted(names ^ set(head.column_names)):
            raise DataError(f"only one of {paths[0]} and {path} has the column {differing[0]!r}")
        file_columns += _profile_file(connection, path, head, given, table)
    by_name: dict[str, list[FileColumn]] = {}
    for column in file_columns:
        by_name.setdefault(column.profile.name, []).append(column)
    types = {name: kind for name in by_name if (kind := ambiguities.choose_type(by_name[name]))}
    for name, (column, *_) in by_name.items():
        target = tables.find_column(table, name)
        if target is not None and sql_type(target) == "BLOB" and not column.chosen:
            types[name] = "BLOB"  # in a file, bytes are written with escapes such as \xFF
    options = {**DEFAULTS, "union_by_name": len(paths) > 1, **given}
    if types and isinstance(chosen := given.get("types", {}), Mapping):
        options["types"] = {**types, **chosen}
    with _translated(paths):
        reader = _typed_reader(connection, paths, options, file_columns)
    # A row of another length, further down, makes DuckDB try a delimiter that splits nothing.
    if whole_lines := set(reader.schema.names) - names:
        for path in paths:
            _check_lengths(connection, path, given, sorted(whole_lines))
        raise DataError(f"the rows of {_named(paths)} differ in length; {_LAYOUT_ADVICE}")
    for column in file_columns:
        ambiguities.check_result(column, reader.schema.field(column.profile.name).type)
    ambiguities.check_options_used(file_columns, reader.schema, given)
    return reader


def _typed_reader(
    connection: DuckDBPyConnection,
    paths: Sequence[Path],
    options: CsvOptions,
    file_columns: Sequence[FileColumn],
) -> pa.RecordBatchReader:
    """Start reading. DuckDB samples whole files, which is slow, only if the first rows won't do."""
    if file_columns and file_columns[0].options.keys().isdisjoint(_NEEDING_ALL_ROWS):
        sampled = {**options, "sample_size": 2 * _BATCH_ROWS}
        reader = _query(connection, paths, sampled).to_arrow_reader(_BATCH_ROWS)
        kinds = dict(zip(reader.schema.names, reader.schema.types, strict=True))
        declared = ambiguities.chosen_types(list(kinds), options)
        is_declared = dict(zip(kinds, map(bool, declared), strict=True))
        if all(
            (name := column.profile.name) in kinds
            and column.confirms(kinds[name], is_declared[name])
            for column in file_columns
        ):
            return reader
        reader.close()
    return _query(connection, paths, options).to_arrow_reader(_BATCH_ROWS)


def _profile_file(
    connection: DuckDBPyConnection,
    path: Path,
    head: pa.Table,
    given: CsvOptions,
    table: pa.Schema | None,
) -> list[FileColumn]:
    """Go through a file as text, and note how each column's values are written."""
    delimiter = given.get("delim") or _delimiter(connection, path, head, given)
    marks = given.get("decimal_separator"), given.get("thousands")
    targets = {field.name.lower(): field.type for field in table or []}
    chosen = ambiguities.chosen_types(head.column_names, given)
    file_columns = [
        FileColumn(
            path, delimiter, ColumnProfile(name, *marks), given, kind, targets.get(name.lower())
        )
        for name, kind in zip(head.column_names, chosen, strict=True)
        if pa.types.is_string(head[name].type)  # not a column that an option adds
    ]
    profiles = [column.profile for column in file_columns]
    for column in file_columns:
        column.all_profiles = profiles
        if column.needs_more_values:
            column.profile.start(head[column.profile.name])
            ambiguities.check_dates(column)  # DuckDB takes the order from the first rows
    unsettled = [column for column in file_columns if column.needs_more_values]
    if len(head) < _BATCH_ROWS or not unsettled:
        return file_columns
    head_bytes = sum(head[column.profile.name].nbytes for column in unsettled)
    rows = max(_BATCH_ROWS, _PROFILE_BYTES * len(head) // head_bytes)
    with _translated([path]):
        text = _as_text(connection, path, {**given, "delim": delimiter})
        positions = (head.column_names.index(column.profile.name) + 1 for column in unsettled)
        wanted = text.select(", ".join(f"#{position}" for position in positions))
        with closing(wanted.to_arrow_reader(rows)) as batches:
            for batch in batches:
                for column, values in zip(unsettled, batch.columns, strict=True):
                    if column.needs_more_values:
                        column.profile.add(values)
    return file_columns


def _delimiter(
    connection: DuckDBPyConnection, path: Path, head: pa.Table, given: CsvOptions
) -> str:
    """Return the delimiter that DuckDB has found, unless another would do as well."""
    if head.num_columns == 1:
        return ","
    layout = _text_options(without(given, *_ADDING_COLUMNS, "union_by_name"))
    if not layout.get("auto_detect", True):
        return ","
    with _translated([path]):
        [(found,)] = _call(connection, "sniff_csv", _pattern(path), layout)["Delimiter"].fetchall()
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


def _check_split_number(
    connection: DuckDBPyConnection, path: Path, head: pa.Table, given: CsvOptions
) -> None:
    """Report two columns that may be one, such as `Preis, netto` above `2,50`."""
    import duckdb

    places = head[1].cast(pa.string()).drop_null().to_pylist()
    if not places or not all(map(str.isdecimal, places)):
        return
    with suppress(duckdb.Error):  # with quotes around its fields, a line cannot be read whole
        lines = _as_text(connection, path, {**given, "delim": ";"}).limit(1).to_arrow_table()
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
    strict = without(given, *_ADDING_COLUMNS, *_LENIENT)
    for delimiter in _DELIMITERS:
        if delimiter in text and delimiter not in known:
            with suppress(duckdb.Error):
                rows = _as_text(connection, path, {**strict, "delim": delimiter})
                if rows.limit(_BATCH_ROWS).to_arrow_table().num_columns > 1:
                    return delimiter
    return None


def _read_head(connection: DuckDBPyConnection, path: Path, given: CsvOptions) -> pa.Table:
    """Return a file's first rows as text, having checked that they are a header and a table."""
    if not path.stat().st_size:
        raise DataError(f"{path} is empty: it has not even a header")
    with _translated([path]):
        head = _as_text(connection, path, given).limit(_BATCH_ROWS).to_arrow_table()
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
        own = _as_text(connection, path, without(given, "names", "columns", "auto_detect"))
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
        _check_lengths(connection, path, given, lines)
    elif not is_renamed and (other := _other_delimiter(connection, path, head, given, set())):
        raise DataError(
            f"the CSV option {option_text(delim=given['delim'])} splits no line of {path}; set "
            f"{option_text(delim=other)}, or {option_text(names=head.column_names)} "
            "if it has one column",
            sqlstate="22000",
        )


def _check_lengths(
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
    with _translated([path]):
        _query(connection, [path], options).count("c0").fetchall()
    if len(columns) > 1 and "strict_mode" in given:  # the option let every line pass
        raise DataError(
            f"the rows of {path} differ in length; set the CSV option "
            f"{option_text(auto_detect=False, delim=delimiter)}, and columns to their types",
            sqlstate="22000",
        )


def _as_text(connection: DuckDBPyConnection, path: Path, given: CsvOptions) -> DuckDBPyRelation:
    return _query(connection, [path], _text_options(given))


def _text_options(given: CsvOptions) -> dict[str, Any]:
    options = {**DEFAULTS, **without(given, "types"), "all_varchar": True}
    if isinstance(columns := given.get("columns"), Mapping):
        options["columns"] = dict.fromkeys(columns, "VARCHAR")
    return {**options, "sample_size": _BATCH_ROWS}


def _query(
    connection: DuckDBPyConnection, paths: Sequence[Path], options: CsvOptions
) -> DuckDBPyRelation:
    return _call(connection, "read_csv", list(map(_pattern, paths)), options)


def _call(
    connection: DuckDBPyConnection, function: str, files: str | list[str], options: CsvOptions
) -> DuckDBPyRelation:
    arguments = "".join(f', "{name}" = ?' for name in options)
    return connection.sql(f"FROM {function}(?{arguments})", params=[files, *options.values()])


def _pattern(path: Path) -> str:
    return glob.escape(str(path.absolute()))


def _batches(
    reader: pa.RecordBatchReader, paths: Sequence[Path], blank: list[str], keep_empty_rows: bool
) -> Generator[pa.RecordBatch, None, None]:
    with _translated(paths):
        for batch in reader:
            if any(batch[name].null_count < len(batch) for name in blank):
                raise DataError(
                    f"{_named(paths)} has values in a column with no name; set the CSV option "
                    "names, or header=true"
                )
            batch = batch.drop_columns(blank) if blank else batch
            if keep_empty_rows or not all(column.null_count for column in batch.columns):
                yield batch
            else:
                yield batch.filter(reduce(pc.or_, map(pc.is_valid, batch.columns)))


@contextmanager
def _translated(paths: Sequence[Path]) -> Iterator[None]:
    """Keep DuckDB's account of the cause, without its page of settings."""
    import duckdb

    try:
        yield
    except (duckdb.Error, OSError, pa.ArrowException) as error:
        account = re.split(
            r"\n\s*\n|\n +file = |\nPossible |\nThe search space|\nLINE \d", str(error)
        )[0]
        cause = "; ".join(line[:200].rstrip(". ") for line in account.splitlines())
        cause = re.sub(r"^[\w ]+ Error: ", "", cause)
        if isinstance(error, duckdb.BinderException):
            raise ProgrammingError(f"bad CSV options for {_named(paths)}: {cause}") from None
        advice = [text for pattern, text in _ADVICE.items() if re.search(pattern, cause)]
        message = "; ".join([f"cannot read {_named(paths)}: {cause}", *advice[:1]])
        raise DataError(message, sqlstate="22000") from None


def _named(paths: Sequence[Path]) -> str:
    return str(paths[0]) + (f" and {len(paths) - 1} more" if paths[1:] else "")
