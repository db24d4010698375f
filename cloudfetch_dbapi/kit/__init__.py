"""The public classes for writing a backend. See docs/backends.md.

The tests for a backend are in `cloudfetch_dbapi.kit.conformance`, which needs pytest.
"""

from ..arrow.sql_types import with_sql_types
from ..backends.base import BaseBackend, BaseStatement
from ..contract.parts import InlinePart, Link, LinkPart, SinglePart, StreamPart
from ..contract.query import Query
from ..options import Options

__all__ = [
    "BaseBackend",
    "BaseStatement",
    "InlinePart",
    "Link",
    "LinkPart",
    "Options",
    "Query",
    "SinglePart",
    "StreamPart",
    "with_sql_types",
]
