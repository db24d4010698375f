"""Replies of real warehouses, replayed. The right values are read off the statements' SQL."""

import base64
import json
import pickle
import re
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal

import lz4.frame
import pyarrow as pa
import pytest

from cloudfetch_dbapi import ProgrammingError
from tests.backends.statement_api.warehouse import expiration
from tests.support import ROOT

RECORDED = ROOT.parent / "shared" / "recorded" / "replies.jsonl"

pytestmark = pytest.mark.skipif(not RECORDED.exists(), reason="../shared/recorded/ is absent")

CENTURY = pa.MonthDayNano([1200, 0, 0])
INTERVALS = (
    *[CENTURY] * 3,
    timedelta(days=3),
    timedelta(days=3, hours=4),
    timedelta(days=3, hours=4, minutes=30),
    timedelta(days=3, hours=4, minutes=30, seconds=20.123),
    timedelta(hours=27),
    timedelta(hours=27, minutes=15),
    timedelta(hours=27, minutes=15, seconds=20.456),
    timedelta(minutes=90, seconds=30.5),
    timedelta(seconds=45.789),
)
STRINGS = [
    (1, "   leading and trailing spaces   "),
    (2, "こんにちは"),
    (3, "special chars: !@#$%^&*()"),
    (4, 'string with "double quotes" inside'),
    (5, None),
]
TIMESTAMPS = [
    (1, datetime(2021, 1, 1, 18, tzinfo=timezone.utc)),
    (2, datetime(2021, 6, 15, 19, 34, 56, 789000, tzinfo=timezone.utc)),
    (3, None),
]
VARIANTS = ['{"key":"value","number":123}', '{"flag":true,"nested":{"a":"b","c":[1,2,3]}}', None]
ROWS = {
    **dict.fromkeys([0, 22, 26], ((1, 1),)),
    3: [INTERVALS],
    **dict.fromkeys([4, 5, 6, 7], ((None,),)),
    **dict.fromkeys([8, 9], ((None,), (1,))),
    **dict.fromkeys([10, 11], STRINGS),
    **dict.fromkeys([12, 13], TIMESTAMPS),
    14: list(enumerate(VARIANTS, 1)),
    15: [(1, "value1", "value2")],
    **dict.fromkeys([16, 24], ()),
    **dict.fromkeys([19, 21, 28], ((1,),)),
    20: [("updatedValue2",)],
    23: [(1, "Madhav", 24)],
    27: [(None, "value1")],
    29: [(1, b"\x01\x02\x03")],
    30: [(Decimal("123.45"),)],
    31: [(Decimal("0.0000"),)],
    32: [(True,)],
    34: [(datetime(2021, 1, 1, tzinfo=timezone.utc), Decimal("123.45"), date(2021, 1, 1))],
}
DDL, SYNTAX_ERROR = [1, 2], 17
LONGER = [18, 25, 33, 35, 36]


def recording(number):
    return json.loads(RECORDED.read_text(encoding="utf-8").splitlines()[number])


def replay(warehouse, cursor, number):
    recorded = recording(number)
    text = json.dumps(recorded["reply"]).replace("{store}", warehouse.url)
    warehouse.states = [json.loads(re.sub(r'(?<="expiration": ")[^"]+', expiration(), text))]
    warehouse.chunk_reply = lambda index: warehouse.states[0]["result"]
    warehouse.files = {f"/{k}": base64.b64decode(v) for k, v in recorded["files"].items()}
    values = [
        int(item["value"]) if item["type"] == "INT" else item.get("value")
        for item in recorded["request"]["parameters"]
    ]
    return cursor.execute(recorded["request"]["statement"], values)


def decoded_by_hand(recorded):
    (text,) = recorded["files"].values() or [recorded["reply"]["result"]["attachment"]]
    rest, stream = base64.b64decode(text), b""
    while rest:
        frame, used = lz4.frame.decompress(rest, return_bytes_read=True)
        rest, stream = rest[used:], stream + frame
    return [tuple(row.values()) for row in pa.ipc.open_stream(stream).read_all().to_pylist()]


def test_every_recording_is_checked():
    count = len(RECORDED.read_text(encoding="utf-8").splitlines())
    assert sorted([*ROWS, *DDL, SYNTAX_ERROR, *LONGER]) == list(range(37)) == list(range(count))


@pytest.mark.parametrize("number", sorted([*ROWS, *LONGER]))
def test_values(warehouse, cursor, number):
    recorded = recording(number)
    expected = list(ROWS[number]) if number in ROWS else decoded_by_hand(recorded)
    assert repr(replay(warehouse, cursor, number).fetchall()) == repr(expected)
    columns = recorded["reply"]["manifest"]["schema"]["columns"]
    assert [c[:2] for c in cursor.description] == [(c["name"], c["type_text"]) for c in columns]
    assert cursor.rowcount == len(expected)

    table = replay(warehouse, cursor, number).fetchall_arrow()
    partitions = pickle.loads(pickle.dumps(cursor.partitions()))
    assert pa.concat_tables(partition.read() for partition in partitions) == table
    assert len(replay(warehouse, cursor, number).fetch_pandas()) == len(expected)


@pytest.mark.parametrize(("as_json", "as_arrow"), [(4, 5), (6, 7), (9, 8), (11, 10), (12, 13)])
def test_json_and_arrow_give_the_same_table(warehouse, cursor, as_json, as_arrow):
    table = replay(warehouse, cursor, as_json).fetchall_arrow()
    assert table.equals(replay(warehouse, cursor, as_arrow).fetchall_arrow(), check_metadata=True)


@pytest.mark.parametrize("number", DDL)
def test_ddl_has_no_result(warehouse, cursor, number):
    replay(warehouse, cursor, number)
    assert (cursor.description, cursor.rowcount) == (None, -1)


def test_a_syntax_error_has_the_sqlstate_from_its_message(warehouse, cursor):
    with pytest.raises(ProgrammingError, match=r"^\[PARSE_SYNTAX_ERROR\]") as caught:
        replay(warehouse, cursor, SYNTAX_ERROR)
    assert caught.value.sqlstate == "42601"


@pytest.mark.parametrize("number", [27, 28, 30])
def test_parameters_are_sent_as_recorded_but_by_name(warehouse, cursor, number):
    replay(warehouse, cursor, number)
    recorded = recording(number)["request"]["parameters"]
    named = [{"name": f"p{item.pop('ordinal')}"} | item for item in recorded]
    assert warehouse.submitted[0]["parameters"] == named


def test_an_empty_result_keeps_nested_types(warehouse, cursor):
    types = replay(warehouse, cursor, 24).fetchall_arrow().schema.types
    address = pa.struct({"street": pa.string(), "city": pa.string(), "zip": pa.int32()})
    assert types[5:7] == [pa.timestamp("us", "UTC"), pa.timestamp("us")]
    assert types[9:12] == [pa.list_(pa.int32()), pa.map_(pa.string(), pa.string()), address]
