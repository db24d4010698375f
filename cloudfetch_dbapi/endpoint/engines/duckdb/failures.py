"""Translation of DuckDB's exceptions into PEP 249 exceptions with a SQLSTATE."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager

import duckdb
import pyarrow as pa

from .... import errors
from ...._util.cancel import cancelled_error

# The first row whose class fits, and whose pattern is in the message's first line, gives the code.
_SQLSTATES: list[tuple[type[Exception], str, str]] = [
    (duckdb.InterruptException, "", errors.CANCELLED),
    (duckdb.FatalException, "", "58000"),
    (duckdb.ParserException, "", "42601"),
    (duckdb.SyntaxException, "", "42601"),
    (duckdb.PermissionException, "", "42501"),
    (duckdb.TransactionException, "transaction is aborted", errors.TRANSACTION_ABORTED),
    (duckdb.TransactionException, "constraint violation: duplicate key", "23505"),
    (duckdb.TransactionException, "constraint", "23000"),
    (duckdb.TransactionException, "conflict|another transaction|different transaction", "40001"),
    (duckdb.TransactionException, "read-only", "25006"),
    (duckdb.TransactionException, "checkpoint", "55006"),
    (duckdb.TransactionException, "failed to commit", "40000"),
    (duckdb.TransactionException, "", "25000"),
    (duckdb.ConstraintException, "^Constraint Error: NOT NULL", "23502"),
    (duckdb.ConstraintException, "^Constraint Error: CHECK", "23514"),
    (duckdb.ConstraintException, "^Constraint Error: Violates foreign key", "23503"),
    (duckdb.ConstraintException, "duplicate", "23505"),
    (duckdb.IntegrityError, "", "23000"),
    (duckdb.CatalogException, "write-write conflict", "40001"),
    (duckdb.CatalogException, "already exists", "42P07"),
    (duckdb.CatalogException, "^Catalog Error: (Table|View) with name", "42P01"),
    (duckdb.CatalogException, "Function with name", "42883"),
    (duckdb.CatalogException, r"Schema with name|No catalog \+ schema", "3F000"),
    (duckdb.CatalogException, "", "42704"),
    (duckdb.BinderException, "Referenced column|does not have a column", "42703"),
    (duckdb.BinderException, "No function matches", "42883"),
    (duckdb.DependencyException, "", "2BP01"),
    (duckdb.SequenceException, "", "2200H"),
    (duckdb.OutOfRangeException, "", "22003"),
    (duckdb.ConversionException, "", "22018"),
    (duckdb.DataError, "", "22000"),
    (duckdb.InvalidInputException, "configuration (has been|is) locked", "42501"),
    (duckdb.InvalidInputException, "read-only mode", "42501"),
    (duckdb.InvalidInputException, "not provided for|excess parameters", "07001"),
    (duckdb.InvalidInputException, "by zero", "22012"),
    (duckdb.InvalidInputException, "Malformed JSON|Could not (parse|convert)|CSV Error", "22000"),
    (duckdb.ProgrammingError, "", "42000"),
    (duckdb.NotSupportedError, "", "0A000"),
    (duckdb.OutOfMemoryException, "", "53200"),
    (duckdb.IOException, "", errors.IO_FAILED),
    (duckdb.ConnectionException, "", errors.CONNECTION_LOST),
    (duckdb.OperationalError, "", "58000"),
    (MemoryError, "", "53200"),
    (UnicodeError, "", "22021"),
    (OSError, "", errors.IO_FAILED),
]

_BY_HEADING: dict[str, type[Exception]] = {
    name.removesuffix("Exception").lower(): getattr(duckdb, name)
    for name in dir(duckdb)
    if name.endswith("Exception")
}
# DuckDB reports an error of our file system as text: its traceback, which ends in this line.
_OUR_ERROR = re.compile(
    r"Traceback \(most recent call last\):\n.*?^(OperationalError|ProgrammingError): ([^\n]*)",
    re.DOTALL | re.MULTILINE,
)
_TOO_WIDE = (
    "the rows are too wide: a column holds more than 2 GB in one batch of up to 2,048 rows; "
    "read fewer rows at a time"
)

_SPILL_IS_FULL = re.compile(
    r"Out of Memory Error: failed to offload .*/(.+) used\)\.\s+.*'max_temp_directory_size'"
)
_TOO_MUCH_SPILL = (
    "the work does not fit in memory, and its spill files have reached their limit of {}, which "
    "is set by --max-spill or by DuckDB's max_temp_directory_size"
)


@contextmanager
def translated() -> Iterator[None]:
    """Turn the errors of DuckDB and Arrow within a block into PEP 249 errors."""
    try:
        yield
    except (duckdb.Error, pa.ArrowException, MemoryError, UnicodeError, OSError) as error:
        message = str(error) or type(error).__name__
        if "SET arrow_large_buffer_size" in message:  # advice that the engine would refuse
            raise errors.OperationalError(_TOO_WIDE, sqlstate=errors.LIMIT_EXCEEDED) from None
        if full := _SPILL_IS_FULL.match(message):
            raise errors.OperationalError(
                _TOO_MUCH_SPILL.format(full[1]), sqlstate="53200"
            ) from None
        if ours := _OUR_ERROR.search(message):
            raise _lake_error(*ours.groups()) from None
        raise errors.from_sqlstate(message, _sqlstate(error, message)) from None


def _lake_error(kind: str, message: str) -> errors.Error:
    """Make again the error that the lakes' file system raised."""
    if message == str(cancelled := cancelled_error()):
        return cancelled
    is_refusal = kind == errors.ProgrammingError.__name__
    return errors.from_sqlstate(message, "42501" if is_refusal else errors.IO_FAILED)


def _sqlstate(error: Exception, message: str) -> str:
    line = message.partition("\n")[0]
    raised = _streamed_class(line) if type(error) is OSError else type(error)
    for kind, pattern, code in _SQLSTATES:
        if issubclass(raised, kind) and re.search(pattern, line, re.IGNORECASE):
            return code
    return "XX000"


def _streamed_class(line: str) -> type[Exception]:
    """Return the class of DuckDB's error that a message's first line names."""
    # An error that crosses the Arrow stream is an OSError: only its heading tells its class.
    heading = line.partition(" Error: ")[0].replace(" ", "").lower().removesuffix("context")
    return _BY_HEADING.get(heading, OSError)
