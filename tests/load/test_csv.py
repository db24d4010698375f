"""CSV files as people save them: the same table as from a clean one, or a message."""

import gzip
import warnings
from datetime import date, datetime, timezone
from decimal import Decimal
from random import Random

import pyarrow as pa
import pytest

from cloudfetch_dbapi import DataError, ProgrammingError

CLEAN = 'id,name,zip,day\n1,Zoë,01234,2024-01-02\n2,"a\nb, ""c""",99999,2024-03-25\n3,,00501,\n'
ROWS = [
    (1, "Zoë", "01234", date(2024, 1, 2)),
    (2, 'a\nb, "c"', "99999", date(2024, 3, 25)),
    (3, None, "00501", None),
]
TYPES = {"id": "BIGINT", "name": "VARCHAR", "zip": "VARCHAR", "day": "DATE"}
FAR = 30_000  # rows; DuckDB's own sample ends before this


def delimited(mark):
    return CLEAN.replace(",", mark).replace(f"b{mark}", "b,")


def ended(end):
    return CLEAN.replace("\n", end).replace(f"a{end}b", "a\nb")


@pytest.fixture
def load(connection, query, tmp_path):
    def run(content, mode="replace", file="data.csv", count=None, **options):
        (tmp_path / file).write_bytes(content.encode() if isinstance(content, str) else content)
        loaded = connection.load("t", tmp_path / file, mode, csv_options=options or None)
        rows = query("FROM t")
        assert loaded == (count or len(rows))
        return rows

    return run


SAME = {
    "clean": CLEAN,
    "semicolons": delimited(";"),
    "tabs": delimited("\t"),
    "BOM": "\ufeff" + CLEAN,
    "CRLF": ended("\r\n"),
    "all of Excel's": "\ufeff" + ended("\r\n").replace(",", ";").replace("b;", "b,") + ";;;\r\n",
    "no last line end": CLEAN[:-1],
    "empty rows": CLEAN.replace("\n2,", "\n\n,,,\n2,") + "\n\n",
    "a delimiter ends each line": ended(",\n"),
    "spaces around names": CLEAN.replace("id,name", " id , name"),
    "empty first lines": "\n\n" + CLEAN,
    "Excel's sep line": "sep=;\n" + delimited(";"),
    "a quoted sep line": '\ufeff"sep=|"\r\n' + delimited("|"),
    "Excel's Unicode Text": delimited("\t").encode("utf-16"),
    "big-endian UTF-16": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "CRLF after the header": CLEAN.replace("day\n", "day\r\n"),
    "CRLF after a row": CLEAN.replace("02\n", "02\r\n"),
    "CR": ended("\r"),
    "CRLF written as text on Windows": ended("\r\r\n"),
}


@pytest.mark.filterwarnings("ignore:skipped . row")
@pytest.mark.parametrize("form", SAME)
def test_the_same_table(load, types, form):
    assert load(SAME[form]) == ROWS
    assert types() == TYPES


REPORTED = {
    "title": ("Sales report\n\n" + CLEAN, "2 lines above the header .* 'Sales report'"),
    "title in a cell": ("Sales report,,,\n,,,\n" + CLEAN, "2 lines above the header"),
    "title with a comma": ("Sales, 2024\n\n" + delimited(";"), "2 lines above"),
    "title of several parts": ("Bank;Ulm\n\nAccount;7\n \n" + delimited(";"), "4 lines above"),
    "title with a quote": ('Disks of 5"\r\n\r\n' + CLEAN, "2 lines above"),
    "a line of spaces": (CLEAN.replace("\n2,", "\n \t\n2,") + "  ", "2 lines with no .* line 3"),
    "a row of empty fields": (CLEAN + ",,,\n", "1 row with no values.*keep_empty_rows=True"),
}


@pytest.mark.parametrize("form", REPORTED)
def test_skipped_lines_are_reported(load, types, form):
    content, report = REPORTED[form]
    with pytest.warns(UserWarning, match=f"skipped {report}"):
        assert load(content) == ROWS
    assert types() == TYPES


FOOTER = {"skip_footer": 1}
NEED_AN_OPTION = {
    "title": ("Sales report\n" + CLEAN, "line 1 .* one field", {"skip": 1}),
    "title with a comma": ("Sales, 2024\n" + delimited(";"), "header is on line 2", {"skip": 1}),
    "title in a cell": ("Sales report,,,\n" + CLEAN, "no name for column 4", {"skip": 1}),
    "title with a line break": ('"Sales\nreport"\nMay\n' + CLEAN, "on line 4", {"skip": 2}),
    "no header": (CLEAN.partition("\n")[2], "holds '1'", {"header": False, "names": [*TYPES]}),
    "Windows-1252": (CLEAN.encode("cp1252"), "line 2 .* not valid utf-8", {"encoding": "cp1252"}),
    "a short row": (CLEAN.replace("00501,", "00501"), "line 5", {"null_padding": True}),
    "sqlcmd's footer": (CLEAN + "\n(3 rows affected)\n", "'.3 rows affected.'.*footer", FOOTER),
    "psql's footer": (CLEAN + "(3 rows)\n\n", "'.3 rows.'.*footer", FOOTER),
    "a longer footer": (CLEAN + "\nSource: us\n\nThe end", "'Source: us'", {"skip_footer": 3}),
}


@pytest.mark.parametrize("form", NEED_AN_OPTION)
def test_the_message_names_the_option_that_gives_the_same_table(load, types, form):
    content, cause, options = NEED_AN_OPTION[form]
    name, value = next(iter(options.items()))
    with pytest.raises(DataError, match=f'{cause}.* {name}="?{value}'):
        load(content)
    assert load(content, **options) == ROWS
    assert types() == TYPES


@pytest.mark.parametrize(
    ("name", "saved_as", "text"),
    [
        ("cp1252", "cp1252", "5 € l’an"),
        ("latin-1", "cp1252", "Köln €"),
        ("utf-16", "utf-16-le", "Köln"),
        ("Shift_JIS", "shift_jis", "東京"),
        ("cp850", "cp850", "Köln"),
        ("cp1252", "utf-8-sig", "the mark wins €"),
    ],
)
def test_an_encoding_by_name(load, name, saved_as, text):
    assert load(f"a,b\n1,{text}\n".encode(saved_as), encoding=name) == [(1, text)]


def test_utf_16_with_no_byte_order_mark(load):
    with pytest.raises(DataError, match='NUL.*encoding="utf-16le"'):
        load("a,b\n1,x\n".encode("utf-16-le"))


def test_bad_bytes_far_down_in_a_column_of_text(load):
    with pytest.raises(DataError, match=f"line {FAR + 2} .*encoding=cp1252"):
        load(("a,b\n" + "1,x\n" * FAR + "2,€\n").encode("cp1252"))


@pytest.mark.slow
@pytest.mark.parametrize("start", ["row ", ""])
def test_irregular_lines_far_down_change_no_other_row(load, start):
    count = 200_000  # more than DuckDB parses before it gives the first batch
    content = "a,b\n" + "".join(f"{start}{n},x and y\n" for n in range(count))
    with pytest.warns(UserWarning, match=f"1 line with no values .* line {count + 5}"):
        rows = load(content + '5" disk,"1\r\n  \n2"\r\n  \nq,z\n')
    assert rows[:count] == [(f"{start}{n}", "x and y") for n in range(count)]
    assert rows[count:] == [('5" disk', "1\r\n  \n2"), ("q", "z")]


def test_a_line_break_in_a_name(load, types):
    assert load('\ufeff"net\nprice",b\r\n1,2\r\n') == [(1, 2)]
    assert list(types()) == ["net\nprice", "b"]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_any_mix_of_line_ends_and_quotes_gives_the_rows_that_were_written(load):
    random = Random(16)
    for _ in range(25):
        delimiter, ends = random.choice(",;\t"), random.choices(["\n", "\r\n"], k=2)
        rows = [
            (n, "x" + "".join(random.choices('ab,;\t" \n\r', k=random.randrange(5))))
            for n in range(random.randint(1, 4))
        ]
        lines = [*random.choice([[], ["Title", ""], [""]]), f"n{delimiter}text"]
        for n, text in rows:
            quoted = text.replace('"', '""')
            lines += [f'{n}{delimiter}"{quoted}"', *random.choice([[], [], [""], [" "]])]
        content = "".join(line + random.choice(ends) for line in lines)
        assert load(content) == rows, content


def test_a_title_that_fills_every_column(load):
    with pytest.warns(UserWarning, match="2 lines above"):
        assert load("Sales, 2024\n\nid,name\n1,x\n") == [(1, "x")]
    with pytest.warns(UserWarning, match="next line looks like one.*skip=1"):
        load("Sales,by,region,and day\n" + CLEAN)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("content", "rows"),
    [
        ("id,amt\n1,NA\n2,3.5\n3,4\n", [(1, "NA"), (2, "3.5"), (3, "4")]),
        ("who,amt\n\nJo,n/a\nLi,3\n", [("Jo", "n/a"), ("Li", "3")]),
        ("note\na;b\nc\nd|e, f\n", [("a;b",), ("c",), ("d|e, f",)]),
        ("a,b\n1,2\n\n3,4\n", [(1, 2), (3, 4)]),
        ("a,code\n1,20-11-67\n2,40-47-84\n", [(1, "20-11-67"), (2, "40-47-84")]),
        ("a, b\n1, true\n", [(1, True)]),
    ],
)
def test_ordinary_files_need_no_option_and_give_no_warning(load, content, rows):
    assert load(content) == rows


@pytest.mark.filterwarnings("ignore:.*next line looks like one")
@pytest.mark.parametrize(
    ("content", "options", "rows"),
    [
        (",a\n\nk,x\nl,y\n", {}, [("k", "x"), ("l", "y")]),
        ("who,n\r\r\nJo,absent\r\r\nLi,3\r\r\n", {}, [("Jo", "absent"), ("Li", "3")]),
        ("who,n\n\nJo,absent\nLi,3\n", {"header": True}, [("Jo", "absent"), ("Li", "3")]),
        ("a,\n\nk,x\nl,y\n", {"header": True}, [("k", "x"), ("l", "y")]),
        (",\nk,x\nl,y\n", {"header": True}, [("k", "x"), ("l", "y")]),
    ],
)
def test_a_row_below_a_blank_line_is_not_taken_for_the_header(load, content, options, rows):
    assert load(content, **options) == rows


@pytest.mark.parametrize("options", [{"ignore_errors": True}, {"rejects_table": "r"}])
def test_rejected_lines_do_not_make_a_title_of_the_good_ones(load, options):
    with pytest.warns(UserWarning, match="rejected 2 lines"):
        assert load("a,b\nx,y\n\nk,l,m\nn,o,p\n", **options) == [("x", "y")]


@pytest.mark.parametrize("options", [{"names": ["a"]}, {"columns": {"a": "TEXT", "b": "TEXT"}}])
def test_a_first_line_that_the_given_names_replace_is_reported(load, options):
    with pytest.warns(UserWarning, match="line 1 .* other names.*header=False"):
        assert load("k,x\nl,y\n", **options) == [("l", "y")]


def test_another_quote_leaves_double_quotes_alone(load):
    assert load("a,b\n1,'5\" disk, it''s'\n", quote="'") == [(1, "5\" disk, it's")]


def test_a_comment_after_the_header(load, types):
    assert load("a,b # so, two\n1,x\n", comment="#") == [(1, "x")]
    assert list(types()) == ["a", "b"]


def test_one_column_that_a_semicolon_would_split_evenly(load):
    with pytest.warns(UserWarning, match="each line is read as one value.*skip=1"):
        assert load("note\na;b\nc;d\n") == [("a;b",), ("c;d",)]
    with warnings.catch_warnings():
        warnings.simplefilter("error")  # the table settles it
        assert load("note\ne;1\nf;2\n", "append", count=2)[2:] == [("e;1",), ("f;2",)]


def test_a_line_of_spaces_in_one_column(load):
    with pytest.warns(UserWarning, match="skipped 1 row with no values"):
        assert load("n\n1\n  \n2\n") == [(1,), (2,)]
    assert load("note\nx\n  \n") == [("x",), ("  ",)]


def test_a_report_with_a_title_and_no_rows(load, types):
    with pytest.warns(UserWarning, match="2 lines above"):
        assert load("Report\n\na,b\n") == []
    assert list(types()) == ["a", "b"]


def test_a_footer_below_one_column(load):
    with pytest.raises(DataError, match="2 rows affected.*skip_footer=1"):
        load("n\n1\n2\n\n(2 rows affected)\n")
    with pytest.raises(DataError, match="2 rows affected.*skip_footer=3"):
        load("n\n1\n2\n\n(2 rows affected)\n\nCompletion time: 10:00\n")
    assert load("n\n1\n2\n(2 rows)\n", skip_footer=1) == [(1,), (2,)]


def test_rejected_lines_are_reported(load, query):
    query("CREATE TABLE t (a INT, b TEXT)")
    content = b"Title\na,b\n1,x\noops,y\n3\n4,\xff\n5,z\r\n"
    with pytest.warns(UserWarning, match=r"rejected 3 lines of .*data.csv: 4, 5, 6 .*oops"):
        assert load(content, "append", skip=1, ignore_errors=True) == [(1, "x"), (5, "z")]


@pytest.mark.parametrize(
    ("text", "options", "value"),
    [
        ("01/02/2024", {"dateformat": "%m/%d/%Y"}, date(2024, 1, 2)),
        ("25.02.24", {"dateformat": "%d.%m.%y"}, date(2024, 2, 25)),
        ("1/2/24 9:30", {"timestampformat": "%d/%m/%y %H:%M"}, datetime(2024, 2, 1, 9, 30)),
        ("1,5", {"decimal_separator": ","}, 1.5),
        ("1.234,5", {"decimal_separator": ",", "thousands": "."}, 1234.5),
        ("1 234,5", {"decimal_separator": ",", "thousands": " "}, 1234.5),
        ("1,234.5", {"thousands": ","}, 1234.5),
        ("1234567890123456.78", {"types": {"v": "DECIMAL(18,2)"}}, Decimal("1234567890123456.78")),
    ],
)
def test_a_value_with_two_meanings_is_not_guessed(load, text, options, value):
    content = f"k;v\nx;{text}\n"
    with pytest.raises(DataError, match=f"'{text}' in column 'v'.*{'.*'.join(options)}"):
        load(content)
    assert load(content, **options) == [("x", value)]
    assert load(content, types={"v": "VARCHAR"}) == [("x", text)]


@pytest.mark.parametrize("text", ["F", "NO", "0x1F", "+4712", "9" * 45, "#1", "'a'", "=1+1", " a "])
def test_text_stays_as_it_is(load, text):
    assert load(f"v,k\n{text},1\n{text},2\n") == [(text, 1), (text, 2)]


def test_a_date_that_has_one_meaning(load):
    assert load("v\n01/02/2024\n25/12/2024\n") == [(date(2024, 2, 1),), (date(2024, 12, 25),)]


def test_types_follow_the_whole_file(load):
    assert load("a,b\n" + "1,1\n" * FAR + "007,1.5\n")[-2:] == [("1", 1.0), ("007", 1.5)]


@pytest.mark.parametrize("before", [1, FAR])
@pytest.mark.parametrize("rest", ["3,c,d\n4,e,f\n", "Total\n", '3,"open\n4,d\n'])
def test_a_row_that_does_not_fit_is_never_dropped(load, before, rest):
    with pytest.raises(DataError, match=f"line {before + 2} "):
        load("a,b\n" + "1,x\n" * before + rest)


def test_a_late_value_in_a_column_with_no_name(load):
    with pytest.raises(DataError, match="column with no name"):
        load("a,b,\n" + "1,x,\n" * FAR + "2,y,z\n")


def test_a_long_line(load):
    text = "x" * 3_000_000
    with pytest.raises(DataError, match="max_line_size"):
        load(f"a,b\n1,{text}\n")
    assert load(f"a,b\n1,{text}\n", max_line_size=4_000_000) == [(1, text)]


def test_a_wide_file_under_a_small_memory_limit(remote, tmp_path):
    header, row = ",".join(f"c{i}" for i in range(600)), ",".join("x" * 600)
    (tmp_path / "wide.csv").write_text(f"{header}\n{row}\n")
    assert remote(memory_limit="2MB").load("t", tmp_path / "wide.csv", "create") == 1


def test_one_column(load):
    assert load('name\n"Smith, Jo"\nLi\n') == [("Smith, Jo",), ("Li",)]


def test_the_index_that_pandas_writes(load):
    assert load(",a\n0,x\n") == [(0, "x")]


def test_numbers_as_names(load, query):
    with pytest.warns(UserWarning, match="holds '2023'.*header=False"):
        assert load("land,2023,2024-01\nx,1,2\n") == [("x", 1, 2)]
        assert load("land,2023\nx,NA\ny,3\n") == [("x", "NA"), ("y", "3")]
    with pytest.raises(DataError, match="holds '2023'.*header=True"):
        load("land,2023\nx,2024\n")
    assert load("land,2023\nx,2024\n", header=True) == [("x", 2024)]
    query("DELETE FROM t")
    assert load("LAND,2023\nx,2024\n", "append") == [("x", 2024)]


def test_nulls_and_empty_text(load):
    content = 'a,b\n,\n"",x\n'
    assert load(content, keep_empty_rows=True) == [(None, None), ("", "x")]
    assert load(content, keep_empty_rows=True, allow_quoted_nulls=True)[1] == (None, "x")


@pytest.mark.parametrize(
    "content",
    [
        '"a","b"\n"","1"\n"x","2"\n',
        '"a","b",\n"",1,\n"x",2,\n',
        'a,b\n"","1"\n"x","2"\n',
        'a,b\n"",1\nx,2\ny,""\n',
    ],
)
def test_a_file_that_writes_null_in_quotes(load, content):
    with pytest.warns(UserWarning, match="read as NULL.*allow_quoted_nulls=False"):
        assert load(content)[:2] == [(None, 1), ("x", 2)]


def test_a_null_in_quotes_far_down_is_reported_too(load):
    with pytest.warns(UserWarning, match="read as NULL"):
        assert load("a,b\n" + '"x",1\n' * 3000 + '"",2\n')[-1] == (None, 2)


def test_no_rows_and_no_bytes(load):
    assert load("a,b\n") == []
    with pytest.raises(DataError, match="data.csv is empty"):
        load("")


@pytest.mark.parametrize("file", ["data.CSV.gz", "it's [1]*.tsv", "day=1.csv", "export"])
def test_file_names(load, file):
    assert load(gzip.compress(CLEAN.encode()) if "gz" in file else CLEAN, file=file) == ROWS


def test_the_table_gives_the_types(load, query):
    query(
        """CREATE TABLE t (code TEXT, n INT, exact DECIMAL(30, 10), day DATE, ok BOOL, tags INT[],
        "at" TIMESTAMPTZ); SET TimeZone = 'Asia/Tokyo'"""
    )
    try:
        rows = load(
            "CODE;n;exact;day;ok;tags;at\n"
            "1.10;007;12345678901234567890.1;25/12/2024;t;[1, 2];2024-01-01 09:00:00\n",
            "append",
        )
    finally:
        query("RESET TimeZone")
    exact, at = Decimal("12345678901234567890.1"), datetime(2024, 1, 1, tzinfo=timezone.utc)
    assert rows == [("1.10", 7, exact, date(2024, 12, 25), True, [1, 2], at)]


def test_a_value_that_is_not_of_the_table_s_type(load, query):
    query("CREATE TABLE t (a INT, b DOUBLE)")
    with pytest.raises(DataError, match='Line: 3.*column "b".*"n/a".*nullstr'):
        load("a,b\n1,2\n3,n/a\n", "append")
    with pytest.raises(DataError, match="holds integers, but the data has 1.5"):
        load("a,b\n1.5,2\n", "append")
    assert load("a,b\n1,2\n3,n/a\n", "append", nullstr="n/a") == [(1, 2.0), (3, None)]


def test_many_files(connection, query, tmp_path):
    (tmp_path / "1.csv").write_text("a,b\n1,7\n")
    (tmp_path / "2.csv").write_text("b;a\n007;2.5\n")
    assert connection.load("t", tmp_path / "*.csv", "create") == 2
    assert query("FROM t") == [(1.0, "7"), (2.5, "007")]
    (tmp_path / "3.csv").write_text("a,b,c\n1,2,3\n")
    with pytest.raises(DataError, match="3.csv has the column 'c'"):
        connection.load("t", tmp_path / "*.csv")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"skp": 1}, 'Did you mean: "skip"'),
        ({"skip = 1) --": 1}, "no CSV option"),
        ({"encoding": "klingon"}, "unknown encoding"),
        ({"encoding": "zlib"}, "not a text encoding"),
        ({"types": {"idd": "INT"}}, "names 'idd'"),
    ],
)
def test_bad_options(load, options, message):
    with pytest.raises(ProgrammingError, match=message):
        load(CLEAN, **options)


def test_options_are_for_csv_only(connection):
    with pytest.raises(ProgrammingError, match="not a CSV file"):
        connection.load("t", pa.table({"a": [1]}), "create", csv_options={"skip": 1})
