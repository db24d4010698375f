"""An expression with a parameter that is written both in `select` and in `group_by`."""

import pytest
import sqlalchemy as sa

from tests.dialect.grouping import QUERIES, SALES, N, counting, period


@pytest.mark.parametrize("name", QUERIES)
def test_equal_expressions_are_one_group(db, name):
    query, rows = QUERIES[name]
    assert db.execute(query).all() == rows


def test_a_cached_statement_does_not_join_other_values(db):
    db.execute(counting(period("month")).group_by(period("month"))).all()
    with pytest.raises(sa.exc.ProgrammingError, match="GROUP BY"):
        db.execute(counting(period("month")).group_by(period("year")))


def test_values_that_only_compare_equal_stay_apart(db):
    def typed(value):
        return sa.func.typeof(N + value)

    query = sa.select(typed(1), typed(1.0)).select_from(SALES).order_by(typed(1))
    assert db.execute(query).first() == ("INTEGER", "DOUBLE")
