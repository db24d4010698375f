"""Alembic's migrations and its comparison of a model with the database."""

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata, produce_migrations
from alembic.migration import MigrationContext
from alembic.operations import Operations
from sqlalchemy.dialects import postgresql as pg

pytestmark = pytest.mark.servers


def model(*more):
    metadata = sa.MetaData()
    sa.Table("shops", metadata, sa.Column("id", sa.Integer, primary_key=True), comment="it's")
    sa.Table(
        "sales",
        metadata,
        sa.Column("id", sa.BigInteger, sa.Identity(start=5), primary_key=True),
        sa.Column("shop", sa.ForeignKey("shops.id", ondelete="CASCADE"), nullable=False),
        sa.Column("code", sa.String(8), server_default="50%", unique=True),
        sa.Column("price", sa.Numeric(10, 2), server_default="0"),
        sa.Column("weight", sa.Float),
        sa.Column("state", sa.Enum("new", "paid", name="state"), server_default="new"),
        sa.Column("at", sa.DateTime(timezone=True), server_default=sa.func.now()),
        sa.Column("extra", pg.JSONB, server_default=sa.text("'{}'::jsonb")),
        sa.Column("tags", pg.ARRAY(sa.Text)),
        sa.Column("during", pg.TSTZRANGE),
        sa.Column("key", pg.UUID),
        sa.Column("scan", sa.LargeBinary),
        sa.Index("dear", "shop", postgresql_where=sa.text("price > 100")),
        *more,
    )
    return metadata


def context_of(db):
    options = {"compare_type": True, "compare_server_default": True}
    return MigrationContext.configure(db, opts=options)


def test_autogenerate_finds_only_real_changes_and_they_run(db):
    model().create_all(db)
    context = context_of(db)
    assert compare_metadata(context, model()) == []
    changed = model(sa.Column("note", sa.Text), sa.Index("by_note", "note"))
    assert [change[0] for change in compare_metadata(context, changed)] == [
        "add_column",
        "add_index",
    ]
    for operation in produce_migrations(context, changed).upgrade_ops.ops[0].ops:
        Operations(context).invoke(operation)
    assert compare_metadata(context, changed) == []


def test_a_failed_migration_leaves_nothing(engine):
    with engine.connect() as db, pytest.raises(sa.exc.ProgrammingError, match="nonesuch"):
        context = context_of(db)
        with context.begin_transaction():
            Operations(context).create_table("half", sa.Column("n", sa.Integer))
            Operations(context).drop_table("nonesuch")
    assert sa.inspect(engine).get_table_names() == []


def test_a_migration_may_step_out_of_its_transaction(engine):
    with engine.connect() as db:
        context = context_of(db)
        op = Operations(context)
        with context.begin_transaction():
            op.create_table("codes", sa.Column("n", sa.Text))
            with context.autocommit_block():
                op.create_index("by_n", "codes", ["n"], postgresql_concurrently=True)
            op.alter_column("codes", "n", type_=sa.Integer, postgresql_using="n::integer")
    inspector = sa.inspect(engine)
    assert [index["name"] for index in inspector.get_indexes("codes")] == ["by_n"]
    assert isinstance(inspector.get_columns("codes")[0]["type"], sa.Integer)
