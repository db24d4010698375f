"""One timed copy of a PostgreSQL table into a new DuckDB file, by one tool.

It runs in the peers' environment too. Each tool's function does its imports, which are not timed,
and returns the function that copies.
"""

import json
import os
import re
import sys
import time
from pathlib import Path

NO_DOWNLOADS = {"autoinstall_known_extensions": "false"}


def cloudfetch(job):
    import cloudfetch_dbapi._embedded
    import cloudfetch_dbapi.endpoint.engines.postgresql.engine  # noqa: F401
    from cloudfetch_dbapi.cli import main

    query = f"--query=copied.lineitem=SELECT * FROM {job['table']}"
    flags = ["--from", job["url"], "--to", f"cloudfetch:///{job['file']}", "--no-progress"]

    def copy():
        assert main(["copy", query, "--mode=create", *flags]) == 0

    return copy


def pandas(job):
    """Reads with a server-side cursor, and writes with ADBC, by far `to_sql`'s fastest way.

    `read_sql` takes no `chunksize` on ADBC. It turns decimals into floats, which is quicker too.
    """
    import adbc_driver_duckdb.dbapi
    import pandas as pd
    import sqlalchemy

    engine = sqlalchemy.create_engine(job["url"].replace("://", f"+{job['driver']}://"))
    sql = f"SELECT * FROM {job['table']}"

    def copy():
        with engine.connect() as origin, adbc_driver_duckdb.dbapi.connect(job["file"]) as target:
            with target.cursor() as cursor:
                cursor.execute("CREATE SCHEMA copied")
            origin.execution_options(stream_results=True, max_row_buffer=job["rows"])
            for frame in pd.read_sql(sql, origin, chunksize=job["rows"]):
                frame.to_sql("lineitem", target, schema="copied", if_exists="append", index=False)

    return copy


def dlt(job):
    os.environ |= {"RUNTIME__DLTHUB_TELEMETRY": "false", "RUNTIME__LOG_LEVEL": "ERROR"}
    os.environ["DLT_DATA_DIR"] = f"{job['file']}.dlt"
    import dlt
    import duckdb
    from dlt.sources.sql_database import sql_table

    def copy():
        url = job["url"].replace("://", "+psycopg2://")
        reading = {"backend": job["backend"], "backend_kwargs": job["backend_options"]}
        table = sql_table(url, job["table"], chunk_size=job["rows"], **reading)
        with duckdb.connect(job["file"], config=NO_DOWNLOADS) as target:
            pipeline = dlt.pipeline(
                "copy", destination=dlt.destinations.duckdb(target), dataset_name="copied"
            )
            pipeline.run(table, table_name="lineitem", loader_file_format="parquet")

    return copy


def main(job):
    copy = globals()[job["tool"]](job)
    began = time.perf_counter()
    copy()
    seconds = time.perf_counter() - began
    peak = re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())
    print(json.dumps({"seconds": seconds, "peak": int(peak[1]) * 1024}))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
