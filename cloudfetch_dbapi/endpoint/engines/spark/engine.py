"""The Spark engine, on an application of its own or on a Spark Connect server."""

from __future__ import annotations

import logging
import sys
from collections.abc import Mapping, Sequence

from pyspark import cloudpickle

from ....errors import NotSupportedError
from ..probes import Probe
from ..protocol import time_zone_of
from .clusters import Application, Cluster, ConnectServer
from .failures import translated
from .session import SparkEngineSession

# Spark would replace `${name}` anywhere in a statement, inside its strings too.
_DEFAULTS = {"spark.sql.variable.substitute": "false"}


class SparkEngine:
    """An engine on Spark, where `master` is a master URL or an `sc://` address.

    There is no sandbox: SQL can do whatever Spark's user can.
    """

    name = "spark"
    has_transactions = False

    def __init__(self, master: str, settings: Mapping[str, str]) -> None:
        # Executors lack this package, so a task carries the code that it uses.
        cloudpickle.register_pickle_by_value(sys.modules["cloudfetch_dbapi"])
        # It would log the SQL of each statement that fails.
        logging.getLogger("SQLQueryContextLogger").disabled = True
        self._probe = Probe("Spark has not answered")
        kind = ConnectServer if master.startswith("sc://") else Application
        with translated():
            self._cluster: Cluster = kind(master, {**_DEFAULTS, **settings})

    def connect(
        self,
        catalog: str | None,
        schema: str | None,
        settings: Mapping[str, str],
        read_only: bool = False,
    ) -> SparkEngineSession:
        if read_only:
            message = "read-only does not work with Spark, where SQL can do whatever its user can"
            raise NotSupportedError(message, sqlstate="0A000")
        zone = time_zone_of(settings)
        with translated():
            return SparkEngineSession(self._cluster.connect(), catalog, schema, zone)

    def check(self) -> None:
        self._probe.run(self._ask)

    def count_lock_waits(self, statements: Sequence[str]) -> int:
        return 0

    def close(self) -> None:
        self._cluster.close()

    def _ask(self) -> None:
        with translated():
            self._cluster.check()
