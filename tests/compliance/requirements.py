"""What DuckDB can do, for SQLAlchemy's suite. Each thing that it cannot do has its reason."""

from limits import declare
from sqlalchemy.testing.requirements import SuiteRequirements

from sqlalchemy_dialect.common.versions import SQLALCHEMY

# The suite leaves these off unless a dialect turns them on.
SUPPORTED = """
    aggregate_order_by array_type autocommit boolean_col_expressions check_constraint_reflection
    column_collation_reflection comment_reflection comment_reflection_full_unicode computed_columns
    computed_columns_reflect_persisted computed_columns_virtual create_or_replace_view
    create_table_as create_temp_table_as ctes ctes_on_dml ctes_with_update_delete ctes_with_values
    date_historic datetime_historic datetime_interval datetime_literals datetime_timezone
    datetime_timezone_historic default_schema_name_switch delete_from except_
    expression_server_defaults fetch_expression fetch_first fetch_no_order_by
    float_or_double_precision_behaves_generically has_temp_table implicit_default_schema
    index_ddl_if_exists indexes_check_column_order indexes_with_expressions infinity_floats
    inline_check_constraint_reflection intersect isolation_level json_type
    legacy_unconditional_json_extract mod_operator_as_percent_sign nullsordering nvarchar_types
    order_by_label_with_expression percent_schema_names precision_numerics_enotation_large
    precision_numerics_enotation_small precision_numerics_many_significant_digits
    precision_numerics_retains_significant_digits reflect_indexes_with_expressions regexp_match
    regexp_replace schema_create_delete server_defaults skip_autocommit_rollback standalone_binds
    supports_bitwise_and supports_bitwise_not supports_bitwise_or supports_bitwise_shift
    supports_bitwise_xor supports_distinct_on table_ddl_if_exists table_value_constructor
    temp_table_comment_reflection temp_table_names temporary_views time_timezone
    timestamp_microseconds tuple_in unicode_ddl update_from uuid_data_type views window_functions
    window_range window_range_non_numeric window_range_numeric
"""

NAMES = "DuckDB replaces a constraint's name with one of its own"
REPEATED = "a DuckDB foreign key cannot name a column twice"

LIMITS = {
    NAMES: "named_constraints reflects_pk_names foreign_key_constraint_name_reflection",
    "DuckDB has no comments on constraints": "constraint_comment_reflection",
    "DuckDB has no savepoints": "savepoints",
    "DuckDB has no two-phase commit": "two_phase_transactions",
    "DuckDB has no last row id; keys come back by RETURNING": """
        dbapi_lastrowid emulated_lastrowid emulated_lastrowid_even_with_sequences""",
    "DuckDB has no identity columns; Identity is a sequence and a default": """
        identity_columns identity_columns_standard""",
    "DuckDB's generated columns are never stored": """
        computed_columns_stored computed_columns_default_persisted""",
    "DuckDB has no materialized views": "materialized_views materialized_views_reflect_pk",
    "DuckDB's FETCH has no PERCENT and no WITH TIES": """
        fetch_percent fetch_ties fetch_offset_with_options""",
    "a DuckDB foreign key cannot leave its schema": "cross_schema_fk_reflection",
    REPEATED: "repeated_column_foreign_keys repeated_remote_col_foreign_keys",
    "a DuckDB foreign key keeps no action and cannot be deferred": """
        deferrable_fks on_update_cascade
        foreign_key_constraint_option_reflection_ondelete
        foreign_key_constraint_option_reflection_onupdate
        fk_constraint_option_reflection_ondelete_noaction
        fk_constraint_option_reflection_ondelete_restrict
        fk_constraint_option_reflection_onupdate_restrict""",
    "a DuckDB index keeps no direction and has no INCLUDE": """
        index_reflects_included_columns reflect_indexes_with_ascdesc_as_expression""",
    "a DuckDB table needs a column": "reflect_tables_no_columns",
    "DuckDB makes no index that can be reflected for a key or a constraint, nor the reverse": """
        foreign_keys_reflect_as_index unique_constraints_reflect_as_index
        unique_index_reflect_as_unique_constraints""",
    "DuckDB checks a foreign key when its target is updated": "non_updating_cascade",
    "JSON arrives as text": "json_deserializer_binary",
    "no test of the suite asks for this; see on_asyncio.py": "async_dialect",
    "a DuckDB table has no options": "reflect_table_options",
}

# A pattern for tests, and the limit of the engine that they run into.
FAILING = {
    r"RepeatedColumnForeignKeyTest|test_fk_repeated_source_cols": REPEATED,
    r"test_long_convention_name\[(ck|pk|uq)": NAMES,
    r"test_get_unique_constraints(_quoted_name|\[(True|False))": NAMES,
    r"test_check_constraint_(mixed|parenthesized|(inline|standalone)\[.*-[Mm]y)": NAMES,
    r"test_string_length_reflection|test_varchar_reflection|test_reflect_table_temp_table": (
        "DuckDB does not keep the length of a string type"
    ),
    r"test_truediv_divisor\[numeric_many_decimals": "DuckDB's / gives a DOUBLE, for decimals too",
    r"test_(index|path)_typed_(access|comparison)\[_decimal1": (
        "DuckDB's JSON functions read a number with a fraction as a DOUBLE"
    ),
    r"test_ss_cursor_status\[for_update_string": "DuckDB has no FOR UPDATE",
    r"test_dialect_user_setting_is_restored": "DuckDB has one isolation level; this needs two",
}
if SQLALCHEMY < (2, 0):  # later versions have tests of these that need no names
    FAILING[r"test_get_check_constraints\[(True|False)|test_get_temp_table_unique"] = NAMES

# Patterns for tests that pass although the engine lacks something that they require.
PASSING = [r"test_get_foreign_key_options\[.*NO ACTION", r"IdentityColumnTest\.test_select_"]


class Requirements(SuiteRequirements):
    def get_isolation_levels(self, config):
        return {"default": "SNAPSHOT", "supported": ["SNAPSHOT", "AUTOCOMMIT"]}

    def get_order_by_collation(self, config):
        return "nocase"


declare(Requirements, SUPPORTED, LIMITS)
