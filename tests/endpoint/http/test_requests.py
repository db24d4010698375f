"""The limits on one request, and what a request with no token may cost."""

import json
import logging
import random
import socket
import tracemalloc

import pytest

from tests.support import eventually
from tests.support.front_door import API, NORTH, SOUTH, ask, read_reply, read_to_end, request

SHARE = f"{API}/shares/north/{'0' * 32}/chunks/0"
SUBMIT = f"{API}/statements"
CHUNKED = request("POST", SUBMIT, NORTH, transfer_encoding="chunked")
DIGITS = "9" * 5000


def statement(size=0, sql="SELECT 42"):
    return json.dumps({"statement": sql, "wait_timeout": "20s"}).encode().ljust(size)


def pieces(body, size):
    parts = [body[start : start + size] for start in range(0, len(body), size)]
    return b"".join(b"%x\r\n%s\r\n" % (len(part), part) for part in [*parts, b""])


REFUSED = {
    "long URL": (request("GET", "/" + "a" * 9000), 414, "8,192 bytes"),
    "long header": (request("GET", "/health", a="a" * 33_000), 431, "32,768 bytes"),
    "endless header": (b"GET /health HTTP/1.1\r\na: " + b"a" * 50_000, 431, "32,768 bytes"),
    "endless blank lines": (b"\r\n" * 25_000, 431, "32,768 bytes"),
    "many headers": (b"GET /health HTTP/1.1\r\n" + b"a: b\r\n" * 102, 431, "100 headers"),
    "garbage": (b"\x16\x03\x01\x02\x00", 400, "not valid HTTP"),
    "bad URL": (b"GET http://[ HTTP/1.1\r\n\r\n", 400, "not valid"),
    "long index": (
        request("POST", f"{API}/loads/{'0' * 32}/chunks/{DIGITS}", NORTH),
        400,
        "digits",
    ),
    "many fields": (request("GET", f"{SUBMIT}/1?" + "a=1&" * 40, NORTH), 400, "32 fields"),
    "bad host": (request("GET", f"{SUBMIT}/1", NORTH, host="[::1"), 400, "253 characters"),
    "path in host": (request("GET", f"{SUBMIT}/1", NORTH, host="a/b?"), 400, "Host"),
    "large": (request("POST", SUBMIT, NORTH, content_length=2**27 + 1), 413, "134,217,728"),
    "large session": (
        request("POST", f"{API}/sessions", NORTH, content_length=70_000),
        413,
        "65,536",
    ),
    "large and chunked": (
        CHUNKED.replace(b"statements", b"sessions") + pieces(b" " * 70_000, 10_000),
        413,
        "65,536",
    ),
    "tiny pieces": (CHUNKED + pieces(b" " * 1000, 1), 400, "256 bytes"),
    "bad piece": (CHUNKED + b"xyz\r\n", 400, "not valid HTTP"),
    "upgrade": (
        request("POST", SUBMIT, NORTH, b"{}", connection="upgrade", upgrade="h2c"),
        400,
        "Upgrade",
    ),
    **{
        f"length {length[:6]}": (request("POST", SUBMIT, content_length=length), 400, "134,217,728")
        for length in ("-1", "1.5", "1, 1", DIGITS, "0" * 5000)
    },
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_refusal_names_the_limit(door, case):
    data, status, text = REFUSED[case]
    reply = ask(door.connect(), data)
    assert reply.status == status
    assert text in json.loads(reply.data)["message"]


def test_a_request_within_the_limits_is_answered(door):
    many = {f"h{number}": "a" * 300 for number in range(98)}
    assert door.ask("GET", "/health?" + "a" * 8000, **many).data == b'{"status":"ok"}'
    reply = ask(door.connect(), CHUNKED + pieces(statement(200_000), 1000))
    assert json.loads(reply.data)["result"]["data_array"] == [["42"]]


@pytest.mark.parametrize(
    ("method", "path", "token", "status"),
    [
        ("GET", SHARE, None, 413),
        ("GET", SHARE, "a-grant", 413),
        ("GET", "/health", None, 413),
        ("GET", "/ready", None, 413),
        ("POST", "/nowhere", None, 404),
        ("POST", SUBMIT, None, 401),
        ("POST", SUBMIT, "wrong", 401),
        ("PUT", "/store/north/a/b?expires=9e99&signature=0", None, 403),
    ],
)
def test_a_body_with_no_valid_token_is_refused_before_it_is_sent(door, method, path, token, status):
    sock = door.connect(request(method, path, token, content_length=30_000_000))
    assert read_reply(sock).status == status
    assert not door.north.calls


@pytest.mark.parametrize("connection", ["keep-alive", "close"])
def test_a_client_that_sends_all_of_a_refused_body_gets_its_401(door, connection):
    data = request("POST", SUBMIT, "wrong", bytes(30_000_000), connection=connection)
    tracemalloc.start()
    try:
        assert ask(door.connect(), data).status == 401
        assert tracemalloc.get_traced_memory()[1] < 3_000_000
    finally:
        tracemalloc.stop()


def test_a_refused_body_is_not_taken_for_ever(start):
    sock = start(DISCARD_BYTES=2**20).connect(request("POST", SUBMIT, content_length=10**12))
    with pytest.raises(ConnectionError):
        for _ in range(100):
            sock.sendall(bytes(2**20))


def test_a_client_is_told_to_continue_only_with_a_valid_token(door):
    body = statement()
    waiting = {"content_length": len(body), "expect": "100-continue"}
    refused = read_to_end(door.connect(request("POST", SUBMIT, "wrong", **waiting)))
    assert refused.startswith(b"HTTP/1.1 401")
    sock = door.connect(request("POST", SUBMIT, NORTH, **waiting))
    assert sock.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
    assert ask(sock, body).status == 200


def test_a_path_may_end_in_a_slash(door):
    assert door.json("GET", "/health/") == {"status": "ok"}
    statement_id = door.json("POST", SUBMIT, NORTH, statement())["statement_id"]
    assert door.json("GET", f"{SUBMIT}/{statement_id}/", NORTH)["statement_id"] == statement_id
    assert door.ask("GET", f"{SUBMIT}/{statement_id}/").status == 401
    assert door.ask("GET", "/").status == 404


def test_of_pipelined_requests_only_the_first_is_answered(door):
    sock = door.connect(request("POST", SUBMIT, NORTH, statement()) * 500)
    assert read_to_end(sock).count(b"HTTP/1.1 ") == 1
    assert len(door.north.calls) == 1


def test_large_bodies_wait_for_their_own_tenant_alone(start):
    door = start(TENANT_BODY_BYTES=250_000)
    door.north.stalled.add("submit")
    large = request("POST", SUBMIT, NORTH, statement(100_000))
    socks = [door.connect(large) for _ in range(3)]
    eventually(lambda: len(door.north.calls) >= 2)
    assert door.ask("POST", SUBMIT, SOUTH, statement(200_000)).status == 200
    assert door.ask("POST", f"{SUBMIT}/{'0' * 32}/cancel", NORTH, {}).status == 404
    assert door.north.count("submit") == 2
    door.north.stalled.clear()
    assert [read_reply(sock).status for sock in socks] == [200] * 3


def test_a_body_that_finds_no_room_may_be_sent_again(start):
    door = start(TENANT_BODY_BYTES=150_000, BODY_WAIT_TIME=0.05)
    door.north.stalled.add("submit")
    first = door.connect(request("POST", SUBMIT, NORTH, statement(100_000)))
    eventually(lambda: door.north.calls)
    reply = door.ask("POST", SUBMIT, NORTH, statement(100_000))
    assert (reply.status, reply.headers["retry-after"]) == (429, "1")
    assert b"150,000 bytes" in reply.data
    door.north.stalled.clear()
    assert read_reply(first).status == 200
    assert door.ask("POST", SUBMIT, NORTH, statement(100_000)).status == 200


def test_only_a_few_grants_are_checked_at_once(door):
    door.north.stalled.add("shared_chunk")
    socks = [door.connect(request("GET", SHARE, "a-guess")) for _ in range(10)]
    eventually(lambda: door.north.count("shared_chunk") >= 4)
    assert door.ask("POST", SUBMIT, NORTH, statement()).status == 200
    assert door.north.count("shared_chunk") == 4
    door.north.stalled.clear()
    assert {read_reply(sock).status for sock in socks} <= {401, 404}


def test_refused_logins_are_all_counted_and_a_few_are_logged(door, caplog):
    sock = door.connect()
    for number in [1] * 5 + list(range(50)):
        guess = request("GET", f"{API}/sessions", "a-guess", x_forwarded_for=f"192.0.2.{number}")
        assert ask(sock, guess).status == 401
    lines = [record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING]
    assert lines[0] == "event=login_refused address=192.0.2.1 reason=wrong_token total=1"
    assert len(lines) == 20
    assert caplog.text.count("192.0.2.1 ") == 1
    assert "a-guess" not in caplog.text
    assert b"logins_refused_total 55" in door.ask("GET", "/metrics", "operator-secret").data


def link(door, prefix="", **headers):
    body = {"statement": "FROM range(9999)", "disposition": "EXTERNAL_LINKS"}
    body |= {"format": "ARROW_STREAM", "wait_timeout": "20s"}
    reply = door.json("POST", prefix + SUBMIT, NORTH, body, **headers)
    return reply["result"]["external_links"][0]["external_link"]


FORWARDED = {"x_forwarded_proto": "https", "x_forwarded_host": "b", "x_forwarded_for": "192.0.2.7"}


def test_a_trusted_proxy_gives_the_scheme_and_the_address_but_not_the_host(door):
    assert link(door, host="a:1", **FORWARDED).startswith("https://a:1/store/north/")
    assert door.north.calls[-1].address == "192.0.2.7"
    link(door, x_forwarded_for="<script>")
    assert door.north.calls[-1].address == "unknown"


def test_forwarded_headers_from_elsewhere_are_ignored(start, monkeypatch):
    monkeypatch.setenv("FORWARDED_ALLOW_IPS", "192.0.2.1")
    door = start()
    assert link(door, host="a:1", **FORWARDED).startswith("http://a:1/store/north/")
    assert door.north.calls[-1].address == "127.0.0.1"


@pytest.mark.parametrize("kept", ["", "/sql/a%20b"])
def test_the_public_url_is_the_base_of_links_whether_or_not_its_prefix_is_stripped(start, kept):
    door = start(public_url="https://example.com/sql/a%20b")
    base, _, path = link(door, kept, **FORWARDED).partition("/store/")
    assert base == "https://example.com/sql/a%20b"
    assert door.ask("GET", f"{kept}/store/{path}").status == 200
    assert door.ask("GET", f"{kept}/nowhere").status == 404


def mutated(generator, data):
    scraps = [
        b"\r\n",
        b"\n",
        b"\0",
        b"\xff",
        b"%",
        b"%00",
        b"%ff",
        b"%0a",
        b"/",
        b"/../",
        b"[",
        b"-",
    ]
    scraps += [b" ", b":", b"?", b"&", b"=", b",", b"\xb2", b"%C2%B2", b"9" * 30, DIGITS.encode()]
    scraps += [b"\r\ntransfer-encoding: chunked", b"\r\ncontent-length: 3", b"\r\nrange: bytes=-0"]
    scraps += [b"\r\nconnection: upgrade\r\nupgrade: websocket", b"\r\nexpect: 100-continue"]
    for _ in range(generator.choice([1, 1, 2, 4])):
        start = generator.randrange(len(data))
        scrap = generator.choice([*scraps, generator.randbytes(2), data[start : start + 20]])
        data = data[:start] + scrap + data[start + generator.choice([0, 0, 1, 8]) :]
    return data


@pytest.mark.parametrize("count", [200, pytest.param(2000, marks=pytest.mark.slow)])
def test_no_mutation_of_a_request_is_a_fault_in_the_server(door, count):
    download = link(door).removeprefix("http://127.0.0.1")
    result = f"{SUBMIT}/{download.split('/')[3]}"
    upload = door.store.sign_upload(["north/fuzz/0"], 600, 5)[0].url
    samples = [
        request("GET", "/health", x_forwarded_for="[::1]:80", x_forwarded_proto="https"),
        request("GET", f"{result}/result/links?row_offset=1&chunk_index=0&wait=0", NORTH),
        request("GET", f"{result}/result/chunks/0?checksum=1", NORTH, host="[::1]:8815"),
        request("GET", SHARE, "a-grant"),
        request("GET", download, range="bytes=1-20", if_range='"a"'),
        request("HEAD", download, range="bytes=-20"),
        request("PUT", upload, body=b"12345"),
        request("POST", f"{API}/sessions/1/end", "operator-secret", b"{}"),
        CHUNKED.replace(b"statements", b"statements/1/cancel") + pieces(b"{  }", 2),
    ]
    generator, statuses = random.Random(count), set()
    for _ in range(count):
        data = mutated(generator, generator.choice(samples))
        with door.connect(data) as sock:
            # A request that lacks its end gets no reply, so wait only a moment for one.
            sock.settimeout(0.02)
            try:
                answer = sock.recv(12)
            except TimeoutError:
                sock.settimeout(20)
                sock.shutdown(socket.SHUT_WR)
                answer = read_to_end(sock)[:12]
        assert not answer.startswith(b"HTTP/1.1 5"), data
        statuses.add(answer[9:])
    assert statuses >= {b"200", b"400", b"401", b"403", b"404"}
    assert door.ask("GET", download).status == 200
