"""What a DuckDB session may do, and the refusal of statements that would do more.

DuckDB itself keeps a reader from changing tables, with a read-only database or read-only
transactions. It does not keep one from changing anything else that sessions share, so that is done
here. A reader beside a writer may run only the statements that are known to be harmless.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, replace

import duckdb

from ....errors import ProgrammingError
from ....sql import DUCKDB
from ...stores.lake_urls import is_lake
from . import guards

_CONTROLS = ("begin", "start", "commit", "end", "rollback", "abort")
_READERS_VERBS = re.compile(
    r"\(|select|from|with|values|table|pivot(_wider|_longer)?|unpivot|desc(ribe)?|show|summarize"
    r"|call|explain|prepare|execute|deallocate|use|set|reset|pragma|load"
    # DuckDB lets these change only temporary objects. An EXPORT is refused where a COPY TO is.
    r"|create|alter|drop|comment|insert|update|delete|merge|truncate|copy|export"
)
_READERS_PRAGMAS = re.compile(
    r"collations|database_(list|size)|extension_versions|functions|(metadata|storage|table)_info"
    r"|platform|show(_databases|_tables(_expanded)?)?|user_agent|version"
)
_READERS_SETTINGS = ("session", "variable", "time", "timezone", "calendar", "schema", "search_path")
_SHARED_EFFECTS = re.compile(
    r"(force_)?checkpoint|(en|dis)able_(logging|profiling)|truncate_duckdb_logs"
    r"|(create|destroy|(de)?register)_external_resource(_type)?|(add|remove)_grammar_extension"
    # These run SQL on another connection, outside the session's transaction.
    r"|json_execute_serialized_sql|(postgres|mysql|sqlite)_(execute|attach)"
)
_BEFORE_NAME = ("as", "with", "recursive", "into", "table")  # what follows these is no call
_STRING = re.compile(r"e?'|\$\w*\$")


@dataclass(frozen=True)
class Rights:
    """What a session may do."""

    sandboxed: bool
    keeps_attached: bool  # the operator has attached databases, which must stay
    changes_database: bool  # its settings, and the databases that it has attached
    writes_files: bool
    in_read_only_transactions: bool = False

    def only_reading(self) -> Rights:
        """Return the rights of a session that may only read what others write."""
        return replace(
            self, changes_database=False, writes_files=False, in_read_only_transactions=True
        )

    def require(self, statement: duckdb.Statement, parser: duckdb.DuckDBPyConnection) -> None:
        """Raise unless the session may run a statement."""
        guards.refuse_unknown_kinds(statement)
        guards.refuse_pinned_settings(statement)
        if self.sandboxed or not self.changes_database:
            guards.refuse_secrets(statement)
            guards.refuse_progress_bar(statement)
        if self.keeps_attached:
            guards.refuse_detaching(statement)
        is_query = statement.type.name == "SELECT"  # which is harmless where there is no writer
        if self.in_read_only_transactions or not (self.changes_database or is_query):
            self._require_reading(statement, parser)
        if not self.writes_files and guards.may_write_files(statement):
            self._require_no_files(guards.words(statement.query))

    def explain(self, error: duckdb.TransactionException) -> None:
        """Raise our own refusal, if an error comes from a transaction that we made read-only."""
        if self.in_read_only_transactions and "launched in read-only mode" in str(error):
            raise _refusal("change the database") from None

    def _require_reading(
        self, statement: duckdb.Statement, parser: duckdb.DuckDBPyConnection
    ) -> None:
        tokens = guards.tokens(statement.query)
        words = [token.word for token in tokens]
        _require_others_unharmed(statement, words)
        if self.in_read_only_transactions:
            _require_readers_statement(statement, words)
            for sql in _called_queries(statement.query, tokens, parser):
                for inner in parser.extract_statements(sql):
                    self.require(inner, parser)
        if words[0] in ("explain", "prepare"):
            wrapped = list(_wrapped(statement.query, tokens, parser))
            for inner in wrapped:
                self.require(inner, parser)
            if not wrapped or any(inner.type.name == "TRANSACTION" for inner in wrapped):
                raise _refusal(f"{words[0]} this statement")

    def _require_no_files(self, words: list[str]) -> None:
        """Refuse to write any file, which could only be one in the spill folder."""
        if any(guards.destinations(words, with_attach=False)):
            if self.in_read_only_transactions:
                raise _refusal("write files")
            message = "SQL has no local --allow-folder to write in, and a lake is read-only"
            raise ProgrammingError(message, sqlstate="42501")
        if not self.changes_database:
            for place in guards.destinations(words):
                path, after = [*words[place : place + 2], ";"][:2]
                is_local = not (path.startswith("':memory:") or is_lake(path.strip("'")))
                if is_local or after not in ("as", "(", ";"):
                    raise _refusal("attach a file, as it has no folder from --allow-folder")


def _require_others_unharmed(statement: duckdb.Statement, words: list[str]) -> None:
    """Refuse what would take away or replace something that other sessions use."""
    for start in ("detach", "attach or replace", "alter database"):
        if words[: start.count(" ") + 1] == start.split():
            raise _refusal(f"run {start.upper()}")
    if words[0] not in ("set", "reset", "pragma"):
        return
    name = DUCKDB.unquote(words[1])
    if statement.type.name == "PRAGMA":
        if name == "add_parquet_key":  # it replaces any key of that name
            raise _refusal(f"run PRAGMA {name}")
    elif name not in _READERS_SETTINGS:
        raise _refusal("change a global setting" if name == "global" else f"change {name}")


def _require_readers_statement(statement: duckdb.Statement, words: list[str]) -> None:
    """Refuse any kind of statement that a read-only transaction is not known to make harmless."""
    verb = words[0]
    if verb not in _CONTROLS and not _READERS_VERBS.fullmatch(verb):
        raise _refusal(f"run {'CHECKPOINT' if verb == 'force' else verb.upper()}")
    if verb in _CONTROLS and "write" in words:
        raise _refusal("begin a transaction that writes")
    is_pragma = verb == "pragma" and statement.type.name == "PRAGMA"
    if is_pragma and not _READERS_PRAGMAS.fullmatch(name := DUCKDB.unquote(words[1])):
        raise _refusal(f"run PRAGMA {name}")


def _called_queries(
    sql: str, tokens: list[guards.Token], parser: duckdb.DuckDBPyConnection
) -> Iterator[str]:
    """Yield the SQL given to each call of `query`, and refuse any call with shared effects."""
    words = [token.word for token in tokens]
    for place, word in enumerate(words[2:], 2):
        if word != "(" or words[place - 2] in _BEFORE_NAME:
            continue
        name = DUCKDB.unquote(words[place - 1])
        if _SHARED_EFFECTS.fullmatch(name):
            raise _refusal(f"call {name}")
        if name == "query":
            if not _STRING.match(words[place + 1]) or words[place + 2] != ")":
                raise _refusal("call query with anything but a plain string")
            literal = sql.encode()[tokens[place].start : tokens[place + 2].start + 1].decode()
            with closing(parser.cursor()) as connection:  # the session's transaction may be aborted
                yield connection.execute(f"SELECT {literal}").fetchall()[0][0]


def _wrapped(
    sql: str, tokens: list[guards.Token], parser: duckdb.DuckDBPyConnection
) -> Iterator[duckdb.Statement]:
    """Yield the statement within an EXPLAIN or a PREPARE, in each way that it can be read."""
    words = [token.word for token in tokens]
    if words[0] == "prepare":
        starts = {words.index("as") + 1}
    else:
        options = 2 if words[1] in ("analyze", "analyse") else 1
        starts = {options}
        if words[options : options + 1] == ["("]:
            starts.add(guards.closing_parenthesis(words, options) + 1)
    for start in starts:
        with suppress(duckdb.ParserException, IndexError):
            yield from parser.extract_statements(sql.encode()[tokens[start].start :].decode())


def _refusal(action: str) -> ProgrammingError:
    return ProgrammingError(f"the session is read-only, so it cannot {action}", sqlstate="42501")
