"""The heartbeat that a client holds open."""

import ctypes
import socket
import struct
import sys
import time

import pytest

from tests.support import eventually
from tests.support.front_door import API, LEASE, NORTH, OPERATOR, read_reply, request


def hold(door, **headers):
    sock = door.connect(request("GET", LEASE, NORTH, **headers))
    eventually(lambda: door.north.count("renew_lease") >= 3)
    return sock


def renewals_stop(door, seconds=0.1):
    def is_quiet():
        before = len(door.north.calls)
        time.sleep(seconds)
        return len(door.north.calls) == before

    return eventually(is_quiet)


def test_it_renews_until_its_client_leaves(start):
    door = start(lease=0.12)
    with hold(door) as sock:
        received = sock.recv(10_000)
    assert b"x-accel-buffering: no" in received
    assert received.count(b"1\r\n\n\r\n") >= 2
    assert door.north.calls[-1].path_params == {"id": "a" * 32}
    assert renewals_stop(door)


@pytest.mark.parametrize("cause", ["revoked", "given to another tenant", "stop", "time"])
def test_it_ends_cleanly(start, cause):
    door = start(lease=0.12, HEARTBEAT_TIME=0.1 if cause == "time" else 3600)
    sock = door.connect(request("GET", LEASE, NORTH))
    assert sock.recv(1, socket.MSG_PEEK)
    if cause == "stop":
        door.server.close()
    elif cause != "time":
        door.directory.replace({"new": door.north} if cause == "revoked" else {NORTH: door.south})
    reply = read_reply(sock)
    assert (reply.status, set(reply.data)) == (200, set(b"\n"))
    assert not door.south.calls


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells what is acknowledged")
def test_it_does_not_renew_for_a_machine_that_has_vanished(start):
    door = start(lease=0.12)
    sock = hold(door)
    # A socket filter of one instruction, which drops every packet before TCP sees it.
    attach, detach = 26, 27
    drop_all = ctypes.create_string_buffer(struct.pack("HBBI", 6, 0, 0, 0))
    sock.setsockopt(socket.SOL_SOCKET, attach, struct.pack("HP", 1, ctypes.addressof(drop_all)))
    assert renewals_stop(door, 0.5)
    before = len(door.north.calls)
    sock.setsockopt(socket.SOL_SOCKET, detach, 0)
    eventually(lambda: len(door.north.calls) > before)


def test_it_is_refused_for_a_bad_token_id_or_node(start):
    door = start(node=2, lease=0.12)
    assert door.ask("GET", LEASE, "wrong").status == 401
    assert door.ask("GET", LEASE, OPERATOR).status == 403
    assert door.ask("GET", LEASE, NORTH, cloudfetch_node=1).status == 404
    assert not door.north.calls
    assert door.ask("GET", f"{API}/leases/short", NORTH).status == 400
    assert hold(door, cloudfetch_node=2).recv(12) == b"HTTP/1.1 200"
