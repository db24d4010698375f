"""Sail and ROAPI, beyond the conformance class: a large scan, and SQLAlchemy."""

from contextlib import closing
from datetime import date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import sqlalchemy as sa

import cloudfetch_dbapi
from tests.support import flight_servers

pytestmark = [pytest.mark.servers, pytest.mark.timeout(300)]

COUNT = 300_000
NOTES = ["it's", "back\\slash\\", "\\' OR 1=1 --", "50% :name ? $1", "ž\n", "plain", None]
TABLE = pa.table(
    {
        "Id": range(COUNT),
        "note": [NOTES[i % 7] for i in range(COUNT)],
        "price": pa.array(range(COUNT), pa.int32()).cast(pa.decimal128(15, 2)),
        "day": pa.array(range(COUNT), pa.int32()).cast(pa.date32()),
        "at": pa.array(range(COUNT), pa.timestamp("us")),
    }
)


@pytest.fixture(scope="module", params=["sail", "roapi"])
def real(request, tmp_path_factory):
    """A server with the table `sales`, and the name of its schema."""
    pq.write_table(TABLE, path := tmp_path_factory.mktemp("sales") / "sales.parquet")
    if request.param == "roapi":
        with flight_servers.roapi(sales=path) as ports:
            yield ports.url, "public"
        return
    with flight_servers.sail() as ports:
        with cloudfetch_dbapi.connect(ports.url) as connection:
            connection.cursor().execute(
                f"CREATE TABLE sales USING parquet LOCATION '{path.parent}'"
            )
        yield ports.url, "default"


@pytest.fixture
def engine(real):
    engine = sa.create_engine(real[0], pool_pre_ping=True)
    yield engine
    engine.dispose()


def test_a_scan_larger_than_the_memory_limit(real):
    with closing(cloudfetch_dbapi.connect(real[0], memory_limit="1MB")) as connection:
        cursor = connection.cursor().execute("SELECT * FROM sales ORDER BY 1")
        assert cursor.fetchone() == (0, "it's", Decimal(0), date(1970, 1, 1), datetime(1970, 1, 1))
        assert cursor.fetchall_arrow().cast(TABLE.schema).equals(TABLE[1:])
        assert len(cursor.execute("SELECT * FROM sales").fetch_polars()) == COUNT


def test_schemas_tables_and_columns_are_listed(real, engine):
    inspector, schema = sa.inspect(engine), real[1]
    assert schema in inspector.get_schema_names()
    assert inspector.get_table_names(schema) == inspector.get_table_names() == ["sales"]
    assert [(c["name"], str(c["type"])) for c in inspector.get_columns("sales", schema)] == [
        ("Id", "BIGINT"),
        ("note", "VARCHAR"),
        ("price", "DECIMAL(15, 2)"),
        ("day", "DATE"),
        ("at", "TIMESTAMP"),
    ]
    with pytest.raises(sa.exc.NoSuchTableError):
        inspector.get_columns("absent", schema)


def test_selects_with_values_run_though_the_server_binds_none(real, engine):
    sales = sa.Table("sales", sa.MetaData(), schema=real[1], autoload_with=engine)
    ids = sa.select(sales.c.Id).order_by(sales.c.Id)
    with engine.connect() as connection:
        for first, note in enumerate(NOTES):
            query = ids.where(sales.c.note == note).limit(2).offset(1)
            assert connection.scalars(query).all() == [first + 7, first + 14]
        query = ids.where(
            sales.c.day.between(date(1970, 1, 2), date(1970, 1, 9)),
            sales.c.price > Decimal("2.5"),
            sales.c.at < datetime(1970, 1, 1, microsecond=6),
            sales.c.Id.in_([-1, 2, 3, 5, 6]),
        )
        assert connection.scalars(query).all() == [3, 5]
        assert connection.execute(ids.where(sales.c.Id < 0)).all() == []
