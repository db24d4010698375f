"""The spec of an endpoint, whatever its engine: catalogs, schemas and uploads."""

from __future__ import annotations

from contextlib import closing
from typing import TYPE_CHECKING, Any, ClassVar

from sqlalchemy.exc import DBAPIError
from superset.exceptions import SupersetErrorException

import cloudfetch_dbapi

from . import outage
from .base import DriverSpec
from .upload import upload

if TYPE_CHECKING:
    import pandas
    from sqlalchemy.engine import URL, Inspector
    from superset.models.core import Database
    from superset.sql.parse import Table


class EndpointSpec(DriverSpec):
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
        outage.raise_if_held()
        # In place, because Superset drops the dictionary that this returns.
        given = {**uri.query, **connect_args}
        if catalog:
            if given.get("catalog", catalog) != catalog:
                connect_args["schema"] = None  # the default schema is another catalog's
            connect_args["catalog"] = catalog
        if schema:
            connect_args["schema"] = schema
        return uri, connect_args

    @classmethod
    def get_default_catalog(cls, database: Database) -> str | None:
        given = {**database.url_object.query, **database.connect_args}
        try:
            return given.get("catalog") or _names(database, cls.current_catalog_sql)[0]
        except (DBAPIError, cloudfetch_dbapi.Error) as error:
            outage.hold_or_raise(SupersetErrorException(cls.extract_errors(error)[0]))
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
            upload(engine, table.schema, table.table, df, to_sql_kwargs)


def _names(database: Database, sql: str) -> list[str]:
    with database.get_raw_connection() as connection, closing(connection.cursor()) as cursor:
        return [row[0] for row in cursor.execute(sql)]
