"""Statements and transactions, through ADBC. It is never asked to read an endpoint."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, TypeVar

import adbc_driver_flightsql as flightsql
import adbc_driver_manager as adbc
import pyarrow as pa

from ..._util.cancel import CancelToken
from ...contract.query import MAX_REQUEST_BYTES
from ...errors import Error, NotSupportedError, ProgrammingError
from . import messages
from .blocking import call_cancellably
from .channels import Channels
from .failures import ended_while_sending
from .messages import Message
from .parameters import Row, to_batches

T = TypeVar("T")

_Option = flightsql.DatabaseOptions


class AdbcHeaders:
    """The request headers of one ADBC connection or statement.

    The `fixed` ones are its database's, which cannot be changed. The `added` ones are its own, and
    are sent before those.
    """

    def __init__(self, fixed: dict[str, str], added: dict[str, str]) -> None:
        self._fixed, self._added = fixed, added

    def copy(self) -> AdbcHeaders:
        """Return the headers for a statement that starts with those of its connection."""
        return AdbcHeaders(self._fixed, dict(self._added))

    def update(self, handle: Any, headers: dict[str, str]) -> None:
        """Set on an ADBC handle each header whose value has changed."""
        for name, value in headers.items():
            if value != self._added.get(name, self._fixed.get(name)):
                # ADBC appends a value, and an empty one removes those that it has.
                handle.set_options(**_header_options({name: ""}))
                handle.set_options(**_header_options({name: value}))
                self._added[name] = value


class Control:
    """The ADBC connection that runs statements and transactions.

    `discreet` keeps the login from GetSqlInfo, which ADBC calls as it connects. ADBC reads that
    call's endpoints by itself, and would take the login to whatever location they name.
    """

    def __init__(self, channels: Channels, *, discreet: bool) -> None:
        self.channels = channels
        self.connection: Any = None
        self.in_transaction = False
        self.open_commands: set[Command] = set()
        self._discreet = discreet
        self._database: Any = None
        self.headers = AdbcHeaders({}, {})
        try:
            self._connect()
        except BaseException:
            self.close()
            raise

    def begin(self) -> None:
        """Open a transaction, unless one is open or the server has none."""
        if not self.in_transaction:
            with suppress(NotSupportedError):
                self._call(self.connection.set_autocommit, False)
                self.in_transaction = True

    def end(self, *, commit: bool) -> None:
        """Commit or roll back the open transaction."""
        # ADBC forgets a transaction once it has tried to end it, so a refusal would be final.
        self.channels.renew_token()
        self.in_transaction = False
        try:
            self._finish(commit=commit)
        except Error:
            # ADBC would go on naming the transaction that has failed.
            with suppress(Error):
                self._connect()
            raise

    def close(self) -> None:
        """Close the statements and the connection, and roll back an open transaction."""
        self._disconnect()
        if self._database is not None:
            with suppress(RuntimeError):  # as in `_disconnect`
                self._database.close()

    def _call(self, method: Callable[..., object], *args: object, **keywords: object) -> None:
        def attempt(headers: dict[str, str]) -> None:
            self.headers.update(self.connection, headers)
            method(*args, **keywords)

        self.channels.with_headers(self.channels.home, attempt)

    def _finish(self, *, commit: bool) -> None:
        with self.channels.translating(self.channels.home):
            self.headers.update(self.connection, self.channels.headers())
            if not commit:
                self.connection.rollback()  # and ADBC begins another, which stays empty
            self.connection.set_autocommit(True)

    def _connect(self) -> None:
        options = self.channels.options
        # A new database each time, as ADBC would take a refusal of the old one's token to mean
        # that the server has no transactions.
        fixed = {} if self._discreet else self.channels.headers()
        settings = _header_options(fixed) | {
            _Option.WITH_COOKIE_MIDDLEWARE.value: "true",
            _Option.WITH_MAX_MSG_SIZE.value: str(2 * MAX_REQUEST_BYTES),
        }
        if self.channels.home.uses_tls:
            settings[_Option.TLS_ROOT_CERTS.value] = self.channels.certificates
            if identity := self.channels.identity:
                settings[_Option.MTLS_CERT_CHAIN.value] = identity[0]
                settings[_Option.MTLS_PRIVATE_KEY.value] = identity[1]
        with self.channels.translating(self.channels.home):
            database = flightsql.connect(self.channels.home.url, settings)
            connection = adbc.AdbcConnection(database)
        self.close()
        self._database, self.connection = database, connection
        self.headers = AdbcHeaders(fixed, {})
        for name, key, value in [
            ("catalog", adbc.ConnectionOptions.CURRENT_CATALOG, options.catalog),
            ("schema", adbc.ConnectionOptions.CURRENT_DB_SCHEMA, options.schema),
        ]:
            try:
                self._call(connection.set_options, **({key.value: value} if value else {}))
            except (NotSupportedError, ProgrammingError) as error:
                raise NotSupportedError(f"the server did not set the {name}: {error}") from None

    def _disconnect(self) -> None:
        for command in list(self.open_commands):
            command.close()
        if self.connection is None:
            return
        with suppress(adbc.Error, Error):
            self.connection.set_options(**_close_timeout(self.channels))
            if self.in_transaction:
                self.channels.renew_token()
                self._finish(commit=False)
        # A RuntimeError says that another thread has just begun a statement, which will fail.
        with suppress(adbc.Error, RuntimeError):
            self.connection.close()


class Command:
    """An ADBC statement. It stays open with its result, whose tickets may depend on it."""

    def __init__(self, control: Control, sql: str, cancel: CancelToken) -> None:
        if "\0" in sql:  # ADBC would silently drop the rest
            raise ProgrammingError("the statement holds a NUL character")
        self._control, self._channels, self._cancel = control, control.channels, cancel
        self._lock = threading.Lock()
        self._is_prepared = False
        self._expected: pa.Schema | None = None
        with self._channels.translating(self._channels.home):
            self._handle = adbc.AdbcStatement(control.connection)
            self._headers = control.headers.copy()  # as ADBC has just done
            control.open_commands.add(self)
            self._handle.set_sql_query(sql)

    def bindings(self, rows: Sequence[Row], *, together: bool) -> Iterator[None]:
        """Bind the rows, and yield each time that the statement is to run."""
        if not rows[0]:
            yield from (None for _ in rows)
            return
        self._prepare()
        groups = [rows] if together else [[row] for row in rows]
        # All first, so that a bad value fails before anything is written.
        for batch in [batch for group in groups for batch in to_batches(group, self._expected)]:
            self._call(self._handle.bind, batch)
            yield

    def update(self) -> int | None:
        """Run the statement as an update, and return the rows changed if the server says."""
        count: int = self._call(self._handle.execute_update)
        return None if count < 0 else count

    def query(self) -> Message:
        """Return the FlightInfo, which ADBC cuts into one for each endpoint."""
        pieces, schema, _ = self._call(self._handle.execute_partitions)
        if not pieces:
            data = pa.schema(schema).serialize().to_pybytes() if schema else b""
            return messages.FlightInfo(schema=data)
        info = messages.FlightInfo.FromString(pieces[0])
        for piece in pieces[1:]:
            info.endpoint.extend(messages.FlightInfo.FromString(piece).endpoint)
        return info

    def planned_schema(self) -> pa.Schema:
        """Return the columns that the server expects the statement to give."""
        self._prepare()
        return pa.schema(self._call(self._handle.execute_schema))

    def close(self) -> None:
        """Close the ADBC statement, unless it is closed already."""
        with self._lock:
            if self in self._control.open_commands:
                if self._is_prepared:  # then closing it is a call to the server
                    with suppress(adbc.Error, Error):
                        self._headers.update(self._handle, self._channels.headers())
                with suppress(adbc.Error):
                    self._handle.set_options(**_close_timeout(self._channels))
                    self._handle.close()
                # Only now, so that a connection that closes on another thread waits for this.
                self._control.open_commands.remove(self)

    def _prepare(self) -> None:
        if not self._is_prepared:
            self._call(self._handle.prepare)
            self._is_prepared = True
            with suppress(NotSupportedError):
                self._expected = pa.schema(self._call(self._handle.get_parameter_schema))

    def _call(self, method: Callable[..., T], *args: object) -> T:
        def attempt(headers: dict[str, str]) -> T:
            self._headers.update(self._handle, headers)
            timeout = self._channels.options.timeout
            try:
                return call_cancellably(
                    lambda: method(*args), self._cancel, timeout, self._handle.cancel
                )
            except adbc.Error as error:
                if ended_while_sending(error):  # most often, the server has refused the token
                    self._channels.check_login(headers)
                raise

        with self._lock:
            return self._channels.with_headers(self._channels.home, attempt)


def _header_options(headers: dict[str, str]) -> dict[str, str]:
    return {_Option.RPC_CALL_HEADER_PREFIX.value + name: value for name, value in headers.items()}


def _close_timeout(channels: Channels) -> dict[str, str]:
    """Return the ADBC option that keeps a close from waiting for ever on a lost server."""
    return {_Option.TIMEOUT_UPDATE.value: f"{channels.policy.stall:f}"}
