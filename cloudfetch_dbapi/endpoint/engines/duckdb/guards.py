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
_PROGRESS_BAR = re.compile(r"(enable|disable)_(print_)?progress_bar")
# IMPORT DATABASE runs a script that is not checked here.
_CHANGES_SECRETS = re.compile(
    r"\bcreate (or replace )?((local |global )?temp(orary)? |persistent )?secret\b"
    r"|\bdrop (temp(orary)? |persistent )?secret\b"
    r'|\bimport database\b|\bpragma "?import_database\b'
)


def refuse_unknown_kinds(statement: duckdb.Statement) -> None:
    """Refuse a statement such as CONNECT, whose kind DuckDB's Python client cannot name."""
    try:
        _ = statement.type
    except ValueError:
        raise NotSupportedError(
            "the endpoint does not support this kind of statement", sqlstate="0A000"
        ) from None


def refuse_pinned_settings(statement: duckdb.Statement) -> None:
    """Refuse a statement that may change a setting on which the endpoint depends."""
    for name in _possible_settings(statement):
        if name in PINNED_SETTINGS:
            raise NotSupportedError(
                f"the setting {name} cannot be changed: the endpoint depends on it",
                sqlstate="0A000",
            )


def refuse_progress_bar(statement: duckdb.Statement) -> None:
    """Refuse to change DuckDB's progress bar, which would be printed in the endpoint's output."""
    if any(map(_PROGRESS_BAR.search, _possible_settings(statement))):
        raise ProgrammingError(
            "a served endpoint cannot show DuckDB's progress bar; connect with progress=true",
            sqlstate="42501",
        )


def refuse_secrets(statement: duckdb.Statement) -> None:
    """Refuse to drop the operator's secrets, or to create one, which can expose the environment."""
    if statement.type.name not in ("CREATE", "DROP", "PRAGMA", "EXPLAIN", "PREPARE"):
        return
    text = " ".join(word for word in _words(statement.query) if not word.endswith("'"))
    if _CHANGES_SECRETS.search(text):
        raise ProgrammingError(
            "a served endpoint allows no CREATE SECRET, DROP SECRET or IMPORT DATABASE",
            sqlstate="42501",
        )


def refuse_detaching(statement: duckdb.Statement) -> None:
    """Refuse to detach databases: a client could attach a read-only one again, and write to it."""
    if statement.type.name not in ("ATTACH", "DETACH", "EXPLAIN"):
        return
    if statement.type.name == "DETACH" or "attach or replace" in " ".join(_words(statement.query)):
        raise ProgrammingError(
            "this endpoint's databases were attached by its operator, so it allows neither "
            "DETACH nor ATTACH OR REPLACE",
            sqlstate="42501",
        )


def _possible_settings(statement: duckdb.Statement) -> list[str]:
    """Return each word of a statement that may name a setting which it changes."""
    if statement.type.name not in ("SET", "PRAGMA", "EXPLAIN", "PREPARE"):
        return []
    return list(map(DUCKDB.unquote, _words(statement.query)))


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
