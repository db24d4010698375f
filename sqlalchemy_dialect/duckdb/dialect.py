"""The dialect class for DuckDB, which declares its features and names its compilers."""

from __future__ import annotations

import re
from importlib.util import find_spec
from typing import Any, NoReturn

from sqlalchemy import exc, types
from sqlalchemy.sql import compiler

import cloudfetch_dbapi

from ..base import CloudFetchDialect
from ..common.versions import SQLALCHEMY
from . import syntax
from .compiler import DuckDBCompiler, DuckDBIdentifierPreparer
from .ddl import DuckDBDDLCompiler
from .execution import DuckDBExecutionContext
from .nested import ARRAY
from .reflection import DuckDBInspector, DuckDBReflection
from .type_names import DuckDBTypeCompiler
from .types import COLSPECS


class DuckDBDialect(DuckDBReflection, CloudFetchDialect):
    """The SQLAlchemy dialect for DuckDB, embedded or behind an endpoint: `cloudfetch://`."""

    name = "cloudfetch"

    statement_compiler = DuckDBCompiler
    ddl_compiler = DuckDBDDLCompiler
    type_compiler: Any = DuckDBTypeCompiler
    preparer = DuckDBIdentifierPreparer
    execution_ctx_cls = DuckDBExecutionContext
    inspector = DuckDBInspector
    colspecs = COLSPECS | {types.ARRAY: ARRAY}

    supports_statement_cache = True
    supports_comments = True
    supports_native_enum = True
    supports_native_uuid = True
    div_is_floordiv = False

    supports_sequences = True
    sequences_optional = True
    preexecute_autoincrement_sequences = True

    supports_default_values = True
    supports_default_metavalue = True
    supports_empty_insert = False
    supports_multivalues_insert = True

    if SQLALCHEMY >= (2, 0):
        insert_returning = update_returning = delete_returning = True
        update_returning_multifrom = delete_returning_multifrom = False
        # Only with RETURNING: the driver's `executemany` is faster than a long VALUES list.
        use_insertmanyvalues = True
        insertmanyvalues_implicit_sentinel = compiler.InsertmanyvaluesSentinelOpts.ANY_AUTOINCREMENT
        # With `?`, DuckDB cannot tell that `GROUP BY f(x, ?)` is the `f(x, ?)` that is selected.
        default_paramstyle = "numeric_dollar"
    else:
        implicit_returning = full_returning = True

    def __init__(self, paramstyle: Any = None, **options: Any) -> None:
        super().__init__(paramstyle=paramstyle or self.default_paramstyle, **options)
        if find_spec("alembic"):  # it refuses a dialect that has not registered with it
            from . import migrations  # noqa: F401

    def schema_parts(self, schema: str) -> list[str]:
        return syntax.schema_parts(schema)

    def _get_server_version_info(self, connection: Any) -> tuple[int, ...]:
        version = connection.exec_driver_sql("SELECT version()").scalar()
        return tuple(int(number) for number in re.findall(r"\d+", version)[:3])

    def _get_default_schema_name(self, connection: Any) -> str:
        return syntax.schema_name(connection.exec_driver_sql("SELECT current_schema()").scalar())

    def do_savepoint(self, connection: Any, name: str) -> NoReturn:
        error = cloudfetch_dbapi.NotSupportedError("DuckDB has no savepoints", sqlstate="0A000")
        raise exc.NotSupportedError(None, None, error)
