"""The DuckDB engine."""

from __future__ import annotations

from ..protocol import Engine, EngineConfig
from .engine import DuckDBEngine

__all__ = ["DuckDBEngine", "open_engine"]


def open_engine(config: EngineConfig) -> Engine:
    """Open the configured database file, or a new database in memory."""
    return DuckDBEngine(
        config.database or ":memory:",
        allowed_folders=config.allowed_folders,
        read_only=config.read_only,
        settings=config.settings,
        lakes=config.lakes,
        init_sql=config.init_sql,
        others_folders=config.others_folders,
        max_memory=config.max_memory,
        max_threads=config.max_threads,
        max_spill=config.max_spill,
    )
