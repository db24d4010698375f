"""Real PostgreSQL servers and pgbouncer, on loopback."""

import os
import signal
import subprocess
import tempfile
import uuid
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psycopg

from . import servers
from .tools import conda_program, debian_program

USER, PASSWORD = "reader", "pg-secret-91c7"
# Neither server runs as root. The capability lets it reach a checkout in one of root's own folders.
_NOT_ROOT = [
    *["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"],
    *["--inh-caps=+dac_override", "--ambient-caps=+dac_override", "--securebits=+no_setuid_fixup"],
] * (os.geteuid() == 0)
_ACCESS = """
host all postgres 127.0.0.1/32 trust
host replication postgres 127.0.0.1/32 trust
host all all 127.0.0.1/32 scram-sha-256
local all all trust
"""


def _program(name):
    return [*_NOT_ROOT, conda_program("postgresql", name)]


@contextmanager
def scratch_folder():
    with tempfile.TemporaryDirectory() as folder:
        if _NOT_ROOT:
            os.chown(folder, 65534, 65534)
        yield Path(folder)


class Server:
    """A server on a data folder. Its superuser needs no password, and other roles do."""

    def __init__(self, folder, settings):
        self.folder, self.port = folder, servers.free_port()
        self._settings = {
            "listen_addresses": "127.0.0.1",
            "port": self.port,
            "unix_socket_directories": "",
            "fsync": "off",
            "timezone": "UTC",
            "max_prepared_transactions": 10,
            **settings,
        }
        self._running = ExitStack()

    def url(self, database="postgres", user=USER):
        login = user if user == "postgres" else f"{user}:{PASSWORD}"
        return f"postgresql://{login}@127.0.0.1:{self.port}/{database}"

    def admin(self, database="postgres"):
        """Connect as the superuser, with psycopg and autocommit."""
        return psycopg.connect(self.url(database, "postgres"), autocommit=True)

    def new_database(self):
        """Create a database that `USER` owns, and return its name."""
        name = f"test_{uuid.uuid4().hex[:12]}"
        with self.admin() as admin:
            admin.execute(f"CREATE DATABASE {name} OWNER {USER}")
        return name

    def start(self):
        flags = [f"--{name}={value}" for name, value in self._settings.items()]
        command = [*_program("postgres"), "-D", self.folder, *flags]
        self.process = self._running.enter_context(servers.running(command, cwd=self.folder))
        self.process.wait_for(self._answers)

    def stop(self):
        self.process.popen.send_signal(signal.SIGINT)  # a fast shutdown, which ends the sessions
        self._running.close()

    def _answers(self):
        with suppress(psycopg.OperationalError), self.admin():
            return True


@contextmanager
def started(folder, **settings):
    server = Server(folder, settings)
    try:
        server.start()
        yield server
    finally:
        server.stop()


def initialize(folder):
    """Make a cluster in an empty folder."""
    if _NOT_ROOT:
        os.chown(folder, 65534, 65534)
    flags = ["-D", folder, "-U", "postgres", "-E", "UTF8", "--locale=C", "--no-sync"]
    subprocess.run([*_program("initdb"), *flags], check=True, capture_output=True, cwd=folder)
    (folder / "pg_hba.conf").write_text(_ACCESS)
    with started(folder) as server, server.admin() as admin:
        admin.execute(f"CREATE ROLE {USER} LOGIN PASSWORD '{PASSWORD}'")


@contextmanager
def postgresql(**settings):
    """Run a new, empty server."""
    with scratch_folder() as folder:
        initialize(folder)
        with started(folder, **settings) as server:
            yield server


@contextmanager
def replica_of(primary):
    """Run a read replica, which streams from `primary`."""
    with scratch_folder() as parent:
        flags = ["-d", primary.url(user="postgres"), "-D", parent / "data", "-R", "-c", "fast"]
        subprocess.run([*_program("pg_basebackup"), *flags, "--no-sync"], check=True, cwd=parent)
        with started(parent / "data") as server:
            yield server


@contextmanager
def pgbouncer(server, database, pool_size=8):
    """Run pgbouncer in transaction mode before one database, and yield its URL."""
    program, port = debian_program("pgbouncer"), servers.free_port()
    with scratch_folder() as folder:
        (folder / "users").write_text(f'"{USER}" "{PASSWORD}"\n')
        (folder / "ini").write_text(
            f"[databases]\n{database} = host=127.0.0.1 port={server.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            f"auth_type = scram-sha-256\nauth_file = users\npool_mode = transaction\n"
            f"default_pool_size = {pool_size}\nserver_round_robin = 1\n"
        )
        with servers.running([*_NOT_ROOT, program, "ini"], cwd=folder) as process:
            process.wait_for(lambda: "process up" in process.log)
            yield f"postgresql://{USER}:{PASSWORD}@127.0.0.1:{port}/{database}"


def serve(source, *flags, **options):
    """Run `cloudfetch serve` in front of a database."""
    flags = ["--engine", "postgresql", "--source", source, *flags]
    return servers.serve(*flags, scheme="cloudfetch_postgresql", **options)
