"""Our endpoint against the API's reference, with plain HTTP."""

import csv
import io
import json
from urllib.parse import urlsplit

import pyarrow as pa
import pytest

from tests.support import eventually
from tests.support.proxy import Request
from tests.support.servers import TOKEN

PREFIX = "/api/2.0/sql/statements"
BIG = "SELECT i, 'id-' || i AS s FROM range(30000) t(i) ORDER BY i"
BIG_AS_TEXT = [[str(i), f"id-{i}"] for i in range(30_000)]
ENDLESS = "SELECT sum(hash(i)) FROM range(1e12::BIGINT) t(i)"
LINKS = {"disposition": "EXTERNAL_LINKS"}


class Api:
    def __init__(self, port):
        self._address = f"http://127.0.0.1:{port}"

    def call(self, method, path, body=None, status=200):
        data = json.dumps(body).encode() if body else b""
        headers = {"Authorization": f"Bearer {TOKEN}"}
        reply = Request(method, self._address + path, headers, data).forward()
        assert reply.status == status, reply.body
        return json.loads(reply.body)

    def submit(self, sql, status=200, **fields):
        body = {"statement": sql, "warehouse_id": "w1", "wait_timeout": "50s"} | fields
        return self.call("POST", PREFIX, body, status)

    def state(self, statement_id):
        return self.call("GET", f"{PREFIX}/{statement_id}")["status"]["state"]

    def download(self, reply):
        """Follow the chain of links, as a sequential client does."""
        link = reply["result"]["external_links"][0]
        while link:
            assert urlsplit(link["external_link"]).hostname == "127.0.0.1"
            yield Request("GET", link["external_link"], {}, b"").forward().body
            following = link.get("next_chunk_internal_link")
            link = following and self.call("GET", following)["external_links"][0]


@pytest.fixture
def api(served):
    return Api(served.port)


def test_the_default_is_inline_json(api):
    parameters = [{"name": "d", "value": "2020-01-02", "type": "DATE"}, {"name": "n"}]
    sql = "SELECT 1::BIGINT i, 1.50 x, 2::DOUBLE y, :d d, :n::VARCHAR n, [true] l, now() t"
    reply = api.submit(sql, parameters=parameters)
    manifest, (row,) = reply["manifest"], reply["result"]["data_array"]
    assert row[:6] == ["1", "1.50", "2.0", "2020-01-02", None, '["true"]']
    assert row[6][10] + row[6][-1] == "TZ"
    columns = manifest["schema"]["columns"]
    names = ["LONG", "DECIMAL", "DOUBLE", "DATE", "STRING", "ARRAY", "TIMESTAMP"]
    assert [column["type_name"] for column in columns] == names
    assert columns[1].items() >= {
        ("type_text", "DECIMAL(3,2)"),
        ("type_precision", 3),
        ("type_scale", 2),
    }
    assert (manifest["format"], manifest["truncated"]) == ("JSON_ARRAY", False)
    assert (manifest["total_row_count"], manifest["total_chunk_count"]) == (1, 1)
    assert "total_byte_count" not in manifest


def test_a_larger_inline_result_is_one_chunk_that_can_be_read_again(api):
    reply = api.submit(BIG)
    assert reply["result"]["data_array"] == BIG_AS_TEXT
    chunks = f"{PREFIX}/{reply['statement_id']}/result/chunks"
    assert api.call("GET", f"{chunks}/0") == reply["result"]
    assert api.call("GET", f"{chunks}/1", status=404)["error_code"] == "NOT_FOUND"
    api.call("POST", f"{PREFIX}/{reply['statement_id']}/keep", status=400)


def test_an_inline_result_over_25_mib_fails(api):
    status = api.submit("SELECT repeat('x', 1000000) FROM range(27)")["status"]
    assert status["state"] == "FAILED"
    assert "EXTERNAL_LINKS" in status["error"]["message"]


def test_links_to_json(api):
    reply = api.submit(BIG, **LINKS)
    files = list(api.download(reply))
    assert len(files) == reply["manifest"]["total_chunk_count"] > 1
    assert files[0].startswith(b'[["0","id-0"],[')
    assert [row for file in files for row in json.loads(file)] == BIG_AS_TEXT


def test_links_to_arrow(api):
    reply = api.submit(BIG, format="ARROW_STREAM", **LINKS)
    tables = [pa.ipc.open_stream(file).read_all() for file in api.download(reply)]
    assert list(map(len, tables)) == [chunk["row_count"] for chunk in reply["manifest"]["chunks"]]
    assert pa.concat_tables(tables)["i"].to_pylist() == list(range(30_000))


def test_links_to_csv_have_one_header(api):
    files = list(api.download(api.submit(BIG, format="CSV", **LINKS)))
    assert len(files) > 1
    assert list(csv.reader(io.StringIO(b"".join(files).decode()))) == [["i", "s"], *BIG_AS_TEXT]


def test_csv_quotes_what_it_must(api):
    sql = """SELECT NULL "a,b", 'null' c, '' d, 'say "é"' e, e'x\\ny' f, [1, 2] g"""
    (file,) = api.download(api.submit(sql, format="CSV", **LINKS))
    row = 'null,"null","","say ""é""","x\ny","[""1"",""2""]"'
    assert file.decode() == f'"a,b",c,d,e,f,g\r\n{row}\r\n'


@pytest.mark.parametrize(
    "form", [{}, {"format": "CSV", **LINKS}, {"format": "ARROW_STREAM", **LINKS}]
)
def test_an_empty_result_has_columns_and_no_chunk(api, form):
    reply = api.submit("SELECT 1 a WHERE false", **form)
    assert (reply["manifest"]["total_chunk_count"], reply["result"]) == (0, {})
    assert reply["manifest"]["schema"]["column_count"] == 1


def test_a_write_reports_its_rows(api):
    assert api.submit("CREATE SCHEMA api")["manifest"]["schema"]["column_count"] == 0
    api.submit("CREATE TABLE t (a INT)", schema="api")
    assert api.submit("INSERT INTO api.t VALUES (1), (2)")["result"]["data_array"] == [["2", "2"]]
    reply = api.submit("DELETE FROM api.t WHERE a = 1")
    assert reply["manifest"]["schema"]["columns"][0]["name"] == "num_affected_rows"
    assert reply["result"]["data_array"] == [["1"]]


@pytest.mark.parametrize("limit", [0, 1, 2048, 29_999, 30_000, "30001"])
def test_row_limit(api, limit):
    reply = api.submit(BIG, row_limit=limit)
    assert reply["result"].get("data_array", []) == BIG_AS_TEXT[: int(limit)]
    assert reply["manifest"]["truncated"] is (int(limit) < 30_000)


@pytest.mark.parametrize(("limit", "rows"), [(7, 0), (80_004, 10_000), (240_000, 30_000)])
def test_byte_limit(api, limit, rows):
    sql = "FROM range(30000)"
    manifest = api.submit(sql, byte_limit=limit, format="ARROW_STREAM", **LINKS)["manifest"]
    assert rows * 0.98 <= manifest["total_row_count"] <= rows
    assert manifest["truncated"] is (manifest["total_row_count"] < 30_000)


def test_a_limit_ends_the_query(api):
    assert api.submit("FROM range(1e12::BIGINT)", row_limit=2)["manifest"]["total_row_count"] == 2


def test_no_wait_then_polling(api):
    reply = api.submit("SELECT 1", wait_timeout="0s", on_wait_timeout="CANCEL")
    assert reply["status"] == {"state": "PENDING"}
    eventually(lambda: api.state(reply["statement_id"]) == "SUCCEEDED")
    assert api.call("GET", f"{PREFIX}/{reply['statement_id']}")["result"]["data_array"] == [["1"]]


def test_cancel(api):
    statement_id = api.submit(ENDLESS, wait_timeout="0s")["statement_id"]
    api.call("GET", f"{PREFIX}/{statement_id}/result/chunks/0", status=400)
    assert api.call("POST", f"{PREFIX}/{statement_id}/cancel") == {}
    eventually(lambda: api.state(statement_id) == "CANCELED")


def test_a_failed_query_is_http_200(api):
    status = api.submit("SELEC 1")["status"]
    assert (status["state"], status["sql_state"]) == ("FAILED", "42601")
    assert status["error"]["error_code"] == "BAD_REQUEST"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("format", "ARROW_STREAM"),
        ("format", "CSV"),
        ("format", "XML"),
        ("disposition", "LINKS"),
        *[("wait_timeout", wait) for wait in ["1s", "51s", "10", 10]],
        *[("row_limit", limit) for limit in [-1, 1.5, True]],
        ("byte_limit", "many"),
    ],
)
def test_a_bad_request_names_its_field(api, name, value):
    refusal = api.submit("SELECT 1", 400, **{name: value})
    assert refusal["error_code"] == "BAD_REQUEST"
    assert name in refusal["message"]


def test_text_is_the_same_however_the_batches_are_cut(api):
    nested = (
        "CASE WHEN i % 5 > 0 THEN {'l': range(i % 3), 'm': MAP {i: [i, NULL]::INT[2]}} END, "
        "if(i % 2 = 0, i::UNION(n BIGINT, s TEXT), 'odd'::UNION(n BIGINT, s TEXT))"
    )
    sql = f"SELECT {nested}, repeat('x', 300) FROM range(2000) t(i)"
    files = list(api.download(api.submit(sql, **LINKS)))
    assert len(files) > 2
    for i, (struct, union, _) in enumerate(row for file in files for row in json.loads(file)):
        value = {"l": ["0", "1"][: i % 3], "m": {str(i): [str(i), None]}}
        assert (struct and json.loads(struct)) == (value if i % 5 else None)
        assert union == ("odd" if i % 2 else str(i))
    assert i == 1999
