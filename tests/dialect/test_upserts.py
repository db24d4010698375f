"""ON CONFLICT, with the `insert` of SQLAlchemy's PostgreSQL and SQLite dialects."""

from datetime import date
from decimal import Decimal

import pytest
import sqlalchemy as sa
from sqlalchemy import Column, Integer, String, orm
from sqlalchemy.dialects import postgresql, sqlite

needs_2 = pytest.mark.skipif(sa.__version__ < "2", reason="SQLAlchemy 1.4 lacks it")


@pytest.fixture(params=[postgresql.insert, sqlite.insert], ids=["postgresql", "sqlite"])
def insert(request):
    return request.param


@pytest.fixture
def stock(db):
    db.exec_driver_sql("CREATE SCHEMA shop")
    table = sa.Table(
        "stock",
        sa.MetaData(),
        Column("id", Integer, primary_key=True),
        Column("Order", String, key="code"),
        Column("n", Integer),
        sa.UniqueConstraint("code", name="one_code"),
        schema="shop",
    )
    table.create(db)
    db.execute(table.insert(), [{"id": 1, "code": "a", "n": 1}, {"id": 2, "code": "b", "n": 2}])
    db.commit()
    return table


def counts(db, stock):
    return dict(db.execute(sa.select(stock.c.id, stock.c.n)).all())


def adding(statement, **how):
    total = statement.table.c.n + statement.excluded.n
    return statement.on_conflict_do_update(index_elements=["id"], set_={"n": total}, **how)


def test_a_row_is_updated_or_inserted(db, stock, insert):
    for key in (1, 3):
        assert db.execute(adding(insert(stock).values(id=key, n=10))).rowcount == 1
    assert counts(db, stock) == {1: 11, 2: 2, 3: 10}


def test_values_in_set_and_where_are_not_cached(db, stock, insert):
    for least, new in [(0, 7), (100, 8), (5, 9)]:
        statement = insert(stock).values(id=1)
        how = {"set_": {stock.c.n: new}, "where": stock.c.n > least}
        db.execute(statement.on_conflict_do_update(index_elements=[stock.c.id], **how))
        assert counts(db, stock)[1] == (7 if least == 100 else new)


@pytest.mark.parametrize("target", [None, ["id"]])
def test_do_nothing_skips_the_rows_that_conflict(db, stock, insert, target):
    statement = insert(stock).on_conflict_do_nothing(index_elements=target)
    db.execute(statement, [{"id": 1, "n": 5}, {"id": 3, "n": 6}, {"id": 3, "n": 7}])
    assert counts(db, stock) == {1: 1, 2: 2, 3: 6}


def test_a_list_of_rows_is_applied_in_order(db, stock, insert):
    db.execute(adding(insert(stock)), [{"id": key, "n": 10} for key in (1, 3, 1, 3)])
    assert counts(db, stock) == {1: 21, 2: 2, 3: 20}


@needs_2
def test_a_list_of_rows_with_returning_loses_no_row_with_a_repeated_key(db, stock, insert):
    statement = adding(insert(stock)).returning(stock.c.id, stock.c.n)
    result = db.execute(statement, [{"id": key, "n": 10} for key in (1, 3, 1, 3)])
    assert result.all() == [(1, 11), (3, 10), (1, 21), (3, 20)]


def test_returning_gives_the_rows_that_were_written(db, stock, insert):
    rows = [{"id": key, "n": 10} for key in (1, 2, 3)]
    statement = adding(insert(stock).values(rows), where=stock.c.n > 1)
    assert sorted(db.execute(statement.returning(stock.c.id, stock.c.n))) == [(2, 12), (3, 10)]


def test_rows_come_from_a_select(db, stock, insert):
    query = sa.select(stock.c.id + 1, stock.c.n)
    db.execute(adding(insert(stock).from_select(["id", "n"], query)))
    assert counts(db, stock) == {1: 1, 2: 3, 3: 2}


def test_every_column_is_set_from_excluded(db, stock, insert):
    statement = insert(stock).values(id=1, code="z", n=5)
    db.execute(statement.on_conflict_do_update(index_elements=["id"], set_=statement.excluded))
    assert db.execute(stock.select().where(stock.c.id == 1)).one() == (1, "z", 5)


def test_a_key_is_given_by_its_name_or_as_an_object(db, stock):
    for n, key in enumerate(["one_code", stock.primary_key]):
        statement = postgresql.insert(stock).values(id=1, code="a")
        db.execute(statement.on_conflict_do_update(constraint=key, set_={"n": n + 5}))
        assert counts(db, stock)[1] == n + 5


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ({"constraint": "nonesuch"}, "no key named 'nonesuch'.*index_elements"),
        ({"index_elements": ["id"], "index_where": sa.text("n > 0")}, "no partial indexes"),
    ],
)
def test_a_target_that_duckdb_cannot_have_is_refused(db, stock, how, message):
    with pytest.raises(sa.exc.CompileError, match=message):
        db.execute(postgresql.insert(stock).values(id=1).on_conflict_do_nothing(**how))


def test_set_binds_with_the_columns_type_and_reads_the_clock(db, insert):
    kinds = {"doc": sa.JSON, "price": sa.Numeric(4, 2), "day": sa.Date, "at": sa.DateTime}
    columns = [Column(name, kind) for name, kind in kinds.items()]
    table = sa.Table("t", sa.MetaData(), Column("id", Integer, primary_key=True), *columns)
    table.create(db)
    new = [{"a": [1]}, Decimal("1.10"), sa.func.current_date(), sa.func.current_timestamp()]
    how = {"index_elements": ["id"], "set_": dict(zip(kinds, new, strict=True))}
    for _ in range(2):
        db.execute(insert(table).values(id=1).on_conflict_do_update(**how))
    row = db.execute(table.select()).one()
    assert (row.doc, row.price) == ({"a": [1]}, Decimal("1.10"))
    assert row.at.date() == row.day > date(2020, 1, 1)


@needs_2
@pytest.mark.parametrize("as_list", [False, True])
def test_the_orm_gets_its_objects_back(db, stock, insert, as_list):
    class Item(orm.declarative_base()):
        __table__ = stock

    rows = [{"id": 1, "n": 10}, {"id": 3, "n": 30}]
    statement = adding(insert(Item) if as_list else insert(Item).values(rows)).returning(Item)
    with orm.Session(db) as session:
        first = session.get(Item, 1)
        fresh = {"populate_existing": True}
        items = session.scalars(statement, rows if as_list else None, execution_options=fresh)
        assert {item.id: item.n for item in items} == {1: 11, 3: 30}
        assert first.n == 11
