"""Quack, DuckDB's own client-server protocol, as the peer of a served endpoint.

Its extension installs from a registry only for DuckDB 1.5.5, so both its ends run in an environment
of their own. `connect` and the server run there, so this module imports neither the project nor
pytest as it loads.
"""

import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from importlib.metadata import files, version
from pathlib import Path

TOKEN = "quack-token"
_VERSION = "1.5.5"
_EXTENSIONS = ["httpfs", "quack"]


def quack_python():
    """Return the Python that has Quack, and the same pyarrow as this one."""
    from tests.support.tools import environment

    packages = ["duckdb", *(f"duckdb-extension-{name}" for name in _EXTENSIONS)]
    pinned = [f"{package}=={_VERSION}" for package in packages]
    return environment("quack", *pinned, f"pyarrow=={version('pyarrow')}", "pytz", project=False)


def copy_of(database, table):
    """Return a file with a table's rows that Quack's DuckDB wrote, as it cannot open ours."""
    from tests.support.data import plain_duckdb

    path = database.with_suffix(".quack.duckdb")
    if not path.exists():
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            rows, copy = Path(scratch, "rows.parquet"), Path(scratch, "copy.duckdb")
            with plain_duckdb(database, read_only=True) as ours:
                ours.table(table).to_parquet(str(rows))
            program = "import sys, duckdb; duckdb.connect(sys.argv[1]).execute(sys.argv[2]).close()"
            sql = f"PRAGMA disable_progress_bar; CREATE TABLE {table} AS FROM {_literal(str(rows))}"
            subprocess.run([quack_python(), "-c", program, copy, sql], check=True)
            copy.replace(path)
    return path


@contextmanager
def serve(database=":memory:"):
    """Run a Quack server on loopback. Yield its process, which has a `port`."""
    from tests.support import ROOT, servers

    port = servers.free_port()
    with servers.running([quack_python(), "-m", __name__, database, port], cwd=ROOT) as process:
        process.wait_for(lambda: "ready" in process.log)
        yield servers.Served(process.popen, process.log_file, port)


class Client:
    """A connection to a Quack server, for use in `quack_python`."""

    def __init__(self, port):
        self._address = f"quack:127.0.0.1:{port}"
        self._duckdb = _open(":memory:")
        self._duckdb.execute(f"ATTACH '{self._address}' AS remote (TOKEN '{TOKEN}')")

    def large(self, sql):
        """Return the relation of a query, in the way that is fastest for a large result."""
        call = f"quack_query('{self._address}', {_literal(sql)}, token := '{TOKEN}')"
        return self._duckdb.sql(f"FROM {call}")

    def small(self, sql):
        """Execute a query on the open session, which is fastest for a small result."""
        return self._duckdb.execute(f"FROM remote.query({_literal(sql)})")

    def load(self, name, data):
        """Create a table on the server from an Arrow table. That is as fast as an INSERT."""
        self._duckdb.from_arrow(data).query("data", f"CREATE TABLE remote.{name} AS FROM data")

    def drop(self, name):
        self._duckdb.execute(f"DROP TABLE remote.{name}")

    def close(self):
        self._duckdb.close()


def _literal(text):
    return "'" + text.replace("'", "''") + "'"


def _open(database):
    import duckdb

    config = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    connection = duckdb.connect(database, read_only=database != ":memory:", config=config)
    connection.execute("SET enable_progress_bar = false")
    for name in _EXTENSIONS:
        (file,) = (f for f in files(f"duckdb-extension-{name}") if f.suffix == ".duckdb_extension")
        connection.execute(f"LOAD {_literal(str(file.locate()))}")
    return connection


if __name__ == "__main__":
    server = _open(sys.argv[1])
    server.execute(f"CALL quack_serve('quack:127.0.0.1:{sys.argv[2]}', token := '{TOKEN}')")
    print("ready", flush=True)
    signal.pause()
