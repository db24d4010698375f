"""How the suite prepares a database."""

import re

from sqlalchemy import CheckConstraint, UniqueConstraint, event
from sqlalchemy.engine import Engine
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.testing import provision


@provision.post_configure_engine.for_db("cloudfetch_spark")
def prepare(url, engine, follower_ident):
    with engine.begin() as connection:
        connection.exec_driver_sql("CREATE SCHEMA IF NOT EXISTS test_schema")


@event.listens_for(Engine, "before_cursor_execute", retval=True)
def truncate(connection, cursor, sql, parameters, context, many):
    """The suite empties its tables with DELETE, which a table of Parquet files lacks."""
    return re.sub(r"^DELETE FROM (\S+)$", r"TRUNCATE TABLE \1", sql), parameters


@provision.set_default_schema_on_connection.for_db("cloudfetch_spark")
def use_schema(config, dbapi_connection, schema_name):
    with dbapi_connection.cursor() as cursor:
        cursor.execute(f"USE {schema_name}")


@compiles(CheckConstraint, "cloudfetch_spark")
@compiles(UniqueConstraint, "cloudfetch_spark")
def leave_out(constraint, compiler, **options):
    """The reflection tests' tables have these constraints, which a table of files refuses."""
    return "" if getattr(constraint, "is_column_level", False) else None
