"""Flight SQL's metadata calls.

ADBC has them too, but it takes the login to any location that a reply names, and it rejects the
replies of some servers.
"""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import pyarrow as pa
from pyarrow import flight

from ..._util.cancel import CancelToken
from ...arrow.sql_types import with_sql_types
from ...errors import CONNECTION_LOST, NOT_AUTHORIZED, DatabaseError, ProgrammingError
from . import messages
from .blocking import call_cancellably
from .channels import Channels
from .messages import Message
from .result import FlightResult, read_schema

_SERVER_NAME, _TRANSACTIONS = 0, 8  # of the enum SqlInfo


class FlightMetadata:
    """The `Metadata` of a Flight SQL server.

    Making one asks the server about itself, which also proves the address and the login.
    """

    def __init__(self, channels: Channels) -> None:
        self._channels = channels
        self.names_strangers = False  # whether that reply lay at a location that gets no login
        facts = {}
        try:
            wanted = [_SERVER_NAME, _TRANSACTIONS]
            info = self._ask("CommandGetSqlInfo", channels.policy.timeout, info=wanted)
        except DatabaseError as error:
            if error.sqlstate in (CONNECTION_LOST, NOT_AUTHORIZED):
                raise
        else:
            uris = [place.uri for endpoint in info.endpoint for place in endpoint.location]
            self.names_strangers = not all(channels.trusts(channels.address(u)) for u in uris)
            with suppress(DatabaseError):
                facts = {row.get("info_name"): row.get("value") for row in self._read(info)}
        self.server_name: str | None = facts.get(_SERVER_NAME)
        self.has_transactions = bool(facts.get(_TRANSACTIONS))

    def schemas(self) -> list[str]:
        return sorted({row["db_schema_name"] for row in self._list("CommandGetDbSchemas")})

    def tables(self, schema: str | None = None) -> dict[str, str]:
        return {row["table_name"]: row["table_type"].upper() for row in self._tables(schema)}

    def columns(self, table: str, schema: str | None = None) -> pa.Schema | None:
        rows = self._tables(schema, table_name_filter_pattern=_pattern(table), include_schema=True)
        found = [row for row in rows if row["table_name"] == table]
        if len(found) > 1:
            places = ", ".join(f"{row['catalog_name']}.{row['db_schema_name']}" for row in found)
            raise ProgrammingError(f"there is a table {table!r} in each of {places}; name one")
        with self._channels.translating(self._channels.home):
            return with_sql_types(read_schema(found[0]["table_schema"])) if found else None

    def _tables(self, schema: str | None, **fields: object) -> list[dict[str, Any]]:
        schema = schema or self._channels.options.schema
        pattern = _pattern(schema) if schema else None
        rows = self._list("CommandGetTables", db_schema_filter_pattern=pattern, **fields)
        return [row for row in rows if schema in (None, "", row["db_schema_name"])]

    def _list(self, command: str, **fields: object) -> list[dict[str, Any]]:
        options = self._channels.options
        catalog = options.catalog or None
        rows = self._read(self._ask(command, options.timeout, catalog=catalog, **fields))
        return [row for row in rows if catalog in (None, row["catalog_name"])]

    def _ask(self, command: str, timeout: float | None, **fields: object) -> Message:
        descriptor = flight.FlightDescriptor.for_command(messages.command(command, **fields))

        def ask(client: flight.FlightClient, call: flight.FlightCallOptions) -> Message:
            info = call_cancellably(lambda: client.get_flight_info(descriptor, call), CancelToken())
            return messages.FlightInfo.FromString(info.serialize())

        return self._channels.call(self._channels.home, ask, timeout)

    def _read(self, info: Message) -> list[dict[str, Any]]:
        batches = FlightResult(info, self._channels).batches()
        return [row for batch in batches for row in batch.to_pylist()]


def _pattern(name: str) -> str:
    """Match the name and perhaps others, whether or not the server takes `\\` as an escape."""
    return name.replace("\\", "_")
