"""SQLAlchemy's expressions that have parameters, on real Spark."""

import pytest
import sqlalchemy as sa

from tests.dialect.grouping import QUERIES

pytestmark = [pytest.mark.servers, pytest.mark.timeout(900)]


@pytest.fixture
def db(local):
    engine = sa.create_engine(local.url)
    with engine.connect() as connection:
        yield connection
    engine.dispose()


@pytest.mark.parametrize("name", ["month", "case"])
def test_equal_expressions_are_one_group(db, name):
    query, rows = QUERIES[name]
    assert db.execute(query).all() == rows


def test_try_cast_gives_null_for_what_it_cannot_convert(db):
    casts = [sa.try_cast(sa.literal(text), sa.Integer) for text in ("12", "twelve")]
    assert db.execute(sa.select(*casts)).one() == (12, None)
