"""Damaged requests through the real routes: each is served or refused, and none is a fault."""

import base64
import json
import uuid
from collections import Counter
from contextlib import closing
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal

import pyarrow as pa
import pytest

import cloudfetch_dbapi as cf
from cloudfetch_dbapi.chunks import codec
from cloudfetch_dbapi.chunks.manifest import schema_to_text
from cloudfetch_dbapi.wire.packed import pack
from cloudfetch_dbapi.wire.parameters import encode_parameters
from tests.support import servers
from tests.support.fuzzing import TEXTS, damaged_bytes, damaged_json, rounds, varied_batch
from tests.support.raw_api import RawApi

pytestmark = pytest.mark.slow

VALUES = [
    *[None, True, 1, 2**40, 2**70, 1.5, "é", b"\0", Decimal("1.50"), Decimal("1e50")],
    *[date(2020, 1, 2), datetime(2020, 1, 2), datetime(2020, 1, 2, tzinfo=timezone.utc), time(1)],
    *[timedelta(1), uuid.UUID(int=1), pa.MonthDayNano([1, 2, 3]), pa.scalar(1, pa.timestamp("ns"))],
    *[[1, None], (1, "a"), {"a": [1]}, {1: 2}],
]
TYPES = [item["type"] for item in encode_parameters(VALUES)]
TYPES += ["FLOAT", "TINYINT", "BINARY", "JSON", "TIMESTAMPTZ_NS", "DECIMAL", "DECIMAL(38,38)"]


@pytest.fixture(scope="module")
def url():
    with servers.serve_in_process() as url:
        yield url


@pytest.fixture
def api(url):
    with closing(RawApi(url)) as api:
        yield api


class Outcomes(Counter):
    """The answers to a test's requests, by status or final state."""

    def __init__(self, api):
        super().__init__()
        self._api, self._faults = api, {}

    def send(self, body, path="/statements", method="POST"):
        reply = self._api.call(method, path, body)
        answer = {} if reply.status_code >= 500 else reply.json()
        status = answer.get("status", {})
        sqlstate = status.get("sql_state") or answer.get("sql_state") or ""
        if reply.status_code >= 500 or sqlstate.startswith("XX"):
            self._faults[str(status or reply.text)[:200]] = f"{path:.200} {body!r:.3000}"
        self[status.get("state", reply.status_code)] += 1
        return answer

    def check(self, *expected):
        assert not self._faults, json.dumps(self._faults, indent=1)
        assert set(expected) <= set(self)
        assert self.send(self._api.statement("SELECT 1"))["status"]["state"] == "SUCCEEDED"


def test_submissions(api):
    outcomes = Outcomes(api)
    for rng in rounds(150):
        ours = api.statement("SELECT 1", autocommit=True, keep=False, codecs=["zstd"], link_speed=9)
        theirs = {"statement": "SELECT 1", "wait_timeout": "50s", "on_wait_timeout": "CANCEL"}
        common = {"row_limit": 5, "byte_limit": "99", "result_compression": "LZ4_FRAME"}
        body = rng.choice([ours, theirs]) | common | {"catalog": "memory", "schema": "main"}
        if body is not ours and "cloudfetch" in body and rng.random() < 0.3:
            body["session_id"], body["cloudfetch"]["time_zone"] = None, "UTC"
        outcomes.send(damaged_json(rng, body, ["CSV", "JSON_ARRAY", "INLINE", "EXTERNAL_LINKS"]))
        outcomes.send(damaged_bytes(rng, json.dumps(api.statement("SELECT 1")).encode()))
    outcomes.check(400, "SUCCEEDED")


def test_parameters(api):
    outcomes = Outcomes(api)
    for rng in rounds(200):
        value = rng.choice(VALUES)
        sql, values = rng.choice([("SELECT ?", [value]), ("SELECT :a", {"a": value})])
        sets = [encode_parameters(values)] * rng.choice([1, 1, 2])
        if rng.random() < 0.5:
            sets = damaged_json(rng, sets, TYPES)
        else:
            sets[0][0] |= {"type": rng.choice(TYPES), "value": rng.choice(TEXTS)}
        outcomes.send(api.statement(sql, parameter_sets=sets))
    outcomes.check(400, "SUCCEEDED")


def test_packed_parameters(api):
    outcomes = Outcomes(api)
    outcomes.send(api.statement("CREATE OR REPLACE TABLE p (a VARCHAR, b VARCHAR)"))
    for rng in rounds(120):
        row = rng.sample(VALUES, 2)
        named = rng.random() < 0.3
        packed = pack([dict(zip("ab", row, strict=True)) if named else row] * 50)
        packed["order"] = packed["order"][:4]
        for number, group in enumerate(packed["groups"]):
            group["values"] = group["values"][: packed["order"].count(number)]
        words = ["other", "decimal", "date", "timestamp", "double", "integer"]
        sql = f"INSERT INTO p VALUES ({':a, :b' if named else '?, ?'})"
        outcomes.send(api.statement(sql, packed_parameters=damaged_json(rng, packed, words)))
    outcomes.check(400, "SUCCEEDED")


def test_loads(api):
    outcomes = Outcomes(api)
    for rng in rounds(80):
        batch, part = varied_batch(rng), rng.choice(["request", "schema", "chunk", "both"])
        schema, stream = bytes(batch.schema.serialize()), codec.serialize(batch.schema, [batch])
        data = damaged_bytes(rng, stream) if part == "chunk" else bytes(stream)
        if part in ("schema", "both"):
            schema = damaged_bytes(rng, schema)
        if part == "both":
            data = schema + data[len(schema) :]
        data = bytes(codec.encode_stream(pa.py_buffer(data), rng.choice(codec.CODECS)).data)
        body = api.load(batch.schema, data, 3, stream.size)
        load = body["cloudfetch"]["load"] | {"arrow_schema": base64.b64encode(schema).decode()}
        if part == "request":
            load |= rng.choice([{}, {"mode": "merge", "key": ["a"], "add_columns": True}])
            words = ["append", "create", schema_to_text(pa.schema([]))]
            load = damaged_json(rng, load, words)
        body["cloudfetch"]["load"] = load
        outcomes.send(body)
        api.call("DELETE", f"/loads/{body['cloudfetch']['statement_id']}")
    outcomes.check(400, "SUCCEEDED", "FAILED")


def test_other_routes(api):
    outcomes = Outcomes(api)
    kept = outcomes.send(api.statement("FROM range(9)", keep=True))["statement_id"]
    numbers = ["0", "1", "-1", "9" * 19, "9" * 20, "9" * 5000, "%D9%A3", "%00", "1.5", "nan"]
    session = {"catalog": "memory", "schema": "main", "session_confs": {"timezone": "UTC"}}
    session["cloudfetch"] = {"request_id": "1" * 32, "lease_id": "2" * 32, "client": "a test"}
    for rng in rounds(150):
        id_, number = rng.choice([kept, kept, "3" * 32, "%00", "%ff", "x"]), rng.choice(numbers)
        query = f"{rng.choice(['row_offset', 'chunk_index', 'link_speed', 'wait'])}={number}"
        method, path, body = rng.choice(
            [
                ("GET", f"/statements/{id_}?{query}", {}),
                ("GET", f"/statements/{id_}/result/links?{query}", {}),
                ("GET", f"/statements/{id_}/result/chunks/{number}", {}),
                ("POST", f"/statements/{id_}/keep", {"wait": 1}),
                ("POST", f"/statements/{id_}/cancel", {"session_id": api.session_id}),
                ("POST", f"/loads/{'4' * 32}/chunks/{number}", {"byte_count": 5}),
                ("POST", "/sessions", session),
            ]
        )
        answer = outcomes.send(damaged_json(rng, body) if body else b"", path, method)
        if "session_id" in answer:
            api.call("DELETE", f"/sessions/{answer['session_id']}", {})
    outcomes.check(200, 400, 404)


def nested(levels):
    value = 1
    for _ in range(levels):
        value = [value]
    return value


@pytest.mark.parametrize("levels", [64, 100, 2000])
def test_a_value_that_is_nested_too_deeply_is_refused_with_the_limit(url, levels):
    with cf.connect(url, autocommit=True) as connection:
        cursor = connection.cursor()
        with pytest.raises(cf.DatabaseError, match="limit of 63 levels"):
            cursor.execute("SELECT len(?)", [nested(levels)])
        with pytest.raises(cf.DataError, match=r"'a' .* limit of 63 levels"):
            connection.load("deep", [{"a": nested(levels)}], "replace")
        with pytest.raises(cf.DataError, match=r"'a' .* limit of 63 levels"):
            connection.load("deep", pa.table({"a": [nested(min(levels, 100))]}), "replace")
        assert cursor.execute("SELECT len(?)", [nested(63)]).fetchall() == [(1,)]
        assert connection.load("deep", [{"a": nested(63)}], "replace") == 1


def test_the_endpoint_itself_refuses_a_load_that_is_nested_too_deeply(api):
    assert "limit of 63 levels" in api.error(
        api.load(pa.table({"a": [nested(100)]}).schema, b"x", 1, 1)
    )


def test_a_request_of_very_many_values_is_refused_and_one_with_many_commas_is_not(api):
    assert "limit of 2,000,000 JSON values" in api.error(b'{"a":[' + b"[]," * 1_100_000 + b"0]}")
    text = encode_parameters(['\\",' + "," * 2_100_000])
    reply = api.call("POST", "/statements", api.statement("SELECT len(?)", parameter_sets=[text]))
    assert reply.json()["status"]["state"] == "SUCCEEDED"


@pytest.mark.parametrize("scale", [-1, 2**31 - 1])
def test_a_decimal_that_sql_lacks_is_refused(api, scale):
    schema = pa.schema({"a": pa.list_(pa.decimal128(2, scale))})
    assert "SQL has no type decimal128" in api.error(api.load(schema, b"x", 1, 1))
