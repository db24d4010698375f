"""The engine's check of its server, and the options that it cannot enforce."""

import socket
from contextlib import closing

import pytest

from cloudfetch_dbapi import NotSupportedError, OperationalError
from cloudfetch_dbapi.endpoint.engines.protocol import EngineConfig
from cloudfetch_dbapi.endpoint.engines.registry import open_engine


def opened(source, **options):
    config = EngineConfig(source=source, is_embedded=True, **options)
    return closing(open_engine("postgresql", config))


def test_the_check_follows_the_database(postgresql):
    name = postgresql.new_database()
    with opened(postgresql.url(name)) as engine, postgresql.admin() as admin:
        engine.check()
        admin.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
        with pytest.raises(OperationalError, match="not currently accepting connections"):
            engine.check()
        admin.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
        engine.check()


@pytest.mark.slow
def test_the_check_does_not_wait_long_for_a_silent_server():
    with (
        socket.create_server(("127.0.0.1", 0)) as silent,
        opened(f"postgresql://reader@127.0.0.1:{silent.getsockname()[1]}/sales") as engine,
        pytest.raises(OperationalError, match="PostgreSQL has not answered after 3 s"),
    ):
        engine.check()


def test_it_says_what_it_cannot_enforce(caplog):
    with opened("postgresql://reader@127.0.0.1:1/sales", max_spill=10**9) as engine:
        assert [message.split()[0] for message in caplog.messages] == ["--max-spill"]
        with pytest.raises(NotSupportedError, match="role decides"):
            engine.connect(None, None, {}, read_only=True)
