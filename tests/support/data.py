"""The two large tables, in DuckDB files under .tools/data/, made on first use."""

import subprocess
import sys
import tempfile
from pathlib import Path

import duckdb

from . import TOOLS

WIDE_SQL = Path(__file__).with_name("wide.sql")


def plain_duckdb(database=":memory:", **options):
    config = {"autoinstall_known_extensions": False}
    connection = duckdb.connect(str(database), config=config, **options)
    return connection.execute("SET enable_progress_bar = false")


def wide_query(rows):
    return WIDE_SQL.read_text().replace("{rows}", str(rows))


def wide_database(rows=4_000_000):
    """Return a file with the table `wide`: 20 columns, 855 bytes a row."""
    return _database(f"wide_{rows}", "wide", lambda: wide_query(rows))


def lineitem_database(scale=1):
    """Return a file with the TPC-H table `lineitem`: 6M rows at scale 1."""
    return _database(f"lineitem_{scale:g}", "lineitem", lambda: f"FROM '{lineitem_parquet(scale)}'")


def lineitem_parquet(scale=1):
    path = TOOLS / "data" / f"lineitem_{scale:g}.parquet"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            generator = Path(sys.executable).with_name("tpchgen-cli")
            flags = ["-s", str(scale), "--tables", "lineitem", "--output-dir", scratch]
            subprocess.run([generator, "parquet", *flags], check=True)
            Path(scratch, "lineitem.parquet").replace(path)
    return path


def _database(name, table, query):
    path = TOOLS / "data" / f"{name}.duckdb"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            with plain_duckdb(Path(scratch, path.name)) as connection:
                connection.execute(f"CREATE TABLE {table} AS {query()}")
            Path(scratch, path.name).replace(path)
    return path
