"""Real servers on loopback, most of them child processes."""

import itertools
import os
import signal
import socket
import subprocess
import sys
import tempfile
import urllib.request
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from . import eventually
from .tools import conda_program

TOKEN = "test-token-5f2c"

# Below the ports that the kernel gives out, and apart from those of the other test process.
_PORTS = itertools.count(20_000 + os.getpid() % 120 * 100)


def free_port():
    """Return a port that is free, and that no socket gets by chance while its server starts."""
    while True:
        with suppress(OSError), socket.socket() as probe:
            probe.bind(("127.0.0.1", port := next(_PORTS)))
            return port


def answers(url):
    with suppress(OSError), urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url):
        return True
    return False


@dataclass
class Process:
    popen: subprocess.Popen
    log_file: Path

    @property
    def log(self):
        return self.log_file.read_text(errors="replace")

    def wait_for(self, condition, seconds=180):
        def ready():
            assert self.popen.poll() is None, f"the server ended:\n{self.log[-4000:]}"
            return condition()

        return eventually(ready, seconds)


@contextmanager
def running(command, env=None, cwd=None):
    """Run a server in a scratch folder, and end it and its children afterwards."""
    with tempfile.TemporaryDirectory() as folder, open(Path(folder, "log"), "wb") as log:
        popen = subprocess.Popen(
            [str(word) for word in command],
            env={**os.environ, **(env or {})},
            cwd=cwd or folder,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        try:
            yield Process(popen, Path(log.name))
        finally:
            popen.terminate()
            with suppress(subprocess.TimeoutExpired):
                popen.wait(30)
            with suppress(ProcessLookupError):
                os.killpg(popen.pid, signal.SIGKILL)
            popen.wait()


@dataclass
class Served(Process):
    port: int
    scheme: str = "cloudfetch"

    @property
    def url(self):
        return f"{self.scheme}://token:{TOKEN}@127.0.0.1:{self.port}"


@contextmanager
def serve(*flags, token=TOKEN, port=0, env=None, python=sys.executable, scheme="cloudfetch"):
    """Run `cloudfetch serve` with these flags."""
    command = [python, "-m", "cloudfetch_dbapi", "serve", "--port", port, *flags]
    with running(command + (["--token", token] if token else []), env) as process:
        process.wait_for(lambda: "\n" in process.log.partition("Serving on ")[2])
        line = process.log.partition("Serving on ")[2].splitlines()[0]
        yield Served(process.popen, process.log_file, int(line.rpartition(":")[2]), scheme)


@contextmanager
def serve_in_process(**settings):
    """Serve a new database over HTTP, and yield its URL. This starts much faster than `serve`."""
    from cloudfetch_dbapi.endpoint.engines.protocol import EngineConfig
    from cloudfetch_dbapi.endpoint.engines.registry import open_engine
    from cloudfetch_dbapi.endpoint.http.server import ListenAddress
    from cloudfetch_dbapi.endpoint.service import EndpointService
    from cloudfetch_dbapi.endpoint.settings import Settings
    from cloudfetch_dbapi.endpoint.tenancy.tenant import TenantSpec

    tenant = TenantSpec("default", open_engine("duckdb", EngineConfig(allowed_folders=None)), TOKEN)
    with closing(EndpointService([tenant], Settings(**settings), ListenAddress())) as endpoint:
        yield f"cloudfetch://token:{TOKEN}@127.0.0.1:{endpoint.port}"


@dataclass
class Bucket:
    process: Process
    url: str
    options: dict

    @property
    def flags(self):
        pairs = [f"--store-option={key}={value}" for key, value in self.options.items()]
        return ["--store", self.url, *pairs]


@contextmanager
def minio():
    program, port = conda_program("minio-server", "minio"), free_port()
    env = {
        "MINIO_ROOT_USER": "testkey",
        "MINIO_ROOT_PASSWORD": "testsecret123",
        "MINIO_UPDATE": "off",
        "MINIO_CALLHOME_ENABLE": "off",
        "MINIO_BROWSER": "off",
    }
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "data", "results").mkdir(parents=True)  # a folder here is a bucket
        command = [program, "server", "data", "--address", f"127.0.0.1:{port}", "--quiet"]
        with running([*command, "--certs-dir", "certs"], env, folder) as process:
            process.wait_for(lambda: answers(f"http://127.0.0.1:{port}/minio/health/cluster"))
            options = {
                "endpoint": f"http://127.0.0.1:{port}",
                "region": "us-east-1",
                "access_key_id": "testkey",
                "secret_access_key": "testsecret123",
            }
            yield Bucket(process, "s3://results/cloudfetch", options)
