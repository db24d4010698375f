"""How the suite prepares a database."""

import re

from sqlalchemy import event
from sqlalchemy.testing import provision


@provision.post_configure_engine.for_db("cloudfetch_spark")
def prepare(url, engine, follower_ident):
    with engine.begin() as connection:
        connection.exec_driver_sql("CREATE SCHEMA IF NOT EXISTS test_schema")

    @event.listens_for(engine, "before_cursor_execute", retval=True)
    def truncate(connection, cursor, sql, parameters, context, many):
        """The suite empties its tables with DELETE, which a table of Parquet files lacks."""
        return re.sub(r"^DELETE FROM (\S+)$", r"TRUNCATE TABLE \1", sql), parameters
