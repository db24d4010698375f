"""Translation of psycopg's exceptions into ours, with PostgreSQL's message and SQLSTATE."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager

import psycopg

from .... import errors
from .source import Connection

# For the errors that psycopg raises by itself, as for a parameter that it cannot send.
_OWN_CODES: dict[type, str] = {psycopg.DataError: "22000", psycopg.ProgrammingError: "42000"}


def server_error(message: bytes, sqlstate: bytes | None) -> errors.Error:
    """Make the error that a result reports."""
    text = re.sub(r"^[A-Z]+:  ", "", message.decode(errors="replace")).rstrip()
    return errors.from_sqlstate(text, sqlstate.decode() if sqlstate else "58000")


@contextmanager
def translated(connection: Connection) -> Iterator[None]:
    """Turn a block's errors into ours. Any that ends the connection has SQLSTATE 08006."""
    try:
        yield
    except (psycopg.Error, errors.Error) as error:
        if connection.broken and not str(error.sqlstate).startswith("0800"):
            cause = str(error).partition("\n")[0]
            message = f"the connection to PostgreSQL was lost ({cause}){errors.ROLLED_BACK}"
            raise errors.OperationalError(message, sqlstate=errors.CONNECTION_LOST) from None
        if isinstance(error, errors.Error):
            raise
        code = error.sqlstate or _OWN_CODES.get(type(error), "58000")
        raise errors.from_sqlstate(str(error), code) from None
    except MemoryError:
        raise errors.OperationalError("the endpoint is out of memory", sqlstate="53200") from None


@contextmanager
def committing(connection: Connection) -> Iterator[None]:
    """Translate the errors of a block that may commit. If its answer is lost, it may have."""
    try:
        with translated(connection):
            yield
    except errors.Error as error:
        if error.sqlstate == errors.CONNECTION_LOST:
            raise errors.outcome_unknown(error) from None
        raise
