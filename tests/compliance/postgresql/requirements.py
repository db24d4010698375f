"""What PostgreSQL can do, for SQLAlchemy's suite. Our dialect and psycopg's both run with this."""

from limits import declare, unexplained
from sqlalchemy.testing.requirements import SuiteRequirements

from sqlalchemy_dialect.common.versions import SQLALCHEMY

# The optional features that stay off, by reason. All the others are turned on.
LACKING = {
    "PostgreSQL has no last row id; keys come back by RETURNING": """
        dbapi_lastrowid emulated_lastrowid emulated_lastrowid_even_with_sequences""",
    "PostgreSQL's FETCH has no PERCENT": "fetch_percent",
    "PostgreSQL makes no index for a foreign key, and no constraint for an index": """
        foreign_keys_reflect_as_index unique_index_reflect_as_unique_constraints""",
    "PostgreSQL checks a foreign key when its target is updated": "non_updating_cascade",
    "PostgreSQL keeps an index's direction apart from its column": """
        reflect_indexes_with_ascdesc_as_expression""",
    "a foreign key's target cannot name a column twice": "repeated_remote_col_foreign_keys",
    "a materialized view has no primary key": "materialized_views_reflect_pk",
    "PostgreSQL has no NVARCHAR": "nvarchar_types",
    "no test of the suite asks for this; see on_asyncio.py": "async_dialect",
}
if SQLALCHEMY >= (2, 1):
    LACKING["PostgreSQL 18 does not store them by default"] = "computed_columns_default_persisted"
else:
    LACKING["SQLAlchemy stores every computed column"] = "computed_columns_virtual"
    LACKING["SQLAlchemy reflects no options before 2.1"] = "reflect_table_options"
if SQLALCHEMY < (2, 0):
    LACKING["SQLAlchemy 1.4 lacks these for PostgreSQL"] = "datetime_literals temp_table_names"
OFF = " ".join(LACKING.values()).split()


class Requirements(SuiteRequirements):
    def get_isolation_levels(self, config):
        levels = ["READ COMMITTED", "READ UNCOMMITTED", "REPEATABLE READ", "SERIALIZABLE"]
        return {"default": "READ COMMITTED", "supported": ["AUTOCOMMIT", *levels]}

    def get_order_by_collation(self, config):
        return "POSIX"


declare(Requirements, " ".join(set(unexplained(Requirements())) - set(OFF)), {})
