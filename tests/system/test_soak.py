"""The checks of `make soak` fail when they should."""

import json
import os
from collections import defaultdict
from random import Random

import duckdb
import pytest

from tests.benchmarks import soak
from tests.benchmarks import soak_checks as checks
from tests.benchmarks.soak_clients import PARTS, QUIET, TENANTS

pytestmark = pytest.mark.slow

WHOLE = [(7, 0, part) for part in range(PARTS)]


@pytest.mark.parametrize(
    ("rows", "fault"),
    [
        (WHOLE, None),
        ([], "'lost': {(7, 0)}"),
        (WHOLE[1:], "'partial or doubled': {(7, 0)}"),
        (WHOLE * 2, "'partial or doubled': {(7, 0)}"),
        ([*WHOLE, (7, 1, 0)], "'stored with no commit': {(7, 1)}"),
    ],
)
def test_a_wrong_ledger_is_found(tmp_path, monkeypatch, rows, fault):
    monkeypatch.setattr(checks, "TENANTS", ["north"])
    config = {"autoinstall_known_extensions": False}
    with duckdb.connect(tmp_path / "north.duckdb", config=config) as database:
        database.execute("CREATE TABLE ledger (client BIGINT, number BIGINT, part BIGINT)")
        for row in rows:
            database.execute("INSERT INTO ledger VALUES (?, ?, ?)", row)
    notes = dict.fromkeys(["committing", "committed"], ({"tenant": "north", "key": [7, 0]},))
    found = list(checks.commits(notes, tmp_path))
    assert [fault in each for each in found] == ([True] if fault else [])


@pytest.mark.parametrize("unit", checks.NOISE)
def test_growth_is_found(unit):
    samples = {("flat", unit): [100] * 100, ("leaky", unit): list(range(100, 300, 2))}
    assert list(checks.flatness(samples, 600)) == [f"the {unit} of leaky grew"]


def test_timing_that_stopped_early_is_found():
    notes = defaultdict(list)
    notes["timed"] = [{"seconds": 0.01, "flood": flood} for flood in (False, True)] * 2
    notes["timed to the end"] = [{"tenant": tenant} for tenant in QUIET[1:]]
    assert list(checks.latency(notes)) == [f"the SELECT 1 of {QUIET[0]} was not timed to the end"]


@pytest.mark.parametrize("text", [f"{TENANTS[0]}-secret", "X-Amz-Signature=5e", "the-stores-key"])
def test_a_secret_in_the_log_is_found(text):
    log = "\n".join(json.dumps({"level": "info", "message": each}) for each in ("ready", text))
    [fault] = checks.clean_log(log, "the-stores-key")
    assert text in fault


def test_killing_a_client_does_not_hide_that_it_had_crashed(monkeypatch):
    monkeypatch.setattr(soak, "SHARED_IMPORTS", [])
    clients = soak.Clients()
    monkeypatch.setattr(clients, "_start_ordinary", lambda *_: None)
    crashed = clients._start(os._exit, 3)
    crashed.join()
    clients._ordinary.append((crashed, "north", 1))
    clients.kill_one(Random(1))
    assert list(clients.finish()) == ["a process of _exit hung or failed (status 3)"]
