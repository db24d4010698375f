"""An upsert for many rows at once, with the same result as one row after another.

One statement would keep only one of the rows that share a key. So the rows first go to a temporary
table, which gives them the target's types and their defaults. From there they are upserted in
rounds: no two rows of a round share a key, and a row comes after the earlier ones that share its.
"""

from __future__ import annotations

import uuid
from collections import defaultdict
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Any

import duckdb

from ....sql import DUCKDB
from ....sql.duckdb import has_plain_values
from ....sql.inserts import list_items
from ....sql.upserts import Upsert
from ..protocol import Done
from . import plain_inserts
from .binding import exact
from .plain_inserts import Columns, Step
from .row_order import in_table_order
from .table_rules import TableRules, place_of, rules_of

_MOST_GROUPS = 50  # each is staged by a statement of its own
_FEWEST_SORTED = 2000  # fewer rows are quicker to update as they come

_Pair = tuple[int, int]  # the position of a row, and that of an earlier row that it must follow


def step(connection: duckdb.DuckDBPyConnection, upsert: Upsert, columns: Columns) -> Step | None:
    """Bind the rows and return the call that upserts them, or None if its result could differ.

    `columns` are for the markers of the row, and then for those of the ON CONFLICT clause.
    """
    width = len(upsert.insert.markers)
    in_row, in_clause = columns[:width], columns[width:]
    if not in_row or any(len(set(map(repr, values))) > 1 for _, values in in_clause):
        return None
    place = place_of(connection, upsert.insert.table)
    if place is None or (rules := rules_of(connection, place)) is None:
        return None
    batch = _Batch(connection, upsert, rules, len(in_row[0][1]))
    if not batch.is_certain():
        return None
    clause_values = [exact(connection, label, values[0]) for label, values in in_clause]
    staging = batch.staging_steps(in_row)
    return lambda: batch.run(staging, clause_values)


class _Batch:
    """One upsert of `size` rows. The names of columns are in lower case."""

    def __init__(
        self, connection: duckdb.DuckDBPyConnection, upsert: Upsert, rules: TableRules, size: int
    ) -> None:
        self._connection, self._upsert, self._rules, self._size = connection, upsert, rules, size
        self._table = DUCKDB.quote(*upsert.insert.table)
        self._scratch = f"upserted_{uuid.uuid4().hex}"
        self._position = f"position_{uuid.uuid4().hex}"  # the column that numbers its rows
        self._given = [name.lower() for name in upsert.insert.columns] or list(rules.defaults)
        self._copies = dict.fromkeys(self._given, True) if upsert.replaces else upsert.copies
        self._keys = [frozenset(upsert.key)] if upsert.key else rules.unique_keys
        # The other unique keys whose values an update can move from one row to another.
        self._updated_keys = [
            key for key in rules.unique_keys if key not in self._keys and key & self._copies.keys()
        ]
        self._omitted = {n: sql for n, sql in rules.defaults.items() if n not in self._given}
        # The defaults that the rounds depend on, or that depend on the order of the rows.
        self._defaults = {
            name: sql
            for name, sql in self._omitted.items()
            if "nextval" in sql or any(name in key for key in rules.unique_keys)
        }

    def is_certain(self) -> bool:
        """Return whether the rounds must give what one row after another gives."""
        row = self._upsert.insert.row
        words = [token.upper for token in row]
        defaults = list(DUCKDB.tokens(", ".join(self._omitted.values())))
        key_columns = frozenset().union(*self._keys)
        return (
            len(list_items(row[1:-1])) == len(self._given)
            and "DEFAULT" not in words
            and has_plain_values(defaults)
            # Two calls of one sequence would take turns.
            and [*words, *(token.upper for token in defaults)].count("NEXTVAL") <= 1
            # It would also replace the columns that are given their defaults here.
            and not (self._upsert.replaces and self._defaults)
            # No row may get another key, nor a unique value that is not in the data.
            and all(self._copies.get(name, True) for name in key_columns)
            and all(self._copies.get(n) for key in self._updated_keys for n in key - key_columns)
        )

    def staging_steps(self, columns: Columns) -> list[Step]:
        """Return the calls that put the rows into the temporary table."""
        row = self._upsert.insert.positional_row
        names = f"{_listed(self._given)}, {self._position}"
        insert = DUCKDB.parse_insert(f"INSERT INTO {self._scratch} ({names}) VALUES {row[:-1]}, ?)")
        assert insert is not None
        groups = [] if "nextval" in row.lower() else _of_one_type(columns)
        if not 1 < len(groups) <= _MOST_GROUPS:
            numbered = [*columns, (0, range(self._size))]
            return plain_inserts.steps(self._connection, insert, numbered)
        steps = []
        for positions in groups:
            group = [(label, [values[at] for at in positions]) for label, values in columns]
            steps += plain_inserts.steps(self._connection, insert, [*group, (0, positions)])
        return steps

    def run(self, staging: Iterable[Step], clause_values: list[object]) -> Done:
        """Upsert the rows. After a failure, only a rollback removes the temporary table."""
        execute, names = self._connection.execute, _listed([*self._given, *self._defaults])
        execute(
            f"CREATE TEMP TABLE {self._scratch} AS "
            f"SELECT {names}, 0 AS {self._position} FROM {self._table} LIMIT 0"
        )
        for stage in staging:
            stage()
        self._fill_defaults()
        rounds, count = self._rounds()
        for positions in rounds:
            rows = f"(FROM {self._scratch} WHERE {self._position} {_among(positions)})"
            if self._copies and len(positions) >= _FEWEST_SORTED:
                rows = in_table_order(rows, self._table, self._keys[0])
            sql = f"{self._upsert.head} ({names}) SELECT {names} FROM {rows} {self._upsert.clause}"
            count += execute(sql, clause_values).rowcount
        execute(f"DROP TABLE {self._scratch}")
        return Done(count)

    def _fill_defaults(self) -> None:
        # Over `range`, which DuckDB reads in order, where it would read a table on many threads.
        for name, sql in self._defaults.items():
            self._connection.execute(
                f"UPDATE {self._scratch} SET {DUCKDB.quote(name)} = made.value "
                f"FROM (SELECT range, {sql} AS value FROM range({self._size})) AS made "
                f"WHERE {self._position} = made.range"
            )

    def _rounds(self) -> tuple[Sequence[Sequence[int]], int]:
        """Return the positions of each round's rows, and the count for the rows left out."""
        if any(map(self._changes_hands, self._updated_keys)):
            return [[position] for position in range(self._size)], 0
        pairs = sorted(pair for key in self._keys for pair in self._successions(key))
        left_out = self._without_effect(pairs) if pairs and len(self._keys) == 1 else set()
        return _in_rounds(self._size, pairs, left_out), len(left_out) if self._copies else 0

    def _successions(self, key: frozenset[str]) -> list[_Pair]:
        """Pair each row with the one before it that has the same value of a key."""
        return self._connection.execute(
            f"SELECT {self._position}, lag({self._position}) OVER "
            f"(PARTITION BY {_listed(key)} ORDER BY {self._position}) AS before_{self._position} "
            f"FROM {self._scratch} WHERE {_has_no_null(key)} "
            f"QUALIFY before_{self._position} IS NOT NULL"
        ).fetchall()

    def _changes_hands(self, unique: frozenset[str]) -> bool:
        """Return whether two rows may have one value of a unique key, at once or in turn."""
        names, key = _listed(unique), _listed(self._keys[0] - unique) or "NULL"
        both = f"SELECT {names}, {key} FROM"
        found = self._connection.execute(
            f"SELECT 1 FROM ({both} {self._scratch} UNION "
            f"{both} {self._table} SEMI JOIN {self._scratch} USING ({names})) "
            f"WHERE {_has_no_null(unique)} GROUP BY {names} HAVING count(*) > 1 LIMIT 1"
        )
        return bool(found.fetchall())

    def _without_effect(self, pairs: Sequence[_Pair]) -> set[int]:
        """Return the rows that are ignored, or that a later row overwrites and that cannot fail."""
        repeats = {position for position, _ in pairs}
        if not self._copies:
            return repeats
        only_copies = all(self._copies.values()) and not self._upsert.is_conditional
        # With nothing but the key to replace, DuckDB does nothing, and counts no row.
        if not only_copies or self._rules.has_other_checks or self._copies.keys() <= self._keys[0]:
            return set()
        required = self._rules.not_null & {*self._given, *self._defaults}
        may_fail = f"SELECT 1 FROM {self._scratch} WHERE NOT ({_has_no_null(required)}) LIMIT 1"
        if self._connection.execute(may_fail).fetchall():
            return set()
        return repeats.intersection(before for _, before in pairs)


def _in_rounds(size: int, pairs: Iterable[_Pair], left_out: set[int]) -> list[list[int]]:
    """Divide the rows into the fewest rounds that keep each pair's order. `pairs` are sorted."""
    numbers = [0] * size
    for position, before in pairs:
        numbers[position] = max(numbers[position], numbers[before] + (position not in left_out))
    rounds: list[list[int]] = [[] for _ in range(max(numbers) + 1)]
    for position, number in enumerate(numbers):
        if position not in left_out:
            rounds[number].append(position)
    return rounds


def _of_one_type(columns: Columns) -> list[list[int]]:
    """Group the rows' positions so that, in a group, Arrow can hold each column exactly."""
    mixed = [map(_kind, values) for _, values in columns if _is_mixed(values)]
    groups = defaultdict(list)
    for position, signature in enumerate(zip(*mixed, strict=True)):
        groups[signature].append(position)
    return list(groups.values())


def _is_mixed(values: Sequence[Any]) -> bool:
    present = [value for value in values if value is not None]
    kinds = set(map(type, present))
    return not all(map(present[0].same_quantum, present)) if kinds == {Decimal} else len(kinds) > 1


def _kind(value: Any) -> object:
    return value.as_tuple().exponent if type(value) is Decimal else type(value)


def _among(positions: Sequence[int]) -> str:
    """Return the condition that a number is one of these, which are in order."""
    if positions[-1] - positions[0] + 1 == len(positions):
        return f"BETWEEN {positions[0]} AND {positions[-1]}"
    return f"IN (SELECT unnest('{list(positions)}'::INTEGER[]))"  # a long list is slow to parse


def _has_no_null(names: Iterable[str]) -> str:
    return " AND ".join(f"{DUCKDB.quote(name)} IS NOT NULL" for name in names) or "true"


def _listed(names: Iterable[str]) -> str:
    return ", ".join(map(DUCKDB.quote, names))
