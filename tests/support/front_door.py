"""An HTTP server with two real tenants in this process, and a client that sends raw bytes."""

import asyncio
import json
import socket
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPResponse
from pathlib import Path

from cloudfetch_dbapi.endpoint.api.hosts import Directory, InProcessHost
from cloudfetch_dbapi.endpoint.api.replies import PREFIX as API
from cloudfetch_dbapi.endpoint.engines.protocol import EngineConfig
from cloudfetch_dbapi.endpoint.engines.registry import open_engine
from cloudfetch_dbapi.endpoint.http.app import make_app
from cloudfetch_dbapi.endpoint.http.server import HttpServer, ListenAddress
from cloudfetch_dbapi.endpoint.settings import Settings
from cloudfetch_dbapi.endpoint.stores.folder import FolderStore
from cloudfetch_dbapi.endpoint.tenancy.tenant import Tenant, TenantSpec

NORTH, SOUTH, OPERATOR = "north-secret", "south-secret", "operator-secret"
LEASE = f"{API}/leases/{'a' * 32}"


def request(method, path, token=None, body=b"", **headers):
    """Return a request's bytes. In a header's name, write `_` for `-`."""
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    fields = {"host": "127.0.0.1", "content_length": len(body) or None}
    fields |= {"authorization": token and f"Bearer {token}"} | headers
    lines = [f"{key.replace('_', '-')}: {it}\r\n" for key, it in fields.items() if it is not None]
    return f"{method} {path} HTTP/1.1\r\n{''.join(lines)}\r\n".encode("latin-1") + body


def read_reply(sock):
    """Read one whole reply, whose body is then in `data`."""
    with HTTPResponse(sock) as reply:
        reply.begin()
        reply.data = reply.read()
    return reply


def ask(sock, data):
    sock.sendall(data)
    return read_reply(sock)


def read_to_end(sock):
    """Return all that arrives until the server closes the connection."""
    data = bytearray()
    with suppress(ConnectionError):
        while piece := sock.recv(2**20):
            data += piece
    return bytes(data)


class WatchedHost(InProcessHost):
    """A real host that records its calls, and holds up those of the handlers in `stalled`."""

    def __init__(self, tenant):
        super().__init__(tenant)
        self.calls, self.stalled = [], set()

    async def call(self, request):
        self.calls.append(request)
        while request.handler in self.stalled:
            await asyncio.sleep(0.01)
        return await super().call(request)

    def count(self, handler):
        return sum(call.handler == handler for call in self.calls)


@contextmanager
def open_tenants():
    """Yield a folder store, and the tenants north and south."""
    with ExitStack() as resources:
        store = FolderStore(Path(resources.enter_context(tempfile.TemporaryDirectory())))
        tenants = []
        for name, token in (("north", NORTH), ("south", SOUTH)):
            spec = TenantSpec(name, open_engine("duckdb", EngineConfig()), token)
            resources.callback(spec.engine.close)
            tenants.append(Tenant(spec, store, Settings(inline_threshold=1000)))
            resources.callback(tenants[-1].close)
        yield store, tenants


@dataclass
class Door:
    server: HttpServer
    directory: Directory
    store: FolderStore
    north: WatchedHost
    south: WatchedHost
    resources: ExitStack

    def connect(self, data=b""):
        sock = socket.create_connection(("127.0.0.1", self.server.port), timeout=20)
        self.resources.enter_context(sock).sendall(data)
        return sock

    def ask(self, *args, **kwargs):
        """Make one request on a new connection."""
        with self.connect() as sock:
            return ask(sock, request(*args, **kwargs))

    def json(self, *args, **kwargs):
        reply = self.ask(*args, **kwargs)
        assert reply.status == 200, reply.data
        return json.loads(reply.data)

    def url(self, token=NORTH):
        return f"cloudfetch://token:{token}@127.0.0.1:{self.server.port}"


@contextmanager
def open_door(store, tenants, address=None, **settings):
    settings, directory = Settings(**settings), Directory(OPERATOR)
    north, south = (WatchedHost(tenant) for tenant in tenants)
    directory.replace({NORTH: north, SOUTH: south})
    with ExitStack() as resources:
        resources.callback(north.close)
        resources.callback(south.close)
        app = make_app(directory, store, settings)
        server = HttpServer(app, address or ListenAddress(), settings)
        resources.callback(server.close)
        with ExitStack() as sockets:
            yield Door(server, directory, store, north, south, sockets)
