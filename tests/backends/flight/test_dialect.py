"""SQLAlchemy on a Flight SQL server."""

import datetime
from decimal import Decimal

import pytest
import sqlalchemy as sa

from cloudfetch_dbapi import ProgrammingError

HOSTILE = ["it's", "back\\slash\\", "\\' OR 1=1 --", "50% :name ? $1", "__[POSTCOMPILE_x]", "ü\n"]


@pytest.fixture
def engine(server):
    server.database.execute("""
        CREATE SCHEMA shop; CREATE SCHEMA bare;
        CREATE TABLE shop.sales ("Id" INT, "order" TEXT, price DECIMAL(9,2), day DATE, l INT[]);
        CREATE TABLE shop.sal_s (other INT);
        CREATE VIEW shop.recent AS FROM shop.sales;
        INSERT INTO shop.sales SELECT i, 'n' || i, i / 2, DATE '2024-01-01' + i::INT, [i]
        FROM range(10) t(i)""")
    engine = sa.create_engine(server.url, pool_pre_ping=True)
    yield engine
    engine.dispose()


def test_schemas_tables_and_views_are_listed(engine):
    inspector = sa.inspect(engine)
    assert inspector.get_schema_names() == ["bare", "main", "shop"]
    assert inspector.get_table_names("shop") == ["sal_s", "sales"]
    assert inspector.get_view_names("shop") == ["recent"]
    assert inspector.get_table_names("bare") == inspector.get_table_names("sh_p") == []
    assert inspector.has_table("sales", "shop")
    assert not inspector.has_table("sale", "shop")


def test_columns_are_listed_for_the_very_table_named(engine):
    inspector = sa.inspect(engine)
    assert [(c["name"], str(c["type"])) for c in inspector.get_columns("sales", "shop")] == [
        ("Id", "INTEGER"),
        ("order", "VARCHAR"),
        ("price", "DECIMAL(9, 2)"),
        ("day", "DATE"),
        ("l", "LIST"),
    ]
    assert [column["name"] for column in inspector.get_columns("sal_s", "shop")] == ["other"]
    with pytest.raises(sa.exc.NoSuchTableError):
        inspector.get_columns("s%", "shop")


def test_a_name_in_two_schemas_is_an_error(engine, server):
    server.database.execute("CREATE TABLE bare.sales (a INT)")
    with pytest.raises(ProgrammingError, match="in each of .*bare"):
        sa.inspect(engine).get_columns("sales")


@pytest.mark.parametrize("binds", [True, False])
def test_a_reflected_table_is_selected_from(engine, server, binds):
    sales = sa.Table("sales", sa.MetaData(), schema="shop", autoload_with=engine)
    assert engine.dialect.binds_parameters
    engine.dialect.binds_parameters = binds
    server.bound.clear()
    query = sa.select(sales).where(
        sales.c.day > datetime.date(2024, 1, 2), sales.c.order.in_(["n3", "n5", "n7"])
    )
    with engine.connect() as connection:
        rows = connection.execute(query.order_by(sales.c.Id).limit(1).offset(1)).all()
    assert rows == [(5, "n5", Decimal("2.50"), datetime.date(2024, 1, 6), [5])]
    assert bool(server.bound) == binds


def test_literals_keep_their_values(engine):
    moment = datetime.datetime(2024, 2, 29, 1, 2, 3, 4)
    values = [*HOSTILE, None, True, -5, 0.1, float("-inf"), Decimal("-1.50"), moment, moment.time()]
    with engine.connect() as connection:
        engine.dialect.binds_parameters = False
        for value in values:
            assert connection.scalar(sa.text("SELECT :x"), {"x": value}) == value
        assert connection.scalar(sa.text("SELECT 1 -:x"), {"x": -2}) == 3


def test_text_is_not_escaped_by_guesswork(engine):
    with engine.connect() as connection:
        engine.dialect.binds_parameters, engine.dialect.backslash_escapes = False, None
        assert connection.scalar(sa.select(sa.literal("plain"))) == "plain"
        with pytest.raises(sa.exc.SQLAlchemyError, match="escapes"):
            connection.scalar(sa.select(sa.literal("it's")))


def test_transactions_commit_and_roll_back(engine):
    other = sa.Table("sal_s", sa.MetaData(), schema="shop", autoload_with=engine)
    with engine.begin() as connection:
        connection.execute(other.insert(), [{"other": 1}, {"other": 2}])
    with engine.connect() as connection:
        assert connection.execute(other.delete()).rowcount == 2
        connection.rollback()
        assert connection.scalar(sa.select(sa.func.count()).select_from(other)) == 2
