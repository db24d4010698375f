"""An extract to MinIO: its time and memory beside those of an extract to a local folder.

Usage: python -m tests.benchmarks.bench_extract_bucket [ROWS]

One table is written whole at two sizes, to show whether memory grows with the file. It is then
written by day, and refreshed with --changed-since after a change in one day.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support.buckets import folder_in
from tests.support.cli import COMMAND
from tests.support.servers import minio, serve

TABLE = """
    SET enable_progress_bar = false;
    CREATE TABLE t AS SELECT i AS id, DATE '2024-01-01' + (i * 365 // {rows})::INT AS day,
        TIMESTAMP '2025-01-01' AS updated_at, md5(i::VARCHAR) AS a, md5((-i)::VARCHAR) AS b
    FROM range({rows}) r(i)
"""
BY_DAY = ["--partition-by=day", "--changed-since=updated_at"]


def measure(*words):
    """Return the seconds and the peak megabytes of one run of the command."""
    began = time.perf_counter()
    process = subprocess.Popen([*COMMAND, "extract", "--no-progress", *map(str, words)])
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return f"{time.perf_counter() - began:7.2f} s {usage.ru_maxrss / 1024:5.0f} MB"


def main(rows):
    changed = "SELECT * REPLACE (if(id = 0, TIMESTAMP '2025-01-02', updated_at) AS updated_at)"
    cases = {
        f"{rows // 3:,} rows, one file": [f"--query=part=FROM t LIMIT {rows // 3}"],
        f"{rows:,} rows, one file": ["t"],
        f"{rows:,} rows, 365 files": ["t", *BY_DAY],
        "the same, one day changed": [f"--query=t={changed} FROM t", *BY_DAY],
    }
    with tempfile.TemporaryDirectory() as scratch, minio() as server:
        database, folder = Path(scratch, "source.duckdb"), folder_in(server)
        # In another process, because a child's peak memory starts from its parent's.
        script = "import duckdb, sys; duckdb.connect(sys.argv[1]).execute(sys.argv[2])"
        subprocess.run(
            [sys.executable, "-c", script, database, TABLE.format(rows=rows)], check=True
        )
        print(f"{'':32}{'local folder':>18}{'MinIO':>20}")
        with serve("--database", database, "--read-only") as served:
            for name, words in cases.items():
                local = measure(*words, "--url", served.url, "-o", Path(scratch, "out"))
                remote = measure(*words, "--url", served.url, "-o", folder.url, *folder.flags)
                print(f"{name:32}{local}  {remote}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 12_000_000)
