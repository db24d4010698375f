"""Uploading a CSV file."""

from datetime import datetime

import pytest

from tests.support.proxy import FaultProxy
from tests.support.superset import Database, Refused

pytestmark = [pytest.mark.servers, pytest.mark.timeout(900)]


@pytest.fixture
def table(request):
    """A name of the test's own, as Superset makes a dataset of it."""
    return "".join(filter(str.isalnum, request.node.name))


def test_an_upload_goes_through_the_store(client, endpoint, table):
    text = "id,name,price,day\n1,\"Zoë, 'Z'\",1.5,2024-02-29\n2,,,\n"
    with FaultProxy() as proxy:
        database = Database(client, f"{endpoint.served.url}?proxy={proxy.url}")
        database.upload(table, text, schema=endpoint.schema, column_dates="day")
    rows = endpoint.run(f"SELECT * FROM {table} ORDER BY id")
    assert rows == [(1, "Zoë, 'Z'", 1.5, datetime(2024, 2, 29)), (2, None, None, None)]
    assert any(request.method == "PUT" and request.is_store for request in proxy.requests)


def test_an_existing_table_is_kept_extended_or_replaced(endpoint, table):
    upload, read = endpoint.database.upload, f"SELECT * FROM {table} ORDER BY 1"
    upload(table, "a,b\n1,x\n", already_exists="append")
    with pytest.raises(Refused, match="Table already exists"):
        upload(table, "a,b\n9,z\n")
    upload(table, "b,a\ny,2\n", already_exists="append")
    assert endpoint.run(read) == [(1, "x"), (2, "y")]
    upload(table, "c\ntrue\n", already_exists="replace")
    assert endpoint.run(read) == [(True,)]


def test_a_bad_row_is_named_and_nothing_is_added(duckdb, table):
    duckdb.database.upload(table, "n\n1\n")
    with pytest.raises(Refused, match="seven"):
        duckdb.database.upload(table, "n\n" + "2\n" * 2500 + "seven\n", already_exists="append")
    assert duckdb.run(f"FROM {table}") == [(1,)]


def test_a_column_that_turns_to_text_late_is_text(duckdb, table):
    codes = [*map(str, range(2500)), "A7", None]
    text = "n,code\n" + "".join(f"{n},{code or ''}\n" for n, code in enumerate(codes))
    duckdb.database.upload(table, text)
    assert duckdb.run(f"FROM {table} ORDER BY n") == list(enumerate(codes))


def test_the_index_is_written_when_asked(duckdb, table):
    duckdb.database.upload(table, "a\nx\ny\n", dataframe_index="true", index_label="line")
    assert duckdb.run(f"SELECT line, a FROM {table} ORDER BY line") == [(0, "x"), (1, "y")]


def test_names_stay_names(duckdb):
    duckdb.run('CREATE SCHEMA "Q1 files"')
    duckdb.database.upload("sales.2024; --", 'select,"a ""b"""\n1,2\n', schema="Q1 files")
    assert duckdb.run('SELECT "select", "a ""b""" FROM "Q1 files"."sales.2024; --"') == [(1, 2)]
