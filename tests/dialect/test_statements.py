"""What the compilers write, checked by running it."""

from datetime import date

import pytest
import sqlalchemy as sa
from sqlalchemy import Column, Integer, MetaData, String, Table, func, literal, select, text
from sqlalchemy.dialects import postgresql
from sqlalchemy.schema import CreateTable

from sqlalchemy_dialect.common.versions import SQLALCHEMY
from sqlalchemy_dialect.duckdb.syntax import RESERVED_WORDS

pytestmark = pytest.mark.filterwarnings("error::sqlalchemy.exc.SAWarning")
needs_2 = pytest.mark.skipif(SQLALCHEMY < (2, 0), reason="new in SQLAlchemy 2")


def people(name="people", *extra, **options):
    columns = Column("id", Integer, primary_key=True), Column("name", String)
    return Table(name, MetaData(), *columns, *extra, **options)


def add(db, table, **options):
    return db.execute(table.insert().execution_options(**options)).inserted_primary_key[0]


@pytest.fixture
def table(db):
    table = people()
    table.create(db)
    db.execute(table.insert(), [{"name": name} for name in ("Ann", "Al", "Bo")])
    return table


def test_a_percent_sign_is_text(db):
    assert db.execute(text("SELECT '%Y%m%d', :w"), {"w": "cat"}).one() == ("%Y%m%d", "cat")


def test_markers_in_strings_are_text(db):
    assert db.execute(text("SELECT '? $1', :w"), {"w": "$2"}).one() == ("? $1", "$2")


def test_reserved_words_are_duckdbs(db):
    sql = "SELECT keyword_name FROM duckdb_keywords() WHERE keyword_category <> 'unreserved'"
    assert set(db.scalars(text(sql))) == RESERVED_WORDS


@pytest.mark.parametrize("name", ["select", "a b", 'a"b', "a'b", "a.b", "a\\", "É?$1", "a;--", "1"])
@pytest.mark.parametrize("implicit_returning", [True, False])
def test_any_name_stays_a_name(db, name, implicit_returning):
    schema = sa.sql.quoted_name(name, True)
    db.execute(sa.schema.CreateSchema(schema))
    key = Column(name, Integer, primary_key=True, index=True, comment=name)
    table = Table(name, MetaData(), key, schema=schema, implicit_returning=implicit_returning)
    table.create(db)
    assert [add(db, table), add(db, table)] == [1, 2]
    assert db.scalars(select(key).where(key > 1)).all() == [2]
    (listed,) = set(sa.inspect(db).get_schema_names()) - {"main"}
    reflected = Table(name, MetaData(), schema=listed, autoload_with=db)
    assert reflected.c[name].comment == name
    assert [index.columns.keys() for index in reflected.indexes] == [[name]]
    assert add(db, reflected) == 3
    table.drop(db)


def test_keys_count_up_after_a_rename_and_go_with_the_table(db, table):
    db.execute(text("ALTER TABLE people RENAME TO old"))
    table.create(db)
    assert [add(db, table), add(db, people("old"))] == [1, 4]
    Table("old", MetaData()).drop(db)
    table.drop(db)
    assert sa.inspect(db).get_sequence_names() == []


@pytest.mark.skipif(SQLALCHEMY >= (2, 0), reason="gone in SQLAlchemy 2")
@pytest.mark.filterwarnings("ignore::sqlalchemy.exc.SADeprecationWarning")
def test_execution_with_no_connection():
    engine, table = sa.create_engine("cloudfetch://"), people(implicit_returning=False)
    table.create(engine)
    assert add(engine, table) == 1
    engine.execute(sa.schema.DropTable(table))
    assert sa.inspect(engine).get_sequence_names() == []
    engine.dispose()


def test_create_if_not_exists_can_be_repeated(db):
    table = people()
    for expected in (1, 2):
        db.execute(CreateTable(table, if_not_exists=True))
        assert add(db, table) == expected
    assert len(sa.inspect(db).get_sequence_names()) == 1


def test_a_temporary_table_leaves_no_sequence(engine, db):
    table = people(prefixes=["TEMPORARY"])
    table.create(db)
    assert add(db, table) == 1
    db.commit()
    assert sa.inspect(engine).get_sequence_names() == []


@pytest.mark.parametrize("counter", [sa.Identity(start=10, increment=5), sa.Sequence("s", 10, 5)])
def test_identity_and_sequence_keep_their_options(db, counter):
    table = Table("t", MetaData(), Column("id", Integer, counter, primary_key=True))
    table.create(db)
    assert [add(db, table), add(db, table)] == [10, 15]


def test_a_translated_schema_has_its_own_sequences(db):
    table = people("t", Column("n", Integer, sa.Sequence("s")))
    for schema in ("one", "o'two"):
        db.execute(sa.schema.CreateSchema(schema))
        tenant = db.execution_options(schema_translate_map={None: schema})
        table.metadata.create_all(tenant)
        assert tenant.execute(table.insert().returning(table.c.id, table.c.n)).one() == (1, 1)
        table.metadata.drop_all(tenant)
        assert sa.inspect(db).get_sequence_names(schema) == []


def test_returning(db, table):
    renamed = table.update().where(table.c.id == 1).values(name="Eve").returning(table)
    assert db.execute(renamed).all() == [(1, "Eve")]
    assert db.scalars(table.delete().where(table.c.id > 2).returning(table.c.name)).all() == ["Bo"]


def test_many_rows_take_one_call(db, table, statements):
    statements.clear()
    with db.engine.begin() as other:
        people("more").create(other)
        result = other.execute(people("more").insert(), [{"name": str(i)} for i in range(1000)])
    assert (result.rowcount, len(statements)) == (1000, 2)


@needs_2
def test_many_rows_return_their_keys_in_order(engine, statements):
    table, names = people(), [str(i) for i in range(2500)]
    with engine.begin() as db:
        table.create(db)
        insert = table.insert().returning(table, sort_by_parameter_order=True)
        rows = db.execute(insert, [{"name": name} for name in names]).all()
    assert rows == list(enumerate(names, 1))
    assert len(statements) == 1 + 3


def test_statements_are_cached(db, table):
    results = [db.execute(select(table.c.name).where(table.c.id == n).limit(n)) for n in (1, 2)]
    assert [result.scalar() for result in results] == ["Ann", "Al"]
    assert results[1].context.cache_hit == db.dialect.CACHE_HIT


@needs_2
def test_group_by_an_expression_with_a_parameter(db, table):
    initial = func.left(table.c.name, 1)
    query = select(initial, func.count()).group_by(initial).order_by(initial)
    assert db.execute(query).all() == [("A", 2), ("B", 1)]


def test_group_by_the_name_of_a_label(db, table):
    query = select(func.left(table.c.name, 1).label("initial")).group_by(text("initial"))
    assert sorted(db.scalars(query)) == ["A", "B"]


def test_update_and_delete_with_a_second_table(db, table):
    other = table.alias()
    db.execute(table.update().where(table.c.id == other.c.id + 2).values(name=other.c.name))
    db.execute(table.delete().where(table.c.id == other.c.id - 2))
    assert db.execute(select(table).order_by("id")).all() == [(2, "Al"), (3, "Ann")]


def test_insert_or_replace(db, table):
    db.execute(table.insert().prefix_with("OR REPLACE"), {"id": 1, "name": "Eve"})
    assert db.scalar(select(table.c.name).where(table.c.id == 1)) == "Eve"


def test_clauses(db, table):
    ids = select(table.c.id).order_by(table.c.id)
    assert db.scalars(ids.offset(2)).all() == [3]
    assert db.scalars(ids.with_for_update()).all() == [1, 2, 3]
    later = table.c.id > text("1")
    first = ids.ext(postgresql.distinct_on(later)) if SQLALCHEMY >= (2, 1) else ids.distinct(later)
    assert db.scalars(first).all() == [1, 2]
    for percent, count in ((0, 0), (100, 3)):
        sample = table.tablesample(func.bernoulli(percent), seed=literal(1))
        assert db.scalar(select(func.count()).select_from(sample)) == count


@pytest.mark.parametrize("literal_binds", [False, True])
@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        (lambda: -literal(-1), 1),
        (lambda: literal("a%B").ilike("A/%b", escape="/"), True),
        (lambda: literal("a").not_ilike("A"), False),
        (lambda: literal("abc").regexp_match("B", flags="i"), True),
        (lambda: ~literal("abc").regexp_match("b"), False),
        (lambda: literal("aa").regexp_replace("a", "b", flags="g"), "bb"),
        (lambda: sa.extract("year", literal(date(2024, 1, 1))), 2024),
        (lambda: sa.cast("1", String(collation="nocase")), "1"),
        pytest.param(lambda: literal(2**62 + 1) // 1, 2**62 + 1, marks=needs_2),
        pytest.param(lambda: literal(7.5) // 2, 3, marks=needs_2),
        pytest.param(lambda: literal("aB").icontains("b"), True, marks=needs_2),
    ],
)
def test_operators(db, expression, expected, literal_binds):
    query = select(expression())
    if literal_binds:
        sql = query.compile(db, compile_kwargs={"literal_binds": True})
        assert db.exec_driver_sql(str(sql)).scalar() == expected
    else:
        assert db.scalar(query) == expected


@pytest.mark.skipif(not hasattr(sa, "try_cast"), reason="it came with SQLAlchemy 2.0.14")
def test_try_cast_gives_null_for_what_it_cannot_convert(db):
    casts = [sa.try_cast(sa.literal(text), sa.Integer) for text in ("12", "twelve")]
    assert db.execute(sa.select(*casts)).one() == (12, None)
