"""Alembic, through its own commands and through its operations."""

import io

import pytest
import sqlalchemy as sa
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.operations import Operations
from sqlalchemy import Column, Integer, MetaData, String, Table

from sqlalchemy_dialect import duckdb

ENV = """
from alembic import context

given = context.config.attributes
with given["engine"].connect() as connection:
    context.configure(connection, target_metadata=given["metadata"], compare_server_default=True)
    with context.begin_transaction():
        context.run_migrations()
"""


def shop(*extra):
    metadata = MetaData()
    Table(
        "customer",
        metadata,
        Column("id", Integer, primary_key=True),
        Column("email", String(80), comment="it's private"),
        Column("active", sa.Boolean, server_default=sa.true()),
        Column("joined", sa.DateTime(timezone=True), server_default=sa.func.now()),
        sa.UniqueConstraint("email", name="one_email"),
        comment="who buys",
    )
    Table(
        "sale",
        metadata,
        Column("id", sa.BigInteger, sa.Identity(), primary_key=True),
        Column("customer", sa.ForeignKey("customer.id", name="buyer", ondelete="RESTRICT")),
        Column("price", sa.Numeric(10, 2), sa.CheckConstraint("price > 0", name="positive")),
        Column("state", sa.Enum("new", "paid", name="state"), server_default="new", index=True),
        Column("wait", sa.Interval),
        Column("weight", sa.Float, server_default="1.5"),
        Column("doc", sa.JSON),
        Column("tags", sa.ARRAY(String)),
        Column("big", duckdb.HUGEINT),
        Column("bits", duckdb.NativeType("bit")),
        Column("id2", duckdb.UUID, unique=True),
        Column("parts", duckdb.STRUCT({"m": duckdb.MAP(String, duckdb.ARRAY(Integer, size=2))})),
        *extra,
    )
    return metadata


def differences(db, metadata):
    options = {"compare_server_default": True}
    found = compare_metadata(MigrationContext.configure(db, opts=options), metadata)
    return [change[0][0] if isinstance(change, list) else change[0] for change in found]


@pytest.fixture
def op(db):
    return Operations(MigrationContext.configure(db))


def test_generate_upgrade_check_and_downgrade(engine, tmp_path):
    config = Config(tmp_path / "alembic.ini", attributes={"engine": engine})
    config.set_main_option("script_location", str(tmp_path / "scripts"))
    command.init(config, str(tmp_path / "scripts"))
    (tmp_path / "scripts/env.py").write_text(ENV)
    for metadata in (shop(), shop(Column("note", String, comment="any"))):
        config.attributes["metadata"] = metadata
        command.revision(config, autogenerate=True)
        command.upgrade(config, "head")
        command.check(config)  # raises unless autogenerate finds nothing
    assert sa.inspect(engine).get_columns("sale")[-1]["comment"] == "any"
    command.downgrade(config, "base")
    assert sa.inspect(engine).get_table_names() == ["alembic_version"]
    assert sa.inspect(engine).get_sequence_names() == []


def test_a_reflected_table_needs_no_change(db):
    db.exec_driver_sql("CREATE TABLE t (x DOUBLE)")
    metadata = MetaData()
    metadata.reflect(db)
    assert differences(db, metadata) == []
    assert differences(db, Table("t", MetaData(), Column("x", sa.Float)).metadata) == []


@pytest.mark.parametrize(
    ("stored", "declared", "change"),
    [
        ("INT", [Column("x", sa.BigInteger)], "modify_type"),
        ("INT[]", [Column("x", Integer)], "modify_type"),
        ("TIMESTAMP", [Column("x", sa.DateTime(timezone=True))], "modify_type"),
        ("ENUM('a')", [Column("x", sa.Enum("a", "b"))], "modify_type"),
        ("INT DEFAULT 1", [Column("x", Integer, server_default=sa.text("2"))], "modify_default"),
        ("INT DEFAULT 1", [Column("x", Integer)], "modify_default"),
        ("INT", [Column("x", Integer), sa.UniqueConstraint("x", name="u")], "add_constraint"),
        ("INT UNIQUE", [Column("x", Integer)], "remove_constraint"),
    ],
)
def test_a_real_change_is_found(db, stored, declared, change):
    db.exec_driver_sql(f"CREATE TABLE t (x {stored})")
    assert differences(db, Table("t", MetaData(), *declared).metadata) == [change]


@pytest.mark.skipif(sa.__version__ < "2", reason="1.4 cannot reflect an index on an expression")
def test_indexes_are_compared_by_what_duckdb_keeps(db):
    def indexed(function):
        table = Table("t", MetaData(), Column("x", String))
        sa.Index("down", table.c.x.desc())
        sa.Index("folded", function(table.c.x))
        return table.metadata

    indexed(sa.func.lower).create_all(db)
    assert differences(db, indexed(sa.func.lower)) == []
    assert differences(db, indexed(sa.func.upper)) == ["remove_index", "add_index"]


def test_operations_in_a_schema(db, op):
    db.exec_driver_sql('CREATE SCHEMA "my-schema"')
    where = {"schema": "my-schema"}
    op.create_table("t", Column("id", Integer, primary_key=True), Column("a", Integer), **where)
    op.add_column("t", Column("b", String, nullable=False, server_default="x"), **where)
    op.alter_column("t", "a", type_=String, comment="it's", new_column_name="c", **where)
    op.alter_column("t", "b", nullable=True, server_default=None, **where)
    op.rename_table("t", "u", **where)
    op.create_index("i", "u", ["b"], **where)
    op.drop_index("i", "u", **where)
    table = Table("u", MetaData(), autoload_with=db, **where)
    assert table.c.c.comment == "it's"
    assert db.execute(table.insert().values(c="z").returning(table)).one() == (1, "z", None)


def test_indexes_survive_changes_to_their_table(db, op):
    db.exec_driver_sql("""
        CREATE TABLE t AS SELECT 'x' AS lower, 1 AS b, 2 AS c;
        CREATE UNIQUE INDEX kept ON t (lower(lower || 'lower'), b)""")
    op.alter_column("t", "lower", new_column_name="a b")
    op.alter_column("t", "c", type_=sa.BigInteger, nullable=False)
    op.add_column("t", Column("d", Integer, nullable=False, server_default="1"))
    op.drop_column("t", "c")
    op.rename_table("t", "u")
    assert db.exec_driver_sql("SELECT sql FROM duckdb_indexes()").scalars().all() == [
        """CREATE UNIQUE INDEX kept ON u((lower(("a b" || 'lower'))), b);"""
    ]


FINISHES = {
    "not null": lambda op: op.alter_column("t", "New", nullable=False),
    "index": lambda op: op.create_index("new", "t", ["a", "New"], unique=True),
    "expression": lambda op: op.create_index("new", "t", [sa.text('lower("New")')]),
    "both": lambda op: [FINISHES[name](op) for name in ("index", "not null")],
    "renamed": lambda op: [
        op.rename_table("t", "u"),
        op.alter_column("u", "New", nullable=False),
        op.rename_table("u", "t"),
    ],
}


@pytest.mark.parametrize("finish", FINISHES)
@pytest.mark.parametrize("index", ["", "CREATE INDEX old ON t (a)"])
def test_a_column_is_added_filled_and_then_constrained(engine, index, finish):
    with engine.begin() as db:
        db.exec_driver_sql("CREATE TABLE t (id INT PRIMARY KEY, a INT)")
        db.exec_driver_sql(f"INSERT INTO t VALUES (1, 1), (2, 2); {index}")
    with engine.begin() as db:
        op = Operations(MigrationContext.configure(db))
        op.add_column("t", Column("New", String(collation="nocase"), server_default="x"))
        op.execute("UPDATE T SET new = 'N' || id")
        FINISHES[finish](op)
    with engine.connect() as db:
        assert db.exec_driver_sql("FROM t WHERE new = 'n2'").all() == [(2, 2, "N2")]
        column = sa.inspect(db).get_columns("t")[-1]
        assert column["default"] == "'x'"
        assert column["nullable"] == (finish in ("index", "expression"))
        indexes = db.exec_driver_sql("SELECT index_name FROM duckdb_indexes()").scalars().all()
    assert ("old" in indexes) == bool(index)
    assert ("new" in indexes) == (finish not in ("not null", "renamed"))


def test_a_filled_column_becomes_unique_in_a_schema(db, op):
    db.exec_driver_sql('CREATE SCHEMA "a-b"; CREATE TABLE "a-b".t AS FROM range(2) r(id)')
    db.commit()
    op.add_column("t", Column("code", Integer), schema="a-b")
    op.get_bind().execute(sa.text('UPDATE "a-b".t SET code = id + :n'), {"n": 1})
    op.create_unique_constraint("one_code", "t", ["code"], schema="a-b")
    db.commit()
    with pytest.raises(sa.exc.IntegrityError):
        db.exec_driver_sql('INSERT INTO "a-b".t VALUES (5, 1)')


def test_a_fill_that_leaves_a_null_undoes_the_whole_migration(db, op):
    db.exec_driver_sql("CREATE TABLE t AS FROM range(2) r(id)")
    db.commit()
    op.add_column("t", Column("code", Integer))
    op.execute("UPDATE t SET code = 1 WHERE id = 0")
    with pytest.raises(sa.exc.IntegrityError):
        op.alter_column("t", "code", nullable=False)
    db.rollback()
    assert db.exec_driver_sql("FROM t").all() == [(0,), (1,)]


def test_a_table_that_a_key_refers_to_is_indexed_after_a_commit(db):
    db.exec_driver_sql("""
        CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1);
        CREATE TABLE child (t INT REFERENCES t (id))""")
    db.commit()
    context = MigrationContext.configure(db)
    op = Operations(context)
    with context.begin_transaction():
        op.add_column("t", Column("code", Integer))
        op.execute("UPDATE t SET code = 1")
        with context.autocommit_block():
            op.create_index("i", "t", ["code"])
    assert [index["name"] for index in sa.inspect(db).get_indexes("t")] == ["i"]


@pytest.mark.parametrize("new", [String(200), sa.Text, sa.Unicode(10)])
def test_a_type_that_duckdb_stores_alike_changes_under_any_key(db, op, new):
    db.exec_driver_sql("""
        CREATE TABLE t (a VARCHAR PRIMARY KEY, b VARCHAR UNIQUE, c VARCHAR CHECK (c > ''), d TEXT);
        CREATE INDEX i ON t (d); CREATE TABLE child (a VARCHAR REFERENCES t (a))""")
    db.commit()
    for column in "abcD":
        op.alter_column("t", column, type_=new, existing_type=String(50), comment="longer")
    db.commit()
    assert {column["comment"] for column in sa.inspect(db).get_columns("t")} == {"longer"}


def test_a_change_of_collation_is_made(db, op):
    db.exec_driver_sql("CREATE TABLE t AS SELECT 'A' AS a")
    for collation, count in [("nocase", 1), (None, 0)]:
        op.alter_column("t", "a", type_=String(collation=collation))
        assert db.exec_driver_sql("SELECT count(*) FROM t WHERE a = 'a'").scalar() == count


def test_a_failed_migration_leaves_the_table_as_it_was(engine):
    with engine.begin() as db:
        db.exec_driver_sql("CREATE TABLE t AS SELECT 'x' AS a, 1 AS b; CREATE INDEX i ON t (b)")
    with pytest.raises(sa.exc.DataError), engine.begin() as db:
        Operations(MigrationContext.configure(db)).alter_column("t", "a", type_=Integer)
    assert [index["name"] for index in sa.inspect(engine).get_indexes("t")] == ["i"]


def test_a_batch_changes_an_indexed_column(db, op):
    db.exec_driver_sql("CREATE TABLE t AS SELECT 1 AS a, 2 AS b; CREATE INDEX i ON t (b)")
    db.commit()
    with op.batch_alter_table("t", recreate="always") as batch:
        batch.drop_column("a")
        batch.alter_column("b", type_=String)
    db.commit()
    assert db.exec_driver_sql("FROM t").all() == [("2",)]
    assert [index["name"] for index in sa.inspect(db).get_indexes("t")] == ["i"]


def test_a_batch_drops_a_constraint_and_keys_go_on_counting(db, op):
    columns = Column("id", Integer, primary_key=True), Column("x", Integer, unique=True)
    table = op.create_table("t", *columns)
    db.execute(table.insert(), [{"x": 1}, {"x": 2}])
    with op.batch_alter_table("t", recreate="always") as batch:
        batch.drop_constraint("t_x_key")
    db.execute(table.insert(), {"x": 2})
    assert db.execute(table.select().order_by("id")).all() == [(1, 1), (2, 2), (3, 2)]


def test_an_offline_script_runs(db):
    script = io.StringIO()
    options = {"as_sql": True, "output_buffer": script}
    op = Operations(MigrationContext.configure(url="cloudfetch://", opts=options))
    table = op.create_table("t", Column("id", Integer, primary_key=True), Column("a", String))
    op.execute(table.insert().values(a=op.inline_literal("100% it's")))
    op.alter_column("t", "a", new_column_name="b")
    op.create_index("i", "t", ["b"])
    op.alter_column("t", "b", type_=String(200), existing_type=String(50))
    db.exec_driver_sql(script.getvalue())
    assert db.exec_driver_sql("SELECT id, b FROM t").all() == [(1, "100% it's")]
