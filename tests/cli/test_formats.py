"""Every type, in every format."""

import csv
import io
import json
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cloudfetch_dbapi
from cloudfetch_dbapi.export import formats
from tests.support.cli import fail, run, succeed
from tests.support.data import plain_duckdb

ID = "f47ac10b-58cc-4372-a567-0e02b2c3d479"
DIGITS = "12345678901234567890.123456789012345678"

# A type and a value's text, which is the same in SQL and in the file. JSON has these bare.
BARE = [
    ("BOOLEAN", "true"),
    ("TINYINT", "-128"),
    ("BIGINT", "1239162456494753670"),
    ("UBIGINT", str(2**64 - 1)),
    ("HUGEINT", "-" + "9" * 38),
    ("UHUGEINT", "9" * 38),
    ("BIGNUM", "-1" + "0" * 50),
    ("FLOAT", "0.1"),
    ("DOUBLE", "0.30000000000000004"),
    ("DOUBLE", "1.7976931348623157e+308"),
    ("DOUBLE", "5e-324"),
    ("DOUBLE", "-0.0"),
    ("DOUBLE", "42.0"),
    ("DECIMAL(18,6)", "-1.500000"),
    ("DECIMAL(38,18)", DIGITS),
    ("DECIMAL(38,10)", "0.0000000000"),
    ("DECIMAL(38,38)", "0." + "0" * 37 + "1"),
]
QUOTED = [
    ("DOUBLE", "nan"),
    ("FLOAT", "-inf"),
    ("VARCHAR", ""),
    ("VARCHAR", "NULL"),
    ("VARCHAR", ' 🦆, "a"\r\n\\ \t\x1b'),
    ("VARCHAR", "a\rb"),
    ("JSON", '{"a":\n1.10}'),
    ("BIT", "0010"),
    ("ENUM('a', 'b,c')", "b,c"),
    ("UUID", ID),
    ("BLOB", ""),
    ("BLOB", r"a,\x00\xFF\x5C\x22"),
    ("DATE", "0001-01-01"),
    ("DATE", "-0044-03-15"),
    ("DATE", "12345-01-01"),
    ("TIME", "23:59:59.999999"),
    ("TIME", "00:00:00"),
    ("TIME_NS", "01:02:03.000000004"),
    ("TIMETZ", "01:02:03.5+05:30"),
    ("TIMESTAMP", "9999-12-31 23:59:59.999999"),
    ("TIMESTAMP", "2020-01-02 00:00:00"),
    ("TIMESTAMP_S", "1969-12-31 23:59:59"),
    ("TIMESTAMP_MS", "1969-12-31 23:59:59.001"),
    ("TIMESTAMP_NS", "2020-01-02 00:00:00.000000001"),
    ("TIMESTAMPTZ", "1800-01-02 03:00:00.000001+00:00"),
    ("TIMESTAMPTZ_NS", "2020-01-02 03:00:00+00:00"),
    ("INTERVAL", "00:00:00"),
    ("INTERVAL", "-400 days"),
    ("INTERVAL", "14 months -2 days -100:00:10.00003"),
]
# An expression and its JSON.
NESTED = [
    ("[]::INT[]", "[]"),
    ("[[1, NULL], NULL, []]", "[[1,null],null,[]]"),
    ("[[1, 2], NULL]::INT[2][2]", "[[1,2],null]"),
    ("['NULL', NULL, '', 'a\"\n']", r'["NULL",null,"","a\"\n"]'),
    ("[{'d': DATE '2011-11-01', 'a\"': NULL}, NULL]", r'[{"d":"2011-11-01","a\"":null},null]'),
    ("MAP {2: 'nan'::DOUBLE, 1: NULL}", '{"2":"nan","1":null}'),
    ("MAP {[1, 2]: 1.50}", '{"[1,2]":1.50}'),
    ("(1, 'a')", '[1,"a"]'),
    ("[1::UNION(n INT, s VARCHAR), 'a', NULL]", '[1,"a",null]'),
    ("[INTERVAL 1 MONTH]", '["1 months"]'),
]


def literal(kind, text):
    return f"CAST('{text}' AS {kind})"


def select(expressions):
    """The values between two rows of NULLs, in a session whose zone is not UTC."""
    columns = ", ".join(f"CASE WHEN i = 1 THEN c{i} END c{i}" for i in range(len(expressions)))
    values = ", ".join(f"{sql} c{i}" for i, sql in enumerate(expressions))
    rows = f"SELECT {columns} FROM range(3) t(i), (SELECT {values}) ORDER BY i"
    return f"SET TimeZone = 'Asia/Kolkata'; {rows}"


EVERYTHING = select([literal(*case) for case in BARE + QUOTED] + [sql for sql, _ in NESTED])
TEXTS = [text for _, text in BARE + QUOTED + NESTED]
urls = pytest.mark.parametrize("url", ["cloudfetch://", "cloudfetch://?inline_threshold=0"])


def records(text):
    return list(csv.reader(io.StringIO(text, newline="")))


def written(write, table, **options):
    sink = io.BytesIO()
    write(sink, table.schema, table.to_batches(), **options)
    return sink.getvalue()


@urls
def test_csv_of_every_type(url):
    _, nulls, values, _ = records(succeed("query", EVERYTHING, "--url", url).out)
    assert values == TEXTS
    assert nulls == [""] * len(TEXTS)


def test_duckdb_reads_the_csv_back_to_the_same_values(tmp_path):
    cases, path = BARE + QUOTED, tmp_path / "all.csv"
    succeed("query", select([literal(*case) for case in cases]), "-o", path)
    tests = [f"CAST(c{i} AS {case[0]}) = {literal(*case)}" for i, case in enumerate(cases)]
    read = "read_csv(?, all_varchar = true, allow_quoted_nulls = false, new_line = '\\n')"
    rows = plain_duckdb().execute(f"SELECT {', '.join(tests)} FROM {read}", [str(path)]).fetchall()
    assert rows == [(None,) * len(cases), (True,) * len(cases), (None,) * len(cases)]


@urls
def test_json_lines_of_every_type(url):
    nulls, line, *_ = succeed("query", EVERYTHING, "--format=jsonl", "--url", url).out.split("\n")
    quoted = [(kind, json.dumps(text, ensure_ascii=False)) for kind, text in QUOTED]
    members = (f'"c{i}":{text}' for i, (_, text) in enumerate(BARE + quoted + NESTED))
    assert line == "{" + ",".join(members) + "}"
    assert len(json.loads(line, parse_constant=pytest.fail)) == len(TEXTS)
    assert list(json.loads(nulls).values()) == [None] * len(TEXTS)


def test_unions_variants_and_geometries():
    sql = """SELECT 'a,b'::UNION(n INT, s VARCHAR) u, {'a': 1.10}::VARIANT v, NULL n,
             'POINT(0 0)'::GEOMETRY g"""
    point = r"\x01\x01" + r"\x00" * 19
    assert records(succeed("query", sql).out)[1] == ["a,b", '{"a":1.10}', "", point]


def test_null_is_apart_from_the_empty_string_and_quotes_are_only_where_needed():
    sql = """FROM (VALUES (1, NULL), (2, ''), (3, 'a b'), (4, 'a"b')) t(n, "s,t")"""
    assert succeed("query", sql).out == 'n,"s,t"\n1,\n2,""\n3,a b\n4,"a""b"\n'


def test_parquet_keeps_every_value_and_has_text_for_the_types_that_it_lacks(tmp_path):
    succeed("query", EVERYTHING, "-o", tmp_path / "all.parquet")
    table = pq.read_table(tmp_path / "all.parquet")
    with cloudfetch_dbapi.connect() as connection:
        expected = connection.cursor().execute(EVERYTHING).fetchall_arrow()
    for found, wanted, text in zip(table.columns, expected.columns, TEXTS, strict=True):
        if "interval" in str(wanted.type) or "union" in str(wanted.type):
            assert found.to_pylist() == [None, text, None]
        elif "nan" in text:
            assert repr(found.to_pylist()) == repr(wanted.to_pylist())
        elif wanted.type == pa.timestamp("s"):  # Parquet's coarsest unit is the millisecond
            assert found.cast(wanted.type) == wanted
        else:
            assert found == wanted


def test_arrow_is_a_stream_in_a_pipe_and_a_file_in_a_file(tmp_path):
    sql = "SELECT i, i::VARCHAR::ENUM('0', '1') e, to_months(i::INT) m FROM range(2) t(i)"
    with cloudfetch_dbapi.connect() as connection:
        expected = connection.cursor().execute(sql).fetchall_arrow()
    assert pa.ipc.open_stream(succeed("query", sql, "--format=arrow").data).read_all() == expected
    for name, read in [("a.arrow", pa.ipc.open_file), ("a.arrows", pa.ipc.open_stream)]:
        succeed("query", sql, "-o", tmp_path / name)
        assert read(tmp_path / name).read_all().equals(expected, check_metadata=True)


def test_no_rows_still_give_the_columns():
    sql = "SELECT 1 a, 'x' b WHERE false"
    assert succeed("query", sql).out == "a,b\n"
    assert succeed("query", sql, "--format=jsonl").out == ""
    table = pq.read_table(pa.BufferReader(succeed("query", sql, "--format=parquet").data))
    assert (table.num_rows, table.schema.types) == (0, [pa.int32(), pa.string()])


def test_columns_of_one_name_are_all_kept():
    sql = "SELECT 1 a, 2 a"
    assert succeed("query", sql).out == "a,a\n1,2\n"
    assert succeed("query", sql, "--format=jsonl").out == '{"a":1,"a_1":2}\n'
    data = succeed("query", sql, "--format=parquet").data
    assert pq.read_table(pa.BufferReader(data)).to_pylist() == [{"a": 1, "a_1": 2}]


@pytest.mark.parametrize("format", ["csv", "jsonl", "parquet"])
def test_many_chunks_keep_every_row_in_order(format):
    sql = "SELECT i, repeat('x', i % 50) s, [i] l FROM range(50000) t(i)"
    data = succeed("query", sql, "--format", format, "--url=cloudfetch://?chunk_size=500kB").data
    if format == "parquet":
        rows = pq.read_table(pa.BufferReader(data)).to_pylist()
    elif format == "jsonl":
        rows = list(map(json.loads, data.splitlines()))
    else:
        rows = [{"i": int(i), "s": s, "l": json.loads(k)} for i, s, k in records(data.decode())[1:]]
    assert rows == [{"i": i, "s": "x" * (i % 50), "l": [i]} for i in range(50_000)]


@pytest.mark.parametrize(
    "value",
    [
        "'infinity'::DATE",
        "DATE '100000-01-01'",
        "[TIMESTAMP '100000-01-01']",
        "TIME '24:00:00'",
        f"{2**127 - 1}::HUGEINT",
    ],
)
def test_a_value_that_has_no_exact_text_is_an_error(value):
    error = fail("query", f"SELECT {value} AS odd")
    assert "'odd'" in error and "CAST" in error


def test_parquet_that_is_cut_short_by_an_error_does_not_look_whole():
    ran = run("query", "SELECT 'infinity'::DATE", "--format=parquet")
    assert (ran.code, ran.data) == (1, b"PAR1")


FORMULAS = ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", "\r=1", "\n=1", "  =1", "＝1"]


def test_spreadsheet_keeps_formulas_as_text_and_numbers_as_numbers():
    texts = ", ".join(f"('{text}')" for text in FORMULAS)
    sql = (
        f"""SELECT s AS "=name", -1.5 n, 'a;=1' t, '=1'::ENUM('=1') e FROM (VALUES {texts}) t(s)"""
    )
    header, *rows = records(out := succeed("query", sql, "--spreadsheet").out)
    assert header == ["'=name", "n", "t", "e"]
    assert rows == [["'" + text, "-1.5", "a;=1", "'=1"] for text in FORMULAS]
    assert ',-1.5,"a;=1",' in out
    assert [row[0] for row in records(succeed("query", sql).out)] == ["=name", *FORMULAS]


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    st.lists(st.tuples(st.text('a,"\r\n\\\x01é🦆 '), st.floats(allow_nan=False)), min_size=1),
    st.integers(0, 3),
)
def test_any_slice_of_text_and_floats_reads_back(rows, start):
    table = pa.table(list(zip(*rows, strict=True)), ["s", "x"]).slice(min(start, len(rows)))
    from_csv = records(written(formats.write_csv, table).decode())[1:]
    from_json = [
        json.loads(line).values() for line in written(formats.write_json_lines, table).splitlines()
    ]
    for found in (from_csv, from_json):
        assert repr([(s, float(x)) for s, x in found]) == repr(rows[start:])


@pytest.mark.parametrize(
    ("values", "kind", "text"),
    [
        ([-90_061_000_001], pa.duration("us"), "-25:01:01.000001"),
        ([86_400_000], pa.date64(), "1970-01-02"),
        ([61], pa.time32("s"), "00:01:01"),
        ([Decimal("1e50")], pa.decimal256(60, 0), "1" + "0" * 50),
        ([UUID(ID).bytes], pa.binary(16), r"\xF4z\xC1\x0BX\xCCCr\xA5g\x0E\x02\xB2\xC3\xD4y"),
        ([[b"a"]], pa.large_list(pa.large_binary()), '["a"]'),
        (["a"], pa.run_end_encoded(pa.int32(), pa.string()), "a"),
    ],
)
def test_types_that_only_other_servers_send(values, kind, text):
    table = pa.table({"x": pa.array(values, kind)})
    assert records(written(formats.write_csv, table).decode()) == [["x"], [text]]
