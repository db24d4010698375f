"""The endpoint's entry point, which assembles tenants, a store and an HTTP server."""

from __future__ import annotations

import logging
import tempfile
import threading
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from shutil import rmtree
from typing import TYPE_CHECKING

from ..errors import Error, InterfaceError, OperationalError
from ..options import is_loopback
from .settings import Settings
from .stores import open_store
from .tenancy.tenant import Tenant, TenantSpec

if TYPE_CHECKING:
    from .http.server import ListenAddress

logger = logging.getLogger("cloudfetch.endpoint")


class EndpointService:
    """A running endpoint, which serves from its construction until `close`.

    It owns the tenants' engines, and closes them even if it fails to start. A background thread
    removes idle sessions and expired results. With no `store_url`, chunks go to a private
    temporary folder that is deleted on close. With no `address`, it opens no port until `listen`.
    """

    def __init__(
        self,
        specs: Sequence[TenantSpec],
        settings: Settings,
        address: ListenAddress | None,
        store_url: str | None = None,
        store_options: Mapping[str, str] | None = None,
    ) -> None:
        self._settings = settings
        with ExitStack() as resources:
            for spec in specs:
                resources.callback(spec.engine.close)
            if address and not is_loopback(address.host) and not all(spec.token for spec in specs):
                raise InterfaceError(f"to listen on {address.host} the endpoint needs a token")
            if store_url is None:
                # Not a TemporaryDirectory, which a forked child would remove as it exits.
                store_url = tempfile.mkdtemp(prefix="cloudfetch-")
                resources.callback(rmtree, store_url, ignore_errors=True)
            self._store = store = open_store(store_url, store_options or {})
            if settings.link_life > store.longest_link_life:
                raise InterfaceError(
                    f"the store {store.url} refuses links that last longer than "
                    f"{store.longest_link_life / 86400:g} days: lower --link-life"
                )
            self.tenants = [Tenant(spec, store, settings) for spec in specs]
            for tenant in self.tenants:
                resources.callback(tenant.close)
            self._resources = resources
            self.port = self.listen(address) if address else None
            self._start_sweeper(settings, resources)
            self._resources = resources.pop_all()

    def listen(self, address: ListenAddress) -> int:
        """Serve HTTP until `close`, and return the port."""
        # Slow to import, and most embedded connections never need them.
        from .api.hosts import Directory, InProcessHost
        from .http.app import make_app
        from .http.server import HttpServer

        directory = Directory()
        directory.replace({tenant.token: InProcessHost(tenant) for tenant in self.tenants})
        try:
            app = make_app(directory, self._store, self._settings)
            server = HttpServer(app, address, self._settings)
        except RuntimeError as error:  # under gevent, all threads share the room for one event loop
            raise OperationalError(
                f"the endpoint cannot start its HTTP server ({error}); under gevent, only one "
                "embedded database at a time can give partitions"
            ) from None
        self._resources.callback(server.close)
        return server.port

    def close(self) -> None:
        """Cancel what runs, roll back, and delete every result that is not kept."""
        self._resources.close()

    def _start_sweeper(self, settings: Settings, resources: ExitStack) -> None:
        stopping = threading.Event()
        interval = min(60, settings.result_life / 4, settings.session_idle / 4)
        sweeper = threading.Thread(
            target=self._sweep, args=(stopping, interval), name="cloudfetch-sweep", daemon=True
        )
        sweeper.start()
        resources.callback(sweeper.join, 5)
        resources.callback(stopping.set)

    def _sweep(self, stopping: threading.Event, interval: float) -> None:
        while not stopping.is_set():
            for tenant in self.tenants:
                try:
                    tenant.sweep()
                except Error as error:
                    logger.warning("%s", error)
            stopping.wait(interval)
