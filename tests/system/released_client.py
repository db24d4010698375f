"""A program written for release 0.1.0. Usage: python released_client.py URL"""

import pickle
import sys
import threading
from decimal import Decimal

import pyarrow as pa
import sqlalchemy as sa

import cloudfetch_dbapi as cf

url = sys.argv[1]
LARGE = "SELECT i, md5(i::VARCHAR) FROM range(200000) t(i)"
ALL = list(range(200000))


def fails(kind, action):
    try:
        action()
    except kind as error:
        return error
    raise AssertionError(f"no {kind.__name__} was raised")


with cf.connect(url) as connection, cf.connect(url) as other:
    cursor = connection.cursor()
    values = (1, "é", Decimal("1.50"), b"\0", None, [1, 2])
    assert cursor.execute("SELECT ?, ?, ?, ?, ?, ?", values).fetchall() == [values]
    assert cursor.stats.delivery == "inline"

    assert [row[0] for row in cursor.execute(LARGE)] == ALL
    assert cursor.stats.delivery == "links"
    cursor.scroll(5, "absolute")
    assert cursor.fetchone()[0] == 5
    partitions = pickle.loads(pickle.dumps(cursor.partitions()))
    assert [i for partition in partitions for i in partition.read()["i"].to_pylist()] == ALL
    kept = cursor.execute(LARGE, keep=True).statement_id
    assert other.attach(kept).fetchall_arrow()["i"].to_pylist() == ALL

    assert connection.load("t", pa.table({"i": ALL}), "replace") == len(ALL)
    assert cursor.executemany("INSERT INTO t VALUES (?)", [[-1], [-2]]).rowcount == 2
    connection.commit()
    assert connection.load("t", pa.table({"i": [7]})) == 1
    connection.rollback()
    other.rollback()
    assert other.cursor().execute("SELECT count(*), min(i) FROM t").fetchall() == [(200002, -2)]

    assert fails(cf.ProgrammingError, lambda: cursor.execute("FROM absent")).sqlstate[:2] == "42"
    connection.rollback()
    done = threading.Event()

    def cancel():
        while not done.wait(0.1):
            other.cancel(connection.session_id)

    canceller = threading.Thread(target=cancel, daemon=True)
    canceller.start()
    endless = "SELECT max(hash(i)) FROM range(1000000000000) t(i)"
    assert fails(cf.OperationalError, lambda: cursor.execute(endless)).sqlstate == "57014"
    done.set()
    canceller.join()
    connection.rollback()

with sa.create_engine(url).connect() as connection:
    table = sa.Table("t", sa.MetaData(), autoload_with=connection)
    assert connection.scalar(sa.select(sa.func.max(table.c.i))) == ALL[-1]

print("passed")
