"""A supervised group, without an HTTP server: failures to open, updates and frozen children."""

import asyncio
import json
import os
import sys
from contextlib import closing
from dataclasses import replace

import psutil
import pytest

from cloudfetch_dbapi import Error
from cloudfetch_dbapi.endpoint.api.hosts import ApiRequest
from cloudfetch_dbapi.endpoint.engines.protocol import EngineConfig
from cloudfetch_dbapi.endpoint.settings import Limits, Settings
from cloudfetch_dbapi.endpoint.stores import open_store
from cloudfetch_dbapi.endpoint.supervision import Supervisor, host, watch
from cloudfetch_dbapi.endpoint.supervision import group as group_module
from cloudfetch_dbapi.endpoint.tenancy.group import GroupConfig, Member
from tests.support import eventually

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform == "win32", reason="no SIGSTOP")]


@pytest.fixture
def supervisor(tmp_path):
    with closing(Supervisor(open_store(str(tmp_path / "store"), {}), Settings())) as supervisor:
        yield supervisor


@pytest.fixture
def call():
    """Make calls as the HTTP server does, all on one event loop."""
    with closing(asyncio.new_event_loop()) as loop:

        def call(host, handler, **fields):
            reply = loop.run_until_complete(host.call(ApiRequest(handler, **fields)))
            return reply.status, json.loads(reply.body)

        yield call
        loop.run_until_complete(asyncio.sleep(0.01))  # its sockets close once the children end


def config(database=None):
    engine_config = EngineConfig(database=database and str(database), allowed_folders=[])
    return GroupConfig("duckdb", engine_config, [Member("north", Limits())])


def test_an_engine_that_cannot_open_says_why_and_is_tried_again(
    call, supervisor, tmp_path, monkeypatch
):
    monkeypatch.setattr(host, "_RESTART_WAIT", 0)
    monkeypatch.setattr(group_module, "_RESTART_DELAYS", (0.1,))
    group = supervisor.start(config(tmp_path / "later" / "north.duckdb"))
    with pytest.raises(Error, match=r"north\.duckdb"):
        group.wait_until_open()
    status, reply = call(group.host("north"), "open_session")
    assert (status, reply["sql_state"]) == (503, "57P03")
    assert "could not open its engine" in reply["message"]

    (tmp_path / "later").mkdir()
    eventually(lambda: group.host("north").process().is_up, 60)
    assert call(group.host("north"), "open_session")[0] == 200


def test_a_frozen_child_is_replaced_by_one_with_the_latest_tenants(call, supervisor, monkeypatch):
    group = supervisor.start(first := config())
    group.wait_until_open()
    north = group.host("north")
    session = {"id": call(north, "open_session")[1]["session_id"]}
    group.update(replace(first, members=[*first.members, Member("south", Limits())]))
    assert call(group.host("south"), "open_session")[0] == 200
    assert call(north, "cancel_session", path_params=session)[0] == 200

    monkeypatch.setattr(watch, "FROZEN_AFTER", 1)
    psutil.Process(group.current().pid).suspend()
    status, reply = call(north, "cancel_session", path_params=session)
    monkeypatch.undo()
    assert (status, reply["sql_state"]) == (404, "08006")
    assert "had not answered for 1 s" in reply["message"]
    eventually(lambda: north.process().is_up, 60)
    assert call(group.host("south"), "open_session")[0] == 200
    assert call(north, "cancel_session", path_params=session) == (status, reply)
    report = north.process()
    assert (report.restarts, report.memory > 0, report.cpu_seconds > 0) == (1, True, True)
    assert "had not answered" in report.last_cause


def test_a_call_is_refused_until_the_child_has_the_rights_that_its_token_has(call, supervisor):
    group = supervisor.start(first := config())
    group.wait_until_open()
    writer, reader = group.host("north"), group.host("north", read_only=True)
    assert [call(each, "open_session")[0] for each in (writer, reader)] == [200, 503]
    group.update(replace(first, members=[Member("north", Limits(), read_only=True)]))
    assert [call(each, "open_session")[0] for each in (writer, reader)] == [503, 200]


def test_a_wait_for_a_slow_start_can_be_given_up(supervisor, tmp_path, monkeypatch):
    monkeypatch.setattr(group_module, "STOP_TIMEOUT", 0.2)
    os.mkfifo(init_sql := tmp_path / "never.sql")
    engine_config = EngineConfig(allowed_folders=[], init_sql=str(init_sql))
    group = supervisor.start(replace(config(), engine_config=engine_config))
    with pytest.raises(Error, match="still starting"):
        group.wait_until_open(0.1)


def test_a_stop_has_a_hard_deadline(supervisor, monkeypatch):
    monkeypatch.setattr(group_module, "STOP_TIMEOUT", 0.2)
    group = supervisor.start(config())
    group.wait_until_open()
    child = psutil.Process(group.current().pid)
    child.suspend()
    supervisor.close()
    assert not child.is_running()
