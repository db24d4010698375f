"""URLs, pools, transactions, lost connections and streaming."""

import gc
import threading
from contextlib import suppress

import pyarrow as pa
import pytest
import sqlalchemy as sa
from sqlalchemy import exc, pool, text

import cloudfetch_dbapi
from tests.support import eventually
from tests.support.servers import TOKEN, free_port, serve

pytestmark = pytest.mark.filterwarnings("error::sqlalchemy.exc.SAWarning")


def run(engine, sql):
    with engine.begin() as connection:
        result = connection.execute(text(sql))
        return result.all() if result.returns_rows else None


@pytest.mark.parametrize(
    ("url", "address", "options"),
    [
        (
            "cloudfetch:///sales.duckdb?read_only=true",
            "cloudfetch:///sales.duckdb",
            {"read_only": "true"},
        ),
        ("cloudfetch+dbapi:////tmp/a%20b", "cloudfetch:////tmp/a%20b", {}),
        ("cloudfetch://token:a%2Fb%40@host:1", "cloudfetch://token@host:1/", {"token": "a/b@"}),
        ("cloudfetch://[::1]:1?schema=s", "cloudfetch://[::1]:1/", {"schema": "s"}),
    ],
)
def test_a_url_means_what_it_means_to_the_driver(url, address, options):
    engine = sa.create_engine(url)
    assert engine.dialect.create_connect_args(engine.url) == ([address], options)


def test_an_unknown_option_names_the_nearest():
    with pytest.raises(exc.InterfaceError, match="the nearest is 'memory_limit'"):
        sa.create_engine("cloudfetch://?memory_limt=1MB").connect()


def test_a_file_keeps_its_keys_counting_and_is_let_go(tmp_path):
    url = sa.engine.URL.create("cloudfetch", database=str(tmp_path / "a b#?.duckdb"))
    table = sa.Table("t", sa.MetaData(), sa.Column("id", sa.Integer, primary_key=True))
    engine = sa.create_engine(url, poolclass=pool.NullPool)
    table.create(engine)
    for expected in (1, 2):
        with engine.begin() as connection:
            assert connection.execute(table.insert()).inserted_primary_key == (expected,)
    table.drop(engine)
    assert sa.inspect(engine).get_sequence_names() == []
    assert [path.name for path in tmp_path.iterdir()] == ["a b#?.duckdb"]


@pytest.mark.parametrize("url", ["cloudfetch://", "cloudfetch:///:memory:"])
@pytest.mark.parametrize(
    "kind", [pool.QueuePool, pool.NullPool, pool.StaticPool, pool.SingletonThreadPool]
)
def test_an_engine_is_one_database_in_memory(url, kind):
    engine, seen = sa.create_engine(url, poolclass=kind), []
    run(engine, "CREATE TABLE t AS SELECT 1")
    with engine.connect() as connection:
        connection.invalidate()
    thread = threading.Thread(target=lambda: seen.extend(run(engine, "FROM t")))
    thread.start()
    thread.join()
    assert seen == [(1,)]
    engine.dispose()


def test_engines_share_a_database_only_by_name(engine):
    named = [sa.create_engine("cloudfetch:///:memory:both") for _ in range(2)]
    run(named[0], "CREATE TABLE t AS SELECT 1")
    assert [sa.inspect(e).has_table("t") for e in (*named, engine)] == [True, True, False]
    for each in named:
        each.dispose()


@pytest.mark.parametrize("ending", ["dispose", "collect"])
def test_the_database_ends_with_its_engine(ending):
    before = set(threading.enumerate())
    engine = sa.create_engine("cloudfetch://")
    run(engine, "CREATE TABLE t AS SELECT 1")
    if ending == "dispose":
        engine.dispose()
    else:
        del engine

    def threads_left():
        gc.collect()
        return [t for t in set(threading.enumerate()) - before if not t.name.startswith("Dummy")]

    eventually(lambda: not threads_left())


def can_create(engine):
    with suppress(exc.OperationalError):
        run(engine, "CREATE TABLE t (x INT)")
        return True
    return False


@pytest.mark.parametrize("kind", [pool.QueuePool, pool.NullPool])
def test_a_leaked_connection_may_be_collected_on_the_endpoints_thread(kind, caplog):
    collect = threading.Event()

    def collect_here(*_):
        if collect.is_set() and threading.current_thread().name == "cloudfetch-call":
            collect.clear()
            gc.collect()

    threading.setprofile(collect_here)
    engine = sa.create_engine("cloudfetch://?retry_timeout=2", poolclass=kind, future=True)
    try:
        with engine.connect() as other:
            gc.disable()
            engine.connect().exec_driver_sql("CREATE TABLE t (x INT)")
            collect.set()
            assert other.exec_driver_sql("SELECT 1").scalar() == 1
    finally:
        gc.enable()
        threading.setprofile(None)
    assert not collect.is_set()
    assert not sa.inspect(engine).has_table("t")
    eventually(lambda: can_create(engine))  # so the leaked transaction has ended
    assert not caplog.records
    engine.dispose()


def test_a_transaction_is_private_until_it_commits(engine):
    run(engine, "CREATE TABLE t (x INT)")
    with engine.connect() as connection:
        assert connection.get_isolation_level() == "SNAPSHOT"
        connection.execute(text("INSERT INTO t VALUES (1)"))
        connection.rollback()
        connection.execute(text("INSERT INTO t VALUES (2)"))
        assert run(engine, "FROM t") == []
        connection.commit()
    assert run(engine, "FROM t") == [(2,)]


@pytest.mark.parametrize(
    "options",
    [
        {"isolation_level": "AUTOCOMMIT"},
        {"execution_options": {"isolation_level": "AUTOCOMMIT"}},
        {"connect_args": {"autocommit": True}},
    ],
)
def test_autocommit_lasts_across_checkouts(options):
    engine = sa.create_engine("cloudfetch://", future=True, **options)
    for sql in ("CREATE TABLE t (x INT)", "INSERT INTO t VALUES (1)"):
        with engine.connect() as connection:
            connection.execute(text(sql))
    assert run(engine, "FROM t") == [(1,)]
    engine.dispose()


def test_autocommit_on_one_connection_ends_with_it(engine):
    with engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        connection.execute(text("CREATE TABLE t (x INT)"))
    with engine.connect() as connection:
        connection.execute(text("INSERT INTO t VALUES (1)"))
    assert run(engine, "FROM t") == []


def test_another_isolation_level_is_refused(db):
    with pytest.raises(exc.ArgumentError, match="SNAPSHOT, AUTOCOMMIT"):
        db.execution_options(isolation_level="SERIALIZABLE")


def test_a_commit_after_a_failure_raises(engine, db):
    run(engine, "CREATE TABLE t (x INT PRIMARY KEY)")
    db.execute(text("INSERT INTO t VALUES (1)"))
    with pytest.raises(exc.IntegrityError) as caught:
        db.execute(text("INSERT INTO t VALUES (1)"))
    assert not caught.value.connection_invalidated
    with pytest.raises(exc.InternalError, match="rolled back"):
        db.commit()


def test_a_savepoint_is_refused_by_name(db):
    with pytest.raises(exc.NotSupportedError, match="no savepoints"):
        db.begin_nested()
    assert db.scalar(text("SELECT 1")) == 1


def test_a_ping_leaves_no_snapshot_behind():
    engine = sa.create_engine("cloudfetch://", pool_pre_ping=True, future=True)
    run(engine, "CREATE TABLE t (x INT)")
    with engine.connect() as pinged:
        run(engine, "INSERT INTO t VALUES (1)")
        assert pinged.scalar(text("SELECT count(*) FROM t")) == 1
    engine.dispose()


def test_a_closed_connection_is_replaced(engine):
    with engine.connect() as connection:
        connection.connection.dbapi_connection.close()
        with pytest.raises(exc.InterfaceError) as caught:
            connection.execute(text("SELECT 1"))
    assert caught.value.connection_invalidated
    assert run(engine, "SELECT 1") == [(1,)]


def test_engines_outlive_a_restart_of_the_server():
    port = free_port()
    with serve(port=port) as server:
        pinging, plain = (sa.create_engine(server.url, pool_pre_ping=p) for p in (True, False))
        assert run(pinging, "SELECT 1") == run(plain, "SELECT 1")
    with serve(port=port):
        assert run(pinging, "SELECT 2") == [(2,)]
        with pytest.raises(exc.OperationalError) as caught:
            run(plain, "SELECT 2")
        assert caught.value.connection_invalidated
        assert TOKEN not in f"{caught.value} {plain!r}"
        assert run(plain, "SELECT 2") == [(2,)]
        pinging.dispose()
        plain.dispose()


@pytest.mark.parametrize("options", [{"stream_results": True}, {"yield_per": 1000}, {}])
def test_a_result_streams_within_the_memory_limit(options):
    limit, rows = 4_000_000, 60_000  # the result takes 15 times the limit
    engine = sa.create_engine(f"cloudfetch://?memory_limit={limit}&chunk_size=500kB")
    query = sa.select(text("range, repeat(md5(range::VARCHAR), 32)")).select_from(
        sa.func.range(rows)
    )
    gc.collect()
    before = pa.total_allocated_bytes()  # what earlier tests still hold
    with engine.connect() as connection:
        result = connection.execution_options(**options).execute(query)
        cursor, count, most = result.cursor, 0, 0
        for part in result.partitions(1000):
            assert [row[0] for row in part] == list(range(count, count + len(part)))
            count += len(part)
            assert cursor.rownumber == count  # SQLAlchemy has not read ahead
            most = max(most, pa.total_allocated_bytes() - before)
            assert cursor.stats.delivery == "links"
    engine.dispose()
    assert count == rows
    assert most < 5 * limit  # this counts the embedded endpoint's buffers too


def test_two_results_on_a_connection_are_both_complete():
    engine = sa.create_engine("cloudfetch://?inline_threshold=0&chunk_size=80kB")
    with engine.connect() as connection:
        results = [connection.execute(text("FROM range(30000)")).scalars() for _ in range(2)]
        assert list(zip(*results, strict=True)) == [(i, i) for i in range(30000)]
    engine.dispose()


def test_a_failure_late_in_a_result_is_a_sqlalchemy_error(db):
    sql = "SELECT if(range < 900000, range, error('too far')) FROM range(1000000)"
    with pytest.raises(exc.DBAPIError, match="too far") as caught:
        db.execute(text(sql)).all()
    assert isinstance(caught.value.orig, cloudfetch_dbapi.DatabaseError)
