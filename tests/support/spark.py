"""Real Spark, on loopback, in an environment of its own."""

import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from functools import cache

from .servers import free_port, running, serve
from .tools import environment, unavailable

VERSION = "4.3.0"
# Two executor processes, with one core and 1 GB each.
CLUSTER = "local-cluster[2,1,1024]"

_SETTINGS = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.ui.enabled": "false",
}


@cache
def python():
    """Return a Python that has pyspark, PyHive and this project."""
    if not shutil.which("java"):
        unavailable("Spark needs Java 17 or later on PATH")
    hive = ["pyhive", "thrift", "thrift-sasl", "pure-sasl"]
    return environment(
        "spark", f"pyspark[connect]=={VERSION}", "obstore", "psutil", "pytest", *hive
    )


def executor_python():
    """Return a Python with all that an executor needs, and so without this project."""
    return environment("spark-executor", "pyarrow", "obstore", project=False)


@cache
def _home():
    script = (
        "import importlib.util as u; print(u.find_spec('pyspark').submodule_search_locations[0])"
    )
    return subprocess.check_output([python(), "-c", script], text=True).strip()


def _env():
    return {
        "SPARK_HOME": _home(),
        "PYSPARK_PYTHON": str(python()),
        "SPARK_LOCAL_IP": "127.0.0.1",
        "SPARK_LOCAL_HOSTNAME": "localhost",
        "AWS_EC2_METADATA_DISABLED": "true",
    }


def _confs(settings):
    return [word for key, value in settings.items() for word in ("--conf", f"{key}={value}")]


@contextmanager
def serve_spark(*flags, master="local[2]", settings=None, env=None, port=0):
    """Run `cloudfetch serve --engine spark`. Its `url` is a `cloudfetch_spark://` one."""
    own = {} if master.startswith("sc://") else _SETTINGS
    flags = ["--engine", "spark", "--master", master, *_confs(own | (settings or {})), *flags]
    env = _env() | (env or {})
    with serve(*flags, port=port, env=env, python=python(), scheme="cloudfetch_spark") as served:
        yield served


@contextmanager
def _submit(main_class, ready, settings, *arguments):
    command = [f"{_home()}/bin/spark-submit", "--class", main_class, "--master", "local[2]"]
    command += [*_confs(_SETTINGS | settings), "spark-internal", *arguments]
    with running(command, _env()) as process:
        process.wait_for(lambda: ready in process.log, 600)
        yield process


def _connect_settings(port):
    return {
        "spark.connect.grpc.binding.address": "127.0.0.1",
        "spark.connect.grpc.binding.port": port,
        "spark.sql.filesourceTableRelationCacheSize": 0,
    }


@contextmanager
def connect_server(settings=None):
    """Run a Spark Connect server, and yield its address."""
    port = free_port()
    main_class = "org.apache.spark.sql.connect.service.SparkConnectServer"
    ready = "Spark Connect server started"
    with _submit(main_class, ready, _connect_settings(port) | (settings or {})):
        yield f"sc://127.0.0.1:{port}"


@contextmanager
def thrift_server(settings):
    """Run one Spark with a Thrift Server and Spark Connect. Yield it, the port and the address."""
    port, connect_port = free_port(), free_port()
    main_class = "org.apache.spark.sql.hive.thriftserver.HiveThriftServer2"
    plugin = {"spark.plugins": "org.apache.spark.sql.connect.SparkConnectPlugin"}
    settings = plugin | _connect_settings(connect_port) | settings
    with tempfile.TemporaryDirectory() as scratch:
        hive = {
            "hive.server2.thrift.bind.host": "127.0.0.1",
            "hive.server2.thrift.port": port,
            "hive.exec.scratchdir": f"{scratch}/shared",
            "hive.exec.local.scratchdir": f"{scratch}/local",
        }
        flags = [word for key, value in hive.items() for word in ("--hiveconf", f"{key}={value}")]
        with _submit(main_class, "HiveThriftServer2 started", settings, *flags) as process:
            yield process, port, f"sc://127.0.0.1:{connect_port}"
