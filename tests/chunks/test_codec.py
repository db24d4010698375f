"""Chunks whose decoded size the server does not announce, or announces wrongly."""

import lz4.frame
import pyarrow as pa
import pytest

from cloudfetch_dbapi.chunks import codec

BATCH = pa.record_batch({"i": [7] * 400_000})  # it shrinks so far that decoding takes several steps
STREAM = codec.encode(BATCH.schema, [BATCH], compress=False).data.to_pybytes()


def frames(count):
    step = -(-len(STREAM) // count)
    pieces = [STREAM[start : start + step] for start in range(0, len(STREAM), step)]
    return b"".join(lz4.frame.compress(p, store_size=False, content_checksum=True) for p in pieces)


@pytest.mark.parametrize("count", [1, 3])
def test_every_frame_is_read(count):
    assert codec.decode(pa.py_buffer(frames(count))) == [BATCH]


@pytest.mark.parametrize(
    "damage",
    [lambda data: data[:-2], lambda data: data[:-4] + bytes(4), lambda data: data + b"junk" * 4],
    ids=["cut trailer", "wrong content checksum", "trailing bytes"],
)
def test_damage_after_the_last_batch_is_seen(damage):
    with pytest.raises(codec.DamagedChunk, match="LZ4 frame"):
        codec.decode(pa.py_buffer(damage(frames(3))))


def test_a_chunk_is_refused_as_it_passes_the_limit(monkeypatch):
    monkeypatch.setattr(codec, "MAX_DECODED_SIZE", 1_000_000)
    with pytest.raises(codec.DamagedChunk, match="limit of 1,000,000"):
        codec.decode(pa.py_buffer(frames(1)))


class TestZstd:
    DATA = codec.encode_stream(pa.py_buffer(STREAM), "zstd").data

    @pytest.mark.parametrize("size", [None, len(STREAM), len(STREAM) - 8, len(STREAM) + 8])
    def test_it_is_read_whatever_size_is_announced(self, size):
        assert codec.decode(self.DATA, decoded_size=size) == [BATCH]

    @pytest.mark.parametrize("size", [None, len(STREAM)])
    @pytest.mark.parametrize("damage", [lambda data: data[:-2], lambda data: data + b"junk" * 4])
    def test_damage_at_its_end_is_seen(self, damage, size):
        with pytest.raises(codec.DamagedChunk):
            codec.decode(pa.py_buffer(damage(self.DATA.to_pybytes())), decoded_size=size)

    def test_it_is_refused_as_it_passes_the_limit(self, monkeypatch):
        monkeypatch.setattr(codec, "MAX_DECODED_SIZE", 1_000_000)
        with pytest.raises(codec.DamagedChunk, match="limit of 1,000,000"):
            codec.decode(self.DATA)
