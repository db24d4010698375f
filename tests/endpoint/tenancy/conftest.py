"""An endpoint in this process, and a client that sends only the requests that a test asks for."""

import base64
import http.client
import json
import uuid
from contextlib import ExitStack, closing

import pyarrow as pa
import pytest

from cloudfetch_dbapi.chunks import codec
from cloudfetch_dbapi.endpoint.engines.protocol import EngineConfig
from cloudfetch_dbapi.endpoint.engines.registry import open_engine
from cloudfetch_dbapi.endpoint.http.server import ListenAddress
from cloudfetch_dbapi.endpoint.service import EndpointService
from cloudfetch_dbapi.endpoint.settings import Limits, Settings
from cloudfetch_dbapi.endpoint.tenancy.tenant import TenantSpec
from tests.support import eventually
from tests.support.servers import TOKEN

SMALL_CHUNKS = {"inline_threshold": 10_000, "chunk_size": 80_000, "read_ahead": 160_000}


class Refused(Exception):
    def __init__(self, status, reply):
        super().__init__(f"{status} {reply.get('sql_state')} {reply.get('message')}")


class Endpoint:
    Refused = Refused

    def __init__(self, service, store):
        self.service, self.tenant, self.store = service, service.tenants[0], store
        self.url = f"cloudfetch://token:{TOKEN}@127.0.0.1:{service.port}"

    def call(self, method, path, body=None, token=TOKEN):
        headers = {"Authorization": f"Bearer {token}", "Cloudfetch-Extensions": "1"}
        with closing(http.client.HTTPConnection("127.0.0.1", self.service.port, timeout=60)) as to:
            to.request(method, f"/api/2.0/sql{path}", body and json.dumps(body), headers)
            response = to.getresponse()
            reply = json.loads(response.read())
        if response.status != 200:
            raise Refused(response.status, reply)
        return reply

    def open(self, **extension):
        return self.call("POST", "/sessions", {"cloudfetch": extension})["session_id"]

    def send(self, session_id, sql, **extension):
        body = {
            "statement": sql,
            "session_id": session_id,
            "format": "ARROW_STREAM",
            "disposition": "INLINE_OR_EXTERNAL_LINKS",
            "cloudfetch": {"statement_id": uuid.uuid4().hex, "wait": 0, **extension},
        }
        return self.call("POST", "/statements", body)

    def start(self, session_id, sql, activity=None, **extension):
        """Start a statement, and return its id once it is doing that."""
        statement_id = self.send(session_id, sql, **extension)["statement_id"]
        if activity:
            self.wait_until(statement_id, activity)
        return statement_id

    def run(self, session_id, sql, **extension):
        """Run a statement that must succeed, and return the values of its first column."""
        reply = self.send(session_id, sql, wait=30, **extension)
        assert reply["status"] == {"state": "SUCCEEDED"}
        if attachment := reply["result"].get("attachment"):
            batches = codec.decode(pa.py_buffer(base64.b64decode(attachment)))
            return pa.Table.from_batches(batches)[0].to_pylist()
        return None

    def outcome(self, statement_id):
        """Wait for a statement to end, and return its status."""

        def ended():
            status = self.call("GET", f"/statements/{statement_id}")["status"]
            return status["state"] not in ("PENDING", "RUNNING") and status

        return eventually(ended, 60)

    def cancel(self, statement_id):
        self.call("POST", f"/statements/{statement_id}/cancel")

    def sessions(self):
        return {each["session_id"]: each for each in self.call("GET", "/sessions")["sessions"]}

    def activity(self, statement_id):
        listed = [each for session in self.sessions().values() for each in session["statements"]]
        return next((e["state"] for e in listed if e["statement_id"] == statement_id), None)

    def wait_until(self, statement_id, activity):
        eventually(lambda: self.activity(statement_id) == activity)

    def pass_time(self, seconds):
        """Move on the clocks of leases and deadlines, with a check before and after."""
        with self.tenant._lock:
            self.tenant.check_deadlines()
            self.tenant._clock.now += seconds
            self.tenant._leases.clock.now += seconds
            self.tenant.check_deadlines()

    def files(self):
        return list(self.store.rglob("*.chunk"))


@pytest.fixture
def start(tmp_path):
    """Starts endpoints over one store. The options are limits and settings."""

    def start(engine=None, **options):
        limits = {key: options.pop(key) for key in list(options) if hasattr(Limits, key)}
        database = str(tmp_path / f"{uuid.uuid4().hex}.duckdb")
        engine = engine or open_engine("duckdb", EngineConfig(database))
        spec = TenantSpec("default", engine, TOKEN, Limits(**limits))
        settings, store = Settings(**SMALL_CHUNKS | options), tmp_path / "store"
        service = EndpointService([spec], settings, ListenAddress(), str(store))
        services.callback(service.close)
        return Endpoint(service, store)

    with ExitStack() as services:
        yield start
