"""Finding an engine by its name."""

import pytest

from cloudfetch_dbapi import InterfaceError
from cloudfetch_dbapi.endpoint.engines.protocol import EngineConfig
from cloudfetch_dbapi.endpoint.engines.registry import ENGINES, Registration, open_engine


def test_an_unknown_name_lists_the_engines():
    with pytest.raises(InterfaceError, match="no engine is named 'DuckDB': use duckdb or "):
        open_engine("DuckDB", EngineConfig())


def test_a_new_engine_needs_only_its_registration(tmp_path, monkeypatch):
    (tmp_path / "toy_engine.py").write_text("def open_engine(config): return config.database")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(ENGINES, "toy", Registration("toy_engine"))
    assert open_engine("toy", EngineConfig(database="toys")) == "toys"
    with pytest.raises(InterfaceError, match="--master needs --engine spark"):
        open_engine("toy", EngineConfig(master="local"))
