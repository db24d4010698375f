"""The source: the address and login of a database. No message or repr shows its password."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, TypeAlias

import psycopg
from psycopg.conninfo import conninfo_to_dict

from ....errors import NOT_AUTHORIZED, InterfaceError, OperationalError
from . import binding

Connection: TypeAlias = psycopg.Connection[tuple[Any, ...]]

_DEFAULTS = {"fallback_application_name": "cloudfetch", "connect_timeout": "10"}
# libpq gives no SQLSTATE for a refused connection, so the message has to tell.
_REFUSALS = {
    "password authentication failed": "28P01",
    "authentication failed|no password supplied|pg_hba.conf|role .* does not exist": NOT_AUTHORIZED,
    "too many c|connection slots": "53300",
}


class Source:
    """A database to connect to, given as a URL or as libpq's `key=value` pairs."""

    def __init__(self, text: str) -> None:
        self._parameters: dict[str, Any] = {**_DEFAULTS, **_parse(text), "client_encoding": "UTF8"}

    def connect(self) -> Connection:
        """Open a connection with autocommit, on which `$1` is the style of markers."""
        try:
            connection = psycopg.connect(
                autocommit=True,
                prepare_threshold=None,  # pgbouncer may send the next statement elsewhere
                cursor_factory=psycopg.RawCursor,
                context=binding.ADAPTERS,
                **self._parameters,
            )
        except psycopg.Error as error:
            message = " ".join(str(error).split())
            codes = (code for pattern, code in _REFUSALS.items() if re.search(pattern, message))
            message = f"cannot connect to PostgreSQL: {message}"
            raise OperationalError(message, sqlstate=next(codes, "08001")) from None
        return connection


def first_row(connection: Connection, sql: str, values: Sequence[object] = ()) -> tuple[Any, ...]:
    """Run a query that always has a row, and return that."""
    return connection.execute(sql, values).fetchall()[0]


def _parse(text: str) -> dict[str, Any]:
    """Parse a source. In one that is written wrongly, any part may hold some of the password."""
    text = re.sub(r"^postgresql\+\w+://", "postgresql://", text.strip())  # SQLAlchemy's spelling
    try:
        parameters = conninfo_to_dict(text)
    except (psycopg.Error, UnicodeError):
        pass  # raised outside this block, so that not even a traceback has libpq's message
    else:
        host, port = (str(parameters.get(name, "")) for name in ("host", "port"))
        after_authority = re.fullmatch(r"\w+://[^/]*([^?]*).*", text, re.DOTALL)
        is_cut_wrongly = "@" in host[1:] or (after_authority and "@" in after_authority[1])
        if re.fullmatch(r"[\d,]*", port) and not is_cut_wrongly:
            return parameters
    raise InterfaceError(
        "the source is not valid: write postgresql://user:password@host:5432/database, with only "
        "libpq's own options, and percent-encode any @ / % or space in the password"
    )
