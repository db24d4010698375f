"""Endpoints over one store, behind a real nginx or HAProxy with its configuration from deploy/."""

import socket
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import requests
import trustme

import cloudfetch_dbapi

from . import ROOT, eventually
from .servers import TOKEN, running
from .tools import conda_program, debian_program

BALANCERS = ["nginx", "haproxy"]


def _localized(name, folder, changes):
    """Copy a file of deploy/, with this machine's addresses and paths."""
    text = (ROOT / "deploy" / name).read_text()
    for old, new in changes.items():
        assert old in text, old
        text = text.replace(old, new)
    (folder / name).write_text(text)
    return folder / name


def _nginx(folder, port, changes):
    changes = changes | {"listen 443": f"listen 127.0.0.1:{port}", "/var/log/nginx": str(folder)}
    changes |= {"www-data": f"{folder.owner()} {folder.group()}", "worker_rlimit_nofile 16384;": ""}
    file = _localized("nginx.conf", folder, changes | {"processes auto": "processes 2"})
    program = conda_program("nginx", "nginx")
    return [program, "-c", file, "-e", "stderr", "-g", f"daemon off; pid {folder}/pid;"]


def _haproxy(folder, port, changes):
    changes = changes | {"bind :443": f"bind 127.0.0.1:{port}"}
    # Only root may change the user, or raise the limit on open files.
    changes |= {"user haproxy": "", "maxconn 8000": "maxconn 400"}
    return [debian_program("haproxy"), "-db", "-f", _localized("haproxy.cfg", folder, changes)]


@contextmanager
def _reserved_port():
    """Yield a port that a server can listen on, and that nothing else takes while it is down."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


def node_of(connection):
    """Return the node of a connection's session. It runs no statement, as Spark's are slow."""
    return int(connection.session_id[:4], 16)


class Fleet:
    """Up to three nodes and their balancer. `serve(*flags, port=)` runs a node."""

    def __init__(self, serve, resources):
        self._serve, self._resources = serve, resources
        self.folder = Path(resources.enter_context(tempfile.TemporaryDirectory()))
        self.port = resources.enter_context(_reserved_port())
        self._ports = {number: resources.enter_context(_reserved_port()) for number in (1, 2, 3)}
        self.public_url = f"https://127.0.0.1:{self.port}"
        self.ca_file = self.folder / "ca.pem"
        self.nodes = {}

    @property
    def url(self):
        options = f"tls=true&ca_file={self.ca_file}"
        return f"{self.nodes[1].scheme}://token:{TOKEN}@127.0.0.1:{self.port}?{options}"

    @property
    def balancer_log(self):
        return self.balancer.log + "".join(file.read_text() for file in self.folder.glob("*.log"))

    def start_node(self, number):
        flags = ["--node", number, "--public-url", self.public_url, "--drain-time", "60s"]
        flags += ["--store", self.folder / "store"]
        node = self._serve(*flags, port=self._ports[number])
        self.nodes[number] = self._resources.enter_context(node)

    def start_balancer(self, name):
        authority, pem = trustme.CA(), self.folder / "balancer.pem"
        authority.cert_pem.write_to_path(self.ca_file)
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
        changes = {f"10.0.0.{n}:8815": f"127.0.0.1:{port}" for n, port in self._ports.items()}
        changes["/etc/cloudfetch/balancer.pem"] = str(pem)
        command = {"nginx": _nginx, "haproxy": _haproxy}[name](self.folder, self.port, changes)
        self.balancer = self._resources.enter_context(running(command))
        self.balancer.wait_for(self._answers)

    def request(self, method, path, node, **options):
        """Send one request through the balancer, with no driver and no second try."""
        headers = {"Authorization": f"Bearer {TOKEN}", "Cloudfetch-Node": str(node)}
        url, trusted = self.public_url + path, str(self.ca_file)
        return requests.request(method, url, headers=headers, verify=trusted, **options)

    def connect_to(self, number, **options):
        """Connect through the balancer until it picks this node."""

        def attempt():
            connection = cloudfetch_dbapi.connect(self.url, **options)
            return connection if node_of(connection) == number else connection.close()

        return eventually(attempt, 60)

    def _answers(self):
        with suppress(requests.ConnectionError):
            return self.request("GET", "/health", 1).ok


@contextmanager
def fleet(balancer, serve, size=3):
    with ExitStack() as resources:
        fleet = Fleet(serve, resources)
        with ThreadPoolExecutor() as starts:
            list(starts.map(fleet.start_node, range(1, size + 1)))
        fleet.nodes = dict(sorted(fleet.nodes.items()))
        fleet.start_balancer(balancer)
        try:
            yield fleet
        finally:
            for node in fleet.nodes.values():
                print(node.log[-3000:])  # pytest shows it after a failure
                node.popen.kill()  # a drain would wait for whatever a failed test has left open
