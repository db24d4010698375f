"""What Spark can do, for SQLAlchemy's suite. Each thing that it cannot do has its reason."""

from sqlalchemy.testing import exclusions
from sqlalchemy.testing.requirements import SuiteRequirements

# The suite leaves these off unless a dialect turns them on.
SUPPORTED = """
    array_type boolean_col_expressions comment_reflection comment_reflection_full_unicode ctes
    date_historic datetime_historic datetime_interval datetime_literals datetime_timezone except_
    infinity_floats intersect mod_operator_as_percent_sign nullsordering
    order_by_label_with_expression precision_numerics_enotation_small
    precision_numerics_many_significant_digits precision_numerics_retains_significant_digits
    regexp_match regexp_replace schema_create_delete server_defaults supports_bitwise_and
    supports_bitwise_not supports_bitwise_or supports_bitwise_shift supports_bitwise_xor
    table_ddl_if_exists table_value_constructor timestamp_microseconds tuple_in views
    window_functions
"""
LIMITS = {
    "Spark has no keys or constraints": """
        foreign_keys self_referential_foreign_keys on_update_cascade
        recursive_fk_cascade named_constraints implicitly_named_constraints
        primary_key_constraint_reflection foreign_key_constraint_reflection
        unique_constraint_reflection duplicate_key_raises_integrity_error""",
    "Spark generates no keys": """
        autoincrement_insert autoincrement_without_sequence implements_get_lastrowid
        empty_inserts empty_inserts_executemany""",
    "Spark has no indexes": "index_reflection indexes_with_ascdesc reflect_indexes_with_ascdesc",
    "Spark has temporary views, but no temporary tables": "temporary_tables temp_table_reflection",
    "a table's name has only letters, digits and underscores": "symbol_names_w_double_quote",
}


class Requirements(SuiteRequirements):
    def get_order_by_collation(self, config):
        return "utf8_lcase"


def declare(names, rule):
    for name in names.split():
        setattr(Requirements, name, property(lambda self: rule()))


declare(SUPPORTED, exclusions.open)
for reason, names in LIMITS.items():
    declare(names, lambda reason=reason: exclusions.skip_if(lambda: True, reason))
