"""The two ways to reach Spark: an application of our own, and a Spark Connect server."""

from __future__ import annotations

import logging
import os
import sys
import uuid
from collections.abc import Iterable, Mapping
from contextlib import closing
from typing import Any, Protocol

from pyspark.sql import DataFrame, Row, SparkSession, functions

from ....errors import InterfaceError, OperationalError

logger = logging.getLogger("cloudfetch.endpoint")

# With this cache, a session goes on reading a table as it was before another session wrote to it.
_TABLE_CACHE = "spark.sql.filesourceTableRelationCacheSize"
_APPLICATION = {
    _TABLE_CACHE: "0",
    "spark.app.name": "cloudfetch",
    "spark.ui.enabled": "false",  # it shows every statement, to anyone, on every address
    "spark.ui.showConsoleProgress": "false",
    # Bind parameters, rather than paste them in as text. Spark Connect can only paste.
    "spark.sql.legacy.parameterSubstitution.constantsOnly": "true",
}
_LOOPBACK = {"spark.driver.host": "127.0.0.1", "spark.driver.bindAddress": "127.0.0.1"}
_CONNECT_RETRIES = 7  # about 25 s; pyspark's own default tries for ten minutes


class SparkConnection(Protocol):
    """A Spark session, with its own settings, current schema and temporary views."""

    spark: SparkSession
    functions: Any  # the `pyspark.sql.functions` that suits it

    def claim_thread(self) -> None:
        """Mark the jobs that this thread starts as those that `cancel` ends."""

    def rows(self, frame: DataFrame) -> Iterable[Row]:
        """Run all of a frame's tasks side by side, and return their rows in order."""

    def cancel(self) -> None: ...

    def close(self) -> None: ...


class Cluster(Protocol):
    """A running Spark, on which sessions are opened."""

    def connect(self) -> SparkConnection: ...

    def check(self) -> None:
        """Raise unless Spark's driver answers. This starts no job, which could wait for others."""

    def close(self) -> None: ...


class Application:
    """A `Cluster` whose Spark driver is a child of this process."""

    def __init__(self, master: str, settings: Mapping[str, str]) -> None:
        if is_local := master.startswith("local"):
            os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
        settings = {**_APPLICATION, **(_LOOPBACK if is_local else {}), **settings}
        self._root = SparkSession.builder.config(map=settings).master(master).getOrCreate()

    def connect(self) -> SparkConnection:
        return _JobGroup(self._root.newSession())

    def check(self) -> None:
        context: Any = self._root.sparkContext._jsc  # pyspark has no public way to ask
        if context is None or context.sc().isStopped():
            raise OperationalError("Spark has stopped; restart the endpoint", sqlstate="58000")

    def close(self) -> None:
        self._root.stop()


class _JobGroup:
    """A session of an `Application`. Its jobs form a job group, and so are cancelled together."""

    functions = functions

    def __init__(self, spark: SparkSession) -> None:
        self.spark = spark
        self._group = f"cloudfetch-{uuid.uuid4().hex}"

    def claim_thread(self) -> None:
        self.spark.sparkContext.setJobGroup(self._group, self._group, interruptOnCancel=True)

    def rows(self, frame: DataFrame) -> Iterable[Row]:
        rows: list[Row] = frame.collect()  # `toLocalIterator` would run one task at a time
        return rows

    def cancel(self) -> None:
        self.spark.sparkContext.cancelJobGroup(self._group)

    def close(self) -> None:
        """Nothing: `stop` would end the application, and Java collects an unused session."""


class ConnectServer:
    """A `Cluster` behind a Spark Connect server, which accepts only the settings of a session."""

    def __init__(self, address: str, settings: Mapping[str, str]) -> None:
        if ";session_id=" in address:
            raise InterfaceError("a Spark Connect address with a session_id would join all clients")
        self._address, self._settings = address, settings
        with closing(self.connect()) as first:  # so that a wrong address or setting fails now
            if first.spark.conf.get(_TABLE_CACHE) != "0":
                logger.warning(
                    "a connection may miss another's writes until it runs REFRESH TABLE: "
                    "start the Spark Connect server with %s=0",
                    _TABLE_CACHE,
                )

    def connect(self) -> SparkConnection:
        return _RemoteSession(self._address, self._settings)

    def check(self) -> None:
        with closing(self.connect()) as connection:
            connection.spark.conf.get(_TABLE_CACHE)

    def close(self) -> None:
        """Nothing: the server is not ours, and each session closes its own channel."""


class _RemoteSession:
    """A session on a Spark Connect server."""

    def __init__(self, address: str, settings: Mapping[str, str]) -> None:
        # These need gRPC, which an application of our own does without.
        from pyspark.sql.connect import functions
        from pyspark.sql.connect.client.retries import DefaultPolicy

        self.functions = functions
        self.spark = SparkSession.builder.remote(address).create()
        self.spark.client.set_retry_policies([DefaultPolicy(max_retries=_CONNECT_RETRIES)])
        for key, value in settings.items():
            self.spark.conf.set(key, value)

    def claim_thread(self) -> None:
        """Nothing: the server knows which jobs are this session's."""

    def rows(self, frame: DataFrame) -> Iterable[Row]:
        rows: Iterable[Row] = frame.toLocalIterator()  # each task's rows as soon as they are due
        return rows

    def cancel(self) -> None:
        self.spark.interruptAll()

    def close(self) -> None:
        self.spark.stop()
