"""`partitions`: pieces of a result that other processes read."""

import multiprocessing
import pickle
import re
import time
from operator import methodcaller
from pathlib import Path
from unittest import mock

import pandas as pd
import pyarrow as pa
import pytest

import cloudfetch_dbapi
from cloudfetch_dbapi import OperationalError, ProgrammingError, kit
from cloudfetch_dbapi.net.http import HttpClient
from cloudfetch_dbapi.net.retry import RetryPolicy
from tests.support import eventually
from tests.support.databricks import standard_only
from tests.support.proxy import Reply, Request
from tests.support.servers import TOKEN, serve

SQL = (
    "SELECT i, CASE WHEN i > 9000 THEN i END late, md5(i::VARCHAR)::UUID id FROM range(10000) t(i)"
)
ALL = list(range(10000))


def partitions_of(url, **options):
    """Return them as another process would have them, with the connection closed."""
    with cloudfetch_dbapi.connect(url, **options) as connection:
        return pickle.loads(pickle.dumps(connection.cursor().execute(SQL).partitions()))


def numbers(partitions):
    return [i for partition in partitions for i in partition.read()["i"].to_pylist()]


def test_they_hold_the_whole_result_in_order_and_leave_the_position_alone(cursor):
    whole = cursor.execute(SQL).fetchall_arrow()
    cursor.execute(SQL).fetchmany(5)
    partitions = pickle.loads(pickle.dumps(cursor.partitions()))
    tables = [partition.read() for partition in partitions]
    assert pa.concat_tables(tables).equals(whole, check_metadata=True)
    assert [partition.row_count for partition in partitions] == list(map(len, tables))
    assert (len(partitions) > 1) == (cursor.stats.delivery == "links")
    assert [row[0] for row in cursor.fetchall()] == ALL[5:]


def test_their_frames_are_those_of_fetch_pandas(cursor):
    frames = [partition.read_pandas() for partition in cursor.execute(SQL).partitions()]
    pd.testing.assert_frame_equal(pd.concat(frames, ignore_index=True), cursor.fetch_pandas())


def test_no_rows_give_one_partition_with_the_columns(cursor):
    [partition] = cursor.execute(f"{SQL} WHERE false").partitions()
    assert (partition.row_count, partition.read().column_names) == (0, ["i", "late", "id"])


def test_a_statement_with_no_result_has_none(cursor):
    with pytest.raises(ProgrammingError):
        cursor.execute("CREATE TABLE t (i INT)").partitions()


def test_a_query_that_fails_late_gives_none(cursor):
    sql = "SELECT CASE WHEN i < 400000 THEN i ELSE error('late') END FROM range(500000) t(i)"
    with pytest.raises(cloudfetch_dbapi.DatabaseError, match="late"):
        cursor.execute(sql).partitions()


def test_they_outlive_the_cursor_and_can_be_read_again(cursor):
    partitions = cursor.execute(SQL).partitions()
    cursor.execute("SELECT 1")
    cursor.close()
    assert numbers(partitions) == numbers(partitions) == ALL


def test_those_of_an_embedded_database_end_with_it(monkeypatch):
    [partition] = partitions_of("cloudfetch://", inline_threshold=0)
    monkeypatch.setattr(RetryPolicy, "delay", lambda *_: None)
    with pytest.raises(OperationalError, match="endpoint"):
        partition.read()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("method", ["spawn", "fork"])
def test_other_processes_read_them_with_no_connection(linked_endpoint, proxy, method):
    partitions = partitions_of(linked_endpoint.url, proxy=proxy.url)
    proxy.requests.clear()
    with multiprocessing.get_context(method).Pool(2) as pool:
        tables = pool.map(methodcaller("read"), partitions)
    assert pa.concat_tables(tables)["i"].to_pylist() == ALL
    assert {request.method for request in proxy.requests} == {"GET"}
    assert not any(TOKEN in str(request.headers) for request in proxy.requests)


def test_they_hold_no_login_and_show_no_grant(linked_endpoint):
    partition = partitions_of(linked_endpoint.url)[0]
    assert TOKEN.encode() not in pickle.dumps(partition)
    assert repr(partition) == f"<Partition row_count={partition.row_count}>"


def test_a_refused_link_is_renewed(linked_endpoint, proxy):
    partitions = partitions_of(linked_endpoint.url, proxy=proxy.url)
    proxy.requests.clear()
    proxy.once(lambda request: request.chunk == 1, lambda request: Reply(403))
    assert numbers(partitions) == ALL
    assert sum(not request.is_store for request in proxy.requests) == len(partitions) + 1


def test_only_a_store_that_may_be_far_away_is_read_in_ranges(proxy):
    sql = "SELECT hash(i) FROM range(1000000) t(i)"
    send = HttpClient.request
    with serve() as served:
        for options, ranged in [({}, False), ({"proxy": proxy.url}, True)]:
            with cloudfetch_dbapi.connect(served.url, **options) as connection:
                partitions = connection.cursor().execute(sql).partitions()
            with mock.patch.object(HttpClient, "request", autospec=True, side_effect=send) as spy:
                assert sum(len(partition.read()) for partition in partitions) == 1_000_000
            assert any("Range" in call.args[3] for call in spy.call_args_list) == ranged


def test_only_those_with_a_grant_outlive_their_links(proxy):
    proxy.rule = standard_only
    with serve("--inline-threshold=0", "--link-life=1s") as served:
        granted = partitions_of(served.url)
        assert numbers(granted) == ALL
        with cloudfetch_dbapi.connect(served.url, proxy=proxy.url) as connection:
            fixed = connection.cursor().execute(SQL).partitions()[-1]
            eventually(lambda: time.time() > fixed.expires_at + 1)
            with pytest.raises(OperationalError, match="link has expired"):
                fixed.read()
        assert numbers(granted) == ALL
        assert granted[0].expires_at == pytest.approx(time.time() + 3600, abs=300)


def test_an_expired_result_is_a_clear_error():
    with cloudfetch_dbapi.connect(inline_threshold=0, result_life=1) as connection:
        [partition] = connection.cursor().execute(SQL).partitions()
        eventually(lambda: time.time() > partition.expires_at)
        with pytest.raises(OperationalError, match="expired"):
            partition.read()


def test_a_grant_opens_its_result_and_nothing_else(linked_endpoint, proxy):
    mine, other = (partitions_of(linked_endpoint.url, proxy=proxy.url)[0] for _ in range(2))
    with_token = {(r.method, r.url, r.body) for r in proxy.requests if not r.is_store}
    proxy.requests.clear()
    mine.read(), other.read()
    own, others = (request for request in proxy.requests if not request.is_store)
    api, statement = re.fullmatch(r"(.*)/shares/\w+/(.+)/chunks/0", own.url).groups()
    for method, url, body in [
        *with_token,
        ("GET", others.url, b""),
        ("GET", f"{api}/statements/{statement}", b""),
        ("GET", f"{api}/statements/{statement}/result/chunks/0", b""),
        ("POST", f"{api}/statements/{statement}/cancel", b"{}"),
        ("DELETE", f"{api}/statements/{statement}", b""),
        ("POST", f"{api}/loads/{statement}/chunks/0", b'{"byte_count": 1}'),
    ]:
        assert Request(method, url, own.headers, body).forward().status == 401, url
    assert own.forward().status == 200
    assert Request("GET", own.url, {}, b"").forward().status == 401


def test_with_no_grant_they_say_how_long_their_links_last(linked_endpoint, proxy):
    proxy.rule = standard_only
    with cloudfetch_dbapi.connect(linked_endpoint.url, proxy=proxy.url) as connection:
        with connection.cursor() as cursor:
            partitions = pickle.loads(pickle.dumps(cursor.execute(SQL).partitions()))
        assert numbers(partitions) == ALL
    assert partitions[0].expires_at == pytest.approx(time.time() + 900, abs=300)


def test_a_dask_frame_on_a_cluster_runs_the_query_once(linked_endpoint, proxy, tmp_path):
    import dask.dataframe
    from distributed import Client, LocalCluster

    partitions = partitions_of(linked_endpoint.url, proxy=proxy.url)
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        dask.config.set({"temporary-directory": str(tmp_path), "dataframe.convert-string": False}),
        LocalCluster(n_workers=2, threads_per_worker=1, **loopback) as cluster,
        Client(cluster),
    ):
        frame = dask.dataframe.from_map(cloudfetch_dbapi.Partition.read_pandas, partitions)
        assert frame.npartitions == len(partitions) > 2
        assert frame["late"].sum().compute() == sum(ALL[9001:])
        assert frame.compute()["i"].tolist() == ALL
    assert [request.sql for request in proxy.requests if request.sql] == [SQL, "COMMIT"]


@pytest.mark.parametrize("name", ["unversioned", "version_1"])
def test_stored_pickles_open(name):
    partition = pickle.loads((Path(__file__).with_name("pickles") / f"{name}.pickle").read_bytes())
    assert partition.read().to_pylist() == [{"n": 1, "s": "é"}]


def test_the_released_paths_of_the_kits_classes_still_load():
    for path in [b"parts\nLinkPart", b"single\nSinglePart", b"query\nQuery"]:
        found = pickle.loads(b"ccloudfetch_dbapi.chunks.%b\n." % path)
        assert found is getattr(kit, found.__name__)


def test_a_pickle_names_no_private_class(linked_endpoint):
    stored = pickle.dumps(partitions_of(linked_endpoint.url))
    assert re.findall(rb"cloudfetch_dbapi[\w.]*", stored) == [b"cloudfetch_dbapi.partition"]


def test_a_pickle_of_a_later_release_is_refused(cursor, monkeypatch):
    with monkeypatch.context() as later:
        later.setattr("cloudfetch_dbapi._pickles.VERSION", 2)
        stored = pickle.dumps(cursor.execute(SQL).partitions())
    with pytest.raises(cloudfetch_dbapi.InterfaceError, match="later release"):
        pickle.loads(stored)


def test_a_pickle_holds_no_login_of_a_proxy(proxied, proxy):
    proxy.url = proxy.url.replace("://", "://ann:s3cret@")
    stored = pickle.dumps(proxied().cursor().execute(SQL).partitions())
    assert b"s3cret" not in stored
    assert numbers(pickle.loads(stored)) == ALL
