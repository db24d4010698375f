"""A tenant's storage on real stores: sharing one between endpoints, its failures, and quotas."""

import os
import pickle
import re
import time
import uuid
from dataclasses import replace
from unittest.mock import Mock

import pyarrow as pa
import pytest

from cloudfetch_dbapi import OperationalError
from cloudfetch_dbapi.chunks import codec
from cloudfetch_dbapi.endpoint.settings import Settings
from cloudfetch_dbapi.endpoint.statements import sweeping
from cloudfetch_dbapi.endpoint.statements.results import StatementResult
from cloudfetch_dbapi.endpoint.statements.storage import TenantStorage
from cloudfetch_dbapi.endpoint.stores import open_store, temporary_store
from cloudfetch_dbapi.endpoint.stores.protocol import ObjectTooLarge
from tests.support import eventually

BATCH = pa.record_batch({"a": range(1000)})
LOAD = "f" * 32


@pytest.fixture(params=["folder", pytest.param("bucket", marks=pytest.mark.servers)])
def opened(request, tmp_path):
    """A function that opens one store, each time as another endpoint."""
    if request.param == "folder":
        return lambda: open_store(str(tmp_path), {})
    bucket, prefix = request.getfixturevalue("bucket"), uuid.uuid4().hex
    return lambda: open_store(f"{bucket.url}/{prefix}", bucket.options)


class Node:
    def __init__(self, store, life=3600, quota=None):
        self.store, self.results = store, {}
        self.storage = TenantStorage(store, "t", Settings(result_life=life), quota, self._bytes)

    def produce(self):
        id_ = uuid.uuid4().hex
        result = self.results[id_] = StatementResult(id_, self.storage.folder(id_), 3600)
        result.schema = BATCH.schema
        self.storage.claim(result)
        result.add(self.storage.write(result, "000000.chunk", [BATCH]))
        return result

    def upload(self, size=5, announced=5):
        self.store.put(self.storage.stage(LOAD, 0, announced, "a session"), bytes(size))

    def release(self, result):
        self.storage.delete(self.results.pop(result.id).folder)

    def sweep(self):
        self.storage.sweep(self.results)

    def ids(self):
        return {item.key.split("/")[1] for item in self.store.list("t")}

    def _bytes(self):
        return sum(result.stored_bytes for result in self.results.values())


@pytest.mark.slow
def test_live_folders_are_spared_and_a_dead_nodes_are_swept(opened, monkeypatch):
    monkeypatch.setattr(sweeping, "_SHORTEST_CLAIM", 2)
    owner, other = Node(opened(), life=0.01), Node(opened(), life=0.01)
    result = owner.produce()
    owner.upload()
    deadline = time.monotonic() + 2.5
    while time.monotonic() < deadline:
        time.sleep(0.1)
        owner.sweep()
        other.sweep()
    assert len(other.store.list("t")) == 4  # two chunks and their claims
    assert other.ids() == {result.id, LOAD}
    patient = Node(opened())
    eventually(lambda: patient.sweep() or not patient.ids())


def test_a_claim_lasts_by_its_owners_result_life(opened):
    owner, hasty = Node(opened()), Node(opened(), life=1e-9)
    result = owner.produce()
    owner.store.put(f"t/{'0' * 32}/000000.chunk", b"unclaimed")
    eventually(lambda: hasty.sweep() or hasty.ids() == {result.id})


@pytest.mark.parametrize("meanwhile", ["renewed", "kept"])
def test_an_outdated_listing_deletes_nothing(tmp_path, monkeypatch, meanwhile):
    owner, slow = (Node(open_store(str(tmp_path), {})) for _ in range(2))
    result = owner.produce()
    listings = [[replace(item, modified_at=0) for item in slow.store.list("t")]]
    if meanwhile == "kept":
        owner.storage.keep(result)
    now = slow.store.list
    monkeypatch.setattr(slow.store, "list", lambda key: listings.pop() if listings else now(key))
    slow.sweep()
    assert owner.store.get(f"{result.folder}/000000.chunk")


def test_a_sweeps_failed_deletion_is_judged_again(tmp_path, monkeypatch):
    owner, other = Node(open_store(str(tmp_path), {})), Node(open_store(str(tmp_path), {}))
    result = owner.produce()
    for path in tmp_path.rglob("*.*"):  # the store was down for longer than a claim lasts
        os.utime(path, (0, 0))
    with monkeypatch.context() as patch:
        patch.setattr(other.store, "delete", Mock(side_effect=OperationalError("down")))
        other.sweep()
    owner.storage.keep(result)
    other.sweep()
    assert owner.storage.restore(result.id).chunks == result.chunks


def test_release_0_1_0_takes_a_claim_for_one_of_its_own_files(opened):
    (node := Node(opened())).produce()
    its_keys = r"[^/]+/([0-9a-f]{32})/([^/]+\.chunk|manifest\.json)(\.\w+\.partial)?"
    assert [bool(re.fullmatch(its_keys, item.key)) for item in node.store.list("t")] == [True] * 2


def test_only_a_kept_results_own_files_remain(opened):
    node = Node(opened())
    node.store.check()
    node.release(node.produce())
    node.upload()
    node.storage.unstage(LOAD)
    node.storage.keep(kept := node.produce())
    node.sweep()
    keys = sorted(item.key for item in node.store.list(""))
    assert keys == [f"{kept.folder}/000000.chunk", f"{kept.folder}/manifest.json"]


def test_a_successor_deletes_what_its_predecessor_left_unkept(opened):
    dead, other = Node(opened()), Node(opened())
    dead.produce()
    dead.upload()
    dead.storage.keep(kept := dead.produce())
    successor = Node(pickle.loads(pickle.dumps(dead.store)))
    live = {kept.id, other.produce().id, successor.produce().id}
    successor.sweep()
    assert successor.ids() == live


def test_a_chunk_that_lands_after_its_load_has_ended_goes_at_the_next_sweep(opened):
    (node := Node(opened())).sweep()
    key = node.storage.stage(LOAD, 0, 4)
    node.storage.unstage(LOAD)
    node.store.put(key, b"late")
    node.sweep()
    assert not node.ids()


def test_a_private_store_needs_no_claims():
    with temporary_store() as store:
        Node(store).produce()
        assert len(store.list("t")) == 1
        (successor := Node(store)).sweep()
        assert not successor.ids()


@pytest.mark.parametrize("method", ["list", "delete"])
@pytest.mark.parametrize("error", [OperationalError("down"), RuntimeError("odd")])
@pytest.mark.parametrize("then", ["sweep", "release"])
def test_a_failed_deletion_is_made_good_soon(tmp_path, monkeypatch, method, error, then):
    def fail(*_):
        raise error

    node = Node(open_store(str(tmp_path), {}))
    node.sweep()
    first, second = node.produce(), node.produce()
    with monkeypatch.context() as patch:
        patch.setattr(node.store, method, fail)
        node.release(first)
        node.sweep()
    assert first.id in node.ids()
    node.sweep() if then == "sweep" else node.release(second)
    assert first.id not in node.ids()


def test_another_nodes_bytes_count_only_while_they_are_there(opened):
    other, node = Node(opened()), Node(opened(), quota=10_000)
    result = other.produce()
    node.sweep()
    assert node.storage.used_bytes() == result.stored_bytes
    with pytest.raises(OperationalError, match="limit of 10,000 stored bytes"):
        node.storage.check_room(10_000)
    other.release(result)
    node.storage.check_room(10_000)


def test_the_bytes_that_arrive_count_and_not_those_announced(opened):
    node = Node(opened(), quota=1000)
    node.upload(size=2000, announced=5)
    with pytest.raises(OperationalError, match="limit of 1,000 stored bytes"):
        node.storage.check_upload(LOAD)
    with pytest.raises(ObjectTooLarge, match="2,000 bytes in the store, and only 5"):
        node.store.get(f"t/{LOAD}/staged-000000.chunk", 5)
    node.sweep()
    assert node.storage.used_bytes() == 2000


def test_announcing_less_for_a_signed_chunk_frees_no_room(tmp_path):
    storage = Node(open_store(str(tmp_path), {}), quota=1000).storage
    storage.stage(LOAD, 0, 900)
    storage.stage(LOAD, 0, 1)
    with pytest.raises(OperationalError, match="limit of 1,000 stored bytes"):
        storage.stage(LOAD, 1, 900)
    storage.set_quota(2000)
    storage.stage(LOAD, 1, 900)


def test_a_default_share_compresses_only_once_it_is_crowded(tmp_path, monkeypatch):
    node = Node(open_store(str(tmp_path), {}))
    monkeypatch.setattr(node.store, "free_bytes", lambda: 10**12)
    node.storage.set_quota(10**10, is_own=False)
    assert codec.NONE in node.storage.codecs
    assert not node.storage.is_crowded()
    node.storage.stage(LOAD, 0, 2 * 10**9)
    assert node.storage.is_crowded()
    node.storage.set_quota(10**10)
    assert codec.NONE not in node.storage.codecs
