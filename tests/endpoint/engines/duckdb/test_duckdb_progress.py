"""DuckDB's estimate of how much of a statement is done."""

import pytest

from cloudfetch_dbapi import ProgrammingError
from tests.endpoint.engines.duckdb.sessions import Session


@pytest.mark.parametrize("folders", [None, []])
def test_it_grows_with_the_query_and_nothing_is_printed(open_engine, folders, capfd):
    # DuckDB renews its estimate only while the reader waits, and with one thread that is certain.
    session = Session(open_engine(allowed_folders=folders, settings={"threads": "1"}))
    assert session.inner.percent_done is None
    if folders is None:
        session("SET progress_bar_time = 0")
    pieces = session.start("FROM range(20000000)").pieces
    seen = [percent for _ in pieces if (percent := session.inner.percent_done) is not None]
    assert seen == sorted(seen)
    assert 0 <= seen[0] < 50 < seen[-1] <= 100
    session.inner.close()
    assert session.inner.percent_done is None
    assert capfd.readouterr() == ("", "")


def test_a_served_client_cannot_switch_the_bar_but_may_use_its_name(open_engine):
    session = Session(open_engine(allowed_folders=[]))
    for sql in "PRAGMA enable_print_progress_bar", 'RESET "Enable_Progress_Bar_Print"':
        with pytest.raises(ProgrammingError, match="progress=true"):
            session(sql)
    session("SET VARIABLE my_progress_bar = 1")
