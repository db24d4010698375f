"""Superset's engine spec for `cloudfetch_postgresql://`."""

from __future__ import annotations

import re
from datetime import datetime
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import flask  # type: ignore[import-not-found]  # only Superset's environment has it
from sqlalchemy import types
from superset import config
from superset.db_engine_specs.exceptions import SupersetDBAPIDataError
from superset.db_engine_specs.postgres import PostgresBaseEngineSpec, PostgresEngineSpec
from superset.errors import SupersetErrorType
from superset.sql.parse import SQLGLOT_DIALECTS
from superset.utils.core import GenericDataType

from cloudfetch_dbapi import Cursor
from cloudfetch_dbapi.convert.rows.forms import Finishers, finishing

from ..superset.endpoint import EndpointSpec
from ..superset.grains import date_trunc, every_grain
from ..superset.grammars import CloudFetchPostgreSQL
from ..superset.infinities import run_again_as_text
from ..superset.messages import error_types

_ENGINE = "cloudfetch_postgresql"
SQLGLOT_DIALECTS.setdefault(_ENGINE, CloudFetchPostgreSQL)

# What Superset forbids on PostgreSQL, such as `pg_read_file`, is listed by the engine's name.
_settings = flask.current_app.config if flask.has_app_context() else vars(config)
for _lists in (_settings["DISALLOWED_SQL_FUNCTIONS"], _settings["DISALLOWED_SQL_TABLES"]):
    _lists.setdefault(_ENGINE, _lists.get(PostgresEngineSpec.engine, set()))

# Superset draws an instant in UTC, and DATE_TRUNC would use the session's zone. A time with no zone
# and a date have their epoch as if they were in UTC, so this leaves them as they are.
_IN_UTC = "(TO_TIMESTAMP(FLOOR(EXTRACT(EPOCH FROM {col}))) AT TIME ZONE 'UTC')"

# Superset's own patterns look only at how a name starts, and take INT4RANGE for a number.
_NOT_TEXT = (
    "(SMALL|BIG)?INT|INTEGER|NUMERIC|DECIMAL|REAL|FLOAT|DOUBLE|BOOLEAN|DATE|DATETIME|TIMESTAMP"
)
_TEXT = re.compile(rf"(?!({_NOT_TEXT})\b[^\[]*$)", re.IGNORECASE)

# The latest SQL of each cursor, which `fetch_data` is not given.
_QUERIES: WeakKeyDictionary[Cursor[Any], str] = WeakKeyDictionary()


def _range_text(value: dict[str, Any]) -> str:
    bounds = ",".join("" if value[end] is None else str(value[end]) for end in ("lower", "upper"))
    text = "(["[value["lower_inc"]] + bounds + ")]"[value["upper_inc"]]
    return "empty" if value["isempty"] else text


# Superset shows these as text. Parsing JSON would round its numbers, a timedelta has no months,
# and a range object needs psycopg.
_FOR_DISPLAY: Finishers = {
    "json": str,
    "timedelta": lambda interval: interval,
    "range": _range_text,
    "multirange": lambda ranges: "{" + ",".join(ranges) + "}",
}


class CloudFetchPostgreSQLEngineSpec(EndpointSpec, PostgresBaseEngineSpec):
    """Superset's engine spec for an endpoint in front of PostgreSQL."""

    engine = _ENGINE
    engine_name = "Cloud Fetch (PostgreSQL)"
    sqlalchemy_uri_placeholder = "cloudfetch_postgresql://token:SECRET@host:8815"
    supports_cross_catalog_queries = False

    current_catalog_sql = catalogs_sql = "SELECT pg_catalog.current_database()"
    functions_sql = (
        "SELECT DISTINCT proname FROM pg_catalog.pg_proc"
        " WHERE pg_catalog.pg_function_is_visible(oid)"
    )

    # `PostgresEngineSpec` is not a base, as its connection form and its options are psycopg2's.
    max_column_name_length = PostgresEngineSpec.max_column_name_length
    get_table_names = PostgresEngineSpec.get_table_names
    get_default_schema_for_query = PostgresEngineSpec.get_default_schema_for_query
    get_allow_cost_estimate = PostgresEngineSpec.get_allow_cost_estimate
    estimate_statement_cost = PostgresEngineSpec.estimate_statement_cost
    query_cost_formatter = PostgresEngineSpec.query_cost_formatter

    column_type_mappings = (
        (_TEXT, types.String(), GenericDataType.STRING),
        *PostgresEngineSpec.column_type_mappings,
    )
    _time_grain_expressions = every_grain(date_trunc, _IN_UTC, "EXTRACT({unit} FROM {time})")
    custom_errors = error_types(
        {
            r"^syntax error at": SupersetErrorType.SYNTAX_ERROR,
            r"^column .* does not exist": SupersetErrorType.COLUMN_DOES_NOT_EXIST_ERROR,
            r"^schema .* does not exist|^the database has no schema": (
                SupersetErrorType.SCHEMA_DOES_NOT_EXIST_ERROR
            ),
            r"^(relation|table) .* does not exist": SupersetErrorType.TABLE_DOES_NOT_EXIST_ERROR,
        }
    )

    @classmethod
    def execute(cls, cursor: Cursor[Any], query: str, *args: Any, **options: Any) -> None:
        _QUERIES[cursor] = query
        with finishing(_FOR_DISPLAY):
            try:
                super().execute(cursor, query, *args, **options)
            except SupersetDBAPIDataError as error:
                run_again_as_text(cursor, query, error, lambda: None)

    @classmethod
    def fetch_data(cls, cursor: Cursor[Any], limit: int | None = None) -> Any:
        fetch = partial(super().fetch_data, cursor, limit)
        with finishing(_FOR_DISPLAY):  # it may build the rows anew
            try:
                return fetch()
            except SupersetDBAPIDataError as error:
                if cursor not in _QUERIES:
                    raise
                return run_again_as_text(cursor, _QUERIES[cursor], error, fetch)

    @classmethod
    def timestamp_literal(cls, column_type: str, in_utc: datetime) -> str:
        # PostgreSQL reads text as the column's own type, and ignores the offset if that has none.
        return f"'{in_utc}+00:00'"

    @classmethod
    def epoch_ms_to_dttm(cls) -> str:
        return "(TIMESTAMP 'epoch' + {col} * INTERVAL '1 millisecond')"
