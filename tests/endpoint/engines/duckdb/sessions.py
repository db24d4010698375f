"""A DuckDB session, driven through the engine protocol with no endpoint."""

import threading

import pyarrow as pa
import pytest

from cloudfetch_dbapi import errors
from cloudfetch_dbapi._util.cancel import CancelToken
from cloudfetch_dbapi.contract.query import Query
from cloudfetch_dbapi.endpoint.engines.protocol import Done

ENDLESS = "SELECT * FROM range(1000000000000)"
SLOW = "SELECT sum(hash(range)) FROM range(1000000000000)"
FAILS_LATE = "SELECT if(i < 5000000, i::VARCHAR, 'x')::INT FROM range(6000000) t(i)"


class Session:
    def __init__(self, engine, catalog=None, schema=None, read_only=False, **settings):
        self.inner = engine.connect(catalog, schema, settings, read_only)

    def start(self, sql, *sets, autocommit=True):
        self.cancel = CancelToken()
        return self.inner.execute(Query(sql, sets or ((),), autocommit), None, self.cancel)

    def table(self, sql, *sets, **options):
        rows = self.start(sql, *sets, **options)
        return pa.Table.from_batches(list(rows.pieces), rows.schema)

    def __call__(self, sql, *sets, **options):
        outcome = self.start(sql, *sets, **options)
        if isinstance(outcome, Done):
            return outcome
        columns = pa.Table.from_batches(list(outcome.pieces), outcome.schema).columns
        return list(zip(*(column.to_pylist() for column in columns), strict=True))

    def sqlstate(self, sql, *sets, match=None, **options):
        with pytest.raises(errors.DatabaseError, match=match) as caught:
            self(sql, *sets, **options)
        error = caught.value
        assert type(errors.from_sqlstate("", error.sqlstate)) is type(error)
        return error.sqlstate


def interrupted(session, action):
    """Cancel the session's statement while the action runs, and return the SQLSTATE."""
    over = threading.Event()

    def interrupt():
        while not over.wait(0.05):
            session.cancel.set()

    thread = threading.Thread(target=interrupt)
    thread.start()
    try:
        with pytest.raises(errors.OperationalError) as caught:
            action()
    finally:
        over.set()
        thread.join()
    return caught.value.sqlstate
