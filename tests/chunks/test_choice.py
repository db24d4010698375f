"""The choice of a codec, alone and with what an encoder measures."""

import random
from itertools import count

import pyarrow as pa
import pytest

from cloudfetch_dbapi.chunks import choice
from cloudfetch_dbapi.chunks.choice import ChunkEncoder, Conditions, choose_codec
from cloudfetch_dbapi.chunks.codec import CODECS, codec_of, decode

CHUNK = 20_000_000
MBIT = 1e6 / 8
BATCH = pa.record_batch({"i": range(12_500)})  # 100 kB


def chosen(codecs=CODECS, **conditions):
    return choose_codec(CHUNK, codecs, Conditions(**conditions))


@pytest.mark.parametrize(
    ("speed", "codec"),
    [(None, "lz4"), (16_000 * MBIT, "none"), (1000 * MBIT, "lz4"), (200 * MBIT, "zstd")],
    ids=["not measured", "one machine", "a fast network", "an office's link"],
)
def test_the_link_decides(speed, codec):
    assert chosen(link_speed=speed) == codec


@pytest.mark.parametrize(("spare_cpu", "codec"), [(0.1, "none"), (1, "lz4"), (4, "zstd")])
def test_spare_cpu_buys_compression(spare_cpu, codec):
    assert chosen(link_speed=1000 * MBIT, spare_cpu=spare_cpu) == codec


def test_lz4_pays_on_a_busy_machine_because_it_leaves_less_to_store():
    assert chosen(link_speed=1000 * MBIT, spare_cpu=0.4, lz4_share=0.4) == "lz4"


def test_compression_is_free_while_earlier_chunks_wait_for_the_link():
    assert chosen(link_speed=1000 * MBIT, spare_cpu=0.1, backlog=10 * CHUNK) == "zstd"


def test_a_burst_on_a_link_that_keeps_up_is_no_reason_to_compress():
    assert chosen(link_speed=2400 * MBIT, spare_cpu=0.5, backlog=2 * CHUNK) == "none"


def test_data_that_lz4_shrinks_to_nothing_needs_no_zstd():
    assert chosen(link_speed=200 * MBIT, lz4_share=0.01) == "lz4"


def test_a_slow_link_goes_on_trying_data_that_has_not_compressed():
    assert chosen(link_speed=10 * MBIT, lz4_share=1.7) == "zstd"


@pytest.mark.parametrize("speed", [None, MBIT, 1e6 * MBIT])
def test_only_an_allowed_codec_is_chosen(speed):
    assert [chosen([codec], link_speed=speed) for codec in CODECS] == list(CODECS)
    assert chosen(["lz4", "zstd"], link_speed=speed) != "none"


def test_a_slower_link_never_gets_less_compression():
    dice = random.Random(1)
    for _ in range(200):
        others = {"spare_cpu": dice.uniform(0.05, 4), "lz4_share": dice.uniform(0.01, 1.1)}
        others["backlog"] = dice.choice([0, 1, 10]) * CHUNK
        ranks = [CODECS.index(chosen(link_speed=2.0**n, **others)) for n in range(40, 10, -1)]
        assert ranks == sorted(ranks)
        assert (ranks[0], ranks[-1]) == (0, 2)


class TestTheEncoder:
    @pytest.fixture(autouse=True)
    def clocks(self, monkeypatch):
        """Time stands still between chunks, and compressing one takes 0.2 ms."""
        self.now, ticks = 0, count(step=0.0002)
        monkeypatch.setattr(choice, "time", self)
        self.monotonic, self.perf_counter = lambda: self.now, lambda: next(ticks)

    def codec(self, encoder):
        encoded = encoder.encode(BATCH.schema, [BATCH])
        assert (decode(encoded.data), codec_of(encoded.data)) == ([BATCH], encoded.codec)
        return encoded.codec

    def test_it_follows_the_link(self):
        encoder, codecs = ChunkEncoder(CODECS), []
        for speed in [None, 1e10, 1e6, 1e10]:
            encoder.link_speed = speed
            assert encoder.awaits_speed == (speed is None)
            codecs.append(self.codec(encoder))
            self.now += 1
        assert codecs == ["lz4", "none", "zstd", "none"]

    def test_a_backlog_builds_up_and_drains(self):
        encoder = ChunkEncoder(CODECS, 600e6)
        codecs = [encoder.encode(BATCH.schema, [BATCH]).codec for _ in range(605)]  # over 0.1 s
        assert (codecs[590], codecs[-1]) == ("none", "lz4")
        self.now += 1
        assert self.codec(encoder) == "none"

    def test_it_compresses_less_on_a_busy_machine(self):
        encoder, ticks, codecs = ChunkEncoder(CODECS, 1000 * MBIT), count(step=0.01), []
        self.perf_counter = lambda: next(ticks)
        for _ in range(4):
            codecs.append(self.codec(encoder))
            self.now += 1
        assert (codecs[0], codecs[-1]) == ("lz4", "none")
