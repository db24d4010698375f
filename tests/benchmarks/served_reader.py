"""One timed read of a served table, from the query to the last row, on a new connection.

It runs in Quack's environment too, and so imports only what its job names.
"""

import json
import signal
import sys
import time
import zlib
from contextlib import closing, suppress

import pyarrow as pa

ROWS_A_FETCH = 10_000


def table(result):
    """Read everything into one Arrow table. Return a function that sums up every value in it."""
    whole = result.fetchall_arrow() if hasattr(result, "stats") else result.to_arrow_table()
    return lambda: (whole.num_rows, [_crc(column) for column in whole.columns])


def tuples(result):
    """Read tuples, and let them go. Return a function that sums up the ends of each fetch."""
    count, ends = 0, []
    while rows := result.fetchmany(ROWS_A_FETCH):
        count += len(rows)
        ends += rows[0], rows[-1]
    return lambda: (count, zlib.crc32(repr(ends).encode()))


def _crc(column):
    assert not column.null_count
    crc = 0
    for start in range(0, len(column), 10 * ROWS_A_FETCH):
        values = pa.concat_arrays(column.slice(start, 10 * ROWS_A_FETCH).chunks)
        for buffer in (values.cast("int8") if values.type == "bool" else values).buffers()[1:]:
            crc = zlib.crc32(buffer, crc)
    return crc


def main(job):
    if job["codec"] is None:
        from .quack import Client

        connection = Client(job["port"])
        start = connection.large
    else:
        import cloudfetch_dbapi

        connection = cloudfetch_dbapi.connect(job["url"], codec=job["codec"])
        start = connection.cursor().execute
    # A read that is given up ends as on Ctrl-C, so that the server drops its statement.
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    with closing(connection), suppress(KeyboardInterrupt):
        print("began", flush=True)
        signal.setitimer(signal.ITIMER_REAL, job["limit"] or 0)
        began, cpu = time.perf_counter(), time.process_time()
        summarize = globals()[job["way"]](start(job["sql"]))
        signal.setitimer(signal.ITIMER_REAL, 0)
        print(json.dumps([time.perf_counter() - began, time.process_time() - cpu]), flush=True)
        print(json.dumps(summarize()), flush=True)


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
