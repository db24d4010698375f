"""The base class of the Superset engine specs."""

from __future__ import annotations

import re
from contextlib import suppress
from datetime import datetime, timezone
from typing import TYPE_CHECKING, Any

from sqlalchemy import types
from sqlalchemy.exc import DBAPIError
from superset.db_engine_specs.base import BaseEngineSpec
from superset.db_engine_specs.exceptions import SupersetDBAPIDataError
from superset.utils.core import GenericDataType, create_ssl_cert_file

from cloudfetch_dbapi import Error

from . import guard, messages, stopping, times, values

if TYPE_CHECKING:
    from sqlalchemy.engine import URL
    from superset.models.core import Database
    from superset.models.sql_lab import Query

    from cloudfetch_dbapi import Cursor

# Tried before Superset's own patterns, which look only at how a name starts.
_TEXT = types.String(), GenericDataType.STRING
_TYPES = {
    r".*\[\d*\]$|(ARRAY|LIST|MAP|STRUCT|TUPLE|UNION)\b": _TEXT,
    r"(JSON|VARIANT|UUID|ENUM|BIT|BLOB|BINARY|GEOMETRY)\b": _TEXT,
    r"INTERVAL|TIME(?!STAMP)": _TEXT,  # they have no grains
    r"U?(TINY|SMALL|BIG|HUGE)?INT|BIGNUM": (types.BigInteger(), GenericDataType.NUMERIC),
}


class DriverSpec(BaseEngineSpec):
    """The base engine spec for any server: connecting, types, rows, Stop and errors."""

    supports_file_upload = False
    try_remove_schema_from_table_name = False
    column_type_mappings = tuple(
        (re.compile(pattern, re.IGNORECASE | re.DOTALL), *kinds)
        for pattern, kinds in _TYPES.items()
    )
    custom_errors = messages.error_types({})

    @classmethod
    def validate_database_uri(cls, sqlalchemy_uri: URL) -> None:
        guard.check_url(sqlalchemy_uri)
        super().validate_database_uri(sqlalchemy_uri)

    @staticmethod
    def update_params_from_encrypted_extra(database: Database, params: dict[str, Any]) -> None:
        """Merge the secure extra into `connect_args`, and check them. No later hook adds more."""
        plain = dict(params.get("connect_args", {}))
        BaseEngineSpec.update_params_from_encrypted_extra(database, params)
        params["connect_args"] = options = dict(params.get("connect_args", {})) | plain
        guard.check_options(options)
        if database.server_cert:
            options["ca_file"] = create_ssl_cert_file(database.server_cert)

    @classmethod
    def fetch_data(cls, cursor: Cursor, limit: int | None = None) -> list[values.Row]:
        if not cursor.description:
            return []
        try:
            rows = super().fetch_data(cursor, limit)
        except SupersetDBAPIDataError:
            with suppress(Error):  # which shows that something else is wrong
                return values.with_lossless_values(times.fetch_with_times_as_text(cursor))
            raise
        return values.with_lossless_values(rows)

    @classmethod
    def get_cancel_query_id(cls, cursor: Cursor, query: Query) -> str:
        stopping.restore_early_stop(query)
        stopping.watch(cursor, query)
        return cursor.connection.session_id or ""  # None would tell Superset that Stop cannot work

    @classmethod
    def prepare_cancel_query(cls, query: Query) -> None:
        stopping.mark_stopped(query)

    @classmethod
    def cancel_query(cls, cursor: Cursor, query: Query, cancel_query_id: str) -> bool:
        stopping.cancel_session(cursor, cancel_query_id)
        return True

    @classmethod
    def convert_dttm(
        cls, target_type: str, dttm: datetime, db_extra: dict[str, Any] | None = None
    ) -> str | None:
        kind = cls.get_sqla_column_type(target_type)
        if isinstance(kind, types.Date):
            return f"DATE '{dttm.date()}'"
        if isinstance(kind, types.DateTime):
            in_utc = dttm.astimezone(timezone.utc).replace(tzinfo=None) if dttm.tzinfo else dttm
            return cls.timestamp_literal(target_type.upper(), in_utc)
        return None  # Superset then writes an epoch or a string, as the column needs

    @classmethod
    def timestamp_literal(cls, column_type: str, in_utc: datetime) -> str:
        """Return SQL for a time on a chart's axis, to be compared with a column of this type."""
        return f"TIMESTAMP '{in_utc}'"

    @classmethod
    def get_dbapi_exception_mapping(cls) -> dict[type[Exception], type[Exception]]:
        return messages.EXCEPTIONS

    @classmethod
    def parse_error_exception(cls, exception: Exception) -> Any:
        if isinstance(exception, DBAPIError) and exception.orig:
            return cls.get_dbapi_mapped_exception(exception.orig)
        return exception

    @classmethod
    def extract_error_message(cls, ex: Exception) -> str:
        return cls._extract_error_message(ex)

    @classmethod
    def _extract_error_message(cls, ex: Exception) -> str:
        return messages.plain_message(ex)
