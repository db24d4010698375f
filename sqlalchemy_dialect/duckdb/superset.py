"""Superset's engine spec for `cloudfetch://`."""

from __future__ import annotations

from datetime import datetime

from superset.errors import SupersetErrorType
from superset.sql.parse import SQLGLOT_DIALECTS

from ..superset.endpoint import EndpointSpec
from ..superset.grains import date_trunc, every_grain
from ..superset.grammars import CloudFetchDuckDB
from ..superset.messages import error_types

# SQL Lab parses and rewrites every statement, and the generic dialect would change its meaning.
SQLGLOT_DIALECTS.setdefault("cloudfetch", CloudFetchDuckDB)

_ZONED_TYPES = ("TIMESTAMP WITH TIME ZONE", "TIMESTAMPTZ", "TIMESTAMPTZ_NS")
# Superset draws an instant in UTC, and a plain cast would use the endpoint's zone. The SQL tests
# the type, because Superset does not know that of a custom expression.
_IN_UTC = (
    f"CASE WHEN TYPEOF({{col}}) IN {_ZONED_TYPES}"
    " THEN MAKE_TIMESTAMP(EPOCH_US(CAST({col} AS TIMESTAMPTZ))) ELSE CAST({col} AS TIMESTAMP) END"
)


class CloudFetchEngineSpec(EndpointSpec):
    """Superset's engine spec for an endpoint in front of DuckDB."""

    engine = "cloudfetch"
    engine_name = "Cloud Fetch (DuckDB)"
    sqlalchemy_uri_placeholder = "cloudfetch://token:SECRET@host:8815"

    current_catalog_sql = "SELECT current_catalog()"
    catalogs_sql = "SELECT database_name FROM duckdb_databases() WHERE NOT internal"
    functions_sql = "SELECT DISTINCT function_name FROM duckdb_functions()"

    _time_grain_expressions = every_grain(date_trunc, _IN_UTC)
    custom_errors = error_types(
        {
            r"Parser Error": SupersetErrorType.SYNTAX_ERROR,
            r"Referenced column|does not have a column": (
                SupersetErrorType.COLUMN_DOES_NOT_EXIST_ERROR
            ),
            r"Schema with name .* does not exist|schema .* does not exist|No catalog \+ schema": (
                SupersetErrorType.SCHEMA_DOES_NOT_EXIST_ERROR
            ),
            r"Table with name .* does not exist": SupersetErrorType.TABLE_DOES_NOT_EXIST_ERROR,
        }
    )

    @classmethod
    def timestamp_literal(cls, column_type: str, in_utc: datetime) -> str:
        if column_type in _ZONED_TYPES:
            return f"TIMESTAMPTZ '{in_utc}+00:00'"
        return super().timestamp_literal(column_type, in_utc)

    @classmethod
    def epoch_to_dttm(cls) -> str:
        return "MAKE_TIMESTAMP(CAST(CAST({col} AS DECIMAL(24, 6)) * 1000000 AS BIGINT))"

    @classmethod
    def epoch_ms_to_dttm(cls) -> str:
        return "MAKE_TIMESTAMP(CAST({col} AS BIGINT) * 1000)"
