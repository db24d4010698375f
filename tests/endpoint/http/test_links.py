"""A folder store's links: downloads, their ranges, and uploads."""

import os
import tracemalloc

import pytest

from tests.support import eventually
from tests.support.front_door import ask, read_reply, request

DATA = bytes(range(100))


@pytest.fixture
def link(door):
    door.store.put("north/links/0", DATA)
    return door.store.sign(["north/links/0"], 60)[0]


@pytest.mark.parametrize(
    ("asked", "first", "last"),
    [("0-0", 0, 0), ("10-19", 10, 19), ("90-", 90, 99), ("90-500", 90, 99), ("-5", 95, 99)],
)
def test_a_range_gives_its_bytes(door, link, asked, first, last):
    reply = door.ask("GET", link, range=f"bytes={asked}")
    assert (reply.status, reply.data) == (206, DATA[first : last + 1])
    assert reply.headers["content-range"] == f"bytes {first}-{last}/100"


@pytest.mark.parametrize("asked", ["100-", "9-3", "-0"])
def test_a_range_outside_the_file_is_refused_with_its_size(door, link, asked):
    reply = door.ask("GET", link, range=f"bytes={asked}")
    assert (reply.status, reply.headers["content-range"]) == (416, "bytes */100")


@pytest.mark.parametrize("asked", ["-", "a-b", "9" * 5000 + "-"], ids=lambda it: it[:9])
def test_an_odd_range_is_refused(door, link, asked):
    reply = door.ask("GET", link, range=f"bytes={asked}")
    assert (reply.status, b"at most 18 digits" in reply.data) == (400, True)


def test_several_ranges_give_the_whole_file(door, link):
    reply = door.ask("GET", link, range="bytes=0-1,3-4")
    assert (reply.status, reply.data) == (200, DATA)


def test_a_range_of_another_version_gives_the_whole_file(door, link):
    version = door.ask("GET", link).headers["etag"]
    assert door.ask("GET", link, range="bytes=1-2", if_range=version).data == DATA[1:3]
    assert door.ask("GET", link, range="bytes=1-2", if_range='"other"').data == DATA


@pytest.mark.skipif(not hasattr(os, "posix_fadvise"), reason="needs posix_fadvise")
def test_a_file_that_has_left_the_page_cache_arrives_whole(door):
    data = os.urandom(3_000_000)
    door.store.put("north/links/cold", data)
    with door.store.path("north/links/cold").open() as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    assert door.ask("GET", door.store.sign(["north/links/cold"], 60)[0]).data == data


def test_downloads_go_on_while_the_endpoint_drains(door, link):
    door.directory.is_draining = True
    assert door.ask("GET", "/ready").status == 503
    assert door.ask("GET", link).data == DATA


def test_an_upload_streams_to_disk(door):
    data = DATA * 200_000
    link = door.store.sign_upload(["north/large/0"], 60, len(data))[0].url
    sock, whole = door.connect(), request("PUT", link, body=data)
    assert ask(sock, request("PUT", link, body=data[:5])).status == 400
    tracemalloc.start()
    try:
        assert ask(door.connect(), whole).status == 200
        assert tracemalloc.get_traced_memory()[1] < len(data) / 3
    finally:
        tracemalloc.stop()
    assert door.store.get("north/large/0") == data


@pytest.mark.parametrize(
    "length", [{"content_length": 101}, {"content_length": 99}, {"transfer_encoding": "chunked"}]
)
def test_an_upload_of_another_size_is_refused_unread(door, length):
    link = door.store.sign_upload(["north/other/0"], 60, 100)[0].url
    reply = read_reply(door.connect(request("PUT", link, **length)))
    assert (reply.status, b"must be 100" in reply.data) == (400, True)
    assert door.ask("PUT", link.replace("size=100", "size=101"), body=DATA + b"!").status == 403
    assert not door.store.list("north/other")


def test_the_log_says_why_the_folder_fails(door, caplog):
    upload = door.store.sign_upload(["north/faulty/0"], 60, 100)[0].url
    door.store.path("north/faulty/0").mkdir()
    assert door.ask("PUT", upload, body=DATA).status == 507
    assert door.ask("GET", door.store.sign(["north/faulty/0"], 60)[0]).status == 503
    for action in ("write to", "read from"):
        assert f"cannot {action} the store's folder: Is a directory" in caplog.text


def test_an_abandoned_upload_leaves_nothing(door):
    link = door.store.sign_upload(["north/left/0"], 60, 1000)[0].url
    with door.connect(request("PUT", link, body=DATA, content_length=1000)):
        eventually(lambda: door.store.list("north/left"))
    eventually(lambda: not door.store.list("north/left"))
