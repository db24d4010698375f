"""Writing to a store in a folder."""

import os

import pyarrow as pa
import pytest

from cloudfetch_dbapi.endpoint.stores.folder import FolderStore
from cloudfetch_dbapi.endpoint.stores.uploads import UploadRefused, begin_upload

SEGMENTS = [pa.py_buffer(b"%d," % i) if i % 2 else b"%d;" % i for i in range(2500)]


@pytest.mark.parametrize("segments", [[b""], [b"one"], SEGMENTS], ids=["empty", "one", "many"])
def test_segments_become_one_file(tmp_path, segments):
    FolderStore(tmp_path).put("a/1", *segments)
    assert [path.read_bytes() for path in (tmp_path / "a").iterdir()] == [b"".join(segments)]


def test_a_write_that_stops_short_is_finished(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "writev", lambda file, group: os.write(file, b"".join(group)[:101]))
    FolderStore(tmp_path).put("1", *SEGMENTS)
    assert (tmp_path / "1").read_bytes() == b"".join(SEGMENTS)


def test_a_retry_replaces_an_unfinished_upload_and_only_the_whole_size_commits(tmp_path):
    store = FolderStore(tmp_path)
    store.sign_upload(["a/b"], 60, 4)
    first, second = (begin_upload(store.path("a/b"), 4) for _ in range(2))
    assert len(store.list("a")) == 1
    with pytest.raises(UploadRefused, match="replaced"):
        first.write(b"ab")
    second.write(b"ab")
    with pytest.raises(UploadRefused, match="size"):
        second.commit()
    second.write(b"cd")
    second.commit()
    second.close()
    assert [item.key for item in store.list("a")] == ["a/b"]
    assert store.get("a/b") == b"abcd"
