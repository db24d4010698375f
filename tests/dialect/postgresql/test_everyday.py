"""Grouping by an expression with a parameter, and the errors of `to_sql`."""

import pytest
import sqlalchemy as sa

from tests.dialect.grouping import QUERIES

pytestmark = [pytest.mark.servers, pytest.mark.parametrize("driver", ["embedded"])]


def test_equal_expressions_are_one_group(engine):
    with engine.connect() as db:
        for name, (query, rows) in QUERIES.items():
            assert db.execute(query).all() == rows, name


def test_to_sql_of_a_duplicate_key_reports_that(engine):
    pd = pytest.importorskip("pandas")
    with engine.begin() as db:
        db.exec_driver_sql("CREATE TABLE t (id int PRIMARY KEY)")
    with pytest.raises((pd.errors.DatabaseError, sa.exc.IntegrityError), match="duplicate key"):
        pd.DataFrame({"id": [1, 1]}).to_sql("t", engine, if_exists="append", index=False)
