"""The dialect class for Spark SQL, which declares its features and names its compilers."""

from __future__ import annotations

from typing import Any, NoReturn

from sqlalchemy import Table, exc

import cloudfetch_dbapi
from cloudfetch_dbapi.sql import SPARK

from ..base import CloudFetchDialect
from . import syntax
from .compiler import SparkCompiler, SparkDDLCompiler, SparkIdentifierPreparer
from .reflection import SparkInspector, SparkReflection
from .type_names import SparkTypeCompiler
from .types import COLSPECS


class SparkDialect(SparkReflection, CloudFetchDialect):
    """The SQLAlchemy dialect for Spark and Databricks: `cloudfetch_spark://`."""

    name = "cloudfetch_spark"

    statement_compiler = SparkCompiler
    ddl_compiler = SparkDDLCompiler
    type_compiler: Any = SparkTypeCompiler
    preparer: Any = SparkIdentifierPreparer
    inspector = SparkInspector
    colspecs = COLSPECS
    construct_arguments: Any = ((Table, {"using": None, "partitioned_by": ()}),)

    # Each statement takes effect at once. AUTOCOMMIT says that the program knows it; otherwise a
    # rollback after a write raises.
    transaction_level = "NONE"

    supports_statement_cache = True
    supports_alter = False  # so no foreign key is ever added afterwards
    supports_comments = inline_comments = True
    supports_multivalues_insert = True
    supports_empty_insert = False
    supports_default_metavalue = True
    supports_sane_rowcount = supports_sane_multi_rowcount = False
    div_is_floordiv = False
    max_identifier_length = 255
    ping_sql = "SHOW CURRENT SCHEMA"  # a SELECT is a job, and would wait for a free executor

    def schema_parts(self, schema: str) -> list[str]:
        return syntax.schema_parts(schema)

    def _get_default_schema_name(self, connection: Any) -> str:
        return SPARK.unquote(connection.exec_driver_sql(self.ping_sql).one()[1])

    def do_execute(self, cursor: Any, statement: str, parameters: Any, context: Any = None) -> None:
        if statement:  # an index compiles to nothing
            cursor.execute(statement, parameters)

    def do_savepoint(self, connection: Any, name: str) -> NoReturn:
        error = cloudfetch_dbapi.NotSupportedError("Spark has no transactions", sqlstate="0A000")
        raise exc.NotSupportedError(None, None, error)
