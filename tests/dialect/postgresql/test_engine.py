"""Statements, transactions and pools on PostgreSQL."""

from urllib.parse import quote

import pytest
import sqlalchemy as sa
from sqlalchemy import orm
from sqlalchemy.dialects import postgresql as pg

import cloudfetch_dbapi
from cloudfetch_dbapi import rows
from sqlalchemy_dialect.common.versions import SQLALCHEMY
from tests.support import postgresql as servers

pytestmark = pytest.mark.servers

Base = orm.declarative_base()
MODES = sa.text(
    "SELECT current_setting('transaction_isolation'), current_setting('transaction_read_only'),"
    " current_setting('transaction_deferrable')"
)
DEFAULT = ("read committed", "off", "off")
STRICT = ("serializable", "on", "on")
STRICTLY = {
    "isolation_level": "SERIALIZABLE",
    "postgresql_readonly": True,
    "postgresql_deferrable": True,
}


class Shop(Base):
    __tablename__ = "shops"
    id = sa.Column(sa.Integer, primary_key=True)
    name = sa.Column(sa.Text, unique=True)
    tags = sa.Column(sa.Text().with_variant(pg.JSONB, "postgresql"))
    sales = orm.relationship("Sale", cascade="all, delete-orphan")


class Sale(Base):
    __tablename__ = "sales"
    id = sa.Column(sa.BigInteger, sa.Identity(), primary_key=True)
    shop_id = sa.Column(sa.ForeignKey("shops.id"))
    __table_args__ = (sa.Index("sold", shop_id, postgresql_where=shop_id > 0),)


shops = Shop.__table__


@pytest.fixture
def engine(create_engine):
    engine = create_engine()
    Base.metadata.create_all(engine)
    return engine


def names(engine):
    with engine.connect() as db:
        return db.scalars(sa.select(shops.c.name).order_by(shops.c.name)).all()


def embedded(source, **options):
    url = f"cloudfetch_postgresql://?source={quote(source, safe='')}"
    return sa.create_engine(url, future=True, **options)


def test_what_is_written_for_postgresql_applies(engine):
    assert engine.dialect.name == "postgresql"
    inspector = sa.inspect(engine)
    assert isinstance(inspector.get_columns("shops")[2]["type"], pg.JSONB)
    (index,) = inspector.get_indexes("sales")
    assert index["dialect_options"]["postgresql_where"] == "(shop_id > 0)"


def test_the_orm_writes_locks_and_deletes(engine):
    with orm.Session(engine) as session:
        session.add_all(Shop(name=f"s{n}", tags=[n], sales=[Sale(), Sale()]) for n in range(3))
        session.commit()
        first, second, _ = session.scalars(sa.select(Shop).order_by(Shop.id).with_for_update())
        assert (second.name, second.tags, len(second.sales)) == ("s1", [1], 2)
        session.delete(first)
        second.name = "renamed"
        session.commit()
        assert session.scalar(sa.select(sa.func.count(Sale.id))) == 4
    assert names(engine) == ["renamed", "s2"]


def test_an_upsert_returns_its_row(db):
    insert = pg.insert(shops).values(name="a", tags=[1])
    upsert = insert.on_conflict_do_update(
        index_elements=["name"], set_={"tags": shops.c.tags.op("||")(insert.excluded.tags)}
    ).returning(shops.c.id, shops.c.tags)
    assert [db.execute(upsert).one() for _ in range(2)] == [(1, [1]), (1, [1, 1])]
    assert db.execute(insert.on_conflict_do_nothing()).inserted_primary_key is None


@pytest.mark.skipif(SQLALCHEMY < (2, 0), reason="SQLAlchemy 1.4 has no insertmanyvalues")
def test_many_inserted_rows_are_returned_in_order(db):
    rows = [{"name": f"s{n}", "tags": {"n": n}} for n in range(2500)]
    insert = shops.insert().returning(shops.c.name, shops.c.tags, sort_by_parameter_order=True)
    assert db.execute(insert, rows).mappings().all() == rows


@pytest.mark.skipif(SQLALCHEMY < (2, 0), reason="SQLAlchemy 1.4 sends each use as another value")
def test_an_expression_with_a_parameter_can_be_grouped_by(db):
    db.execute(shops.insert(), [{"name": "ab"}, {"name": "ac"}])
    initial = sa.func.left(shops.c.name, 1)
    assert db.execute(sa.select(initial, sa.func.count()).group_by(initial)).all() == [("a", 2)]


def test_text_and_null_have_a_type_where_any_would_do(db):
    query = sa.select(
        sa.func.concat("a", 1, sa.func.lower("B")),
        sa.func.jsonb_build_object("key", "value"),
        sa.func.count("*"),
        sa.literal(None, sa.Text).is_(None),
    )
    assert db.execute(query).one() == ("a1b", {"key": "value"}, 1, True)


def test_a_savepoint_undoes_a_failure(engine):
    with engine.begin() as db:
        db.execute(shops.insert(), {"name": "a"})
        with pytest.raises(sa.exc.IntegrityError) as caught, db.begin_nested():
            db.execute(shops.insert(), [{"name": "b"}, {"name": "a"}])
        assert caught.value.orig.sqlstate == "23505"
        db.execute(shops.insert(), {"name": "c"})
    assert names(engine) == ["a", "c"]


def test_a_streamed_result_goes_on_after_another_statement(db):
    query = sa.text("SELECT generate_series(1, 200000)").execution_options(stream_results=True)
    numbers = db.execute(query).scalars()
    assert numbers.fetchmany(2) == [1, 2]
    db.execute(shops.insert(), {"name": "a"})
    assert numbers.all() == list(range(3, 200_001))


def test_modes_hold_in_every_transaction_until_the_pool_takes_the_connection(engine):
    with engine.connect().execution_options(**STRICTLY) as db:
        for end in (db.commit, db.rollback, lambda: db.exec_driver_sql("COMMIT")):
            assert db.execute(MODES).one() == STRICT
            end()
        with pytest.raises(sa.exc.DBAPIError, match="read-only"), db.begin_nested():
            db.execute(shops.insert(), [{"name": "a"}, {"name": "b"}])
        assert db.execute(MODES).one() == STRICT
    with engine.connect() as db:
        assert db.execute(MODES).one() == DEFAULT


def test_the_engines_level_is_restored_and_reaches_a_raw_connection(create_engine):
    engine = create_engine(isolation_level="REPEATABLE READ", pool_pre_ping=True)
    with engine.connect().execution_options(isolation_level="AUTOCOMMIT") as db:
        db.exec_driver_sql("VACUUM pg_class")  # which no transaction may be around
    with engine.connect() as db:
        assert db.get_isolation_level() == "REPEATABLE READ"
        db.connection.rollback()
        assert db.connection.cursor().execute(MODES.text).fetchone()[0] == "repeatable read"


def test_the_level_survives_a_commit_that_fails(engine):
    serial = engine.execution_options(isolation_level="SERIALIZABLE")
    with serial.connect() as first, serial.connect() as second:
        for db, name in ((first, "a"), (second, "b")):
            db.execute(shops.select()).all()
            db.execute(shops.insert(), {"name": name})
        first.commit()
        with pytest.raises(sa.exc.OperationalError, match="could not serialize"):
            second.commit()
        second.rollback()
        assert second.execute(MODES).one()[0] == "serializable"


def test_asking_for_the_level_leaves_no_transaction_open(engine):
    with engine.connect() as db:
        assert db.get_isolation_level() == "READ COMMITTED"
        assert db.execution_options(**STRICTLY).execute(MODES).one() == STRICT


@pytest.mark.parametrize("level", ["READ COMMITTED", "SERIALIZABLE"])
def test_two_phase_commit(engine, level):
    engine = engine.execution_options(isolation_level=level)
    for name, end in (("kept", "commit"), ("undone", "rollback"), ("recovered", None)):
        with engine.connect() as db:
            transaction = db.begin_twophase(name)
            db.execute(shops.insert(), {"name": name})
            transaction.prepare()
            getattr(transaction, end)() if end else db.invalidate()
    assert names(engine) == ["kept"]
    with engine.connect() as db:
        assert db.recover_twophase() == ["recovered"]
        db.commit_prepared("recovered", recover=True)
    assert names(engine) == ["kept", "recovered"]


def test_modes_do_not_reach_other_clients_of_pgbouncer(postgresql, database):
    with servers.pgbouncer(postgresql, database, pool_size=1) as source:
        engine = embedded(source)
        with engine.connect() as plain, engine.connect().execution_options(**STRICTLY) as strict:
            for db, modes in [(strict, STRICT), (plain, DEFAULT)] * 2:
                assert db.execute(MODES).one() == modes
                db.commit()
        engine.dispose()


def test_the_pool_recovers_after_postgresql_restarts():
    with servers.postgresql() as server, servers.serve(server.url()) as served:
        pinging = [embedded(server.url(), pool_pre_ping=True)]
        pinging.append(sa.create_engine(served.url, future=True, pool_pre_ping=True))
        plain = sa.create_engine(served.url, future=True)

        def ask(engine):
            with engine.connect() as db:
                return db.scalar(sa.text("SELECT 1"))

        assert [ask(engine) for engine in (*pinging, plain)] == [1, 1, 1]
        server.stop()
        server.start()
        with pytest.raises(sa.exc.OperationalError) as caught:
            ask(plain)
        assert caught.value.connection_invalidated
        for engine in (*pinging, plain):
            assert ask(engine) == 1
            engine.dispose()


def test_a_creator_may_make_the_connections(served):
    engine = sa.create_engine(
        "cloudfetch_postgresql://",
        creator=lambda: cloudfetch_dbapi.connect(served.url, row_factory=rows.dict_row),
        isolation_level="SERIALIZABLE",
        future=True,
    )
    with engine.connect() as db:
        assert db.scalar(sa.text("SHOW transaction_isolation")) == "serializable"
    engine.dispose()


def test_the_path_must_name_the_database_that_is_served(served, database):
    engine = sa.create_engine(f"{served.url}/{database}", poolclass=sa.pool.NullPool, future=True)
    with engine.connect() as db:
        assert db.scalar(sa.text("SELECT current_database()")) == database
    with pytest.raises(sa.exc.DBAPIError, match="another"):
        sa.create_engine(f"{served.url}/another").connect()
