import csv
import secrets
from dataclasses import dataclass
from pathlib import Path

import pytest

import cloudfetch_dbapi
from tests.support.cli import fail, succeed


@dataclass
class Warehouse:
    """A database with the table `t (id, day)`, and the folder to extract it to."""

    url: str
    cursor: cloudfetch_dbapi.Cursor
    folder: Path

    def sql(self, statement):
        return self.cursor.execute(statement)

    def add(self, **days_by_id):
        self.cursor.executemany("INSERT INTO t VALUES (?, ?)", list(days_by_id.items()))

    def extract(self, *words):
        return succeed("extract", "--url", self.url, "-o", self.folder, *words).err

    def refused(self, *words, **options):
        return fail("extract", "--url", self.url, "-o", self.folder, *words, **options)

    def refresh(self, *words):
        """Extract `t` to partitions of CSV, and return the ids in each."""
        self.said = self.extract("t", "--format=csv", "--partition-by=day", *words)
        return self.partitions()

    def partitions(self, name="t"):
        return {
            path.stem: " ".join(sorted(row[0] for row in self.records(path)[1:]))
            for path in (self.folder / name).glob("*")
        }

    def records(self, path):
        with open(self.folder / path, newline="", encoding="utf-8") as file:
            return list(csv.reader(file))

    def visible(self):
        return sorted(path.name for path in self.folder.iterdir() if path.name != ".cloudfetch")


@pytest.fixture
def warehouse(tmp_path):
    url = f"cloudfetch:///:memory:{secrets.token_hex()}"
    with cloudfetch_dbapi.connect(url, autocommit=True) as connection:
        warehouse = Warehouse(url, connection.cursor(), tmp_path / "out")
        warehouse.sql("CREATE TABLE t (id VARCHAR, day DATE)")
        yield warehouse
