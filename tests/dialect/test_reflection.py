"""What is particular to DuckDB's catalog. The compliance suite covers the rest."""

import pytest
import sqlalchemy as sa
from sqlalchemy import Column, Integer, MetaData, Table, exc, inspect, select

from sqlalchemy_dialect.common.versions import SQLALCHEMY

pytestmark = pytest.mark.filterwarnings("error::sqlalchemy.exc.SAWarning")

SHOP = """
    CREATE SEQUENCE numbers START 100;
    CREATE TABLE customer (id INT PRIMARY KEY, email TEXT COLLATE nocase.noaccent UNIQUE);
    CREATE TABLE sale (
        id INT PRIMARY KEY DEFAULT nextval('numbers'),
        customer INT NOT NULL REFERENCES customer (id),
        note TEXT DEFAULT 'it''s',
        n INT CHECK (n > 0),
        twice BIGINT GENERATED ALWAYS AS (n * 2)
    );
    CREATE UNIQUE INDEX by_note ON sale (note, n);
    CREATE VIEW notes AS SELECT note FROM sale;
    COMMENT ON TABLE sale IS 'sales';
    COMMENT ON COLUMN sale.n IS 'how many';
"""


def test_a_table_is_reflected_whole(db):
    db.exec_driver_sql(SHOP)
    inspector = inspect(db)
    sale = Table("sale", MetaData(), autoload_with=db)
    customer = sale.metadata.tables["customer"]
    assert (sale.comment, sale.c.n.comment) == ("sales", "how many")
    assert (sale.c.id.autoincrement, customer.c.id.autoincrement) == (True, False)
    assert sale.c.customer.references(customer.c.id)
    assert not sale.c.customer.nullable
    assert sale.c.note.server_default.arg.text == "'it''s'"
    assert sale.c.twice.computed.sqltext.text == "(n * 2)"
    assert customer.c.email.type.collation == "nocase.noaccent"
    assert [(i.name, i.unique, i.columns.keys()) for i in sale.indexes] == [
        ("by_note", True, ["note", "n"])
    ]
    assert [c["sqltext"] for c in inspector.get_check_constraints("sale")] == ["(n > 0)"]
    assert [c["column_names"] for c in inspector.get_unique_constraints("customer")] == [["email"]]
    assert inspector.get_view_definition("notes") == "CREATE VIEW notes AS SELECT note FROM sale;"


def test_reflected_tables_can_be_made_again(db):
    db.exec_driver_sql(SHOP)
    definitions = """
        SELECT concat(table_name, column_name, data_type, is_nullable, column_default, comment)
        FROM duckdb_columns() WHERE NOT internal
        UNION ALL SELECT table_name || constraint_text FROM duckdb_constraints()
        UNION ALL SELECT sql FROM duckdb_indexes()"""
    before = set(db.exec_driver_sql(definitions).scalars())
    metadata = MetaData()
    metadata.reflect(db)
    metadata.drop_all(db)
    metadata.create_all(db)
    assert set(db.exec_driver_sql(definitions).scalars()) == before
    assert inspect(db).get_columns("customer")[1]["type"].collation == "nocase.noaccent"


def test_a_copy_of_a_table_counts_by_itself(db):
    Table("t", MetaData(), Column("id", Integer, primary_key=True)).create(db)
    original = Table("t", MetaData(), autoload_with=db)
    copy = original.to_metadata(MetaData(), name="copy")
    copy.create(db)
    original.drop(db)
    assert db.execute(copy.insert()).inserted_primary_key == (1,)


def test_a_second_look_costs_no_request(statements, db):
    db.exec_driver_sql("CREATE TABLE t (x INT)")
    statements.clear()
    inspector = inspect(db)
    first, second = (inspector.get_columns("t") for _ in range(2))
    assert [column["name"] for column in first + second] == ["x", "x"]
    assert len(statements) == 1


@pytest.mark.skipif(SQLALCHEMY < (2, 0), reason="new in SQLAlchemy 2")
def test_many_tables_take_a_few_requests(statements, db):
    db.exec_driver_sql(";".join(f"CREATE TABLE t{i} (x INT PRIMARY KEY)" for i in range(40)))
    statements.clear()
    metadata = MetaData()
    metadata.reflect(db)
    assert len(metadata.tables) == 40
    assert len(statements) <= 5


def test_a_catalog_is_quoted_wherever_it_is_used(engine):
    with engine.begin() as db:
        db.exec_driver_sql("""ATTACH ':memory:' AS "my-catalog"; CREATE SCHEMA "my-catalog".s""")
    for schema in ("my-catalog.s", "my-catalog"):
        metadata = MetaData(schema=schema)
        parent = Table("p", metadata, Column("id", Integer, primary_key=True), comment="c")
        Table("c", metadata, Column("p", sa.ForeignKey(parent.c.id), index=True))
        metadata.create_all(engine)
        child = Table("c", MetaData(), schema=schema, autoload_with=engine)
        parent = child.metadata.tables[f"{schema}.p"]
        with engine.begin() as db:
            db.execute(child.insert(), {"p": db.execute(parent.insert()).inserted_primary_key[0]})
            assert db.execute(select(child.join(parent))).all() == [(1, 1)]
        assert inspect(engine).get_table_names(schema) == ["c", "p"]
        assert inspect(engine).get_table_names() == []
        metadata.drop_all(engine)
    inspector = inspect(engine)
    assert inspector.get_catalog_names() == ["memory", "my-catalog"]
    assert inspector.get_schema_names() == ["main"]
    assert inspector.get_schema_names("my-catalog") == ["my-catalog.main", "my-catalog.s"]


def test_the_url_chooses_the_catalog_and_the_schema():
    url = "cloudfetch:///:memory:chosen"
    first, second = sa.create_engine(url), sa.create_engine(f"{url}?catalog=my-catalog&schema=s")
    with first.connect().execution_options(isolation_level="AUTOCOMMIT") as db:
        db.exec_driver_sql("""ATTACH ':memory:' AS "my-catalog"; CREATE SCHEMA "my-catalog".s""")
        db.exec_driver_sql('CREATE TABLE "my-catalog".s.here (x INT); CREATE TABLE there (x INT)')
    inspector = inspect(second)
    assert inspector.default_schema_name == "s"
    assert inspector.get_schema_names() == ["main", "s"]
    assert inspector.get_table_names() == ["here"]
    first.dispose()
    second.dispose()


def test_a_temporary_table_hides_a_lasting_one(db):
    db.exec_driver_sql("CREATE TABLE t (lasting INT); CREATE TEMP TABLE t (passing INT)")
    inspector = inspect(db)
    assert inspector.get_table_names() == inspector.get_temp_table_names() == ["t"]
    assert [column["name"] for column in inspector.get_columns("t")] == ["passing"]
    assert [column["name"] for column in inspector.get_columns("t", "main")] == ["lasting"]


def test_names_match_as_duckdb_matches_them(db):
    db.exec_driver_sql('CREATE SCHEMA s; CREATE TABLE s."Éa_" (x INT)')
    found = [inspect(db).has_table(name, "S") for name in ("ÉA_", "éa_", "Éab", "%")]
    assert found == [True, False, False, False]
    with pytest.raises(exc.NoSuchTableError, match="s.absent"):
        inspect(db).get_indexes("absent", "s")


def test_a_schema_of_three_parts_is_refused(db):
    with pytest.raises(exc.ArgumentError, match="'catalog.schema'"):
        inspect(db).get_table_names("a.b.c")
