"""Logins and TLS, and where credentials may go."""

import pickle

import adbc_driver_manager as adbc
import pytest
import trustme

from cloudfetch_dbapi import DatabaseError, InterfaceError, OperationalError, connect
from cloudfetch_dbapi.backends.flight import control
from tests.support.flight import FlightServer, Node, http_store

SQL = "SELECT range AS n FROM range(30)"
ROWS = [(n,) for n in range(30)]
TOKEN = "t0ken-91ab"


def with_login(server, login):
    return server.url.replace("://", f"://{login}@")


@pytest.fixture
def server(started):
    return started(FlightServer(token=TOKEN, password="ann:p@ss wörd"))


@pytest.mark.parametrize("login", [f"token:{TOKEN}", f":{TOKEN}", "ann:p%40ss%20w%C3%B6rd"])
def test_token_and_password(server, cursor_on, login):
    assert cursor_on(with_login(server, login)).execute(SQL).fetchall() == ROWS
    assert set(server.door.seen[1:]) == {f"Bearer {TOKEN}"}  # a password is shown once


@pytest.mark.parametrize("login", ["", "token:wr0ng-77", "ann:wr0ng-77"])
def test_a_wrong_login_fails_at_connect_and_is_not_repeated(server, login):
    with pytest.raises(OperationalError, match="refused access") as caught:
        connect(with_login(server, login))
    assert caught.value.sqlstate == "28000"
    assert "wr0ng" not in str(caught.value)
    assert "YW5uOndy" not in str(caught.value)  # the same in base 64


def test_a_token_must_fit_a_header(server):
    with pytest.raises(InterfaceError, match="line break"):
        connect(server.url, token="a\nb")


def test_no_call_takes_the_login_to_another_location(server, started, cursor_on):
    node = started(Node(server))
    server.locations = lambda index, ticket: [node.location]  # for metadata too
    cursor = cursor_on(with_login(server, "ann:p%40ss%20w%C3%B6rd"))
    assert cursor.execute(SQL).fetchall() == ROWS
    assert cursor.connection.metadata().schemas() == ["main"]
    assert set(node.door.seen) == {None}


def test_a_link_never_gets_the_login(server, started, cursor_on):
    store = started(http_store(server))
    server.locations = lambda index, ticket: [] if index is None else [store.link(ticket)]
    cursor = cursor_on(server.url, token=TOKEN, allowed_locations="127.0.0.1")
    assert cursor.execute(SQL).fetchall() == ROWS
    assert [headers["Authorization"] for headers in store.headers] == [None] * 3


@pytest.mark.parametrize(
    ("allowed", "works"),
    [
        ("127.0.0.1:{port}", True),
        ("other.test, 127.0.0.1", True),
        ("grpc://127.0.0.*:{port}", True),
        ("", False),
        ("127.0.0.1:1", False),
        ("127.0.0", False),
    ],
)
def test_the_user_allows_locations(server, started, cursor_on, allowed, works):
    node = started(Node(server, token=TOKEN))
    server.locations = lambda index, ticket: [node.location if index == 1 else server.location]
    cursor = cursor_on(server.url, token=TOKEN, allowed_locations=allowed.format(port=node.port))
    if works:
        assert cursor.execute(SQL).fetchall() == ROWS
    else:
        with pytest.raises(OperationalError, match=f"{node.port}, which .* allowed_locations"):
            cursor.execute(SQL).fetchall()
        assert set(node.door.seen) == {None}


@pytest.mark.parametrize("value", ["host:port", "host/path", ":80", 5])
def test_a_malformed_location(server, value):
    with pytest.raises(InterfaceError, match="allowed_locations"):
        connect(server.url, allowed_locations=value)


@pytest.fixture
def secure(started, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    server = started(FlightServer(token=TOKEN, certificate=authority.issue_cert("127.0.0.1")))
    server.options = {"token": TOKEN, "tls": True, "ca_file": tmp_path / "ca.pem"}
    return server


def test_tls(secure, cursor_on):
    assert cursor_on(secure.url, **secure.options).execute(SQL).fetchall() == ROWS


@pytest.mark.parametrize("name", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"])
def test_the_environment_adds_an_authority(secure, cursor_on, monkeypatch, name):
    monkeypatch.setenv(name, str(secure.options.pop("ca_file")))
    assert cursor_on(secure.url, **secure.options).execute(SQL).fetchall() == ROWS


def test_a_client_certificate(started, cursor_on, tmp_path):
    authority, ca_file, cert_file = trustme.CA(), tmp_path / "ca.pem", tmp_path / "client.pem"
    authority.cert_pem.write_to_path(ca_file)
    authority.issue_cert("client.example").private_key_and_cert_chain_pem.write_to_path(cert_file)
    certificate = authority.issue_cert("127.0.0.1")
    server = started(FlightServer(certificate=certificate, clients_ca=authority))
    with pytest.raises(OperationalError):
        cursor_on(server.url, tls=True, ca_file=ca_file).execute(SQL)
    cursor = cursor_on(server.url, tls=True, ca_file=ca_file, cert_file=cert_file)
    assert cursor.execute(SQL).fetchall() == ROWS


def test_an_untrusted_certificate_gets_no_login(secure):
    with pytest.raises(OperationalError, match="ca_file"):
        connect(secure.url, **secure.options | {"ca_file": None})
    assert not secure.door.seen


def test_a_missing_ca_file(secure, tmp_path):
    with pytest.raises(InterfaceError, match="cannot load ca_file"):
        connect(secure.url, **secure.options | {"ca_file": tmp_path / "absent"})


def test_tls_to_a_server_without_it(server):
    with pytest.raises(OperationalError, match="tls=false"):
        connect(server.url, tls=True)


@pytest.mark.parametrize("kind", ["grpc", "http"])
def test_a_tls_server_cannot_send_the_reader_to_plain_text(secure, started, cursor_on, kind):
    node, store = started(Node(secure)), started(http_store(secure))
    secure.locations = lambda index, ticket: (
        [] if index is None else [node.location if kind == "grpc" else store.link(ticket)]
    )
    options = secure.options | {"allowed_locations": "127.0.0.1"}
    with pytest.raises(OperationalError, match="allow_http_links"):
        cursor_on(secure.url, **options).execute(SQL).fetchall()
    assert not node.door.seen and not store.headers
    cursor = cursor_on(secure.url, **options, allow_http_links=True)
    assert cursor.execute(SQL).fetchall() == ROWS


class Rotating:
    """A token function. `rotate` makes the server refuse every token given so far."""

    def __init__(self, server):
        self.door, self.calls = server.door, 0

    def __call__(self):
        self.calls += 1
        return self.door.token

    def rotate(self):
        self.door.token += "x"


@pytest.mark.parametrize("is_refused", [True, False])
def test_a_write_that_ends_while_it_is_sent(started, cursor_on, monkeypatch, is_refused):
    """When the server's refusal wins the race with the request, ADBC says only "EOF"."""
    server = started(FlightServer(token=TOKEN, transactions=False))
    token = Rotating(server)
    cursor = cursor_on(server.url, token=token)

    def ended(*args):
        monkeypatch.undo()
        text = "UNKNOWN: [FlightSQL] EOF (Unknown; ExecuteUpdate)"
        raise adbc.OperationalError(text, status_code=adbc.AdbcStatusCode.UNKNOWN)

    monkeypatch.setattr(control, "call_cancellably", ended)
    if is_refused:
        token.rotate()
        cursor.execute("CREATE TABLE t (n INT)")
        assert cursor.execute("SELECT * FROM t").fetchall() == []
    else:
        with pytest.raises(OperationalError) as caught:
            cursor.execute("CREATE TABLE t (n INT)")
        assert caught.value.sqlstate == "08007"


@pytest.mark.parametrize("transactions", [True, False])
def test_every_kind_of_call_replaces_a_refused_token(started, cursor_on, transactions):
    server = started(FlightServer(token=TOKEN, transactions=transactions, life=600))
    token = Rotating(server)
    cursor = cursor_on(server.url, token=token)
    connection = cursor.connection
    steps = [
        lambda: cursor.execute("CREATE TABLE t (n INT)"),
        lambda: cursor.executemany("INSERT INTO t VALUES (?)", [(1,), (2,)]),
        connection.commit,
        connection.metadata().schemas,
        lambda: cursor.execute(SQL).fetchall(),
        lambda: (cursor.scroll(0, "absolute"), cursor.fetchall()),
        lambda: cursor.execute("SELECT n FROM t WHERE n > ? ORDER BY n", [0]),
    ]
    for step in steps:
        token.rotate()
        step()
    assert cursor.fetchall() == [(1,), (2,)]
    assert token.calls <= 1 + len(steps)


def test_a_transaction_outlives_its_token(server, cursor_on):
    token = Rotating(server)
    cursor = cursor_on(server.url, token=token)
    cursor.execute("CREATE TABLE t (n INT)").connection.commit()
    for n, end in enumerate([cursor.connection.rollback, cursor.connection.commit]):
        cursor.execute("INSERT INTO t VALUES (?)", [n])
        token.rotate()
        end()
    assert server.database.sql("FROM t").fetchall() == [(1,)]


def test_a_write_that_is_refused_after_its_values_were_bound_runs_once(server, cursor_on):
    token = Rotating(server)
    cursor = cursor_on(server.url, token=token, autocommit=True)
    cursor.execute("CREATE TABLE t (n INT)")
    prepare = server._createpreparedstatement
    server._createpreparedstatement = lambda body: (token.rotate(), prepare(body))[1]
    cursor.executemany("INSERT INTO t VALUES (?)", [(1,), (2,)])
    assert cursor.execute("SELECT n + ? FROM t ORDER BY n", [10]).fetchall() == [(11,), (12,)]


def test_a_function_whose_tokens_are_refused_is_called_twice(server):
    given = iter(["wr0ng-1", "wr0ng-2"])
    with pytest.raises(OperationalError, match="refused access") as caught:
        connect(server.url, token=lambda: next(given))
    assert server.door.seen == ["Bearer wr0ng-1", "Bearer wr0ng-2"]
    assert "wr0ng" not in str(caught.value)


def test_a_function_cannot_stand_for_a_password(server):
    with pytest.raises(InterfaceError, match="user name"):
        connect(with_login(server, "ann"), token=lambda: TOKEN)


def watch_header(node, name):
    """Return a list that gets the header's values in each call to `node`."""
    seen, start_call = [], node.door.start_call

    def watch(info, headers):
        seen.append(headers.get(name))
        return start_call(info, headers)

    node.door.start_call = watch
    return seen


@pytest.mark.parametrize(
    ("query", "options"),
    [
        ("", {"headers": {"Database": "db: 7"}}),
        ("?headers=database:db:%207", {}),
        ("?headers=x-other:1,%20database:%20db:%207", {}),
        ("", {"headers": ["x-other:a,b", "database:db: 7"]}),
    ],
)
def test_extra_headers_go_with_every_call(server, cursor_on, query, options):
    seen = watch_header(server, "database")
    cursor = cursor_on(with_login(server, "ann:p%40ss%20w%C3%B6rd") + query, **options)
    assert cursor.execute(SQL + " WHERE ?", [True]).fetchall() == ROWS
    cursor.connection.metadata().schemas()
    cursor.connection.commit()
    cursor.connection.close()
    assert len(seen) > 10 and all(values == ["db: 7"] for values in seen)


def test_extra_headers_are_kept_like_a_login(started, cursor_on):
    server = started(FlightServer(life=600))
    node = started(Node(server))
    seen = watch_header(node, "x-key")
    server.locations = lambda index, ticket: [node.location]
    cursor = cursor_on(server.url, headers={"x-key": "hush-41"}, autocommit=True)
    assert b"hush-41" not in pickle.dumps(cursor.execute(SQL).partitions())
    assert seen and not any(seen)
    with pytest.raises(DatabaseError, match=r"\*\*\*") as caught:
        cursor.execute("SELECT error('the key hush-41 is wrong')")
    assert "hush-41" not in str(caught.value)


def test_a_header_may_be_the_login(server, cursor_on):
    cursor = cursor_on(server.url, headers={"Authorization": f"Bearer {TOKEN}"})
    assert cursor.execute(SQL).fetchall() == ROWS
    with pytest.raises(InterfaceError, match="either a token"):
        connect(server.url, token=TOKEN, headers={"authorization": "hush"})


@pytest.mark.parametrize(
    "headers",
    [
        "hush",
        "a=hush",
        "a:hush,A:hush",
        {"a": "hush\nb: c"},
        {"a": "hushž"},
        {"a": ""},
        {"a": 5},
        {"a hush": "b"},
        {"grpc-timeout": "hush"},
        {"content-type": "hush"},
        {"a-bin": "hush"},
        5,
    ],
)
def test_malformed_headers_are_refused_and_not_shown(server, headers):
    with pytest.raises(InterfaceError, match="option 'headers'") as caught:
        connect(server.url, headers=headers)
    assert "hush" not in str(caught.value)
    assert not server.door.seen
