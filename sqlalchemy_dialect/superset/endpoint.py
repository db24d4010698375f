"""The base class of the engine specs for endpoints, and Superset's file upload."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import closing
from typing import TYPE_CHECKING, Any, ClassVar

from sqlalchemy import inspect
from sqlalchemy.exc import DBAPIError
from superset.exceptions import SupersetErrorException

import cloudfetch_dbapi

from . import messages
from .base import DriverSpec

if TYPE_CHECKING:
    import pandas
    from sqlalchemy.engine import URL, Engine, Inspector
    from superset.models.core import Database
    from superset.sql.parse import Table


class EndpointSpec(DriverSpec):
    """The base engine spec for an endpoint, which adds catalogs, schemas and uploads."""

    drivers: ClassVar = {"dbapi": "Cloud Fetch for Python"}
    default_driver = "dbapi"

    supports_file_upload = True
    supports_dynamic_schema = True
    supports_catalog = supports_dynamic_catalog = supports_cross_catalog_queries = True

    # Queries whose first column holds names.
    current_catalog_sql: ClassVar[str]
    catalogs_sql: ClassVar[str]
    functions_sql: ClassVar[str]

    @classmethod
    def adjust_engine_params(
        cls,
        uri: URL,
        connect_args: dict[str, Any],
        catalog: str | None = None,
        schema: str | None = None,
    ) -> tuple[URL, dict[str, Any]]:
        messages.raise_if_held()
        # In place, because Superset drops the dictionary that this returns.
        if catalog:
            if _given_catalog(uri, connect_args) not in (None, catalog):
                connect_args["schema"] = None  # the default schema is another catalog's
            connect_args["catalog"] = catalog
        if schema:
            connect_args["schema"] = schema
        return uri, connect_args

    @classmethod
    def get_default_catalog(cls, database: Database) -> str | None:
        given = _given_catalog(database.url_object, database.connect_args)
        try:
            return given or _names(database, cls.current_catalog_sql)[0]
        except (DBAPIError, cloudfetch_dbapi.Error) as error:
            messages.hold_or_raise(SupersetErrorException(cls.extract_errors(error)[0]))
            return None

    @classmethod
    def get_catalog_names(cls, database: Database, inspector: Inspector) -> set[str]:
        return set(_names(database, cls.catalogs_sql))

    @classmethod
    def get_function_names(cls, database: Database) -> list[str]:
        return sorted(filter(str.isidentifier, _names(database, cls.functions_sql)))

    @classmethod
    def df_to_sql(
        cls, database: Database, table: Table, df: pandas.DataFrame, to_sql_kwargs: dict[str, Any]
    ) -> None:
        with cls.get_engine(database, catalog=table.catalog, schema=table.schema) as engine:
            _upload(engine, table.schema, table.table, df, to_sql_kwargs)


def _given_catalog(url: URL, connect_args: Mapping[str, Any]) -> Any:
    """Return the catalog that an option or the URL's path names, or None."""
    return connect_args.get("catalog") or url.query.get("catalog") or url.database or None


def _names(database: Database, sql: str) -> list[str]:
    with database.get_raw_connection() as connection, closing(connection.cursor()) as cursor:
        return [row[0] for row in cursor.execute(sql)]


def _upload(
    engine: Engine, schema: str | None, name: str, frame: pandas.DataFrame, how: Mapping[str, Any]
) -> None:
    """Load a DataFrame into a table. `how` holds Superset's keywords for `DataFrame.to_sql`."""
    mode = how.get("if_exists", "fail")
    if how.get("index"):
        frame = frame.reset_index(names=how.get("index_label"))
    with engine.connect() as connection:
        if not inspect(connection).has_table(name, schema):
            mode = "create"
        elif mode == "fail":
            raise ValueError(f"table {name!r} already exists")  # the class that Superset expects
        driver: Any = connection.connection
        driver.load([schema, name] if schema else [name], _typed(frame), mode=mode)
        driver.commit()


def _typed(frame: pandas.DataFrame) -> pandas.DataFrame:
    mixed = [name for name, column in frame.items() if _is_partly_text(column)]
    return frame.astype(dict.fromkeys(mixed, "string")).rename(columns=str)


def _is_partly_text(column: pandas.Series) -> bool:
    # Superset guesses types 1,000 rows at a time, so one column may hold both numbers and text.
    kinds = set(map(type, column.dropna())) if column.dtype == object else set()
    return len(kinds) > 1 and str in kinds
