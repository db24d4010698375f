"""The statements that the DuckDB engine refuses to run."""

from __future__ import annotations

import re
from itertools import pairwise

import duckdb

from ....errors import NotSupportedError, ProgrammingError
from ....sql import DUCKDB

# Results are exact, and Python variables out of reach, only with these values.
PINNED_SETTINGS = {
    "arrow_large_buffer_size": "false",
    "arrow_lossless_conversion": "false",
    "arrow_output_list_view": "false",
    "arrow_output_version": "1.0",
    "python_enable_replacements": "false",
}
# IMPORT DATABASE runs a script that is not checked here.
_MAKES_SECRETS = re.compile(
    r"\bcreate (or replace )?((local |global )?temp(orary)? |persistent )?secret\b"
    r'|\bimport database\b|\bpragma "?import_database\b'
)


def refuse_pinned_settings(statement: duckdb.Statement) -> None:
    """Refuse a statement that may change a setting on which the endpoint depends."""
    if statement.type.name not in ("SET", "PRAGMA", "EXPLAIN", "PREPARE"):
        return
    for name in map(DUCKDB.unquote, _words(statement.query)):
        if name in PINNED_SETTINGS:
            raise NotSupportedError(
                f"the setting {name} cannot be changed: the endpoint depends on it",
                sqlstate="0A000",
            )


def refuse_secrets(statement: duckdb.Statement) -> None:
    """Refuse to create secrets: DuckDB's sandbox would let one expose the environment."""
    if statement.type.name not in ("CREATE", "PRAGMA", "EXPLAIN", "PREPARE"):
        return
    text = " ".join(word for word in _words(statement.query) if not word.endswith("'"))
    if _MAKES_SECRETS.search(text):
        raise ProgrammingError(
            "a served endpoint allows neither CREATE SECRET nor IMPORT DATABASE", sqlstate="42501"
        )


def _words(sql: str) -> list[str]:
    """Return the tokens in lower case, without comments.

    This asks DuckDB, and not our lexer: any text that the two read differently, in some later
    version of DuckDB, would be a way around these checks.
    """
    data = sql.encode()  # its offsets count bytes
    return [
        data[start:end].decode().rstrip().lower()
        for (start, kind), (end, _) in pairwise([*duckdb.tokenize(sql), (len(data), None)])
        if kind != duckdb.token_type.comment
    ]
