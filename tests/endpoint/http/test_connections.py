"""Connections: their timeouts, their number, their certificate, and the server's stop."""

import asyncio.sslproto
import errno
import gc
import resource
import select
import socket
import ssl
import subprocess
import sys
import threading
import time
from contextlib import ExitStack

import pytest
import trustme
from cryptography.hazmat.primitives import serialization

import cloudfetch_dbapi
from cloudfetch_dbapi.endpoint.http.descriptors import raise_descriptor_limit
from cloudfetch_dbapi.endpoint.http.server import ListenAddress
from tests.support import eventually, servers
from tests.support.front_door import (
    API,
    LEASE,
    NORTH,
    SOUTH,
    ask,
    read_reply,
    read_to_end,
    request,
)

SESSIONS = request("GET", f"{API}/sessions", NORTH)


def is_readable(sock, seconds=0):
    poll = select.poll()
    poll.register(sock, select.POLLIN)
    return bool(poll.poll(seconds * 1000))


def drip(sock):
    """Send a byte at a time until the server answers."""

    def is_answered():
        sock.sendall(b" ")
        return is_readable(sock)

    eventually(is_answered)
    return read_reply(sock)


def hold(door, token):
    sock = door.connect(request("GET", LEASE, token))
    return sock, int(sock.recv(1000)[9:12])


@pytest.fixture
def tls(tmp_path):
    """An address with a certificate, and a function that replaces it and returns its context."""
    pem = tmp_path / "server.pem"

    def issue():
        authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
        authority.configure_trust(context)
        return context

    return ListenAddress(tls_cert=str(pem)), issue


def secure(door, context):
    sock = context.wrap_socket(door.connect(), server_hostname="127.0.0.1")
    return door.resources.enter_context(sock)


@pytest.mark.slow
def test_silent_slow_and_idle_clients_are_timed_out(start):
    door = start(HEAD_TIME=1, BODY_TIME=1, IDLE_TIME=1)
    silent, idle = door.connect(), door.connect(SESSIONS)
    reply = drip(door.connect(b"GET /health HTTP/1.1\r\na: b"))
    assert (reply.status, b"within 1 s" in reply.data) == (408, True)
    reply = drip(door.connect(request("POST", f"{API}/statements", NORTH, content_length=9999)))
    assert (reply.status, b"16,384 bytes every 1 s" in reply.data) == (408, True)
    assert read_to_end(silent) == b""
    assert read_to_end(idle).startswith(b"HTTP/1.1 200")


@pytest.mark.slow
def test_a_steady_body_and_a_slow_reply_are_not_timed_out(start):
    door = start(HEAD_TIME=2.5, BODY_TIME=2.5, IDLE_TIME=2.5, ANONYMOUS_REPLY_TIME=2.5)
    door.north.stalled.add("list_sessions")
    waiting, link = door.connect(SESSIONS), door.store.sign_upload(["north/s/0"], 60, 400_000)[0]
    sending = door.connect(request("PUT", link.url, content_length=400_000))
    for _ in range(20):
        sending.sendall(bytes(20_000))
        time.sleep(0.17)  # in all, for longer than each limit
    door.north.stalled.clear()
    assert (read_reply(sending).status, read_reply(waiting).status) == (200, 200)


@pytest.mark.slow
def test_a_stalled_or_broken_handshake_is_closed(start, tls):
    address, issue = tls
    context = issue()
    door = start(address=address, HEAD_TIME=1)
    for sock in [door.connect(data) for data in (b"", b"\x16\x03\x01\x02\x00\x01", SESSIONS)]:
        assert b"HTTP" not in read_to_end(sock)
    assert b"\ncloudfetch_connections 1.0" in metrics(secure(door, context))


@pytest.mark.slow
def test_a_closed_connections_buffers_do_not_wait_for_the_collector(start, tls):
    address, issue = tls
    context = issue()
    door = start(address=address)

    def buffers():
        return sum(type(it) is asyncio.sslproto.SSLProtocol for it in gc.get_objects())

    gc.collect()
    gc.disable()
    try:
        before = buffers()
        for _ in range(10):
            read_to_end(door.connect(b"not a handshake"))
            with secure(door, context) as sock:
                assert ask(sock, request("POST", "/nowhere", body=bytes(100_000))).status == 404
        eventually(lambda: buffers() <= before + 2)  # the accepting task holds the latest
    finally:
        gc.enable()


def test_a_lack_of_descriptors_is_logged_once_and_outlasted(door, monkeypatch, caplog):
    accept, failures = socket.socket.accept, [OSError(errno.EMFILE, "Too many open files")] * 5

    def failing(listener):
        if failures:
            raise failures.pop()
        return accept(listener)

    monkeypatch.setattr(socket.socket, "accept", failing)
    assert door.ask("GET", "/health").status == 200
    assert (failures, caplog.text.count("Too many open files")) == ([], 1)


def metrics(sock):
    return ask(sock, request("GET", "/metrics", "operator-secret")).data


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs TCP_USER_TIMEOUT")
@pytest.mark.parametrize("uses_tls", [False, True])
def test_a_client_that_never_reads_is_cut_off(start, tls, uses_tls):
    address, issue = tls
    context = issue()
    door = start(address=address if uses_tls else None, SEND_TIME=0.5)
    door.store.put("north/unread/0", bytes(30_000_000))
    sock, watcher = (secure(door, context) if uses_tls else door.connect() for _ in range(2))
    sock.sendall(request("GET", door.store.sign(["north/unread/0"], 60)[0]))
    eventually(lambda: b"\ncloudfetch_connections 1.0" in metrics(watcher))
    assert 0 < len(read_to_end(sock)) < 30_000_000


def test_when_full_connections_with_no_token_go_first(start, caplog):
    door = start(max_connections=8, GRACE_TIME=0.05)
    known, probing = door.connect(), door.connect()
    assert ask(known, SESSIONS).status == ask(probing, request("GET", "/health")).status == 200
    silent = [door.connect() for _ in range(20)]
    assert door.ask("GET", f"{API}/sessions", SOUTH).status == 200
    assert all(read_to_end(sock) == b"" for sock in [probing, *silent[:14]])
    assert ask(known, SESSIONS).status == 200
    assert caplog.text.count("too many connections") == 1


def test_when_full_of_tokens_the_longest_idle_connection_goes(start):
    door = start(max_connections=4)
    first, second, third, fourth = (door.connect() for _ in range(4))
    for sock in (first, second, third, first, fourth):
        assert ask(sock, SESSIONS).status == 200
    assert read_to_end(second) == b""
    assert ask(first, SESSIONS).status == ask(third, SESSIONS).status == 200


def test_one_tenant_cannot_take_every_connection(start):
    door = start(max_connections=8, GRACE_TIME=0.05)
    assert [hold(door, NORTH)[1] for _ in range(8)] == [200] * 7 + [429]
    assert door.ask("GET", "/health").status == 200
    assert [hold(door, SOUTH)[1] for _ in range(4)] == [200] * 3 + [429]


@pytest.mark.slow
@pytest.mark.parametrize("hard", [256, None], ids=["hard limit", "soft limit"])
def test_silent_sockets_beyond_the_descriptor_limit_stop_nothing(tmp_path, hard):
    python = tmp_path / "python"
    python.write_text(
        f'#!/bin/sh\nulimit {"-n" if hard else "-Sn"} 256\nexec "{sys.executable}" "$@"'
    )
    python.chmod(0o700)
    with servers.serve(python=python) as served, ExitStack() as sockets:
        where = ("127.0.0.1", served.port)
        silent = [sockets.enter_context(socket.create_connection(where, 30)) for _ in range(260)]
        for _ in range(100):
            with socket.create_connection(where) as sock:
                sock.sendall(b"garbage\r\n\r\n")
        with cloudfetch_dbapi.connect(served.url) as connection:
            cursor = connection.cursor().execute("FROM range(300000)")
            assert len(cursor.fetchall()) == 300_000
        if hard:
            assert all(read_to_end(sock) == b"" for sock in silent)
        elif sys.platform == "linux":
            assert resource.prlimit(served.popen.pid, resource.RLIMIT_NOFILE)[0] > 256
        assert served.log.count("too many connections") == bool(hard)
        assert len(served.log) < 3000


def test_a_new_certificate_is_for_new_connections_and_a_bad_one_is_not_taken(start, tls):
    address, issue = tls
    old = issue()
    door = start(address=address)
    before, new = secure(door, old), issue()
    door.server.reload_certificate()
    with pytest.raises(ssl.SSLCertVerificationError):
        secure(door, old)
    with open(address.tls_cert, "r+") as file:
        file.truncate(300)
    with pytest.raises(cloudfetch_dbapi.InterfaceError, match="cannot load the TLS certificate"):
        door.server.reload_certificate()
    assert ask(before, SESSIONS).status == ask(secure(door, new), SESSIONS).status == 200


@pytest.mark.slow
def test_a_keys_passphrase_is_asked_for_at_the_start_and_never_by_a_reload(tmp_path):
    issued, pem = trustme.CA().issue_cert("127.0.0.1"), tmp_path / "server.pem"
    locked = serialization.load_pem_private_key(issued.private_key_pem.bytes(), None).private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.PKCS8,
        serialization.BestAvailableEncryption(b"sesame"),
    )
    pem.write_bytes(locked + issued.cert_chain_pems[0].bytes())
    program = f"""
from cloudfetch_dbapi.endpoint.http.server import HttpServer, ListenAddress, Settings
server = HttpServer(lambda *_: None, ListenAddress(tls_cert={str(pem)!r}), Settings())
server.reload_certificate()
"""
    # With no terminal, OpenSSL reads standard input.
    options = {"input": b"sesame\n", "capture_output": True, "start_new_session": True}
    ended = subprocess.run([sys.executable, "-c", program], check=False, **options)
    assert b"only a restart can ask for" in ended.stderr


@pytest.mark.slow
def test_a_burst_of_clients_that_are_slow_to_speak_is_served(start):
    raise_descriptor_limit()
    door = start(GRACE_TIME=0)
    socks = [door.connect() for _ in range(1000)]
    assert door.ask("GET", "/health").status == 200  # so all have been accepted
    assert ask(socks[0], SESSIONS).status == 200


def test_ranges_and_refusals_work_over_tls(start, tls):
    address, issue = tls
    context, data = issue(), bytes(range(251)) * 10_000
    door = start(address=address)
    door.store.put("north/tls/0", data)
    sock, link = secure(door, context), door.store.sign(["north/tls/0"], 60)[0]
    assert ask(sock, request("GET", link, range="bytes=7-2400000")).data == data[7:2400001]
    assert ask(sock, request("POST", f"{API}/statements", "wrong", data * 4)).status == 401


@pytest.mark.slow
def test_close_waits_for_no_client_and_no_tenant(door):
    door.store.put("north/stuck/0", bytes(30_000_000))
    door.north.stalled.add("list_sessions")
    download = request("GET", door.store.sign(["north/stuck/0"], 60)[0])
    unfinished = request("POST", f"{API}/statements", NORTH, content_length=10)
    socks = [door.connect(data) for data in (b"", b"GET /", download, unfinished, SESSIONS)]
    eventually(lambda: door.north.calls)
    threads = {thread for thread in threading.enumerate() if thread.name == "cloudfetch-http"}
    door.server.close()
    eventually(lambda: not all(thread.is_alive() for thread in threads))
    assert all(len(read_to_end(sock)) < 30_000_000 for sock in socks)
    with pytest.raises(ConnectionError):
        door.connect()


@pytest.mark.slow
def test_close_returns_though_the_event_loop_is_stuck(door):
    entered, released = threading.Event(), threading.Event()

    async def block(request):
        entered.set()
        released.wait(60)
        raise cloudfetch_dbapi.OperationalError("released")

    door.north.call = block
    sock = door.connect(SESSIONS)
    assert entered.wait(20)
    door.server.close()
    assert not is_readable(sock)
    released.set()
    read_to_end(sock)


def test_a_client_that_arrives_at_the_moment_of_a_stop_is_no_fault(door, caplog):
    call = door.north.call

    async def meet(request):
        # Nothing here yields, so the event loop finds the client and the stop in one turn.
        door.connect()
        door.server._stopper.result()()
        return await call(request)

    door.north.call = meet
    read_to_end(door.connect(SESSIONS))
    door.server.close()
    assert not caplog.records
