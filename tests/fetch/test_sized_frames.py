"""`iter_pandas`: frames within a budget."""

import gc
import tracemalloc

import pandas as pd
import pyarrow as pa
import pytest

import cloudfetch_dbapi
from cloudfetch_dbapi import DataError, InterfaceError, OperationalError, ProgrammingError
from tests.support.proxy import Reply

# Each column is NULL in the first frames, which is where inferred dtypes would differ.
MIXED = """
SELECT i, CASE WHEN i > 1000 THEN COLUMNS(* EXCLUDE i) END FROM (
    SELECT i, 1239162456494753670 + i big, i % 2 = 0 flag, i / 3 x, repeat('é', i % 90) s,
           (i / 100)::DECIMAL(18, 2) amount, DATE '2020-01-01' + i::INT d, to_timestamp(i) seen,
           md5(i::VARCHAR)::UUID id, [i, i] l, {'a': i} st, 'b'::ENUM('a', 'b') e, NULL n
    FROM range(3000) t(i))
"""
NUMBERS = "SELECT i FROM range(20000) t(i)"


def size(frame):
    return frame.memory_usage(deep=True).sum()


@pytest.mark.parametrize("budget", [50_000, 500_000, 10**9])
def test_frames_fit_have_the_same_dtypes_and_hold_every_row(cursor, budget):
    frames = list(cursor.execute(MIXED).iter_pandas(max_bytes=budget))
    whole = cursor.execute(MIXED).fetch_pandas()
    assert max(map(size, frames)) <= budget
    assert all(frame.dtypes.equals(whole.dtypes) for frame in frames)
    pd.testing.assert_frame_equal(pd.concat(frames), whole)


def test_frames_are_not_needlessly_small(cursor):
    sql = "SELECT i, i % 2 = 0, NULL, md5(i::VARCHAR) FROM range(20000) t(i)"
    *full, _ = cursor.execute(sql).iter_pandas(max_bytes="100kB")
    assert len(full) > 5 and all(80_000 < size(frame) <= 100_000 for frame in full)


def test_rows_that_suddenly_grow_and_shrink(cursor):
    sql = """SELECT i, CASE WHEN i BETWEEN 5000 AND 5020 OR i = 9000 THEN repeat('x', 70000) END s
             FROM range(10000) t(i)"""
    frames = list(cursor.execute(sql).iter_pandas(max_bytes=100_000))
    assert max(map(size, frames)) <= 100_000 and len(frames) < 40
    assert pd.concat(frames)["i"].tolist() == [*range(10000)]


def test_what_lists_and_dicts_hold_is_counted():
    sql = "SELECT [{'a': md5(i::VARCHAR)}, {'a': i::VARCHAR}] l FROM range(5000) t(i)"
    with cloudfetch_dbapi.connect() as connection:
        frames = connection.cursor().execute(sql).iter_pandas(max_bytes=500_000)
        next(frames)
        tracemalloc.start()
        try:
            frame = next(frames)
            held = tracemalloc.get_traced_memory()[0]
            del frame
            gc.collect()
            held -= tracemalloc.get_traced_memory()[0]
        finally:
            tracemalloc.stop()
    assert 250_000 < held <= 500_000


def test_a_frame_does_not_keep_its_chunk_alive():
    sql = "SELECT md5(i::VARCHAR), current_date, i::DECIMAL(18, 2) FROM range(100000) t(i)"
    with cloudfetch_dbapi.connect() as connection:
        frame = next(connection.cursor().execute(sql).iter_pandas(max_bytes=50_000))
    gc.collect()
    held = pa.total_allocated_bytes()
    del frame
    gc.collect()
    assert 25_000 < held - pa.total_allocated_bytes() <= 50_000


def test_it_shares_the_position_with_other_fetches(cursor):
    cursor.execute(NUMBERS).fetchmany(5)
    frames = cursor.iter_pandas(max_bytes=10_000)
    first = next(frames)["i"].tolist()
    assert first[0] == 5 and cursor.rownumber == 5 + len(first)
    assert cursor.fetchone() == (first[-1] + 1,)
    assert pd.concat(frames)["i"].tolist() == [*range(first[-1] + 2, 20000)]


def test_no_rows_give_one_empty_frame_with_the_dtypes(cursor):
    [frame] = cursor.execute(f"{MIXED} WHERE false").iter_pandas()
    assert frame.empty and frame.dtypes.equals(cursor.execute(MIXED).fetch_pandas().dtypes)


def test_a_row_over_the_budget_is_an_error_and_is_not_lost(cursor):
    cursor.execute("SELECT repeat('x', n) s FROM (VALUES (1), (5000), (2)) t(n)")
    frames = cursor.iter_pandas(max_bytes=1000)
    assert next(frames)["s"].tolist() == ["x"]
    for _ in range(2):
        with pytest.raises(DataError, match="row 1 alone takes 5,.* max_bytes of 1,000"):
            next(frames)
    assert next(cursor.iter_pandas(max_bytes=10_000))["s"].str.len().tolist() == [5000, 2]


@pytest.mark.parametrize("budget", [0, -1, "lots", None])
def test_a_bad_budget_is_refused_at_once(cursor, budget):
    with pytest.raises(ProgrammingError, match="max_bytes"):
        cursor.execute("SELECT 1").iter_pandas(max_bytes=budget)


def test_a_reused_cursor_does_not_look_like_the_end(cursor):
    frames = cursor.execute(NUMBERS).iter_pandas(max_bytes=10_000)
    next(frames)
    cursor.execute("SELECT 1")
    with pytest.raises(InterfaceError):
        next(frames)


def test_it_goes_on_after_a_failed_download_and_runs_one_statement(proxied, proxy):
    down = Reply(503, headers={"Retry-After": 3600})
    proxy.rule = lambda request: down if request.chunk == 1 else None
    frames, found = proxied().cursor().execute(NUMBERS).iter_pandas(max_bytes=10_000), []
    with pytest.raises(OperationalError):
        for frame in frames:
            found.append(frame)
    proxy.rule = lambda request: None
    assert found and pd.concat([*found, *frames])["i"].tolist() == [*range(20000)]
    assert [request.sql for request in proxy.requests if request.sql] == [NUMBERS]
