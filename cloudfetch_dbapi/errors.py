"""The PEP 249 exceptions.

Exception
|__ Warning
|__ Error
    |__ InterfaceError
    |__ DatabaseError
        |__ DataError
        |__ OperationalError
        |__ IntegrityError
        |__ InternalError
        |__ ProgrammingError
        |__ NotSupportedError
"""

from __future__ import annotations

# SQLSTATE codes that the driver or the endpoint raise themselves.
CONNECTION_LOST = "08006"
OUTCOME_UNKNOWN = "08007"  # a write may have reached the server, and its answer did not come
TRANSACTION_ABORTED = "25P02"
NOT_AUTHORIZED = "28000"
OUT_OF_RESOURCES = "53000"
LIMIT_EXCEEDED = "54000"
CANCELLED = "57014"
IO_FAILED = "58030"

# How an endpoint's message about a lost session ends. It cannot know of an earlier commit.
ROLLED_BACK = "; any open transaction was rolled back"


class Warning(Exception):
    """The warning class that PEP 249 requires. The driver never raises it."""


class Error(Exception):
    """The base of every error. `sqlstate` is the five-character code, where one is known."""

    def __init__(self, *args: object, sqlstate: str | None = None) -> None:
        super().__init__(*args)
        self.sqlstate = sqlstate


class InterfaceError(Error):
    """An error in the use of the driver: a bad URL or option, or a closed cursor or connection."""


class DatabaseError(Error):
    """The base of errors that come from the server, the store or the data."""


class DataError(DatabaseError):
    """An error in a value: it is out of range, cannot be converted, or has no Python form."""


class OperationalError(DatabaseError):
    """An error of operation: a failed server or store, a refused login, a cancel or a timeout."""


class IntegrityError(DatabaseError):
    """An error for a write that violates a constraint."""


class InternalError(DatabaseError):
    """An error in the server's state: an aborted transaction, or a fault of its own."""


class ProgrammingError(DatabaseError):
    """An error in the SQL or in its parameters."""


class NotSupportedError(DatabaseError):
    """An error for a request that this server cannot carry out."""


_BY_SQLSTATE_CLASS: dict[str, type[DatabaseError]] = {
    **dict.fromkeys(["08", "28", "40", "53", "54", "55", "57", "58"], OperationalError),
    **dict.fromkeys(["27", "2F", "38", "39", "3B", "F0", "HV"], OperationalError),
    **dict.fromkeys(["07", "20", "21", "26", "34", "3D", "3F", "42", "44", "P0"], ProgrammingError),
    **dict.fromkeys(["24", "25", "2B", "2D", "XX"], InternalError),
    "0A": NotSupportedError,
    "22": DataError,
    "23": IntegrityError,
}


class ErrorClasses:
    """The exception classes as attributes, which PEP 249 suggests for a connection."""

    Warning = Warning
    Error = Error
    InterfaceError = InterfaceError
    DatabaseError = DatabaseError
    DataError = DataError
    OperationalError = OperationalError
    IntegrityError = IntegrityError
    InternalError = InternalError
    ProgrammingError = ProgrammingError
    NotSupportedError = NotSupportedError


def from_sqlstate(message: str, sqlstate: str | None) -> DatabaseError:
    """Make the exception that a SQLSTATE code stands for."""
    kind = _BY_SQLSTATE_CLASS.get((sqlstate or "")[:2], DatabaseError)
    return kind(message, sqlstate=sqlstate)


def outcome_unknown(cause: Error) -> Error:
    """Make the error for a write that may have arrived, from the failure that hid its answer."""
    if cause.sqlstate == OUTCOME_UNKNOWN:
        return cause
    kind = InterfaceError if isinstance(cause, InterfaceError) else OperationalError
    return kind(
        "the outcome is unknown: the statement may have run, so check the data before you repeat "
        f"it ({str(cause).removesuffix(ROLLED_BACK)})",
        sqlstate=OUTCOME_UNKNOWN,
    )


def sqlstate_of(error: BaseException) -> str:
    """Return a code from which `from_sqlstate` makes an error of the same class."""
    if isinstance(error, Error) and error.sqlstate:
        return error.sqlstate
    general = {
        DataError: "22000",
        IntegrityError: "23000",
        NotSupportedError: "0A000",
        OperationalError: "58000",
        ProgrammingError: "42000",
    }
    return next((code for kind, code in general.items() if isinstance(error, kind)), "XX000")
