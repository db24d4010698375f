"""Loading TPC-H's lineitem from an Arrow table: beside the fastest other ways in, and the release.

The peer of a served endpoint is Quack, and that of an embedded one is DuckDB in process. Each
creates a table in a database in memory, and is timed until the engine has stored the last row.
"""

import argparse
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import pyarrow as pa

from tests.support.capped import capped_proxy
from tests.support.data import lineitem_parquet, plain_duckdb
from tests.support.servers import serve
from tests.support.tools import released_python

from . import quack
from .contenders import DIGEST, contender
from .rig import judge, side_by_side


def write_data(path, rows):
    """Write the rows as an Arrow file, and return the digest that a loaded table must have."""
    with plain_duckdb() as reference:
        data = reference.read_parquet(str(lineitem_parquet())).limit(rows).to_arrow_table()
        [digest] = reference.from_arrow(data).query("data", DIGEST.format("data")).fetchall()
    with pa.ipc.new_file(path, data.schema) as writer:
        writer.write_table(data)
    return list(digest)


def compare(title, clients, path, digest, runs):
    """Have the clients load the file in turns, and return each one's median in seconds."""

    def load(client):
        run = client("load", path)
        assert run.seen == [digest], f"the table differs from the data: {run.seen}"
        return run

    with ExitStack() as stack:
        jobs = {name: partial(load, stack.enter_context(item)) for name, item in clients.items()}
        found = side_by_side(f"{title}: {digest[0]:,} rows", jobs, runs)
    return {name: run.seconds for name, run in found.items()}


def served(measure):
    released = released_python()
    with serve() as ours, serve(python=released) as old, quack.serve() as peer:
        clients = {
            "served": contender("ours", ours.url),
            "Quack": contender("quack", peer.port, quack.quack_python()),
            "served, 0.1.0": contender("ours", old.url, released),
        }
        seconds = measure("Served, on loopback", clients)
    judge("times as fast as Quack", seconds["Quack"] / seconds["served"])
    judge("times as long as 0.1.0", seconds["served"] / seconds["served, 0.1.0"], most=1)


def embedded(measure):
    clients = {
        "embedded": contender("ours", "cloudfetch://"),
        "DuckDB in process": contender("duckdb", ":memory:"),
        "embedded, 0.1.0": contender("ours", "cloudfetch://", released_python()),
    }
    seconds = measure("Embedded", clients)
    judge("times as long as DuckDB in process", seconds["embedded"] / seconds["DuckDB in process"])
    judge("times as long as 0.1.0", seconds["embedded"] / seconds["embedded, 0.1.0"], most=1)


def capped(measure):
    with serve() as server, capped_proxy() as proxy:
        clients = {
            name: contender("ours", server.url, proxy=proxy, max_streams=streams)
            for name, streams in [("1 stream", 1), ("8 streams", 8)]
        }
        seconds = measure("Served, at 25 MB/s a connection", clients, runs=1)
    judge("8 streams: times as fast as 1", seconds["1 stream"] / seconds["8 streams"], least=4)


def main():
    parts = {part.__name__: part for part in (served, embedded, capped)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_500_000, help="at most 6,001,215")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "lineitem.arrow")
        digest = write_data(path, arguments.rows)
        for name in arguments.only:
            parts[name](partial(compare, path=path, digest=digest, runs=arguments.runs))


if __name__ == "__main__":
    main()
