"""Clients that stay connected, each in a process of its own, and that are timed in turns.

The same file is the program of those processes. It runs as a script in the environments of Quack
and of the release, and so imports only what its client needs.
"""

import json
import subprocess
import sys
import time
from contextlib import contextmanager
from statistics import median

DIGEST = "SELECT count(*), sum(hash(*COLUMNS(*)))::VARCHAR FROM {}"


@contextmanager
def contender(client, address, python=sys.executable, **options):
    """Start a client, and yield a function that has it do a job and returns the `Run`.

    `address` is a URL for "ours", a database for "duckdb", and a port for "quack".
    """
    from .rig import Run

    command = [python, __file__, json.dumps([client, str(address), options])]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as process:

        def run(job, *arguments):
            print(json.dumps([job, *map(str, arguments)]), file=process.stdin, flush=True)
            answer = process.stdout.readline()
            assert answer, f"{client} failed in the job {job}"
            return Run(**json.loads(answer))

        yield run


class Ours:
    def __init__(self, url, **options):
        import cloudfetch_dbapi

        self._connection = cloudfetch_dbapi.connect(url, autocommit=True, **options)
        self._cursor = self._connection.cursor()

    def rows(self, sql):
        return self._cursor.execute(sql).fetchall()

    def drop(self, name):
        self._cursor.execute(f"DROP TABLE {name}")

    @contextmanager
    def batches(self, sql):
        with self._connection.cursor() as cursor:
            yield cursor.execute(sql).arrow_reader()

    def table(self, sql):
        with self._connection.cursor() as cursor:
            return cursor.execute(sql).fetchall_arrow()

    def load(self, name, data):
        self._connection.load(name, data, "create")


class DuckDB:
    def __init__(self, database, batch_rows=131_072, **options):
        import duckdb

        self._batch_rows = batch_rows
        config = {"autoinstall_known_extensions": False}
        self._connection = duckdb.connect(database, config=config, **options)
        self._connection.execute("SET enable_progress_bar = false")

    def rows(self, sql):
        return self._connection.execute(sql).fetchall()

    def drop(self, name):
        self._connection.execute(f"DROP TABLE {name}")

    @contextmanager
    def batches(self, sql):
        with self._connection.sql(sql).to_arrow_reader(self._batch_rows) as reader:
            yield reader

    def table(self, sql):
        return self._connection.sql(sql).to_arrow_table(self._batch_rows)

    def load(self, name, data):
        self._connection.from_arrow(data).create(name)


class Quack:
    def __init__(self, port):
        import quack

        self._client = quack.Client(port)

    def rows(self, sql):
        return self._client.small(sql).fetchall()

    def drop(self, name):
        self._client.drop(name)

    def load(self, name, data):
        self._client.load(name, data)


def small(client, sql, repeats):
    """Run a query many times, and report the median."""
    times, answers = [], set()
    for _ in range(int(repeats)):
        began = time.perf_counter()
        rows = client.rows(sql)
        times.append(time.perf_counter() - began)
        answers.add(repr(rows))
    return {"seconds": median(times), "seen": sorted(answers)}


def batches(client, sql):
    """Stream a result as Arrow batches."""
    began = time.perf_counter()
    with client.batches(sql) as reader:
        count, last = _read_all(reader)
    return {"seconds": time.perf_counter() - began, "seen": [count, _last_row(last)]}


def table(client, sql):
    """Fetch a result as one Arrow table."""
    began = time.perf_counter()
    count, last = _read_all(client.table(sql).to_batches())
    return {"seconds": time.perf_counter() - began, "seen": [count, _last_row(last)]}


def digest(client, sql):
    """Hash every value of a result, in order. This is for comparing clients, not for timing."""
    import duckdb
    import xxhash

    hashed, count = xxhash.xxh3_64(), 0
    with client.batches(sql) as reader, duckdb.connect() as hasher:
        for batch in hasher.from_arrow(reader).project("hash(*COLUMNS(*))").to_arrow_reader():
            hashed.update(batch.column(0).to_numpy().tobytes())
            count += len(batch)
    return {"seconds": 0, "seen": [count, hashed.hexdigest()]}


def load(client, path):
    """Create a table from Arrow data that is in memory, and report a digest of what it holds."""
    import pyarrow as pa

    with pa.OSFile(path) as file:
        data = pa.ipc.open_file(file).read_all()
    began = time.perf_counter()
    client.load("loaded", data)
    seconds = time.perf_counter() - began
    seen = client.rows(DIGEST.format("loaded"))
    client.drop("loaded")
    return {"seconds": seconds, "seen": seen}


def _read_all(batches):
    """Read a byte from every page of the batches, as mapped memory costs nothing until then."""
    count = 0
    for batch in batches:
        for column in batch.columns:
            for buffer in filter(None, column.buffers()):
                memoryview(buffer)[::4096].tobytes()
        if len(batch):
            count, last = count + len(batch), batch
    return count, last


def _last_row(batch):
    return [str(column[-1].as_py()) for column in batch.columns]


def main(client, address, options):
    connected = {"ours": Ours, "duckdb": DuckDB, "quack": Quack}[client](address, **options)
    for line in sys.stdin:
        job, *arguments = json.loads(line)
        print(json.dumps(globals()[job](connected, *arguments)), flush=True)


if __name__ == "__main__":
    main(*json.loads(sys.argv[1]))
