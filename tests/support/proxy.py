"""A proxy on a real socket that injects faults between the driver, the endpoint and the store.

Pass `proxy.url` as the `proxy` option. It forwards to loopback only.
"""

import http.client
import json
import re
import socket
import struct
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit


@dataclass
class Reply:
    status: int
    body: bytes = b""
    headers: dict = field(default_factory=dict)
    cut_at: int | None = None  # send this much of the body, then close
    stall_at: int | None = None  # send this much of the body, then fall silent
    unsized: bool = False  # no Content-Length

    def edit_json(self, edit):
        document = json.loads(self.body)
        edit(document)
        self.body = json.dumps(document).encode()
        return self


@dataclass
class Request:
    method: str
    url: str
    headers: dict
    body: bytes

    @property
    def is_store(self):
        return "/api/2.0/" not in self.url

    @property
    def is_heartbeat(self):
        return self.method == "GET" and "/api/2.0/sql/leases/" in self.url

    @property
    def chunk(self):
        """The index of the chunk that is being downloaded, if one is."""
        match = re.search(r"/(\d+)\.chunk\?", self.url)
        return int(match[1]) if match else None

    @property
    def sql(self):
        is_submit = self.method == "POST" and self.url.endswith("/statements")
        return json.loads(self.body)["statement"] if is_submit else None

    def forward(self):
        parts = urlsplit(self.url)
        assert parts.hostname in ("127.0.0.1", "localhost")
        upstream = http.client.HTTPConnection(parts.hostname, parts.port, timeout=60)
        try:
            upstream.request(self.method, f"{parts.path}?{parts.query}", self.body, self.headers)
            response = upstream.getresponse()
            skipped = ("content-length", "connection", "transfer-encoding")
            headers = {k.lower(): v for k, v in response.getheaders() if k.lower() not in skipped}
            return Reply(response.status, response.read(), headers)
        finally:
            upstream.close()


RESET = Reply(0)  # drop the connection with no reply
STALL = Reply(0)  # never reply


class FaultProxy(ThreadingHTTPServer):
    """`rule(request)` returns a Reply, or None to forward the request unchanged.

    `early_rule(request)` may return a Reply before the body is read. The connection then closes.

    Heartbeats come at times of their own, so they are kept apart from the rest. Only
    `heartbeat_rule` sees them, only `heartbeats` lists them, and `connections` leaves out theirs.
    """

    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.rule = lambda request: None
        self.early_rule = lambda request: None
        self.heartbeat_rule = lambda request: None
        self.buffers_heartbeats = False  # if so, no byte of their replies reaches the client
        self.requests, self.heartbeats = [], []
        self.held = set()  # the clients' sockets whose heartbeats are passing through now
        self.connections = 0

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exc_info):
        self.shutdown()
        self.server_close()

    def gets(self, chunk=None):
        found = [r for r in self.requests if r.chunk is not None]
        return [r for r in found if chunk in (None, r.chunk)]

    def cut_heartbeats(self):
        for client in list(self.held):
            with suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)

    def once(self, applies, fault, times=1):
        """Make the rule answer the first requests to which it applies with `fault(request)`."""
        left = iter(range(times))
        self.rule = lambda r: fault(r) if applies(r) and next(left, None) is not None else None


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.connections += 1
        with suppress(OSError):
            super().handle()

    def log_message(self, *args):
        pass

    def do_GET(self):
        request = Request(self.command, self.path, dict(self.headers), b"")
        if request.is_heartbeat:
            self._pass_heartbeat(request)
            return
        if reply := self.server.early_rule(request):
            self.server.requests.append(request)
            self._send(reply)
            self.close_connection = True
            return
        request.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append(request)
        self._send(self.server.rule(request) or request.forward())

    do_POST = do_PUT = do_DELETE = do_GET

    def do_CONNECT(self):
        host, _, port = self.path.rpartition(":")
        assert host in ("127.0.0.1", "localhost")
        self.server.requests.append(Request("CONNECT", self.path, dict(self.headers), b""))
        with socket.create_connection((host, int(port))) as upstream:
            self.send_response(200)
            self.end_headers()
            threading.Thread(target=_pump, args=(upstream, self.connection), daemon=True).start()
            _pump(self.connection, upstream)
        self.close_connection = True

    def _pass_heartbeat(self, request):
        self.server.connections -= 1
        self.server.heartbeats.append(request)
        if reply := self.server.heartbeat_rule(request):
            self._send(reply)
        else:
            parts = urlsplit(request.url)
            assert parts.hostname in ("127.0.0.1", "localhost")
            headers = request.headers | {"Connection": "close"}
            lines = [f"GET {parts.path} HTTP/1.1", *map(": ".join, headers.items()), "", ""]
            with socket.create_connection((parts.hostname, parts.port)) as upstream:
                upstream.sendall("\r\n".join(lines).encode())
                pump = threading.Thread(target=_pump, args=(upstream, self.connection), daemon=True)
                if not self.server.buffers_heartbeats:
                    pump.start()
                self.server.held.add(self.connection)
                _pump(self.connection, upstream)
                self.server.held.discard(self.connection)
                with suppress(OSError):
                    upstream.shutdown(socket.SHUT_RDWR)
        self.close_connection = True

    def _send(self, reply):
        end = reply.cut_at if reply.stall_at is None else reply.stall_at
        if reply.status:
            self.send_response_only(reply.status)
            length = {} if reply.unsized else {"content-length": len(reply.body)}
            for name, value in (reply.headers | length).items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(reply.body[:end])
        if reply is RESET:
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.connection.close()
        if reply is STALL or reply.stall_at is not None:
            self.connection.recv(1)  # until the client gives up
        self.close_connection = not reply.status or reply.unsized or end is not None


def _pump(source, sink):
    with suppress(OSError):
        while data := source.recv(2**16):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)
