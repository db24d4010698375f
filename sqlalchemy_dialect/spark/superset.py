"""Superset's engine spec for `cloudfetch_spark://`."""

from __future__ import annotations

from datetime import datetime

from superset.errors import SupersetErrorType
from superset.sql.parse import SQLGLOT_DIALECTS

from ..superset.endpoint import EndpointSpec
from ..superset.grains import every_grain
from ..superset.grammars import CloudFetchSpark
from ..superset.messages import error_types

SQLGLOT_DIALECTS.setdefault("cloudfetch_spark", CloudFetchSpark)

# Superset draws an instant in UTC, and a plain cast would use the session's zone. The SQL tests
# the type, because Superset does not know that of a custom expression.
_IN_UTC = (
    "CASE WHEN TYPEOF({col}) = 'timestamp' THEN TIMESTAMP_NTZ '1970-01-01 00:00:00'"
    " + INTERVAL '1' SECOND * UNIX_SECONDS(CAST({col} AS TIMESTAMP))"
    " ELSE CAST({col} AS TIMESTAMP_NTZ) END"
)
_CLOCK_UNITS = ["day", "hour", "minute", "second"]


def _truncate(unit: str, time: str) -> str:
    """Truncate a TIMESTAMP_NTZ. DATE_TRUNC would move an hour that the session's zone skips."""
    day = f"CAST({time} AS DATE)"
    if unit not in _CLOCK_UNITS:
        return f"CAST(TRUNC({day}, '{unit}') AS TIMESTAMP_NTZ)"
    kept = [f"{part.upper()}({time})" for part in _CLOCK_UNITS[1 : _CLOCK_UNITS.index(unit) + 1]]
    return f"(CAST({day} AS TIMESTAMP_NTZ) + MAKE_DT_INTERVAL({', '.join(['0', *kept])}))"


class CloudFetchSparkEngineSpec(EndpointSpec):
    """Superset's engine spec for Databricks, or for an endpoint in front of Spark."""

    engine = "cloudfetch_spark"
    engine_name = "Cloud Fetch (Spark)"
    sqlalchemy_uri_placeholder = "cloudfetch_spark://token:SECRET@host:8815"

    current_catalog_sql = "SHOW CURRENT SCHEMA"  # a SELECT would wait for a free executor
    catalogs_sql = "SHOW CATALOGS"
    functions_sql = "SHOW FUNCTIONS"

    _time_grain_expressions = every_grain(_truncate, _IN_UTC)
    custom_errors = error_types(
        {
            r"\[PARSE_SYNTAX_ERROR": SupersetErrorType.SYNTAX_ERROR,
            r"\[UNRESOLVED_COLUMN": SupersetErrorType.COLUMN_DOES_NOT_EXIST_ERROR,
            r"\[SCHEMA_NOT_FOUND": SupersetErrorType.SCHEMA_DOES_NOT_EXIST_ERROR,
            r"\[TABLE_OR_VIEW_NOT_FOUND": SupersetErrorType.TABLE_DOES_NOT_EXIST_ERROR,
        }
    )

    @classmethod
    def timestamp_literal(cls, column_type: str, in_utc: datetime) -> str:
        # Spark reads text as the column's own type, and ignores the offset for a TIMESTAMP_NTZ.
        # `column_type` cannot tell the two apart, as a virtual dataset calls that one TIMESTAMP.
        return f"'{in_utc}+00:00'"

    @classmethod
    def epoch_to_dttm(cls) -> str:
        return "TIMESTAMP_SECONDS({col})"

    @classmethod
    def epoch_ms_to_dttm(cls) -> str:
        return "TIMESTAMP_MILLIS(CAST({col} AS BIGINT))"
