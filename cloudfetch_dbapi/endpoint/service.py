"""A running endpoint, assembled from tenants, a store and an HTTP server."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING

from ..errors import InterfaceError, OperationalError
from ..options import is_loopback
from .settings import Settings
from .stores import open_store, temporary_store
from .stores.protocol import Store
from .tenancy.group import TenantGroup
from .tenancy.tenant import TenantSpec

if TYPE_CHECKING:
    from .api.hosts import Directory
    from .http.server import HttpServer, ListenAddress


class Service(ABC):
    """An endpoint that serves from its construction until `close`, wherever its tenants run."""

    port: int | None = None
    _store: Store
    _server: HttpServer
    _directory: Directory

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._resources = ExitStack()

    @property
    @abstractmethod
    def is_busy(self) -> bool:
        """Whether a stop would cut off a statement, a read or a transaction."""

    @property
    def is_stuck(self) -> bool:
        """Whether a statement in this process has failed to stop."""
        return False

    def drain(self) -> None:
        """Refuse new work, and let what has begun go on."""
        self._directory.is_draining = True

    def reload_certificate(self) -> None:
        self._server.reload_certificate()

    @abstractmethod
    def reload_tenants(self) -> None:
        """Read the tenants file again, if there is one. After an error, nothing has changed."""

    def close(self) -> None:
        """Cancel what runs, roll back, and delete every result that is not kept."""
        self._resources.close()

    def _open_store(self, url: str | None, options: Mapping[str, str]) -> None:
        self._store = store = (
            open_store(url, options) if url else self._resources.enter_context(temporary_store())
        )
        if self._settings.link_life > store.longest_link_life:
            raise InterfaceError(
                f"the store {store.url} refuses links that last longer than "
                f"{store.longest_link_life / 86400:g} days: lower --link-life"
            )

    def _serve(self, directory: Directory, address: ListenAddress) -> int:
        # Slow to import, and most embedded connections never need them.
        from .http.app import make_app
        from .http.server import HttpServer

        app = make_app(directory, self._store, self._settings)
        try:
            self._server = HttpServer(app, address, self._settings)
        except RuntimeError as error:  # under gevent, all threads share the room for one event loop
            raise OperationalError(
                f"the endpoint cannot start its HTTP server ({error}); under gevent, only one "
                "embedded database at a time can give partitions"
            ) from None
        self._resources.callback(self._server.close)
        self._directory, self.port = directory, self._server.port
        return self.port


class EndpointService(Service):
    """An endpoint whose tenants run in this process.

    It owns the tenants' engines, and closes them even if it fails to start. With no `store_url`,
    chunks go to a private temporary folder that is deleted on close. With no `address`, it opens
    no port until `listen`.
    """

    def __init__(
        self,
        specs: Sequence[TenantSpec],
        settings: Settings,
        address: ListenAddress | None,
        store_url: str | None = None,
        store_options: Mapping[str, str] | None = None,
        operator_token: str | None = None,
    ) -> None:
        super().__init__(settings)
        self._operator_token, self._groups = operator_token, []
        engines = dict.fromkeys(spec.engine for spec in specs)
        with ExitStack() as undo:
            for engine in engines:  # until a group owns it; a second close does nothing
                undo.callback(engine.close)
            undo.callback(self.close)
            if address and not is_loopback(address.host) and not all(spec.token for spec in specs):
                raise InterfaceError(f"to listen on {address.host} the endpoint needs a token")
            self._open_store(store_url, store_options or {})
            for engine in engines:
                own = [spec for spec in specs if spec.engine is engine]
                self._groups.append(group := TenantGroup(own, self._store, settings))
                self._resources.callback(group.close)
            self.tenants = [tenant for group in self._groups for tenant in group.tenants.values()]
            if address:
                self.listen(address)
            undo.pop_all()

    def listen(self, address: ListenAddress) -> int:
        """Serve HTTP until `close`, and return the port."""
        from .api.hosts import Directory, InProcessHost

        hosts = {tenant.token: InProcessHost(tenant) for tenant in self.tenants}
        for host in hosts.values():
            self._resources.callback(host.close)
        directory = Directory(self._operator_token)
        directory.replace(hosts)
        return self._serve(directory, address)

    @property
    def is_busy(self) -> bool:
        return any(group.is_busy for group in self._groups)

    @property
    def is_stuck(self) -> bool:
        return any(group.stuck_for() for group in self._groups)

    def drain(self) -> None:
        super().drain()
        for group in self._groups:
            group.drain()

    def reload_tenants(self) -> None:
        """Do nothing, as these tenants come from no file."""
