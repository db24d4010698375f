"""The life of an endpoint's process: it starts, reloads on SIGHUP, drains and stops."""

from __future__ import annotations

import logging
import os
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import NoReturn

from .._util.workers import Workers
from ..errors import Error
from . import logs
from .http.descriptors import raise_descriptor_limit
from .http.server import ListenAddress
from .service import EndpointService, Service
from .settings import Settings
from .stores import folder_of
from .supervised import SupervisedService
from .tenancy.config import ServeConfig
from .tenancy.plan import open_tenants

logger = logging.getLogger("cloudfetch.endpoint")

_TICK = 0.05  # seconds
# Seconds from the end of draining, within the 20 that the docs promise.
_EXIT_AFTER, _KILL_AFTER = 16, 19
_SIGHUP = getattr(signal, "SIGHUP", None)  # Windows has none


def serve(
    config: ServeConfig, settings: Settings, address: ListenAddress, announce: Callable[[int], None]
) -> None:
    """Serve until SIGTERM or SIGINT. `announce` is given the port once clients can connect."""
    # No Event or Queue: a handler must take no lock, and a wait can miss a signal.
    stops: deque[int] = deque()
    reloads: deque[int] = deque(maxlen=1)
    if _SIGHUP:
        signal.signal(_SIGHUP, lambda number, _: reloads.append(number))
    raise_descriptor_limit()
    service = _start(config, settings, address)
    reloader = Workers("reload", 1)  # a reload may wait for a process, and a stop must not
    try:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda received, _: stops.append(received))
        assert service.port is not None
        announce(service.port)
        while not stops:
            if reloads:
                reloads.clear()
                reloader.submit(_reload, service)
            time.sleep(_TICK)
        reloader.close()
        if settings.drain_time and stops.popleft() == signal.SIGTERM:
            _drain(service, settings.drain_time, stops)
    finally:
        _stop(service)


def _start(config: ServeConfig, settings: Settings, address: ListenAddress) -> Service:
    # With a folder as the store, the options are for lakes.
    options = {} if folder_of(config.store_url) else config.store_options
    if config.tenants_file:
        return SupervisedService(config, settings, address, options)
    specs = open_tenants(config)
    return EndpointService(
        specs, settings, address, config.store_url, options, config.operator_token
    )


def _reload(service: Service) -> None:
    """Reload each part that can be, as a bad certificate must not keep a revoked token alive."""
    has_failed = False
    for part, reload in [
        ("certificate", service.reload_certificate),
        ("tenants", service.reload_tenants),
    ]:
        try:
            reload()
        except Exception as error:
            has_failed = True
            is_fault = not isinstance(error, Error)
            logger.error("kept the old %s: %s", part, error, exc_info=is_fault)
    if not has_failed:
        logger.info("reloaded")


def _drain(service: Service, seconds: float, stops: deque[int]) -> None:
    """Wait for the work that has begun, until it is done, the time is up or a signal comes."""
    logger.info("draining for up to %g s; a second signal stops at once", seconds)
    service.drain()
    deadline = time.monotonic() + seconds
    while service.is_busy and not stops:
        if time.monotonic() > deadline:
            logger.warning("the time for draining is up, so the remaining work is cancelled")
            return
        time.sleep(4 * _TICK)


def _stop(service: Service) -> None:
    """Close the endpoint, and see that the process ends in time.

    The deadlines stay set, as a library's threads and exit handlers can hold up Python's own end.
    """
    timer = threading.Timer(_EXIT_AFTER, _abandon_engine)
    timer.daemon = True
    timer.start()
    if sys.platform != "win32":  # for when no Python thread can run any more
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(_KILL_AFTER)
    service.close()
    if service.is_stuck:  # DuckDB would wait for the statement as Python ends
        _abandon_engine()


def _abandon_engine() -> NoReturn:
    """End the process at once. An engine's log of commits makes this safe."""
    logger.warning("the engine has not stopped, so the endpoint exits without it")
    logs.flush()
    os._exit(0)
