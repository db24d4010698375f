"""Damaged manifests, schemas and chunks are read, or refused with our own errors."""

import base64
import json
import struct
from contextlib import suppress

import pyarrow as pa
import pytest

from cloudfetch_dbapi import NotSupportedError, OperationalError
from cloudfetch_dbapi.chunks import codec, untrusted
from cloudfetch_dbapi.chunks.manifest import Manifest, StoredChunk, schema_to_text
from tests.support.fuzzing import damaged_bytes, damaged_json, rounds, varied_batch

CHUNK = StoredChunk("000000.chunk", 3, 100, 200, "xxh3_64:00")


def decode(data, size=10**6):
    return untrusted.decode(pa.py_buffer(data), codec.checksum(data), size)


def test_a_manifest_that_opens_is_usable():
    opened = 0
    for rng in rounds(400):
        data = Manifest(varied_batch(rng).schema, [CHUNK, CHUNK], 1e9, "grant").to_json()
        as_json = json.dumps(damaged_json(rng, json.loads(data))).encode()
        with suppress(OperationalError, NotSupportedError):
            manifest = Manifest.from_json(rng.choice([as_json, as_json, damaged_bytes(rng, data)]))
            opened += 1
            assert manifest.expires_at < 1e9 or manifest.expires_at >= 1e9
            assert manifest.grant.encode()
            assert all("/" not in c.name and c.row_count >= 0 for c in manifest.chunks)
            assert Manifest.from_json(manifest.to_json()).chunks == manifest.chunks
    assert opened


def test_a_damaged_schema_is_read_as_arrow_reads_it_or_refused():
    for rng in rounds(300):
        schema = varied_batch(rng).schema
        assert untrusted.read_schema(schema_to_text(schema)) == schema
        data = damaged_bytes(rng, schema.serialize())
        try:
            read = untrusted.read_schema(base64.b64encode(data).decode())
        except ValueError:
            continue
        assert read.names == pa.ipc.read_schema(pa.py_buffer(data)).names


def test_a_damaged_chunk_is_refused_by_its_checksum_or_else_decoded_safely():
    for rng in rounds(200):
        batch, name = varied_batch(rng), rng.choice(codec.CODECS)
        stream = codec.serialize(batch.schema, [batch, batch])
        whole = codec.encode_stream(stream, name).data.to_pybytes()
        assert decode(whole, stream.size) == [batch, batch]
        inside = codec.encode_stream(pa.py_buffer(damaged_bytes(rng, stream)), name).data
        data = rng.choice([inside, pa.py_buffer(damaged_bytes(rng, whole))])
        size = rng.choice([stream.size, stream.size, None, 1, -1, 2**62, 10**30])
        with suppress(codec.DamagedChunk):
            decode(data, stream.size)
        with suppress(codec.DamagedChunk):
            codec.decode(data, decoded_size=size)
        if data.to_pybytes() != whole:
            with pytest.raises(codec.DamagedChunk, match="checksum"):
                codec.decode(data, expected_checksum=codec.checksum(whole))


@pytest.mark.parametrize("name", codec.CODECS)
def test_a_chunk_is_held_to_its_announced_size(name):
    batch = pa.record_batch({"a": ["x" * 100_000]})
    encoded = codec.encode_stream(codec.serialize(batch.schema, [batch]), name)
    with pytest.raises(codec.DamagedChunk, match="more than the 1,000 bytes that were announced"):
        decode(encoded.data, 1000)
    assert decode(encoded.data, 2 * encoded.decoded_size) == [batch]


@pytest.mark.parametrize("array", [pa.array(["x" * 9999]), pa.array(["x"]).dictionary_encode()])
def test_buffers_that_arrow_would_decompress_are_refused(array):
    batch, sink = pa.record_batch({"a": array}), pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression="zstd")
    with pa.ipc.new_stream(sink, batch.schema, options=options) as writer:
        writer.write_batch(batch)
    with pytest.raises(codec.DamagedChunk, match="compress a chunk as a whole"):
        decode(sink.getvalue())


def test_a_schema_that_lists_one_large_field_many_times_is_refused():
    count = 200
    fields = [("x" * 100_000, pa.int8())] + [(f"c{n}", pa.int8()) for n in range(1, count)]
    data = bytearray(pa.schema(fields).serialize())
    start = data.index(struct.pack("<I", count)) + 4  # of the offsets to the fields
    (first,) = struct.unpack_from("<I", data, start)
    struct.pack_into(f"<{count}I", data, start, *range(first, first - 4 * count, -4))
    assert pa.ipc.read_schema(pa.py_buffer(data)).names == ["x" * 100_000] * count
    with pytest.raises(ValueError, match="its own parts over and over"):
        untrusted.read_schema(base64.b64encode(data).decode())
