"""A Flight SQL server on DuckDB, for what Sail and ROAPI lack.

It gives many endpoints, on several hosts or at HTTP URLs, and has logins, expiry and faults.
"""

import base64
import itertools
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import duckdb
import pyarrow as pa
from google.protobuf import any_pb2
from pyarrow import flight

from cloudfetch_dbapi.backends.flight.messages import declare

from .data import plain_duckdb

PREFIX = "type.googleapis.com/arrow.flight.protocol.sql."
TEXT = {1: "string query", 2: "bytes transaction_id"}
HANDLE = {1: "bytes handle"}
MESSAGES = declare(
    {
        "CommandStatementQuery": TEXT,
        "CommandStatementUpdate": TEXT,
        "ActionCreatePreparedStatementRequest": TEXT,
        "ActionCreatePreparedStatementResult": {**HANDLE, 3: "bytes parameter_schema"},
        "ActionClosePreparedStatementRequest": HANDLE,
        "CommandPreparedStatementQuery": HANDLE,
        "CommandPreparedStatementUpdate": HANDLE,
        "DoPutUpdateResult": {1: "int64 record_count"},
        "ActionBeginTransactionResult": HANDLE,
        "ActionEndTransactionRequest": {**HANDLE, 2: "int32 action"},
        "CommandGetSqlInfo": {},
        "CommandGetDbSchemas": {1: "string catalog"},
        "CommandGetTables": {2: "string schema", 3: "string table", 5: "bool include_schema"},
        "Wrapper": {1: "bytes inner"},
    }
)


def unpack(data):
    packed = any_pb2.Any.FromString(data)
    name = packed.type_url.removeprefix(PREFIX)
    if name not in MESSAGES:
        raise NotImplementedError(name)
    return name, MESSAGES[name].FromString(packed.value)


def pack(name, **fields):
    value = MESSAGES[name](**fields).SerializeToString()
    return any_pb2.Any(type_url=PREFIX + name, value=value).SerializeToString()


@dataclass
class Slice:
    """What a ticket stands for. `index` is its place in a query's result."""

    table: pa.Table
    index: int | None
    expires_at: float | None = None
    reads: int = 0


@dataclass
class Prepared:
    sql: str
    transaction: bytes
    rows: list = field(default_factory=lambda: [()])


class Door(flight.ServerMiddlewareFactory):
    """Notes the login that each call shows, and checks it."""

    def __init__(self, token, password):
        self.token, self.password, self.seen = token, password, []

    def start_call(self, info, headers):
        shown = headers.get("authorization", [None])[0]
        self.seen.append(shown)
        if self.password and shown == f"Basic {base64.b64encode(self.password.encode()).decode()}":
            return Issuer(self.token)
        if self.token and shown != f"Bearer {self.token}":
            raise flight.FlightUnauthenticatedError(f"unknown login {shown}")
        return None


class Issuer(flight.ServerMiddleware):
    def __init__(self, token):
        self.token = token

    def sending_headers(self):
        return {"authorization": f"Bearer {self.token}"}


class AnyHandshake(flight.ServerAuthHandler):
    def authenticate(self, outgoing, incoming):
        pass

    def is_valid(self, token):
        return b""


class Node(flight.FlightServerBase):
    """A host that redeems the tickets of `main`. `password` is `user:password`."""

    def __init__(self, main, *, token=None, password=None, certificate=None, clients_ca=None):
        self.main, self.door, self.served = main, Door(token, password), []
        scheme = "grpc+tls" if certificate else "grpc"
        pair = certificate and (
            certificate.cert_chain_pems[0].bytes(),
            certificate.private_key_pem.bytes(),
        )
        super().__init__(
            f"{scheme}://127.0.0.1:0",
            auth_handler=AnyHandshake(),
            tls_certificates=[pair] if pair else None,
            verify_client=bool(clients_ca),
            root_certificates=clients_ca and clients_ca.cert_pem.bytes(),
            middleware={"door": self.door},
        )
        self.location = f"{scheme}://127.0.0.1:{self.port}"

    def do_get(self, context, ticket):
        piece = self.main.redeem(ticket.ticket)
        if piece.index is None:
            return flight.RecordBatchStream(piece.table)
        self.served.append(piece.index)
        batches = self.main.stream(piece, context)
        return flight.GeneratorStream(self.main.schema_of(piece), batches)


class FlightServer(Node):
    """Tests set its attributes, and replace `stream` or `schema_of`."""

    def __init__(self, *, endpoints=3, life=None, transactions=True, **login):
        self.database = plain_duckdb()
        self.endpoints, self.transactions = endpoints, transactions
        self.life = life  # of a ticket, in seconds; with None, each is good for one use
        self.locations = lambda index, ticket: []  # the index is None for a metadata call
        self.batch_rows, self.renews, self.miscount = 1000, True, 0
        self.parameter_schema = None
        self.actions, self.bound, self.cancelled = [], [], []
        self.tickets, self.prepared, self._sessions = {}, {}, {}
        self.running = threading.Event()
        self._numbers = itertools.count()
        super().__init__(self, **login)
        self.url = f"cloudfetch+flight://127.0.0.1:{self.port}"

    def stream(self, piece, context):
        yield from piece.table.to_batches(self.batch_rows)

    def schema_of(self, piece):
        return piece.table.schema

    def redeem(self, ticket):
        piece = self.tickets[ticket]
        if piece.expires_at is None and piece.reads:
            raise flight.FlightServerError("the ticket has been used")
        if piece.expires_at is not None and piece.expires_at < time.time():
            raise flight.FlightServerError("the ticket has expired")
        piece.reads += 1
        return piece

    def get_flight_info(self, context, descriptor):
        name, command = unpack(descriptor.command)
        if name.startswith("CommandGet"):
            table = getattr(self, "_" + name.removeprefix("CommandGet").lower())(command)
            pieces, total = [Slice(table, None)], len(table)
        else:
            statement = self._statement(command)
            with self._cursor(statement.transaction, context) as cursor:
                rows = cursor.sql(statement.sql, params=statement.rows[0] or None)
                table = pa.table({}) if rows is None else rows.to_arrow_table()
            size = -(-len(table) // max(1, self.endpoints))
            pieces = [Slice(table.slice(i * size, size), i) for i in range(self.endpoints)]
            total = -1 if self.miscount is None else len(table) + self.miscount
        endpoints = [self._issue(piece, piece.index is not None and self.life) for piece in pieces]
        return flight.FlightInfo(table.schema, descriptor, endpoints, total, -1)

    def do_put(self, context, descriptor, reader, writer):
        name, command = unpack(descriptor.command)
        statement = self._statement(command)
        if "Prepared" in name:
            self.bound.append(table := reader.read_all())
            statement.rows = list(zip(*(c.to_pylist() for c in table.columns), strict=True))
        if name.endswith("Update"):
            with self._cursor(statement.transaction, context) as cursor:
                counts = [cursor.execute(statement.sql, row).rowcount for row in statement.rows]
            reply = MESSAGES["DoPutUpdateResult"](record_count=-1 if -1 in counts else sum(counts))
            writer.write(pa.py_buffer(reply.SerializeToString()))

    def do_action(self, context, action):
        self.actions.append(action.type)
        if not (handler := getattr(self, "_" + action.type.lower(), None)):
            raise NotImplementedError(action.type)
        reply = handler(action.body.to_pybytes())
        return [] if reply is None else [reply]

    def _name(self):
        return b"%d" % next(self._numbers)

    def _issue(self, piece, life):
        self.tickets[ticket := self._name()] = piece
        expiry = {}
        if life:
            piece.expires_at = time.time() + life
            moment = pa.scalar(int(piece.expires_at * 1e9), pa.timestamp("ns", "UTC"))
            expiry = {"expiration_time": moment}
        return flight.FlightEndpoint(ticket, self.locations(piece.index, ticket.decode()), **expiry)

    def _statement(self, command):
        if hasattr(command, "handle"):
            return self.prepared[command.handle]
        return Prepared(command.query, command.transaction_id)

    @contextmanager
    def _cursor(self, transaction, context):
        cursor = self._sessions[transaction] if transaction else self.database.cursor()
        done = threading.Event()

        def watch():
            while not done.wait(0.02):
                self.running.set()
                if context.is_cancelled():
                    cursor.interrupt()

        (watcher := threading.Thread(target=watch)).start()
        try:
            yield cursor
        except duckdb.Error as error:
            raise pa.ArrowInvalid(str(error)) from None
        finally:
            done.set()
            watcher.join()
            self.running.clear()

    def _sqlinfo(self, command):
        members = {"string": pa.string(), "bool": pa.bool_(), "bigint": pa.int64()}
        children = [pa.array([], kind) for kind in members.values()]
        children.append(pa.array([int(self.transactions)], pa.int32()))
        codes, offsets = pa.array([3], pa.int8()), pa.array([0], pa.int32())
        value = pa.UnionArray.from_dense(codes, offsets, children, [*members, "bitmask"])
        return pa.table({"info_name": pa.array([8], pa.uint32()), "value": value})

    def _dbschemas(self, command):
        sql = """SELECT catalog_name, schema_name AS db_schema_name
                 FROM information_schema.schemata WHERE catalog_name = 'memory'"""
        return self.database.cursor().sql(sql).to_arrow_table()

    def _tables(self, command):
        cursor = self.database.cursor()
        sql = """SELECT table_catalog AS catalog_name, table_schema AS db_schema_name, table_name,
                        replace(table_type, 'BASE ', '') AS table_type
                 FROM information_schema.tables WHERE table_schema LIKE ? AND table_name LIKE ?"""
        table = cursor.sql(
            sql, params=[command.schema or "%", command.table or "%"]
        ).to_arrow_table()
        if not command.include_schema:
            return table
        schemas = []
        for row in table.to_pylist():
            words = [row[key].replace('"', '""') for key in ("db_schema_name", "table_name")]
            empty = cursor.sql('FROM "{}"."{}" LIMIT 0'.format(*words)).to_arrow_table()
            schemas.append(empty.schema.serialize().to_pybytes())
        return table.append_column("table_schema", pa.array(schemas, pa.binary()))

    def _createpreparedstatement(self, body):
        self.prepared[handle := self._name()] = self._statement(unpack(body)[1])
        schema = self.parameter_schema and self.parameter_schema.serialize().to_pybytes()
        return pack("ActionCreatePreparedStatementResult", handle=handle, parameter_schema=schema)

    def _closepreparedstatement(self, body):
        del self.prepared[unpack(body)[1].handle]

    def _begintransaction(self, body):
        self._sessions[handle := self._name()] = self.database.cursor().begin()
        return pack("ActionBeginTransactionResult", handle=handle)

    def _endtransaction(self, body):
        request = unpack(body)[1]
        with self._sessions.pop(request.handle) as session:
            session.execute("COMMIT" if request.action == 1 else "ROLLBACK")

    def _renewflightendpoint(self, body):
        if not self.renews:
            raise NotImplementedError("RenewFlightEndpoint")
        old = flight.FlightEndpoint.deserialize(MESSAGES["Wrapper"].FromString(body).inner)
        piece = self.tickets[old.ticket.ticket]
        return self._issue(Slice(piece.table, piece.index, reads=piece.reads), 600).serialize()

    def _cancelflightinfo(self, body):
        info = flight.FlightInfo.deserialize(MESSAGES["Wrapper"].FromString(body).inner)
        self.cancelled.append(info)
        return b"\x08\x01"  # the status CANCELLED


@contextmanager
def http_store(main):
    """Serve the tickets of `main` as Arrow streams. `headers` has those of every request."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            store.headers.append(self.headers)
            sink, status = pa.BufferOutputStream(), 403
            with suppress(flight.FlightError):
                table = main.redeem(self.path.partition("signature=")[2].encode()).table
                with pa.ipc.new_stream(sink, table.schema) as writer:
                    writer.write_table(table)
                status = 200
            self.send_response(status)
            self.send_header("Content-Length", sink.tell())
            self.end_headers()
            with suppress(OSError):
                self.wfile.write(sink.getvalue())

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as store:
        store.headers = []
        store.link = lambda ticket: f"http://127.0.0.1:{store.server_port}/c?signature={ticket}"
        threading.Thread(target=store.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield store
        finally:
            store.shutdown()
