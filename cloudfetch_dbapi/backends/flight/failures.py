"""The errors of pyarrow.flight and of ADBC, as PEP 249 errors."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import adbc_driver_manager as adbc
import pyarrow as pa
from google.protobuf.message import DecodeError
from pyarrow import flight

from ..._util.cancel import raised_by_signal_handler
from ...errors import (
    CANCELLED,
    CONNECTION_LOST,
    IO_FAILED,
    NOT_AUTHORIZED,
    Error,
    InterfaceError,
    from_sqlstate,
    outcome_unknown,
)

_UNSUPPORTED, _BAD_STATEMENT, _FORBIDDEN = "0A000", "42000", "42501"

# Servers report wrong SQL as INTERNAL or UNKNOWN too, so those stay a plain `DatabaseError`.
_ADBC_STATES = {
    adbc.AdbcStatusCode.ALREADY_EXISTS: _BAD_STATEMENT,
    adbc.AdbcStatusCode.CANCELLED: CANCELLED,
    adbc.AdbcStatusCode.INTEGRITY: "23000",
    adbc.AdbcStatusCode.INVALID_ARGUMENT: _BAD_STATEMENT,
    adbc.AdbcStatusCode.INVALID_DATA: "22000",
    adbc.AdbcStatusCode.IO: CONNECTION_LOST,
    adbc.AdbcStatusCode.NOT_FOUND: _BAD_STATEMENT,
    adbc.AdbcStatusCode.NOT_IMPLEMENTED: _UNSUPPORTED,
    adbc.AdbcStatusCode.TIMEOUT: CANCELLED,
    adbc.AdbcStatusCode.UNAUTHENTICATED: NOT_AUTHORIZED,
    adbc.AdbcStatusCode.UNAUTHORIZED: _FORBIDDEN,
}
_FLIGHT_STATES = {
    flight.FlightCancelledError: CANCELLED,
    flight.FlightTimedOutError: CONNECTION_LOST,
    flight.FlightUnauthenticatedError: NOT_AUTHORIZED,
    flight.FlightUnauthorizedError: NOT_AUTHORIZED,
    flight.FlightUnavailableError: CONNECTION_LOST,
    pa.ArrowNotImplementedError: _UNSUPPORTED,
}

_WRAPPING = re.compile(
    r"^\W*Flight returned \w[\w ]* error, with message: |^[A-Z_]+: (\[Flight ?SQL[\w ]*\] )?"
    r"|\. (gRPC client debug context|Client context|Detail):.*",
    re.DOTALL,
)
_HINTS = {
    "(?i)certificate.verify.failed|x509": " (ca_file adds a private CA)",
    "(?i)wrong.version.number": " (tls=false turns TLS off)",
}
_NEVER_SENT = "Error while dialing"  # gRPC's words, in ADBC, when it could not connect


def ended_while_sending(error: adbc.Error) -> bool:
    """Return whether a call ended before ADBC had sent it all. ADBC then drops the reason."""
    return " EOF (Unknown;" in str(error)


@contextmanager
def translated(peer: str, secrets: Iterable[str]) -> Iterator[None]:
    """Turn the libraries' errors into PEP 249 errors that name `peer` and show no secret."""
    try:
        yield
    except adbc.Error as error:
        sqlstate = error.sqlstate or _ADBC_STATES.get(error.status_code)
        if error.status_code == adbc.AdbcStatusCode.IO and "code = Unauthenticated" in str(error):
            sqlstate = NOT_AUTHORIZED  # ADBC calls any failure to begin or commit an I/O error
        elif ended_while_sending(error):
            sqlstate = CONNECTION_LOST
        raise _error(peer, str(error), sqlstate, secrets) from None
    except (pa.ArrowException, flight.FlightError, OSError, DecodeError) as error:
        if raised_by_signal_handler(error):
            raise
        sqlstate = _FLIGHT_STATES.get(type(error), IO_FAILED)
        raise _error(peer, str(error), sqlstate, secrets) from None


@contextmanager
def awaiting_outcome(writes: bool) -> Iterator[None]:
    """Wrap a call that runs a statement. If it `writes`, only the server can say that it failed.

    A cancel or a timeout ends the call on our side, whether or not the server has finished.
    """
    try:
        yield
    except Error as error:
        is_unanswered = error.sqlstate in (CANCELLED, CONNECTION_LOST, IO_FAILED)
        was_closed = isinstance(error, InterfaceError)
        if writes and (is_unanswered or was_closed) and _NEVER_SENT not in str(error):
            raise outcome_unknown(error) from None
        raise


def _error(peer: str, text: str, sqlstate: str | None, secrets: Iterable[str]) -> Error:
    text = _WRAPPING.sub("", text)
    for secret in secrets:  # a server may quote what it refuses
        text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "***", text)
    if sqlstate == CONNECTION_LOST:
        text += "".join(hint for sign, hint in _HINTS.items() if re.search(sign, text))
        text = f"no answer from {peer}: {text}"
    elif sqlstate == NOT_AUTHORIZED:
        text = f"{peer} refused access: {text}"
    return from_sqlstate(text, sqlstate)
