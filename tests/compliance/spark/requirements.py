"""What Spark can do, for SQLAlchemy's suite. Each thing that it cannot do has its reason."""

from limits import declare
from sqlalchemy.testing.requirements import SuiteRequirements

# The suite leaves these off unless a dialect turns them on.
SUPPORTED = """
    aggregate_order_by array_type autocommit boolean_col_expressions column_collation_reflection
    comment_reflection comment_reflection_full_unicode create_or_replace_view create_table_as ctes
    ctes_on_dml ctes_with_values date_historic datetime_historic datetime_interval datetime_literals
    datetime_timezone datetime_timezone_historic default_schema_name_switch except_
    expression_server_defaults fetch_expression fetch_first fetch_no_order_by
    float_or_double_precision_behaves_generically implicit_default_schema infinity_floats intersect
    isolation_level json_type mod_operator_as_percent_sign nullsordering nvarchar_types
    order_by_label_with_expression precision_numerics_enotation_small
    precision_numerics_many_significant_digits precision_numerics_retains_significant_digits
    regexp_match regexp_replace schema_create_delete server_defaults skip_autocommit_rollback
    supports_bitwise_and supports_bitwise_not supports_bitwise_or supports_bitwise_shift
    supports_bitwise_xor table_ddl_if_exists table_value_constructor temporary_views
    timestamp_microseconds tuple_in uuid_data_type views window_functions window_range
    window_range_non_numeric window_range_numeric
"""

NO_KEYS = "a table of files has no keys or constraints"
NO_GENERATED_KEYS = "a table of files generates no keys"
NO_INDEXES = "Spark has no indexes"
NO_CHANGES = "a table of files has no UPDATE or DELETE"
NO_TRANSACTIONS = "Spark has no transactions"
PLAIN_NAMES = "a table's name has only ASCII letters, digits and underscores"
NO_JSON_INDEX = "the dialect keeps JSON as a STRING, and cannot index it"
NO_TEMPORARY_TABLES = "Spark has temporary views, but no temporary tables"

LIMITS = {
    NO_KEYS: """
        foreign_keys self_referential_foreign_keys on_update_cascade non_updating_cascade
        recursive_fk_cascade named_constraints implicitly_named_constraints deferrable_fks
        primary_key_constraint_reflection foreign_key_constraint_reflection reflects_pk_names
        unique_constraint_reflection duplicate_key_raises_integrity_error
        check_constraint_reflection inline_check_constraint_reflection
        constraint_comment_reflection cross_schema_fk_reflection
        repeated_column_foreign_keys repeated_remote_col_foreign_keys
        foreign_key_constraint_name_reflection
        foreign_key_constraint_option_reflection_ondelete
        foreign_key_constraint_option_reflection_onupdate
        fk_constraint_option_reflection_ondelete_noaction
        fk_constraint_option_reflection_ondelete_restrict
        fk_constraint_option_reflection_onupdate_restrict""",
    NO_GENERATED_KEYS: """
        autoincrement_insert autoincrement_without_sequence implements_get_lastrowid
        empty_inserts empty_inserts_executemany dbapi_lastrowid emulated_lastrowid
        emulated_lastrowid_even_with_sequences identity_columns identity_columns_standard""",
    NO_INDEXES: """
        index_reflection indexes_with_ascdesc reflect_indexes_with_ascdesc index_ddl_if_exists
        foreign_keys_reflect_as_index unique_constraints_reflect_as_index
        unique_index_reflect_as_unique_constraints index_reflects_included_columns
        reflect_indexes_with_ascdesc_as_expression indexes_check_column_order
        indexes_with_expressions reflect_indexes_with_expressions""",
    NO_CHANGES: "ctes_with_update_delete update_from delete_from",
    PLAIN_NAMES: "symbol_names_w_double_quote percent_schema_names unicode_ddl",
    "a table of files has no generated columns": """
        computed_columns computed_columns_stored computed_columns_virtual
        computed_columns_default_persisted computed_columns_reflect_persisted""",
    "a table of files needs a column": "reflect_tables_no_columns",
    NO_TEMPORARY_TABLES: """
        temporary_tables temp_table_reflection create_temp_table_as temp_table_names
        has_temp_table temp_table_comment_reflection""",
    "Spark makes materialized views only in a pipeline": """
        materialized_views materialized_views_reflect_pk""",
    NO_TRANSACTIONS: "savepoints two_phase_transactions",
    "Spark has no TIME WITH TIME ZONE": "time_timezone",
    "Spark has no DISTINCT ON": "supports_distinct_on",
    "Spark's LIMIT has no PERCENT and no WITH TIES": """
        fetch_percent fetch_ties fetch_offset_with_options""",
    NO_JSON_INDEX: "legacy_unconditional_json_extract",
    "JSON arrives as text": "json_deserializer_binary",
    "the dialect does not reflect a table's format or partitions": "reflect_table_options",
    "these tests use the synchronous dialect": "async_dialect",
}

# A pattern for tests, and the limit of the engine that they run into.
FAILING = {
    r"test_reflect_comments\[(?!plainname)|QuotedNameArgumentTest": PLAIN_NAMES,
    r"test_nullable_reflection|test_get_multi_columns\[": "a table of files does not keep NOT NULL",
    r"test_long_convention_name\[ix": NO_INDEXES,
    r"test_autocommit_(on|off|block\[.*false)|test_turn_autocommit_off": NO_TRANSACTIONS,
    r"test_dialect_autocommit_is_restored": NO_TRANSACTIONS,
    r"ServerSideCursorsTest.test_roundtrip": NO_GENERATED_KEYS,
    r"test_autoincrement_col|test_eval_none_flag_orm": NO_GENERATED_KEYS,
    r"JSONTest\.test_index_(cross_casts|distinct_per_statement)": NO_JSON_INDEX,
    r"test_get_temp_view_names": NO_TEMPORARY_TABLES,  # the suite's view is made with one
    r"test_window_range_dates": "Spark's RANGE over a DATE takes no INTERVAL DAY TO SECOND",
    r"test_ss_cursor_status\[for_update_string": "Spark has no FOR UPDATE",
}

# Patterns for tests that pass although the engine lacks something that they require.
PASSING = [
    r"test_not_existing_table\[(?!get_table_options)",
    r"test_check_constraint_no_constraint",
    r"InsertBehaviorTest\.test_autoclose_on_insert$",
    r"LastrowidTest\.test_(last_inserted_id|native_lastrowid)",  # a NULL key is reported as None
    r"TempTableElementsTest\.test_reflect_comments",  # its table is an ordinary one
]


class Requirements(SuiteRequirements):
    def get_isolation_levels(self, config):
        # The suite's URL has autocommit=true, which sets the default.
        return {"default": "AUTOCOMMIT", "supported": ["NONE", "AUTOCOMMIT"]}

    def get_order_by_collation(self, config):
        return "UTF8_LCASE"  # as Spark spells it, and so as it is reflected


declare(Requirements, SUPPORTED, LIMITS)
