"""The driver for asyncio. docs/asyncio.md describes it.

Each class wraps its blocking twin. A call that talks to the server runs on a thread of its own, and
a fetch waits on the event loop until the download queue has its rows.
"""

from ._connection import AsyncConnection, connect
from ._cursor import AsyncCursor

__all__ = ["AsyncConnection", "AsyncCursor", "connect"]
