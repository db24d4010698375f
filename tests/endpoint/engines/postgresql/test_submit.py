"""Submitted statements on PostgreSQL."""

import pytest

pytestmark = pytest.mark.servers


def test_it_has_the_sessions_schema_and_zone_and_a_transaction_of_its_own(connect, peer, table):
    peer.execute("CREATE SCHEMA elsewhere")
    sender, other = connect(), connect()
    assert other.attach(sender.submit("INSERT INTO t VALUES (?), (2)", [1])).rowcount == 2
    assert table() == [1, 2]
    where = "SELECT current_schema::text, current_setting('TimeZone')"
    before = other.attach(sender.submit(where)).fetchall()
    sender.execute("SET search_path = elsewhere; SET TIME ZONE 'Asia/Tokyo'")
    assert other.attach(sender.submit(where)).fetchall() == [("elsewhere", "Asia/Tokyo")]
    sender.rollback()  # which undoes both
    assert other.attach(sender.submit(where)).fetchall() == before


def test_it_has_what_set_config_has_set(connect, peer):
    peer.execute("CREATE SCHEMA configured")
    sender = connect()
    sender.execute("SELECT pg_catalog.set_config('search_path', ?, false)", ["configured"])
    submitted = sender.submit("SELECT current_schema::text")
    assert sender.attach(submitted).fetchall() == [("configured",)]
