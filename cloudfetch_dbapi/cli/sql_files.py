"""SQL from a user's file."""

from __future__ import annotations

import sys

from ..contract.query import MAX_STATEMENT_BYTES
from ..errors import InterfaceError
from .arguments import check_local


def read_sql(path: str) -> str:
    """Read a file, or standard input if `path` is `-`."""
    check_local(path, "--file")
    source = sys.stdin.fileno() if path == "-" else path
    name = "standard input" if path == "-" else path
    try:
        with open(source, encoding="utf-8-sig", closefd=path != "-") as file:
            sql = file.read(MAX_STATEMENT_BYTES + 1)
    except UnicodeDecodeError:
        raise InterfaceError(f"{name} is not UTF-8 text: save it as UTF-8") from None
    if len(sql) > MAX_STATEMENT_BYTES:
        raise InterfaceError(f"{name} is over the limit of {MAX_STATEMENT_BYTES:,} bytes of SQL")
    if "\0" in sql:
        raise InterfaceError(f"{name} holds NUL characters, as UTF-16 does: save it as UTF-8")
    if not sql.strip():
        raise InterfaceError(f"{name} holds no SQL")
    return sql
