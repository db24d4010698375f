"""The HTTP client on real sockets: proxies, certificates, idle sockets, stops and logs."""

import logging
import os
import signal
import socket
import ssl
import threading
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import trustme
import urllib3

import cloudfetch_dbapi as cf
from cloudfetch_dbapi._util.cancel import CancelToken
from cloudfetch_dbapi.net import http as http_module
from cloudfetch_dbapi.net.http import HttpClient
from cloudfetch_dbapi.net.retry import Transient
from cloudfetch_dbapi.net.routes import Origin, proxy_for
from cloudfetch_dbapi.options import parse_options
from tests.support import eventually
from tests.support.proxy import FaultProxy


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def handle(self):
        self.server.sockets.append(self.connection)
        with suppress(OSError):
            super().handle()

    def log_message(self, *args):
        pass

    def do_GET(self):
        if self.connection in self.server.dropped:  # as behind a NAT that has forgotten it
            self.connection.recv(1)
            return
        self.server.gate.wait()
        self.send_response(302 if "redirect" in self.path else 200)
        self.send_header("Location", "/elsewhere")
        self.send_header("Content-Length", "2")
        self.end_headers()
        self.wfile.write(b"ok")

    def do_PUT(self):
        """Refuse an upload without reading it, as S3 does."""
        body = b"<Error><Code>ExpiredToken</Code></Error>"
        self.wfile.write(b"HTTP/1.1 400 No\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body))
        self.close_connection = True


@contextmanager
def serving(context=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if context:
            server.socket = context.wrap_socket(server.socket, server_side=True)
        server.sockets, server.dropped, server.gate = [], [], threading.Barrier(1)
        server.url = f"http{'s' if context else ''}://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    for name in list(os.environ):
        if name.upper().endswith(("_PROXY", "_CA_BUNDLE")):
            monkeypatch.delenv(name)


@pytest.fixture(scope="module")
def authority():
    return trustme.CA()


@pytest.fixture
def ca_file(authority, tmp_path):
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    return str(tmp_path / "ca.pem")


@pytest.fixture
def context(authority):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    return context


@pytest.fixture
def client():
    with ExitStack() as clients:
        yield lambda **given: clients.enter_context(closing(HttpClient(options(**given))))


def options(**given):
    return parse_options("cloudfetch://127.0.0.1", given)


def send(http, url, method="GET", body=None, cancel=None, timeout=20):
    with http.request(
        method, url, {}, body, peer="store", cancel=cancel or CancelToken(), timeout=timeout
    ) as reply:
        return reply.status, reply.read()


class TestProxies:
    @pytest.mark.parametrize(
        ("variables", "host", "expected"),
        [
            ({"HTTPS_PROXY": "http://p:1"}, "db.example", "http://p:1"),
            ({"HTTP_PROXY": "http://p:1"}, "db.example", None),
            ({"ALL_PROXY": "p:1"}, "db.example", "http://p:1"),
            ({"ALL_PROXY": "p:1", "https_proxy": "https://q:2"}, "db.example", "https://q:2"),
            ({"ALL_PROXY": "p:1", "NO_PROXY": "10.0.0.0/8"}, "10.1.2.3", None),
            ({"ALL_PROXY": "p:1", "NO_PROXY": "10.0.0.0/8"}, "11.1.2.3", "http://p:1"),
            ({"ALL_PROXY": "p:1", "NO_PROXY": "a, .example"}, "db.example", None),
            ({"ALL_PROXY": "p:1"}, "localhost", None),
        ],
    )
    def test_the_environment_chooses(self, monkeypatch, variables, host, expected):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        origin = Origin("https", host, 443)
        assert proxy_for(origin, options()) == expected
        assert proxy_for(origin, options(proxy="http://own:3")) == "http://own:3"

    @pytest.mark.parametrize("proxy_tls", [False, True])
    @pytest.mark.parametrize("server_tls", [False, True])
    def test_the_proxy_gets_its_login(self, client, context, ca_file, proxy_tls, server_tls):
        proxy = FaultProxy()
        if proxy_tls:
            proxy.socket = context.wrap_socket(proxy.socket, server_side=True)
        with proxy, serving(context if server_tls else None) as server:
            scheme = "https" if proxy_tls else "http"
            http = client(proxy=f"{scheme}://u:p%40@127.0.0.1:{proxy.server_port}", ca_file=ca_file)
            assert send(http, server.url) == (200, b"ok")
            with http.requests_session(server.url) as session:
                assert session.get(server.url, timeout=20).text == "ok"
        assert [r.method for r in proxy.requests] == ["CONNECT" if server_tls else "GET"] * 2
        logins = {v for r in proxy.requests for k, v in r.headers.items() if "uthoriz" in k}
        assert logins == {"Basic dTpwQA=="}

    @pytest.mark.parametrize("proxy", ["ftp://u:SECRET@127.0.0.1:1", "http://u:SECRET@127.0.0.1:x"])
    def test_a_bad_proxy_is_named_without_its_password(self, client, proxy):
        with serving() as server, pytest.raises(cf.InterfaceError, match="proxy") as caught:
            send(client(proxy=proxy), server.url)
        assert "SECRET" not in str(caught.value)


class TestCertificates:
    @pytest.mark.parametrize("name", ["REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"])
    def test_the_environment_adds_an_authority(self, client, context, ca_file, monkeypatch, name):
        with serving(context) as server:
            with pytest.raises(cf.OperationalError, match="not trusted"):
                send(client(), server.url)
            monkeypatch.setenv(name, ca_file)
            assert send(client(), server.url) == (200, b"ok")

    def test_the_name_is_checked(self, client, authority, ca_file):
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        authority.issue_cert("other.example").configure_cert(context)
        with serving(context) as server, pytest.raises(cf.OperationalError, match="not trusted"):
            send(client(ca_file=ca_file), server.url)

    def test_a_client_certificate(self, client, authority, context, ca_file, tmp_path):
        authority.configure_trust(context)
        context.verify_mode = ssl.CERT_REQUIRED
        identity = authority.issue_cert("client.example")
        both, cert, key = (tmp_path / name for name in ("both.pem", "cert.pem", "key.pem"))
        identity.private_key_and_cert_chain_pem.write_to_path(both)
        identity.cert_chain_pems[0].write_to_path(cert)
        identity.private_key_pem.write_to_path(key)
        with serving(context) as server:
            with pytest.raises(Transient, match="client certificate"):
                send(client(ca_file=ca_file), server.url)
            assert send(client(ca_file=ca_file, cert_file=both), server.url)[0] == 200
            assert send(client(ca_file=ca_file, cert_file=cert, key_file=key), server.url)[0] == 200
            with pytest.raises(cf.InterfaceError, match="cannot load cert_file"):
                send(client(ca_file=ca_file, cert_file=cert), server.url)


class TestIdleSockets:
    def test_they_are_used_again_until_they_expire(self, client, monkeypatch):
        with serving() as server:
            http = client()
            assert send(http, server.url) == send(http, server.url) == (200, b"ok")
            assert len(server.sockets) == 1
            monkeypatch.setattr(http_module, "IDLE_LIFE", 0)
            server.dropped = list(server.sockets)
            assert send(http, server.url) == (200, b"ok")

    def test_one_dead_socket_retires_the_others(self, client):
        with serving() as server:
            http, server.gate = client(), threading.Barrier(4)
            threads = [threading.Thread(target=send, args=(http, server.url)) for _ in range(4)]
            for thread in threads:
                thread.start()
            for thread in threads:
                thread.join()
            server.dropped, server.gate = list(server.sockets), threading.Barrier(1)
            assert len(server.dropped) == 4
            with pytest.raises(Transient, match="timed out"):
                send(http, server.url, timeout=0.2)
            assert send(http, server.url) == (200, b"ok")

    def test_they_have_tcp_keepalive(self, client):
        with (
            serving() as server,
            client().request(
                "GET", server.url, {}, peer="store", cancel=CancelToken(), timeout=20
            ) as reply,
            socket.socket(fileno=os.dup(reply.fileno())) as sock,
        ):
            assert sock.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)


@pytest.mark.parametrize("tls", [False, True])
def test_an_early_reply_to_an_upload_is_read(client, context, ca_file, tls):
    with serving(context if tls else None) as server:
        status, body = send(client(ca_file=ca_file), server.url, "PUT", bytes(30_000_000))
    assert (status, b"ExpiredToken" in body) == (400, True)


def test_a_redirect_is_not_followed(client):
    with serving() as server:
        assert send(client(), f"{server.url}/redirect")[0] == 302


@contextmanager
def silent_server(*, accepting=True):
    """A port that never answers. With its backlog full, it does not even take a connection."""
    with socket.create_server(("127.0.0.1", 0), backlog=0) as server, ExitStack() as waiting:
        if not accepting:
            waiting.enter_context(socket.create_connection(server.getsockname()))
        yield f"127.0.0.1:{server.getsockname()[1]}"


@pytest.mark.parametrize("stage", ["connect", "handshake", "tunnel", "reply"])
class TestInterrupted:
    """The timeouts are an hour, so a request that does not end at once fails its test."""

    @pytest.fixture
    def wait(self, client, stage):
        with silent_server(accepting=stage != "connect") as address:
            http = client(retry_timeout="1h", proxy=address if stage == "tunnel" else None)
            url = f"{'https' if stage in ('handshake', 'tunnel') else 'http'}://{address}"
            yield lambda cancel: send(http, url, cancel=cancel, timeout=3600)

    def test_by_a_stop(self, wait):
        cancel = CancelToken()
        threading.Thread(target=lambda: (self.blocked(cancel), cancel.set())).start()
        with pytest.raises(cf.OperationalError, match="cancelled"):
            wait(cancel)

    @pytest.mark.parametrize("kind", [TimeoutError, ConnectionResetError, ValueError])
    def test_by_a_signal_handler(self, wait, kind):
        def handler(*args):
            raise kind("from the handler")

        def interrupt():
            self.blocked(cancel)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)

        cancel, previous = CancelToken(), signal.signal(signal.SIGUSR1, handler)
        try:
            threading.Thread(target=interrupt).start()
            with pytest.raises(kind, match="from the handler"):
                wait(cancel)
        finally:
            signal.signal(signal.SIGUSR1, previous)

    @staticmethod
    def blocked(cancel):
        eventually(lambda: cancel._sockets)
        time.sleep(0.1)


def test_urllib3_logs_no_link_of_ours_and_still_logs_for_others(client, caplog):
    with serving() as server, caplog.at_level(logging.DEBUG):
        http = client()
        send(http, f"{server.url}/?signature=SECRET")
        with http.requests_session(server.url) as session:
            session.get(f"{server.url}/?code=SECRET", timeout=20)
        urllib3.request("GET", f"{server.url}/?theirs")
    assert "SECRET" not in caplog.text
    assert "theirs" in caplog.text
