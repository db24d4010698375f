"""The PostgreSQL engine. The modules of this package need psycopg, and this one does not."""

from __future__ import annotations

import logging

from ....errors import InterfaceError
from ..protocol import Engine, EngineConfig, given_limits

logger = logging.getLogger("cloudfetch.endpoint")

_DEFAULT_SCAN_CONNECTIONS = 4


def open_engine(config: EngineConfig) -> Engine:
    """Check the configuration and, for a served endpoint, that the database answers."""
    _refuse_unsupported(config)
    if not (config.source or "").strip():
        raise InterfaceError("PostgreSQL needs a source, such as postgresql://user@host/database")
    for flag in given_limits(config):
        logger.warning("%s does not limit PostgreSQL itself, which has settings for that", flag)
    try:
        from .engine import PostgreSQLEngine
    except ImportError as error:
        raise InterfaceError(
            f"PostgreSQL needs psycopg ({error}): pip install 'cloudfetch[postgresql]'"
        ) from None
    connections = config.scan_connections or _DEFAULT_SCAN_CONNECTIONS
    engine = PostgreSQLEngine(str(config.source), config.settings, connections)
    if not config.is_embedded:
        # One tenant's database may be down without keeping the others from being served.
        engine.check_source(must_answer=not config.has_tenants_file)
    return engine


def _refuse_unsupported(config: EngineConfig) -> None:
    # SQL could undo either of these, so only the role can enforce them.
    restrictions = {"read-only": config.read_only, "allow-folder": config.allowed_folders}
    if name := next((name for name, given in restrictions.items() if given), None):
        raise InterfaceError(
            f"{name} does not work with PostgreSQL, where the source's role decides what SQL can "
            "do; give that role only the rights it needs"
        )
    if config.database:
        raise InterfaceError("--database names a DuckDB file; PostgreSQL's database is in --source")
