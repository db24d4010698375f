"""Submitted statements, and the advice about parameters, on Spark."""

from contextlib import closing

import pytest

from cloudfetch_dbapi import ProgrammingError, connect
from tests.driver.test_parameter_advice import PERCENT, SCRIPTS

pytestmark = [pytest.mark.servers, pytest.mark.timeout(600)]


def test_it_outlives_its_connection_in_that_ones_schema_and_zone(local, table):
    with connect(local.url, autocommit=True) as sender:
        sender.execute(f"CREATE SCHEMA {table}")
        sender.execute(f"USE {table}")
        sender.execute("SET TIME ZONE 'Asia/Tokyo'")
        statement_id = sender.submit("SELECT current_schema(), current_timezone(), ?", [1])
    with connect(local.url, autocommit=True) as other:
        assert other.attach(statement_id).fetchall() == [(table, "Asia/Tokyo", 1)]
        other.execute(f"DROP SCHEMA {table}")


@pytest.mark.parametrize(("sql", "parameters", "advice"), PERCENT + SCRIPTS)
def test_a_mistake_with_parameters_says_what_to_do(local, sql, parameters, advice):
    with closing(connect(local.url)) as connection, pytest.raises(ProgrammingError, match=advice):
        connection.execute(sql, parameters)
