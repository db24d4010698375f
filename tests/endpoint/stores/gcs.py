"""A stand-in for Google Cloud Storage's XML API, as no emulator takes obstore's calls.

It checks a signed link as Google's documentation of V4 signing describes.
"""

import hashlib
import json
import re
import threading
import time
import zlib
from contextlib import contextmanager, suppress
from datetime import datetime, timezone
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit
from xml.sax.saxutils import escape

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from tests.support.servers import Bucket


@contextmanager
def gcs(rule=lambda request: None):
    """`rule(request)` sees each request first, and may return a status to fail it with."""
    key = rsa.generate_private_key(65537, 2048)
    pem = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    account = {"private_key": pem.decode(), "private_key_id": "k", "client_email": "t@x.invalid"}
    with _Server(("127.0.0.1", 0), _Handler) as server:
        server.objects, server.key, server.rule = {}, key.public_key(), rule
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        options = {"base_url": url, "service_account_key": json.dumps(account)}
        try:
            yield Bucket(None, "gs://results/cloudfetch", options)
        finally:
            server.shutdown()


class _Server(ThreadingHTTPServer):
    request_queue_size = 256


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def do_GET(self):
        url = urlsplit(self.path)
        query, objects = dict(parse_qsl(url.query)), self.server.objects
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        name = unquote(url.path).removeprefix("/results").removeprefix("/")
        if status := self.server.rule(self):
            self._reply(status)
        elif "Authorization" not in self.headers and not self._is_signed(url.path, query):
            self._reply(403)
        elif self.command == "PUT":
            objects[name] = body
            self._reply(200)
        elif not name:
            self._reply(200, _listing(dict(objects), query.get("prefix", ""), "delimiter" in query))
        elif name not in objects:
            self._reply(404)
        elif self.command == "DELETE":
            self._reply(200, objects.pop(name)[:0])
        else:
            self._send_object(objects[name])

    do_PUT = do_DELETE = do_HEAD = do_GET

    def _send_object(self, data):
        headers = {"ETag": _e_tag(data)}
        if self.headers.get("If-Match", headers["ETag"]) != headers["ETag"]:
            self._reply(412)
        elif wanted := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
            first, last = int(wanted[1]), min(int(wanted[2]), len(data) - 1)
            headers["Content-Range"] = f"bytes {first}-{last}/{len(data)}"
            self._reply(206, data[first : last + 1], headers)
        else:
            self._reply(200, data, headers)

    def _is_signed(self, path, query):
        signature = bytes.fromhex(query.pop("X-Goog-Signature"))
        names, headers = "host", "host:storage.googleapis.com\n"  # whatever the base URL is
        canonical_query = urlencode(sorted(query.items()), quote_via=quote)
        request = "\n".join(
            [self.command, path, canonical_query, headers, names, "UNSIGNED-PAYLOAD"]
        )
        date, scope = query["X-Goog-Date"], query["X-Goog-Credential"].partition("/")[2]
        signed = (
            f"GOOG4-RSA-SHA256\n{date}\n{scope}\n{hashlib.sha256(request.encode()).hexdigest()}"
        )
        try:
            self.server.key.verify(signature, signed.encode(), padding.PKCS1v15(), hashes.SHA256())
        except InvalidSignature:
            return False
        start = datetime.strptime(date, "%Y%m%dT%H%M%SZ").replace(tzinfo=timezone.utc)
        return time.time() < start.timestamp() + int(query["X-Goog-Expires"])

    def _reply(self, status, body=b"", headers=None):
        with suppress(ConnectionError):  # a cancelled client has gone
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("Last-Modified", formatdate(usegmt=True))
            for name, value in (headers or {"ETag": _e_tag(body)}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else body)


def _e_tag(data):
    return f'"{zlib.crc32(data)}"'


def _listing(objects, prefix, is_shallow):
    now = datetime.now(timezone.utc).isoformat()
    items = (
        f"<Contents><Key>{escape(name)}</Key><Size>{len(data)}</Size>"
        f"<ETag>{_e_tag(data)}</ETag><LastModified>{now}</LastModified></Contents>"
        for name, data in objects.items()
        if name.startswith(prefix) and not (is_shallow and "/" in name.removeprefix(prefix))
    )
    return f"<ListBucketResult>{''.join(items)}</ListBucketResult>".encode()
