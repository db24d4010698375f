"""The Spark engine. The modules of this package need pyspark, and this one does not."""

from __future__ import annotations

import logging

from ....errors import InterfaceError
from ..protocol import Engine, EngineConfig, given_limits

logger = logging.getLogger("cloudfetch.endpoint")


def open_engine(config: EngineConfig) -> Engine:
    """Check the configuration, and then start Spark or connect to it."""
    _refuse_unsupported(config)
    master = config.master or config.settings.get("spark.master", "local[*]")
    _warn_of_ignored(config, master)
    if not config.has_store and not master.startswith("local"):
        raise InterfaceError("Spark's executors write the chunks, so they need a --store to reach")
    try:
        from .engine import SparkEngine
    except ImportError as error:
        raise InterfaceError(f"the Spark engine needs the `spark` extra: {error}") from None
    return SparkEngine(master, config.settings)


def _refuse_unsupported(config: EngineConfig) -> None:
    # Each of these limits what SQL can reach, and Spark would enforce none of them.
    restrictions = {
        "--tenants": config.has_tenants_file,
        "--read-only": config.read_only,
        "--allow-folder": config.allowed_folders,
    }
    if flag := next((flag for flag, given in restrictions.items() if given), None):
        raise InterfaceError(
            f"{flag} does not work with Spark, where SQL can do whatever Spark's own user can; "
            "give each tenant an endpoint and a Spark of its own, with only the rights it needs"
        )
    if config.database:
        raise InterfaceError("--database names a DuckDB file; choose Spark's catalog with --conf")


def _warn_of_ignored(config: EngineConfig, master: str) -> None:
    if config.settings.get("spark.master", master) != master:
        logger.warning("--conf spark.master is ignored, as --master is given")
    for name in config.settings:
        if "." not in name:
            logger.warning("--conf %s is no setting of Spark, whose names have dots", name)
    for flag in given_limits(config):
        logger.warning("%s does not limit Spark itself; give Spark's settings with --conf", flag)
    if config.has_read_ahead:
        logger.warning("--read-ahead is ignored: Spark's tasks never wait for a reader")
