import asyncio
import inspect
from contextlib import ExitStack
from functools import partial

import pytest

from cloudfetch_dbapi import aio
from tests.conftest import LINKED
from tests.support import eventually, servers
from tests.support.parts import driver_threads


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """Run each `async def` test in this folder on a loop of its own."""
    if not inspect.iscoroutinefunction(test := pyfuncitem.obj):
        return None
    arguments = {name: pyfuncitem.funcargs[name] for name in inspect.signature(test).parameters}
    asyncio.run(test(**arguments))
    return True


@pytest.fixture(autouse=True)
def no_thread_is_left():
    before = driver_threads()
    yield
    eventually(lambda: driver_threads() <= before)


@pytest.fixture(params=["files", "links"])
def connect(request):
    """`aio.connect` for a new database, embedded or served, whose results come in many chunks."""
    with ExitStack() as stack:
        if request.param == "files":
            yield partial(aio.connect, **LINKED)
        else:
            yield partial(aio.connect, stack.enter_context(servers.serve_in_process(**LINKED)))
