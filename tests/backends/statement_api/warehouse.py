"""A stand-in for a Databricks workspace and its store, which cannot run here."""

import base64
import json
import re
import time
from datetime import datetime, timezone

import pyarrow as pa

import cloudfetch_dbapi
from cloudfetch_dbapi.chunks import codec
from tests.support.databricks import HTTP_PATH
from tests.support.proxy import FaultProxy, Reply

TOKEN = "dapi-secret-77"

# The API reference, as databricks-sdk's `StatementExecutionAPI` gives it.
ROUTES = re.compile(
    r"POST /statements(/[\w-]+/cancel)?|GET /statements/[\w-]+(/result/chunks/\d+)?"
)
FIELDS = {
    **dict.fromkeys(["statement", "warehouse_id", "catalog", "schema"], r"(?s).+"),
    **dict.fromkeys(["row_limit", "byte_limit"], r"\d+"),
    **dict.fromkeys(["parameters", "query_tags"], r"\[.*\]"),
    "disposition": "INLINE|EXTERNAL_LINKS",
    "format": "JSON_ARRAY|ARROW_STREAM|CSV",
    "on_wait_timeout": "CONTINUE|CANCEL",
    "wait_timeout": r"(0|[5-9]|[1-4]\d|50)s",
}
PARAMETER_TYPES = re.compile(
    r"VOID|BOOLEAN|(TINY|SMALL|BIG)?INT|FLOAT|DOUBLE|DECIMAL\(\d+,\d+\)|STRING|DATE|TIMESTAMP(_NTZ)?"
)
# What the reference does not list, by the name that `Warehouse.allow` takes.
EXTRA_ROUTES = {
    "sessions": r"POST /sessions",
    "closing sessions": r"DELETE /sessions/[\w-]+\?warehouse_id=\w+",
    "release": r"DELETE /statements/[\w-]+",
}
EXTRA_FIELDS = {
    "session_id": {"session_id": "session-1"},
    "lz4": {"result_compression": "LZ4_FRAME"},
}
EVERYTHING = (*EXTRA_ROUTES, *EXTRA_FIELDS)


def json_reply(document, status=200, **headers):
    return Reply(status, json.dumps(document).encode(), headers)


def expiration(life=900):
    moment = datetime.fromtimestamp(time.time() + life, timezone.utc)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def succeeded(columns, rows, result, **manifest):
    """`columns` maps names to SQL types."""
    described = [
        {"name": name, "position": position, "type_text": text}
        for position, (name, text) in enumerate(columns.items())
    ]
    manifest = {"schema": {"columns": described}, "total_row_count": rows} | manifest
    return {
        "statement_id": "s1",
        "status": {"state": "SUCCEEDED"},
        "manifest": manifest,
        "result": result,
    }


def as_json(columns, rows):
    return succeeded(columns, len(rows), {"data_array": rows}, format="JSON_ARRAY")


def as_attachment(columns, batch):
    data = base64.b64encode(codec.encode(batch.schema, [batch]).data).decode()
    return succeeded(columns, len(batch), {"row_count": len(batch), "attachment": data})


def in_state(state, **status):
    return {"statement_id": "s1", "status": {"state": state, **status}}


def is_parameter(item):
    return (
        {"name"} <= item.keys() <= {"name", "type", "value"}
        and all(isinstance(value, str) for value in item.values())
        and PARAMETER_TYPES.fullmatch(item.get("type", "STRING"))
    )


class Warehouse(FaultProxy):
    """It answers a statement with `states` in turn, and then with the last for ever.

    It refuses every route, field and value that the API reference does not list, until `allow`
    turns one on. `ran` has the statements that it took.

    `fault(request)` may return a reply in place of the usual one.
    """

    def __init__(self):
        super().__init__()
        self.states = [as_json({"a": "INT"}, [["1"]])]
        self.allowed = set()
        self.has_links = True
        self.refusal_status = None  # by default 404 for a route, and 400 for a field
        self.refusal_states = []  # for a bad field in place of a status, ending in FAILED
        self._refused = []
        self.ran = []
        self.chunk_reply = None
        self.files = {}
        self.tokens = {TOKEN}
        self.fault = lambda request: None
        self.rule = lambda request: self.fault(request) or self.answer(request)

    def connect(self, **options):
        url = f"cloudfetch_spark://127.0.0.1:{self.server_port}"
        return cloudfetch_dbapi.connect(url, **{"token": TOKEN, "http_path": HTTP_PATH} | options)

    def allow(self, *features):
        assert set(features) <= set(EVERYTHING)
        self.allowed |= set(features)

    def seen(self, method, pattern):
        return [r for r in self.requests if r.method == method and re.search(pattern, r.url)]

    @property
    def submitted(self):
        return [json.loads(request.body) for request in self.seen("POST", "/statements$")]

    def fail_first(self, pattern, *replies):
        left = list(replies)
        self.fault = lambda r: left.pop(0) if left and re.search(pattern, r.url) else None

    def serve_links(self, chunks, rows=10, *, links_a_reply=1, listed=True, life=900):
        """Make the result the numbers from 0, in chunks that need a header to download."""
        places = [
            {"chunk_index": index, "row_offset": index * rows, "row_count": rows, "byte_count": 999}
            for index in range(chunks)
        ]
        for index in range(chunks):
            batch = pa.record_batch({"i": range(index * rows, (index + 1) * rows)})
            self.files[f"/store/{index}"] = codec.encode(batch.schema, [batch]).data.to_pybytes()

        def link(place):
            index = place["chunk_index"]
            following = {"next_chunk_index": index + 1} if index + 1 < chunks else {}
            address = {"external_link": f"{self.url}/store/{index}?sig=secret"}
            terms = {"expiration": expiration(life), "http_headers": {"x-key": f"key-{index}"}}
            return place | following | address | terms

        self.chunk_reply = lambda index: {
            "external_links": list(map(link, places[index : index + links_a_reply]))
        }
        manifest = {"chunks": places, "total_chunk_count": chunks} if listed else {}
        self.states = [succeeded({"i": "BIGINT"}, chunks * rows, self.chunk_reply(0), **manifest)]
        return [(i,) for i in range(chunks * rows)]

    def answer(self, request):
        path = request.url.partition("?")[0]
        if path in self.files:
            key = f"key-{path.rpartition('/')[2]}" if "sig=" in request.url else None
            is_right = (
                request.headers.get("x-key") == key and "Authorization" not in request.headers
            )
            return Reply(200, self.files[path]) if is_right else Reply(400)
        if request.headers.get("Authorization", "").removeprefix("Bearer ") not in self.tokens:
            return json_reply({"error_code": 403, "message": "Invalid access token."}, 403)
        if refusal := self.refuse(request):
            return refusal
        if request.sql is not None:
            self.ran.append(json.loads(request.body))
        if request.method == "DELETE" or path.endswith("/cancel"):
            return json_reply({})
        if path.endswith("/sessions"):
            return json_reply({"session_id": "session-1"})
        if "/result/chunks/" in path:
            return json_reply(self.chunk_reply(int(path.rpartition("/")[2])))
        return json_reply(self.states.pop(0) if len(self.states) > 1 else self.states[0])

    def refuse(self, request):
        route = f"{request.method} {request.url.removeprefix('/api/2.0/sql')}"
        routes = [ROUTES, *(EXTRA_ROUTES[name] for name in self.allowed & EXTRA_ROUTES.keys())]
        if not any(re.fullmatch(pattern, route) for pattern in routes):
            return self.error(404, "ENDPOINT_NOT_FOUND", f"No API found for '{route}'")
        if request.sql is not None and (field := self.bad_field(json.loads(request.body))):
            error = {"error_code": "BAD_REQUEST", "message": f"{field} is not supported"}
            if not self.refusal_states:
                return self.error(400, "INVALID_PARAMETER_VALUE", error["message"])
            self._refused = [in_state(state, error=error) for state in self.refusal_states]
        if self._refused:
            return json_reply(self._refused.pop(0))
        named = re.match(r"GET /statements/([\w-]+)", route)
        if named and named[1] != self.states[0].get("statement_id"):
            return json_reply({"error_code": "NOT_FOUND", "message": "No such statement."}, 404)
        return None

    def error(self, status, code, message):
        return json_reply({"error_code": code, "message": message}, self.refusal_status or status)

    def bad_field(self, body):
        fields = dict(FIELDS)
        for name in self.allowed & EXTRA_FIELDS.keys():
            fields |= EXTRA_FIELDS[name]
        for name, value in ({"warehouse_id": ""} | body).items():
            if name not in fields or not re.fullmatch(fields[name], str(value)):
                return name
        if body.get("disposition", "INLINE") == "INLINE":
            if body.get("format", "JSON_ARRAY") != "JSON_ARRAY":
                return "format"
        elif not self.has_links:
            return "disposition"
        return None if all(map(is_parameter, body.get("parameters", []))) else "parameters"
