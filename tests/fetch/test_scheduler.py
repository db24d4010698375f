"""The scheduler, driven with no thread, socket or clock."""

import copy
import math

import pytest

from cloudfetch_dbapi.contract.parts import Link, LinkPart, StreamPart
from cloudfetch_dbapi.fetch.download import Request
from cloudfetch_dbapi.fetch.scheduler import (
    DECODED_AHEAD,
    HEDGED_AHEAD,
    LINK_LOOKUPS,
    LISTED_AHEAD,
    OPEN_STREAMS,
    Decode,
    Download,
    Hedge,
    ListPart,
    LookUpLink,
    QueueState,
    ReadBatch,
    schedule,
)
from cloudfetch_dbapi.fetch.slots import LinkSlot, State, StreamSlot, make_slot
from cloudfetch_dbapi.net.pace import FEWEST_STREAMS, FIRST_RANGE, Pace

MB = 1_000_000


class Chunk(LinkSlot):
    """A link slot that stands still in a given state."""

    state = stored_size = decoded_size = reserved = None
    uses_ranges = unrequested = hedgeable_requests = None

    def __init__(self, state=State.WAITING, size=MB, **facts):
        self.state, self.stored_size, self.decoded_size = state, size, 2 * size
        self.unrequested = size if state is State.WAITING else 0
        self.reserved = {State.WAITING: 0, State.DECODING: 3 * size}.get(state, size)
        self.uses_ranges, self.needs_link, self.hedgeable_requests = True, False, []
        vars(self).update(facts)


class Stream(StreamSlot):
    """A stream slot that stands still in a given state."""

    state = reserved = None

    def __init__(self, state=State.WAITING, reserved=0):
        self.state, self.reserved = state, reserved


def queue(*slots, memory_limit=100 * MB, max_streams=64, pace=None, **facts):
    for index, slot in enumerate(slots):
        slot.index = index
    return QueueState(slots, pace or Pace(max_streams), memory_limit, max_streams, **facts)


def actions(*slots, now=0, **facts):
    return schedule(queue(*slots, **facts), now).actions


def measured_pace():
    """A request of 1 MB usually takes a second, so the hedge delay is 2.5 s."""
    pace = Pace(64)
    for _ in range(100):
        pace.record(MB, 1, 3)
    return pace


def slow_chunk():
    return Chunk(State.DOWNLOADING, hedgeable_requests=[Request(0, MB, began=10)])


def test_it_changes_nothing_and_gives_the_same_answer_twice():
    state = queue(
        Chunk(State.DOWNLOADED),
        slow_chunk(),
        Chunk(),
        Stream(),
        pace=measured_pace(),
        can_list=True,
    )
    things = [state.pace, *state.slots, *state.slots[1].hedgeable_requests]
    before = [{name: copy.copy(value) for name, value in vars(t).items()} for t in things[:-1]]
    plan = schedule(state, 20)
    assert set(map(type, plan.actions)) == {Decode, Hedge, Download, ReadBatch, ListPart}
    assert schedule(state, 20) == plan
    assert [vars(thing) for thing in things[:-1]] == before
    assert not things[-1].is_hedged


def test_the_earliest_chunks_get_the_idle_streams():
    chunks = [Chunk() for _ in range(9)]
    assert actions(*chunks) == [Download(chunk, MB) for chunk in chunks[:FEWEST_STREAMS]]
    assert actions(*chunks, requests=FEWEST_STREAMS - 1) == [Download(chunks[0], MB)]
    assert actions(*chunks, requests=FEWEST_STREAMS, reader_waits=True) == []


def test_a_large_chunk_is_split_evenly_before_the_next_starts():
    first, second = Chunk(size=1_500_000), Chunk()
    assert actions(first, second) == [*[Download(first, 750_000)] * 2, Download(second, MB)]


@pytest.mark.parametrize(("uses_ranges", "max_streams"), [(False, 64), (True, 1)])
def test_a_chunk_stays_whole_without_ranges_or_a_second_stream(uses_ranges, max_streams):
    chunk = Chunk(size=9 * MB, uses_ranges=uses_ranges)
    assert actions(chunk, max_streams=max_streams) == [Download(chunk, 9 * MB)]


def test_a_chunk_stays_whole_on_a_link_that_carries_it_at_once():
    pace, chunk = Pace(64), Chunk(size=20 * MB)
    pace.record(MB, 0.001, 1)
    assert actions(chunk, pace=pace) == [Download(chunk, 20 * MB)]


def test_one_request_finds_out_an_unknown_size():
    chunk = Chunk(size=9 * MB, unrequested=None)
    assert actions(chunk) == [Download(chunk, FIRST_RANGE)]


@pytest.mark.parametrize(
    ("head", "action"),
    [(Chunk(), Download), (Chunk(State.DOWNLOADED), Decode), (Stream(State.PAUSED), ReadBatch)],
)
def test_only_the_head_of_a_waiting_reader_may_pass_the_limit(head, action):
    full = {"memory_limit": 9, "largest_batch": MB}
    assert actions(head, Chunk(), **full) == []
    [only] = actions(head, Chunk(), **full, reader_waits=True)
    assert (type(only), only.slot) == (action, head)


def test_batches_that_wait_for_the_reader_count_against_the_limit():
    chunks = [Chunk(), Chunk()]
    assert actions(*chunks, buffered=99 * MB) == [Download(chunks[0], MB)]


def test_only_the_next_few_chunks_are_decoded():
    chunks = [Chunk(State.DOWNLOADED) for _ in range(20)]
    assert actions(*chunks) == [Decode(chunk) for chunk in chunks[:DECODED_AHEAD]]
    assert actions(*chunks, unread=DECODED_AHEAD - 1) == [Decode(chunks[0])]
    assert actions(*chunks, unread=DECODED_AHEAD + 5) == []


def test_a_later_chunk_is_not_decoded_before_an_earlier_one():
    assert actions(Chunk(State.DOWNLOADING), Chunk(State.DOWNLOADED)) == []


def test_nothing_is_transferred_after_a_failed_part():
    first = Chunk()
    assert actions(first, Chunk(State.FAILED), Chunk(), Stream()) == [Download(first, MB)]


def test_a_request_is_hedged_after_the_hedge_delay():
    chunk = slow_chunk()
    state = queue(chunk, pace=measured_pace(), requests=1)
    early, late = schedule(state, 12.4), schedule(state, 12.5)
    assert (early.actions, early.wake_at) == ([], 12.5)
    assert (late.actions, late.wake_at) == ([Hedge(chunk, *chunk.hedgeable_requests)], math.inf)


def test_a_hedge_needs_a_measurement_a_stream_and_a_chunk_that_is_due_soon():
    assert actions(slow_chunk(), now=99) == []
    assert actions(slow_chunk(), now=99, pace=measured_pace(), requests=64) == []
    assert actions(slow_chunk(), now=99, pace=measured_pace(), unread=HEDGED_AHEAD) == []


def test_hedges_stop_at_their_budget():
    pace = measured_pace()
    pace.record_hedge(4_500_000)
    assert len(actions(slow_chunk(), slow_chunk(), now=99, pace=pace)) == 1


def test_few_streams_are_open_at_once():
    streams = [Stream() for _ in range(20)]
    assert actions(*streams, largest_batch=9) == [ReadBatch(s, 9) for s in streams[:OPEN_STREAMS]]
    assert len(actions(*streams, max_streams=2)) == 2


def test_later_streams_leave_a_quarter_of_the_limit_to_the_head():
    head, later = Stream(State.PAUSED), Stream(State.PAUSED)
    assert actions(head, later, buffered=74 * MB, largest_batch=MB) == [ReadBatch(head, MB)]
    assert actions(Stream(State.READING, MB), later, largest_batch=MB) == [ReadBatch(later, MB)]


def test_links_are_looked_up_ahead():
    chunks = [Chunk(needs_link=True) for _ in range(30)]
    assert actions(*chunks, requests=64) == [LookUpLink(c) for c in chunks[:LINK_LOOKUPS]]


def test_parts_are_listed_only_so_far_ahead():
    assert actions(can_list=True) == [ListPart()]
    assert actions(can_list=True, buffered=100 * MB) == []
    assert actions(*[Chunk() for _ in range(LISTED_AHEAD)], requests=64, can_list=True) == []


def test_a_slot_refuses_a_step_that_the_diagram_lacks():
    slot = make_slot(0, LinkPart(renew=lambda: Link("http://127.0.0.1")), shared=None)
    with pytest.raises(AttributeError):
        slot.state = State.DONE
    slot = make_slot(0, StreamPart(open=list), shared=None)
    slot.stop()
    with pytest.raises(RuntimeError, match="from STOPPED to READING"):
        slot.begin_read(1)
