"""The spill folder, where DuckDB puts work that does not fit in memory.

DuckDB checks its own spill files against the sandbox, so it must let SQL reach their folder too.
`rights` refuses a COPY TO, and a reader's ATTACH of a file, to a session that has no folder of its
own. Any other path is checked here.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence

import duckdb

from ...._util.scratch import ScratchFolder
from ....errors import IO_FAILED, OperationalError, ProgrammingError
from . import guards
from .binding import Bound

_PREFIX = "cloudfetch-spill-"
_NAMES_FOLDER = re.compile(f"{_PREFIX}|'temp_directory'", re.IGNORECASE)


def new_folder(parent: str | None) -> ScratchFolder:
    """Make a spill folder, and delete those that killed processes have left beside it."""
    try:
        return ScratchFolder(_PREFIX, parent)
    except OSError as error:
        raise OperationalError(f"cannot make a spill folder: {error}", sqlstate=IO_FAILED) from None


def refuse_writes(
    connection: duckdb.DuckDBPyConnection, statement: duckdb.Statement, rows: Sequence[Bound]
) -> None:
    """Refuse a statement that would write in a spill folder, with any of these parameters."""
    if statement.type.name != "EXECUTE" and not guards.may_write_files(statement):
        return
    if any(map(_NAMES_FOLDER.search, _possible_paths(connection, statement, rows))):
        raise ProgrammingError(
            "SQL cannot write in the spill folder, which is for DuckDB's own temporary files",
            sqlstate="42501",
        )


def _possible_paths(
    connection: duckdb.DuckDBPyConnection, statement: duckdb.Statement, rows: Sequence[Bound]
) -> Iterator[str]:
    data, tokens = statement.query.encode(), guards.tokens(statement.query)
    words = [token.word for token in tokens]
    places = list(guards.destinations(words))
    if statement.type.name == "EXECUTE":
        places.append(0)
    for place in places:
        yield data[tokens[place].start :].decode()
        for row in rows:
            values = row.values() if isinstance(row, Mapping) else row
            yield from (value for value in values if isinstance(value, str))
        end = guards.closing_parenthesis(words, place)
        if end > place and not any(word[0] in "?$" for word in words[place:end]):
            path = data[tokens[place].start : tokens[end].start + 1].decode()
            yield str(connection.execute(f"SELECT {path}").fetchall()[0][0])
