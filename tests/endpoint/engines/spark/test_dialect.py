"""The `cloudfetch_spark://` dialect on real Spark, beyond what the compliance suite covers."""

import enum
import logging
import subprocess
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal

import pandas as pd
import pytest
import sqlalchemy as sa
from sqlalchemy import orm

from sqlalchemy_dialect.frames import bulk_load
from sqlalchemy_dialect.spark import ARRAY, MAP, STRUCT, TINYINT, syntax
from tests.support.databricks import standard_only
from tests.support.tools import environment

pytestmark = [pytest.mark.servers, pytest.mark.timeout(900)]

AWKWARD = "it's \\ \\' \" ${x} ? :a %s --\n😀"
Colour = enum.Enum("Colour", {"red": 1, "it's": 2})
COLUMNS = [
    (TINYINT(), "TINYINT", -1),
    (sa.Boolean(), "BOOLEAN", True),
    (sa.Float(), "DOUBLE", 0.1),
    (sa.Numeric(), "DECIMAL(38,10)", Decimal("1.2500000000")),
    (sa.String(), "STRING", AWKWARD),
    (sa.String(5), "VARCHAR(5)", "five"),
    (sa.Enum(Colour), "STRING", Colour["it's"]),
    (sa.LargeBinary(), "BINARY", b"\0\xff'"),
    (sa.Date(), "DATE", date.min),
    (sa.Time(), "TIME", time(1, 2, 3, 4)),
    (sa.DateTime(), "TIMESTAMP_NTZ", datetime.max),
    (sa.DateTime(timezone=True), "TIMESTAMP", datetime(2024, 1, 1, tzinfo=timezone.utc)),
    (sa.Interval(), "INTERVAL DAY TO SECOND", timedelta(-1, 5, 7)),
    (ARRAY(ARRAY(sa.Text)), "ARRAY<ARRAY<STRING>>", [[AWKWARD, None], None]),
    (MAP(sa.Integer, sa.Date), "MAP<INT, DATE>", {1: date.max, 2: None}),
    (
        STRUCT({"a, b": sa.Integer, "c": sa.Integer}),
        "STRUCT<`a, b`: INT, c: INT>",
        {"a, b": 1, "c": 2},
    ),
]


@pytest.fixture
def engine(local):
    engine = sa.create_engine(local.url, pool_pre_ping=True)
    yield engine
    engine.dispose()


def create(engine, name, *columns, **options):
    table = sa.Table(name, sa.MetaData(), *columns, **options)
    table.create(engine)
    return table


def count(engine, table):
    with engine.connect() as connection:
        return connection.scalar(sa.select(sa.func.count()).select_from(table))


def test_types_as_parameters_as_literals_and_reflected(engine, table):
    kinds, names, values = zip(*COLUMNS, strict=True)
    created = create(engine, table, *(sa.Column(f"c{i}", kind) for i, kind in enumerate(kinds)))
    insert = created.insert().values(values)
    with engine.begin() as connection:
        connection.execute(insert)
        literal = insert.compile(engine, compile_kwargs={"literal_binds": True})
        connection.exec_driver_sql(str(literal))
        assert connection.execute(created.select()).all() == [values, values]
    reflected = sa.Table(table, sa.MetaData(), autoload_with=engine)
    assert tuple(column.type.compile(engine.dialect) for column in reflected.columns) == names


def test_items_of_nested_values(engine):
    items = sa.literal([5, 6], ARRAY(sa.Integer))
    entries = sa.literal({"k": 7}, MAP(sa.String, sa.Integer))
    members = sa.literal({"b": 8}, STRUCT({"a": sa.Integer, "b": sa.Integer}))
    with engine.connect() as connection:
        query = sa.select(items[1], items[3], entries["k"], members["b"], sa.func.now().is_(None))
        assert connection.execute(query).one() == (5, None, 7, 8, False)


def test_json_is_stored_as_text(engine, table):
    created = create(engine, table, sa.Column("j", sa.JSON))
    with engine.begin() as connection:
        connection.execute(created.insert(), {"j": {"a": [1, "é"]}})
        assert connection.scalar(created.select()) == {"a": [1, "é"]}


def test_awkward_names_and_comments(engine, table):
    names = ["select", "a`b", "a.b", "# x", "Mixed", "é", "?"]
    columns = [sa.Column(name, sa.Integer, comment=AWKWARD) for name in names]
    created = create(engine, table, *columns, comment=AWKWARD)
    with engine.begin() as connection:
        connection.execute(created.insert(), dict.fromkeys(names, 1))
        assert connection.execute(created.select()).mappings().one() == dict.fromkeys(names, 1)
    inspector = sa.inspect(engine)
    found = [(column["name"], column["comment"]) for column in inspector.get_columns(table)]
    assert found == [(name, AWKWARD) for name in names]
    assert inspector.get_table_comment(table) == {"text": AWKWARD}


def test_every_reserved_word_is_quoted(engine):
    with engine.connect() as connection:
        connection.exec_driver_sql("SET spark.sql.ansi.enforceReservedKeywords = true")
        words = connection.exec_driver_sql(
            "SELECT lower(keyword) FROM sql_keywords() WHERE reserved"
        )
        assert {"select"} < set(words.scalars()) <= syntax.RESERVED_WORDS


def test_reflection_of_another_schema(engine, table):
    schema = f"spark_catalog.{table}"
    with engine.begin() as connection:
        connection.execute(sa.schema.CreateSchema(table))
        connection.exec_driver_sql(f"CREATE VIEW {schema}.v AS SELECT parse_json('1') AS j")
    wide = STRUCT({f"f{i}": sa.Integer for i in range(40)})
    columns = [sa.Column("s", wide), sa.Column("d", sa.Integer, server_default=sa.text("7"))]
    options = {"cloudfetch_spark_using": "orc", "cloudfetch_spark_partitioned_by": ["day"]}
    created = create(engine, "t", *columns, sa.Column("day", sa.Date), schema=schema, **options)
    assert count(engine, created) == 0

    inspector = sa.inspect(engine)
    assert inspector.default_schema_name == "default"
    assert table in inspector.get_schema_names()
    assert inspector.get_catalog_names() == ["spark_catalog"]
    assert (inspector.get_table_names(schema), inspector.get_view_names(table)) == (["t"], ["v"])
    assert inspector.get_view_definition("v", schema) == "SELECT parse_json('1') AS j"
    assert inspector.get_columns("v", schema)[0]["type"].compile(engine.dialect) == "VARIANT"
    s, d, day = inspector.get_columns("t", schema)
    assert (len(s["type"].fields), d["default"], day["name"]) == (40, "7", "day")
    assert (inspector.has_table("t"), inspector.has_table("t", "nowhere")) == (False, False)
    with pytest.raises(sa.exc.NoSuchTableError):
        inspector.get_columns("nothing", schema)


def test_a_temporary_view_is_listed_apart(engine, table):
    with engine.begin() as connection:
        connection.exec_driver_sql(f"CREATE TEMPORARY VIEW {table} AS SELECT 1 AS a")
        inspector = sa.inspect(connection)
        assert inspector.get_temp_view_names() == [table]
        assert table not in inspector.get_view_names() + inspector.get_table_names()
        assert [column["name"] for column in inspector.get_columns(table)] == ["a"]


def test_the_isolation_level_is_none_by_default(engine):
    with engine.connect() as connection:
        assert connection.default_isolation_level == connection.get_isolation_level() == "NONE"


def test_a_range_of_time_over_dates_that_are_cast(engine):
    days = sa.values(sa.column("day", sa.Date), name="days")
    days = days.data([(date(2025, 10, day),) for day in (1, 8, 10)])
    week = sa.FrameClause(
        timedelta(days=7), None, sa.FrameClauseType.PRECEDING, sa.FrameClauseType.CURRENT
    )
    in_week = sa.func.count().over(order_by=sa.cast(days.c.day, sa.DateTime), range_=week)
    with engine.connect() as connection:
        assert connection.scalars(sa.select(in_week).order_by(days.c.day)).all() == [1, 2, 2]


def test_an_inspector_asks_once(engine, table):
    create(engine, table, sa.Column("a", sa.Integer))
    inspector, sent = sa.inspect(engine), []
    sa.event.listen(engine, "before_cursor_execute", lambda *event: sent.append(event[2]))
    for ask in (inspector.get_columns, inspector.get_columns, inspector.get_pk_constraint):
        ask(table)
    assert len(sent) == 1


def test_a_block_that_fails_after_a_write_says_that_the_write_stays(engine, table):
    created = create(engine, table, sa.Column("a", sa.Integer))
    with pytest.raises(sa.exc.NotSupportedError, match="stays written") as caught:  # noqa: SIM117
        with engine.begin() as connection:
            connection.execute(created.insert(), {"a": 1})
            raise KeyError("the cause")
    assert isinstance(caught.value.orig.__context__, KeyError)
    assert count(engine, created) == 1


def test_a_block_with_nothing_to_undo_raises_only_its_own_error(engine, caplog):
    with pytest.raises(sa.exc.ProgrammingError, match="nowhere"), engine.begin() as connection:
        connection.exec_driver_sql("SHOW SCHEMAS")
        connection.exec_driver_sql("INSERT INTO nowhere VALUES (1)")
    assert [record for record in caplog.records if record.levelno >= logging.WARNING] == []


def test_autocommit_accepts_that_there_is_no_rollback(engine, table):
    created = create(engine, table, sa.Column("a", sa.Integer))
    with engine.execution_options(isolation_level="AUTOCOMMIT").connect() as connection:
        connection.execute(created.insert(), {"a": 1})
    with pytest.raises(sa.exc.NotSupportedError), engine.connect() as connection:
        connection.execute(created.insert(), {"a": 2})  # the same connection, back from the pool
    assert count(engine, created) == 2
    with pytest.raises(sa.exc.NotSupportedError), engine.connect() as connection:
        connection.begin_nested()


def test_the_orm_with_keys_that_it_is_given(engine, table):
    class Base(orm.DeclarativeBase):
        pass

    class Item(Base):
        __tablename__ = table
        id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
        parent: orm.Mapped[int | None] = orm.mapped_column(sa.ForeignKey(f"{table}.id"), index=True)

    Base.metadata.create_all(engine)
    with orm.Session(engine) as session:
        session.add_all([Item(id=1), Item(id=2, parent=1)])
        session.commit()
        assert session.scalars(sa.select(Item.parent).order_by(Item.id)).all() == [None, 1]
    Base.metadata.drop_all(engine)


def test_a_unique_constraint_is_refused_rather_than_dropped(engine, table):
    with pytest.raises(sa.exc.DBAPIError):
        create(engine, table, sa.Column("a", sa.Integer, unique=True))


@pytest.mark.parametrize("method", [None, "multi", bulk_load])
def test_pandas(engine, table, method):
    frame = pd.DataFrame(
        {"a": [1, 2], "b c": ["x", None], "t": pd.to_datetime(["2024-01-01", None])}
    )
    frame.to_sql(table, engine, schema="default", method=method)
    found = pd.read_sql_table(table, engine, index_col="index").sort_index()
    pd.testing.assert_frame_equal(found, frame, check_names=False, check_dtype=False)


def test_numbers_are_not_rounded_by_their_types(engine, table):
    columns = {"a": sa.Numeric(10, 2), "f": sa.Float, "n": sa.BigInteger}
    t = create(engine, table, *(sa.Column(name, kind) for name, kind in columns.items()))
    with engine.begin() as db:
        db.execute(t.insert(), [{"a": 1, "f": 300.0, "n": n} for n in (2**53 + 1, None)])
        row = db.execute(sa.select(t.c.a / Decimal("300.00"), t.c.a / t.c.f)).first()
    assert [float(value) for value in row] == pytest.approx([1 / 300] * 2, rel=1e-5)
    assert pd.read_sql_table(table, engine).n.dropna().tolist() == [2**53 + 1]


def test_through_the_standard_api_as_on_databricks(local, proxy, table):
    proxy.rule = standard_only
    engine = sa.create_engine(f"{local.url}?http_path=/sql/1.0/warehouses/a&proxy={proxy.url}")
    created = create(engine, table, sa.Column("a", sa.Integer), sa.Column("b", sa.LargeBinary))
    with engine.begin() as connection:
        connection.execute(created.insert(), [{"a": 1, "b": b"\xff"}, {"a": 2, "b": None}])
        reflected = sa.Table(table, sa.MetaData(), autoload_with=connection)
        assert connection.execute(reflected.select().order_by("a").limit(1)).all() == [(1, b"\xff")]
    assert sa.inspect(engine).has_table("nothing") is False
    engine.dispose()


def test_on_sqlalchemy_1_4(local, table):
    script = """if True:
        import sys, sqlalchemy as sa
        engine, row = sa.create_engine(sys.argv[1]), (1, "it's", [2])
        columns = map(sa.Column, "abc", [sa.Integer, sa.Text, sa.ARRAY(sa.Integer)])
        sa.Table(sys.argv[2], sa.MetaData(), *columns).create(engine)
        table = sa.Table(sys.argv[2], sa.MetaData(), autoload_with=engine)
        engine.execute(table.insert().values(row))
        assert engine.execute(table.select().limit(1)).fetchall() == [row]
    """
    python = environment("sqlalchemy-1.4", "sqlalchemy==1.4.54", "pytest==7.4.4", "alembic")
    subprocess.run([python, "-c", script, local.url, table], check=True)
