"""A client of the endpoint's API that sends whatever it is given."""

import json
import uuid
from urllib.parse import urlsplit

import requests

from cloudfetch_dbapi.chunks import codec
from cloudfetch_dbapi.chunks.manifest import schema_to_text

from .servers import TOKEN

ARROW = {"format": "ARROW_STREAM", "disposition": "INLINE_OR_EXTERNAL_LINKS"}


class RawApi:
    def __init__(self, url):
        self._base = f"http://127.0.0.1:{urlsplit(url).port}/api/2.0/sql"
        self.http = requests.Session()
        self.http.trust_env = False
        self.session_id = self.call("POST", "/sessions", {}).json()["session_id"]

    def call(self, method, path, body=None):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        headers = {"Authorization": f"Bearer {TOKEN}", "Cloudfetch-Extensions": "1"}
        return self.http.request(method, self._base + path, data=data, headers=headers, timeout=60)

    def statement(self, sql, **extension):
        """Return the body of a request to run a statement."""
        extension = {"statement_id": uuid.uuid4().hex, "wait": 50} | extension
        return ARROW | {"statement": sql, "session_id": self.session_id, "cloudfetch": extension}

    def upload_link(self, load_id, size, index=0):
        reply = self.call("POST", f"/loads/{load_id}/chunks/{index}", {"byte_count": size})
        return reply.json()["external_link"]

    def load(self, schema, data, rows, decoded_size, announced=None):
        """Upload one chunk, and return the body of the request that loads it into the table t."""
        load_id, size = uuid.uuid4().hex, announced or len(data)
        assert self.http.put(self.upload_link(load_id, size), data).status_code == 200
        chunk = {"row_count": rows, "stored_size": size, "decoded_size": decoded_size}
        load = {"table": ["t"], "mode": "replace", "arrow_schema": schema_to_text(schema)}
        load["chunks"] = [chunk | {"checksum": codec.checksum(data)}]
        return self.statement("LOAD", statement_id=load_id, load=load)

    def error(self, body):
        """Run a statement, and return the message with which it is refused or fails."""
        reply = self.call("POST", "/statements", body).json()
        return reply.get("message") or reply["status"]["error"]["message"]

    def close(self):
        self.http.close()
