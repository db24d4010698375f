"""The tests that every backend must pass, through the public surface alone.

class TestMine(Conformance):
    lacks = frozenset({"transactions"})

    @pytest.fixture
    def url(self):
        return "cloudfetch+mine://127.0.0.1:1234"
"""

from __future__ import annotations

import datetime
import pickle
import secrets
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pytest

import cloudfetch_dbapi as driver
from cloudfetch_dbapi import Connection, Cursor

__all__ = ["Conformance"]

_FEATURES = {
    "attach",
    "cancel",
    "counts",
    "parameters",
    "partitions",
    "rewind",
    "transactions",
    "writes",
}
_DIGITS = "WITH digits AS ({})".format(" UNION ALL ".join(f"SELECT {d} AS d" for d in range(10)))
_ROWS = 30_000


def _counting(places: int) -> str:
    """Return a query, in SQL that any server takes, for each number `n` of that many digits."""
    total = " + ".join(f"CAST(t{i}.d AS BIGINT) * {10**i}" for i in range(places))
    tables = " CROSS JOIN ".join(f"digits t{i}" for i in range(places))
    return f"SELECT {total} AS n FROM {tables}"


def _numbers(start: int, stop: int) -> list[tuple[int]]:
    return [(n,) for n in range(start, stop)]


class Conformance:
    """The base class of a backend's conformance tests.

    Subclass it under a name that starts with `Test`, and add a fixture `url`. List the features
    that the backend does not have in `lacks`: the tests then check that it refuses them clearly.
    Override `text_type`, `slow_query` or `numbers` if the server's SQL differs.
    """

    lacks: frozenset[str] = frozenset()
    text_type = "VARCHAR"
    slow_query = f"{_DIGITS} SELECT max(n % 1009) FROM ({_counting(12)}) t"

    def __init_subclass__(cls) -> None:
        if unknown := set(cls.lacks) - _FEATURES:
            raise ValueError(f"`lacks` takes {sorted(_FEATURES)}, not {sorted(unknown)}")

    def numbers(self, count: int) -> str:
        """Return a query for one column, `n`, from 0 to `count - 1` in order."""
        return f"{_DIGITS} SELECT n FROM ({_counting(5)}) t WHERE n < {count} ORDER BY n"

    @pytest.fixture
    def connection(self, url: str) -> Iterator[Connection]:
        """An open connection in autocommit mode."""
        with closing(driver.connect(url, autocommit=True)) as connection:
            yield connection

    @pytest.fixture
    def cursor(self, connection: Connection) -> Iterator[Cursor]:
        """An open cursor of `connection`."""
        with connection.cursor() as cursor:
            yield cursor

    @pytest.fixture
    def table(self, connection: Connection) -> Iterator[str]:
        """The name of a new, empty table with one BIGINT column, `n`."""
        if "writes" in self.lacks:
            pytest.skip("the backend lacks writes")
        name = f"conformance_{secrets.token_hex(4)}"
        connection.cursor().execute(f"CREATE TABLE {name} (n BIGINT)")
        yield name
        connection.cursor().execute(f"DROP TABLE {name}")

    def _count(self, rows: int) -> int:
        return -1 if "counts" in self.lacks else rows

    def _needing(self, feature: str) -> AbstractContextManager[Any]:
        """Return a context that expects an error if the backend lacks the feature."""
        # A server that knows no parameters may take their markers for wrong SQL.
        refusal = driver.DatabaseError if feature == "parameters" else driver.NotSupportedError
        return pytest.raises(refusal) if feature in self.lacks else nullcontext()

    def test_values_and_their_description(self, cursor: Cursor) -> None:
        cursor.execute(
            "SELECT 1 AS i, 'žluť' AS s, CAST('1.50' AS DECIMAL(9, 2)) AS d, "
            f"CAST('2024-02-29' AS DATE) AS t, CAST(NULL AS {self.text_type}) AS z"
        )
        assert cursor.fetchall() == [(1, "žluť", Decimal("1.5"), datetime.date(2024, 2, 29), None)]
        described: list[object] = [column[:2] for column in cursor.description or ()]
        assert described == [
            ("i", driver.NUMBER),
            ("s", driver.STRING),
            ("d", driver.NUMBER),
            ("t", driver.DATETIME),
            ("z", driver.STRING),
        ]

    def test_every_row_arrives_once_and_in_order(self, cursor: Cursor) -> None:
        assert cursor.execute(self.numbers(_ROWS)).fetchall() == _numbers(0, _ROWS)
        assert (cursor.rowcount, cursor.fetchone()) == (_ROWS, None)

    def test_an_empty_result_has_its_columns(self, cursor: Cursor) -> None:
        assert cursor.execute(self.numbers(0)).fetchall() == []
        assert [column[0] for column in cursor.description or ()] == ["n"]

    def test_rows_and_arrow_share_one_position(self, cursor: Cursor) -> None:
        assert cursor.execute(self.numbers(_ROWS)).fetchmany(3) == _numbers(0, 3)
        assert cursor.fetchmany_arrow(15_000)["n"].to_pylist() == list(range(3, 15_003))
        assert cursor.fetchone() == (15_003,)
        assert pa.table(cursor)["n"].to_pylist() == list(range(15_004, _ROWS))

    def test_a_result_larger_than_the_memory_limit(self, url: str) -> None:
        with driver.connect(url, memory_limit="10kB") as connection:
            assert list(connection.cursor().execute(self.numbers(_ROWS))) == _numbers(0, _ROWS)

    def test_two_cursors_read_by_turns(self, connection: Connection) -> None:
        first, second = (connection.cursor().execute(self.numbers(_ROWS)) for _ in range(2))
        assert list(zip(first, second, strict=True)) == [(row, row) for row in _numbers(0, _ROWS)]

    def test_a_result_may_be_left_unread(self, cursor: Cursor) -> None:
        assert cursor.execute(self.numbers(_ROWS)).fetchone() == (0,)
        assert cursor.execute(self.numbers(2)).fetchall() == _numbers(0, 2)

    def test_wrong_sql_fails_in_execute_and_names_the_cause(self, cursor: Cursor) -> None:
        with pytest.raises(driver.DatabaseError, match="no_such_table"):
            cursor.execute("SELECT * FROM no_such_table")
        assert cursor.execute("SELECT 1").fetchall() == [(1,)]

    def test_closing_the_connection_ends_its_results(self, url: str) -> None:
        with driver.connect(url) as connection:
            cursor = connection.cursor().execute(self.numbers(_ROWS))
        with pytest.raises(driver.InterfaceError):
            cursor.fetchall()

    def test_parameters(self, cursor: Cursor) -> None:
        text, kind = "it's \\ ? :n --", self.text_type
        with self._needing("parameters"):
            cursor.execute(f"SELECT CAST(? AS BIGINT) AS a, CAST(? AS {kind}) AS b", [2**40, text])
            assert cursor.fetchall() == [(2**40, text)]
            cursor.execute("SELECT ':n' AS a, :n - :m AS b", {"m": 1, "n": 3})
            assert cursor.fetchall() == [(":n", 2)]

    def test_a_write_has_finished_and_is_counted(self, cursor: Cursor, table: str) -> None:
        cursor.execute(f"INSERT INTO {table} VALUES (1), (2), (3)")
        assert (cursor.rowcount, cursor.description) == (self._count(3), None)
        assert cursor.execute(f"SELECT n FROM {table} ORDER BY n").fetchall() == _numbers(1, 4)

    def test_executemany(self, cursor: Cursor, table: str) -> None:
        with self._needing("parameters"):
            cursor.executemany(f"INSERT INTO {table} VALUES (?)", _numbers(0, 5))
            assert cursor.rowcount == self._count(5)
            assert cursor.execute(f"SELECT n FROM {table} ORDER BY n").fetchall() == _numbers(0, 5)

    def test_rollback_undoes_a_write_or_says_that_it_cannot(self, url: str, table: str) -> None:
        with driver.connect(url) as connection, self._needing("transactions"):
            connection.cursor().execute(f"INSERT INTO {table} VALUES (1)")
            connection.commit()
            connection.cursor().execute(f"INSERT INTO {table} VALUES (2)")
            connection.rollback()
            assert connection.cursor().execute(f"SELECT n FROM {table}").fetchall() == [(1,)]

    def test_scroll_forward(self, cursor: Cursor) -> None:
        cursor.execute(self.numbers(_ROWS)).scroll(20_000)
        assert cursor.fetchone() == (20_000,)
        with pytest.raises(IndexError):
            cursor.scroll(_ROWS)

    def test_scroll_back(self, cursor: Cursor) -> None:
        assert len(cursor.execute(self.numbers(_ROWS)).fetchall()) == _ROWS
        with self._needing("rewind"):
            cursor.scroll(5, "absolute")
            assert cursor.fetchall() == _numbers(5, _ROWS)

    def test_attach(self, url: str, cursor: Cursor) -> None:
        with driver.connect(url) as other, self._needing("attach"):
            name = cursor.execute(self.numbers(_ROWS), keep=True).statement_id
            cursor.close()
            assert other.attach(str(name)).fetchall() == _numbers(0, _ROWS)

    def test_partitions(self, cursor: Cursor) -> None:
        cursor.execute(self.numbers(_ROWS))
        with self._needing("partitions"):
            partitions = pickle.loads(pickle.dumps(cursor.partitions()))
            cursor.close()
            tables = [partition.read() for partition in partitions]
            assert pa.concat_tables(tables)["n"].to_pylist() == list(range(_ROWS))
            assert all(p.row_count in (None, len(t)) for p, t in zip(partitions, tables))  # noqa: B905

    def test_a_cancelled_result_is_an_error_not_a_short_one(self, cursor: Cursor) -> None:
        cursor.execute(self.numbers(_ROWS)).fetchone()
        with suppress(driver.NotSupportedError):
            cursor.cancel()
        with pytest.raises(driver.OperationalError):
            cursor.fetchall()

    def test_cancel_from_another_thread(self, cursor: Cursor) -> None:
        if "cancel" in self.lacks:
            pytest.skip("the backend lacks cancel")
        with ThreadPoolExecutor(1) as pool:
            running = pool.submit(lambda: cursor.execute(self.slow_query).fetchall())
            while not wait([running], 0.2).done:
                cursor.cancel()
        with pytest.raises(driver.OperationalError):
            running.result()
        assert cursor.execute("SELECT 1").fetchall() == [(1,)]
