"""What a DuckDB session may do, and the refusal of statements that would do more.

DuckDB itself keeps a reader from changing tables, with a read-only database or read-only
transactions. It does not keep one from changing anything else that sessions share, so that is done
here, by allowing only the statements that are known to be harmless.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import duckdb

from ....errors import ProgrammingError
from ....sql import DUCKDB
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
_READERS_SETTINGS = ("variable", "time", "timezone", "calendar", "schema", "search_path")
_SHARED_EFFECTS = re.compile(
    r"(force_)?checkpoint|(en|dis)able_(logging|profiling)|truncate_duckdb_logs|write_log"
    r"|(create|destroy|(de)?register)_external_resource(_type)?|(add|remove)_grammar_extension"
    # These run SQL on another connection, outside the session's transaction.
    r"|json_execute_serialized_sql|(postgres|mysql|sqlite)_(execute|attach)"
)


@dataclass(frozen=True)
class Rights:
    """What a session may do."""

    sandboxed: bool
    keeps_attached: bool  # the operator has attached databases, which must stay
    changes_database: bool  # its settings, its list of databases and the like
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
        if not self.changes_database:
            self._require_reading(statement, parser)
        if not self.writes_files and guards.may_write_files(statement):
            words = guards.words(statement.query)
            if any(guards.destinations(words, with_attach=False)):
                if self.in_read_only_transactions:
                    raise _refusal("write files")
                message = "SQL cannot write files, as it has no folder from --allow-folder"
                raise ProgrammingError(message, sqlstate="42501")

    def explain(self, error: duckdb.TransactionException) -> None:
        """Raise our own refusal, if an error comes from a transaction that we made read-only."""
        if self.in_read_only_transactions and "launched in read-only mode" in str(error):
            raise _refusal("change the database") from None

    def _require_reading(
        self, statement: duckdb.Statement, parser: duckdb.DuckDBPyConnection
    ) -> None:
        tokens = guards.tokens(statement.query)
        words = [token.word for token in tokens]
        verb = words[0]
        if verb not in _CONTROLS and not _READERS_VERBS.fullmatch(verb):
            raise _refusal(f"run {'CHECKPOINT' if verb == 'force' else verb.upper()}")
        if words[:2] == ["alter", "database"]:
            raise _refusal("run ALTER DATABASE")
        if verb in ("set", "reset", "pragma"):
            _require_own_setting(statement, words)
        if verb in _CONTROLS and "write" in words and self.in_read_only_transactions:
            raise _refusal("begin a transaction that writes")
        self._require_harmless_calls(statement.query, tokens, parser)
        if verb in ("explain", "prepare"):
            wrapped = list(_wrapped(statement.query, tokens, parser))
            for inner in wrapped:
                self.require(inner, parser)
            if not wrapped or any(inner.type.name == "TRANSACTION" for inner in wrapped):
                raise _refusal(f"{verb} this statement")

    def _require_harmless_calls(
        self, sql: str, tokens: list[guards.Token], parser: duckdb.DuckDBPyConnection
    ) -> None:
        words = [token.word for token in tokens]
        for place, word in enumerate(words[1:], 1):
            if word != "(":
                continue
            name = DUCKDB.unquote(words[place - 1])
            if _SHARED_EFFECTS.fullmatch(name):
                raise _refusal(f"call {name}")
            if name == "query" and not _is_alias(words, place):
                text, after = [*words[place + 1 : place + 3], "", ""][:2]
                if not text.startswith("'") or after != ")":
                    raise _refusal("call query with anything but a plain string")
                literal = sql.encode()[tokens[place + 1].start :].decode()
                inner_sql = next(DUCKDB.tokens(literal)).text[1:-1].replace("''", "'")
                for inner in parser.extract_statements(inner_sql):
                    self.require(inner, parser)


def _is_alias(words: list[str], place: int) -> bool:
    """Return whether a name and a parenthesis are an alias and its columns, and not a call."""
    return place > 1 and words[place - 2] in ("as", "with", "recursive")


def _require_own_setting(statement: duckdb.Statement, words: list[str]) -> None:
    """Refuse a SET, a RESET or a PRAGMA unless it concerns its own session alone."""
    name = DUCKDB.unquote(next((w for w in words[1:] if w not in ("session", "local")), ""))
    if statement.type.name == "PRAGMA":
        if not _READERS_PRAGMAS.fullmatch(name):
            raise _refusal(f"run PRAGMA {name}")
    elif name not in _READERS_SETTINGS:
        raise _refusal("change a global setting" if name == "global" else f"change {name}")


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
