"""One timed read of a PostgreSQL table by one client, from connecting until it has closed.

It runs in the peers' environment too, and so imports only what its job names. Each client returns
Arrow batches or lists of tuples, which are checked and then let go.
"""

import json
import resource
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from importlib.metadata import files
from itertools import pairwise

import pyarrow as pa
import pyarrow.compute as pc

ROWS_A_FETCH = 10_000
# What a client would import only once it runs. No client's imports are timed.
LATE_IMPORTS = {
    "adbc_driver_postgresql": ["adbc_driver_postgresql.dbapi"],
    "cloudfetch_dbapi": [
        "cloudfetch_dbapi._embedded",
        "cloudfetch_dbapi.endpoint.engines.postgresql.engine",
    ],
}


def arrow(batches):
    """Return the number of rows, and the sum of the first column."""
    count = total = 0
    for batch in batches:
        count, total = count + len(batch), total + (pc.sum(batch.column(0)).as_py() or 0)
    return count, total


def tuples(cursor):
    count = total = 0
    while rows := cursor.fetchmany(ROWS_A_FETCH):
        count, total = count + len(rows), total + sum(row[0] for row in rows)
    return count, total


def cloudfetch_dbapi(driver, job):
    with driver.connect(job["url"], **job["options"]) as connection:
        cursor = connection.cursor().execute(f"SELECT * FROM {job['table']}")
        if job["way"] == "tuples":
            return tuples(cursor)
        return arrow([cursor.fetchall_arrow()] if job["way"] == "table" else cursor.arrow_reader())


def psycopg(driver, job):
    with driver.connect(job["url"]) as connection:
        cursor = connection.cursor("reader", binary=job["binary"])
        return tuples(cursor.execute(f"SELECT * FROM {job['table']}"))


def page_ranges(job):
    """Split by pages. That is quicker than by a column, for which each part scans the table."""
    edges = [job["pages"] * part // job["parts"] for part in range(job["parts"] + 1)]
    sql = f"SELECT * FROM {job['table']}"
    if job["parts"] == 1:
        return [sql]
    return [f"{sql} WHERE ctid >= '({a},0)' AND ctid < '({b},0)'" for a, b in pairwise(edges)]


def connectorx(driver, job):
    if job["way"] == "table":
        return arrow([driver.read_sql(job["url"], page_ranges(job), return_type="arrow")])
    return arrow(driver.read_sql(job["url"], page_ranges(job), return_type="arrow_stream"))


def adbc_driver_postgresql(driver, job):
    def read(sql):
        with driver.dbapi.connect(job["url"]) as connection, connection.cursor() as cursor:
            cursor.execute(sql)
            if job["way"] == "table":
                return cursor.fetch_arrow_table()
            return arrow(cursor.fetch_record_batch())

    with ThreadPoolExecutor(job["parts"]) as pool:
        parts = list(pool.map(read, page_ranges(job)))
    if job["way"] == "table":
        return arrow([pa.concat_tables(parts)])
    return tuple(map(sum, zip(*parts, strict=True)))


def duckdb(driver, job):
    config = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    connection = driver.connect(config=config)
    found = files("duckdb-extension-postgres-scanner")
    (extension,) = (file.locate() for file in found if file.suffix == ".duckdb_extension")
    connection.execute(f"SET enable_progress_bar = false; LOAD '{extension}'")
    connection.execute(f"ATTACH '{job['url']}' AS pg (TYPE postgres, READ_ONLY)")
    result = connection.sql(f"FROM pg.{job['table']}")
    return arrow(
        [result.to_arrow_table()] if job["way"] == "table" else result.to_arrow_reader(100_000)
    )


def main(job):
    driver = import_module(job["client"])
    for name in LATE_IMPORTS.get(job["client"], []):
        import_module(name)
    began = time.perf_counter()
    seen = globals()[job["client"]](driver, job)
    seconds = time.perf_counter() - began
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(json.dumps({"seconds": seconds, "peak": peak, "seen": seen}))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
