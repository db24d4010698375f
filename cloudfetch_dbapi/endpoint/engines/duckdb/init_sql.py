"""The operator's file of SQL, which runs before a database is locked.

The file may hold keys, so no message quotes it, and nothing that clients can query keeps them.
"""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Collection, Iterator
from contextlib import closing
from itertools import groupby
from pathlib import Path

import duckdb

from ...._util.cancel import CancelToken
from ....errors import Error, InterfaceError
from ....sql import DUCKDB
from . import guards, statements
from .failures import translated
from .snapshots import Snapshot

logger = logging.getLogger("cloudfetch.endpoint")

_MAY_HOLD_KEYS = re.compile(r"secret|passw|pwd|token|key|://[^/\s]*@|\?\w+=", re.IGNORECASE)
_PASSWORD_IN_PATH = re.compile(r"(passw(or)?d|pwd)\s*=|(^|//)[^/\s:]*:[^/\s]*@", re.IGNORECASE)
_KEY_SETTING = re.compile(r"(password|_token|_key|_key_id|connection_string)$")
_WORD = re.compile(r"[^\W_]+")
_ADVICE = {
    "already exists": "The file runs at every start, so write CREATE OR REPLACE or IF NOT EXISTS",
    "read-only mode": "Put views in a database that the file attaches with (READ_WRITE)",
}
_SESSION_OBJECTS = """
    SELECT 'the TEMP table ' || table_name FROM duckdb_tables() WHERE database_name = 'temp'
    UNION ALL SELECT 'the TEMP view ' || view_name FROM duckdb_views()
        WHERE database_name = 'temp' AND NOT internal
    UNION ALL SELECT 'the TEMP macro ' || function_name FROM duckdb_functions()
        WHERE database_name = 'temp'
    UNION ALL SELECT 'the TEMP sequence ' || sequence_name FROM duckdb_sequences()
        WHERE database_name = 'temp'
    UNION ALL SELECT 'the TEMP type ' || type_name FROM duckdb_types()
        WHERE database_name = 'temp' AND NOT internal
    UNION ALL SELECT 'the variable ' || name FROM duckdb_variables()
    UNION ALL SELECT 'the prepared statement ' || name FROM duckdb_prepared_statements()
"""


def run(
    root: duckdb.DuckDBPyConnection, path: str, fixed: Collection[str], snapshot: Snapshot
) -> list[str]:
    """Run a file, which must not change the `fixed` settings. Return what it has attached."""
    script = list(_statements(_read(path)))
    if not script:
        logger.warning("%s holds no SQL", path)
    settings, databases = _settings(root), _databases(root)
    with closing(root.cursor()) as connection:
        for line, sql in script:
            snapshot.begin(CancelToken())
            _execute(connection, sql, f"{path}, line {line}")
            snapshot.end()
            if changed := sorted(_differences(settings, _settings(connection)) & set(fixed)):
                raise InterfaceError(
                    f"{path}, line {line}: the setting {changed[0]} cannot be changed here, "
                    "as the sandbox or exact results depend on it"
                )
        if _in_transaction(connection):
            raise InterfaceError(f"{path} ends inside a transaction: add a COMMIT")
        _warn_of_session_state(root, connection, path)
    attached = {name: where for name, where in _databases(root).items() if name not in databases}
    _hide_keys(root, attached, path)
    return list(attached.values())


def _read(path: str) -> str:
    try:
        text = Path(os.path.expanduser(path)).read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InterfaceError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeError:
        raise InterfaceError(f"{path} is not UTF-8 text: save it as UTF-8") from None
    if "\0" in text:
        raise InterfaceError(f"{path} holds NUL characters, as UTF-16 does: save it as UTF-8")
    return text


def _statements(text: str) -> Iterator[tuple[int, str]]:
    """Yield each statement's first line and its SQL. DuckDB's own splitter tells no lines."""
    for is_separator, group in groupby(DUCKDB.tokens(text), lambda token: token.text == ";"):
        if not is_separator:
            tokens = list(group)
            yield text.count("\n", 0, tokens[0].start) + 1, text[tokens[0].start : tokens[-1].end]


def _execute(connection: duckdb.DuckDBPyConnection, sql: str, place: str) -> None:
    try:
        with translated():
            for statement in connection.extract_statements(sql):
                guards.refuse_unknown_kinds(statement)
                statements.run_for_effect(connection, statement, [])
    except Error as error:
        reason = str(error).strip().partition("\n")[0]  # the other lines quote the statement
        advice = next((f". {text}" for sign, text in _ADVICE.items() if sign in reason), "")
        if error.sqlstate == "42601" or _MAY_HOLD_KEYS.search(sql):
            reason = _masked(reason, sql)
        message = f"{place}: {reason.rstrip('.!') if advice else reason}{advice}"
        raise InterfaceError(message) from None


def _masked(message: str, sql: str) -> str:
    """Hide every word of a message that the statement has too, except for SQL's keywords."""
    with closing(duckdb.connect()) as connection:  # the file's own may be in a failed transaction
        keywords = connection.execute("SELECT keyword_name FROM duckdb_keywords()").fetchall()
    hidden = set(_WORD.findall(sql.lower())) - {word for (word,) in keywords}
    return _WORD.sub(lambda word: "***" if word[0].lower() in hidden else word[0], message)


def _settings(connection: duckdb.DuckDBPyConnection) -> dict[str, str | None]:
    return dict(connection.execute("SELECT lower(name), value FROM duckdb_settings()").fetchall())


def _differences(first: dict[str, str | None], second: dict[str, str | None]) -> set[str]:
    return {name for name in first if first[name] != second.get(name)}


def _databases(connection: duckdb.DuckDBPyConnection) -> dict[str, str]:
    sql = "SELECT database_name, coalesce(path, '') FROM duckdb_databases()"
    return dict(connection.execute(sql).fetchall())


def _in_transaction(connection: duckdb.DuckDBPyConnection) -> bool:
    try:
        connection.execute("BEGIN")
    except duckdb.TransactionException:
        return True
    connection.execute("ROLLBACK")
    return False


def _warn_of_session_state(
    root: duckdb.DuckDBPyConnection, connection: duckdb.DuckDBPyConnection, path: str
) -> None:
    """Point out what the file has made for its own session alone."""
    for (what,) in connection.execute(_SESSION_OBJECTS).fetchall():
        logger.warning("%s: no client will see %s, which ends with the file", path, what)
    with closing(root.cursor()) as fresh:  # DuckDB may give `root` a progress bar of its own
        changed = _differences(_settings(fresh), _settings(connection))
    if changed & {"schema", "search_path"}:
        logger.warning(
            "%s: USE and search_path last only to the end of the file; "
            "a client chooses its own catalog and schema when it connects",
            path,
        )
    for name in sorted(changed - {"schema", "search_path"}):
        logger.warning("%s: no client will see the setting %s; use SET GLOBAL", path, name)


def _hide_keys(root: duckdb.DuckDBPyConnection, attached: dict[str, str], path: str) -> None:
    """Keep keys out of the lists of databases, settings and log entries, which clients can read."""
    for name, where in attached.items():
        if _PASSWORD_IN_PATH.search(where):
            raise InterfaceError(
                f"{path}: clients could read the password with which {name} is attached; "
                "give it with CREATE SECRET"
            )
    # An extension may also copy keys from the environment into its settings.
    for name, value in _settings(root).items():
        if value and _KEY_SETTING.search(name):
            root.execute(f"SET GLOBAL {DUCKDB.quote(name)} = ''")
            logger.warning(
                "%s: the setting %s is cleared, as clients could read it; use CREATE SECRET",
                path,
                name,
            )
    root.execute("CALL truncate_duckdb_logs()").fetchall()
