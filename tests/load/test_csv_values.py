"""No guess changes a value of a CSV file, and the options that a message names work as printed."""

import ast
import re
import shlex
from datetime import date, datetime
from decimal import Decimal

import pytest

from cloudfetch_dbapi import DataError, ProgrammingError
from tests.support.cli import fail, succeed

URL = "--url=cloudfetch:///:memory:load"
LATE = 25_000  # rows; past both our look at the top and DuckDB's own sample
GERMAN = {"decimal_separator": ",", "thousands": "."}


@pytest.fixture
def load(connection, query, tmp_path):
    """Load values as the column `v` of a file with semicolons, into a column of the type `into`."""

    def run(*values, into=None, **options):
        (path := tmp_path / "a.csv").write_text("k;v\n" + "".join(f"x;{v}\n" for v in values))
        if into:
            query(f"CREATE OR REPLACE TABLE t (k TEXT, v {into})")
        connection.load("t", path, "append" if into else "replace", csv_options=options)
        return [value for (value,) in query("SELECT v FROM t")]

    return run


def first_advice(message):
    """Return the first options that a message tells the user to set, as they are printed."""
    option = r"""\w+=(?:"[^"]*"|'[^']*'|True|False|\d+)"""
    advice = re.search(rf"(?:set|needs) (?:the CSV option )?({option}(?: and {option})*)", message)
    return advice[1].split(" and ")


@pytest.mark.parametrize(
    ("content", "options", "last"),
    [
        ("Ort;Einwohner\nUlm;12.000\n", [], ("Ulm", 12000)),
        ("k\tv\nx\t950\nx\t-1.234\n", [], ("x", -1234)),
        ("k|v\nx|1.234\nx|1.234.567\n", [], ("x", 1234567)),
        ('k,v\nx,"1,234"\n', [], ("x", 1234)),
        ("k;v\nx;1.234,5\n", [], ("x", 1234.5)),
        ("k;v\nx;1 234,5\n", [], ("x", 1234.5)),
        ("k;v\nx;12,34,567\n", [], ("x", 1234567)),
        ("k;v\nx;12E3\n", [], ("x", 12000.0)),
        ("k;v\nx;0.5\nx;9007199254740993\n", [], ("x", Decimal(9007199254740993))),
        ("k;v\nx;99999999999999.99\n", [], ("x", Decimal("99999999999999.99"))),
        ("k;v\nx;1 2 2024\n", [], ("x", date(2024, 2, 1))),
        ("k;v\nx;25.12.24\n", [], ("x", date(2024, 12, 25))),
        ("k;v\nx;1/2/2024 9:30:05 PM\n", [], ("x", datetime(2024, 2, 1, 21, 30, 5))),
        ("Artikel;Preis, netto\nA;2,50\n", ["decimal_separator=,"], ("A", 2.5)),
        ("Name, Vorname\tOrt\nLi, Jo\tUlm\n", [], ("Li, Jo", "Ulm")),
        ("k,v\nx,1\n", ["delim=;"], ("x", 1)),
        ("k\tv\nx\t1\n", ["delim=,"], ("x", 1)),
        ("k;v\nx;2,50\n", ["decimal_separator=."], ("x", 2.5)),
        ("k;v\nx;2.50\n", ["decimal_separator=,"], ("x", 2.5)),
        ("k;v\nx;12.000\n", ["decimal_separator=,"], ("x", 12000)),
        ("k;v\nx;n/a\nx;2,5\n", ["decimal_separator=,"], ("x", 2.5)),
        ("k;v\nx;1.5\n", ['types={"v": "INT"}'], ("x", 1.5)),
        ("x,1\n", [], ("x", 1)),
        ("Title\nk,v\nx,1\n", [], ("x", 1)),
        ("k,v\nx,1\n\n(1 row affected)\n", [], ("x", 1)),
        ("k;it's $HOME\nx;12E3\n", [], ("x", 12000.0)),
        ("Preis, netto\n2,50\n", [], (2.5,)),
        ("x,1\n", ['names=["k", "v"]'], ("x", 1)),
    ],
)
def test_the_advice_works_as_printed(query, connection, tmp_path, content, options, last):
    (path := tmp_path / "a.csv").write_text(content, encoding="utf-8")
    command = ["load", URL, "s.t", path, "--mode=replace", *(f"--csv={o}" for o in options)]
    advice = first_advice(fail(*command))
    succeed(*command, *(f"--csv={option}" for option in advice))
    assert query("FROM t")[-1] == last
    succeed(*command, *shlex.split(" ".join(f"--csv {option}" for option in advice)))
    assert query("FROM t")[-1] == last
    if not options:
        in_python = {k: ast.literal_eval(v) for k, _, v in (o.partition("=") for o in advice)}
        connection.load("t", path, "replace", csv_options=in_python)
        assert query("FROM t")[-1] == last


@pytest.mark.parametrize("into", [None, "INTEGER", "DOUBLE", "DECIMAL(9,3)"])
@pytest.mark.parametrize("before", [0, LATE])
def test_a_point_that_may_group_thousands(load, into, before):
    values = [*["7"] * before, "12.000"]
    with pytest.raises(DataError, match="'12.000' in column 'v'.*thousands.*12000.*is 12"):
        load(*values, into=into)
    assert load(*values, into=into, **GERMAN)[-1] == 12000
    assert load(*values, into=into, decimal_separator=".")[-1] == 12


@pytest.mark.parametrize("options", [{}, {"all_varchar": True}, {"types": {"v": "VARCHAR"}}])
def test_an_integer_column_never_takes_12_000_for_12(connection, query, tmp_path, options):
    query("CREATE TABLE t (v INT)")
    (path := tmp_path / "a.csv").write_text("v\n007\n12.000\n")
    with pytest.raises(DataError, match="thousands"):
        connection.load("t", path, csv_options=options)
    if options:
        with pytest.raises(DataError, match="as text"):
            connection.load("t", path, csv_options=options | GERMAN)
    else:
        connection.load("t", path, csv_options=GERMAN)
        assert query("FROM t") == [(7,), (12000,)]


@pytest.mark.parametrize(
    "value", ["1,5", "1\u00a0234,5", "01/02/2024", "1e5", "0.1234567890123456789"]
)
def test_a_doubt_late_in_the_file(load, value):
    with pytest.raises(DataError, match=re.escape(f"{value!r} in column 'v'")):
        load(*[""] * LATE, value)


@pytest.mark.parametrize(
    "values",
    [
        ["1.234", "1.5"],
        ["0.123"],
        ["1234.567"],
        [*["1.234"] * LATE, "2.25"],
        ["1e5", "2.5"],
        ["1e-07", "1e+300", "0.30000000000000004"],
        ["0.10000000000000001", "1.000000000000000056e-01"],
        ["inf", "-inf"],
    ],
)
def test_numbers_with_one_meaning(load, values):
    assert load(*values) == list(map(float, values))


@pytest.mark.parametrize("value", ["-007", "0x1F", "0b11", "9" * 39, "1-2-3", "10.1.100", "epoch"])
def test_a_code_stays_text(load, value):
    assert load(value) == [value]
    assert load(*["1"] * LATE, value, sample_size=100)[-1] == value


def test_long_integers_keep_every_digit(load):
    assert load(2**63, 10**37 + 1) == [2**63, 10**37 + 1]
    for values, into in [(["1e-400", "1.5"], None), (["9007199254740993", "1.0"], "BIGINT")]:
        with pytest.raises(DataError, match="more digits than a DOUBLE"):
            load(*values, into=into)


def test_a_double_in_one_file_does_not_round_the_integers_of_another(connection, tmp_path):
    (tmp_path / "1.csv").write_text("v\n9007199254740993\n")
    (tmp_path / "2.csv").write_text("v\n0.5\n")
    with pytest.raises(DataError, match="1.csv has more digits"):
        connection.load("t", tmp_path / "*.csv", "create")


@pytest.mark.parametrize(
    ("into", "fits", "stored", "too_fine"),
    [
        ("DECIMAL(9,2)", "1.500", Decimal("1.5"), "1.005"),
        ("DECIMAL(9,2)", "1.234e1", Decimal("12.34"), "1e-3"),
        ("DATE", "2024-01-02 00:00:00", date(2024, 1, 2), "2024-01-02 00:00:01"),
        ("TIMESTAMP", "2024-01-02 10:00:00", datetime(2024, 1, 2, 10), "2024-01-02 10:00:00+02"),
        ("TIMESTAMP", "2024-01-02", datetime(2024, 1, 2), "2024-01-02 10:00:00.123456789"),
    ],
)
def test_an_append_rounds_nothing(load, into, fits, stored, too_fine):
    assert load(fits, into=into, decimal_separator=".") == [stored]
    with pytest.raises(DataError, match=re.escape(f"'{too_fine}' in column 'v'")):
        load(fits, too_fine, into=into, decimal_separator=".")


def test_a_list_of_types_leaves_the_other_columns_checked(load):
    assert load("0x1F", types=["VARCHAR"]) == ["0x1F"]


def test_columns_that_an_option_adds(connection, query, tmp_path):
    (path := tmp_path / "n=7" / "a.csv").parent.mkdir()
    path.write_text("a,b\n1,x|y\n")
    options = {"hive_partitioning": True, "filename": True}
    connection.load("t", path, "create", csv_options=options)
    assert query("SELECT a, b, n, filename FROM t") == [(1, "x|y", 7, str(path))]


def test_nanoseconds_are_not_dropped(load):
    with pytest.raises(DataError, match="nanoseconds"):
        load("2024-01-02 10:00:00.123456789Z")
    with pytest.raises(DataError, match="nanoseconds"):
        load("10:00:00.123456789")


@pytest.mark.parametrize(
    ("values", "options", "named"),
    [
        (["01/02/2024"], {"dateformat": "%d.%m.%Y"}, "dateformat"),
        (["25.12.2024"], {"dateformat": "%m.%d.%Y"}, "dateformat"),
        ([*["01.02.2024"] * LATE, "31.02.2024"], {"dateformat": "%d.%m.%Y"}, "dateformat"),
        (["01.02.2024", "unknown"], {"dateformat": "%d.%m.%Y"}, "dateformat"),
        (["15-Mar-24"], {"dateformat": "%d.%m.%y"}, "dateformat"),
        (["2024-01-02"], {"dateformat": "%d.%m.%Y"}, "dateformat"),
        (["01.02.24"], {"dateformat": "%d.%m.%Y"}, "two digits is %y"),
        (["01/02/2024"], {"timestampformat": "%d.%m.%Y %H:%M"}, "dateformat"),
        (["25.12.2024 10:00:00"], {"timestampformat": "%d.%m.%Y %H:%M"}, "timestampformat"),
        (["10.0.0.1"], GERMAN, "thousands.*VARCHAR"),
        (["1,5"], {"thousands": ","}, "thousands"),
        (["1,2,3"], {"thousands": ","}, "thousands"),
        (["1.5"], GERMAN, "thousands"),
        (["1.234,5"], {"thousands": ","}, "thousands"),
        (["1.234,5"], {"decimal_separator": ","}, "thousands"),
        (["1.5"], {"types": ["VARCHAR", "INT"]}, "rounded"),
        (["1.5"], {"columns": {"k": "VARCHAR", "v": "INT"}}, "rounded"),
        (["0.555"], {"types": {"v": "DECIMAL(9,2)"}}, "rounded to 2 places"),
        (["01.02.2024"], {"dateformat": "auto"}, "more than one order"),
        (["25.02.2024 10:30"], {"dateformat": "%d.%m.%Y %H:%M"}, "time of day"),
        (["1,5"], {"all_varchar": "false"}, "decimal_separator"),
    ],
)
def test_an_option_that_does_not_fit(load, values, options, named):
    with pytest.raises(DataError, match=named):
        load(*values, **options)


@pytest.mark.parametrize(
    ("value", "options", "expected"),
    [
        ("25.12.2024", GERMAN, date(2024, 12, 25)),
        ("01.02.2024", GERMAN | {"dateformat": "%d.%m.%Y"}, date(2024, 2, 1)),
        ("01022024", {"dateformat": "%d%m%Y"}, date(2024, 2, 1)),
        ("15-Mar-24", {"dateformat": "%d-%b-%y"}, date(2024, 3, 15)),
        ("2024-01-02", GERMAN, date(2024, 1, 2)),
        ("2024.01.02", GERMAN, date(2024, 1, 2)),
        ("01234", GERMAN | {"dateformat": "%d%m%Y"}, "01234"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*applies to no column")
def test_options_that_fit(load, value, options, expected):
    assert load(value, **options) == [expected]


def test_an_option_with_nothing_to_read_is_only_a_warning(load, connection, tmp_path):
    with pytest.warns(UserWarning, match="dateformat.*applies to no column"):
        assert load("1", dateformat="%d.%m.%Y") == [1]
    ran = succeed("load", URL, "s.t", tmp_path / "a.csv", "--csv=dateformat=%d.%m.%y")
    assert ran.err.startswith("cloudfetch: warning: the CSV option dateformat")


@pytest.mark.parametrize(
    "options", [{"sep": ";", "delim": ","}, {"keep_empty_rows": "perhaps"}, {"thousands": 1}]
)
def test_options_that_make_no_sense(load, options):
    with pytest.raises(ProgrammingError, match="CSV option"):
        load("1", **options)


def test_types_given_one_by_one_add_up(query, tmp_path):
    (path := tmp_path / "a.csv").write_text("a,b\n1,2\n")
    flags = [f'--csv=types={{"{name}": "VARCHAR"}}' for name in "ab"]
    succeed("load", URL, "s.t", path, "--mode=create", *flags)
    assert query("FROM t") == [("1", "2")]


@pytest.mark.parametrize("options", [{}, {"header": False}, {"delim": ";"}, {"names": ["a"]}])
@pytest.mark.parametrize("text", ["Ort;Preis\r\nKöln;5 €\r\n", "Ort;Preis\nKöln;5 €\n"])
def test_another_encoding_read_as_utf_16(connection, tmp_path, text, options):
    (path := tmp_path / "a.csv").write_bytes(text.encode("cp1252"))
    with pytest.raises(DataError, match="encoding"):
        connection.load("t", path, "create", csv_options={"encoding": "utf-16", **options})


@pytest.mark.parametrize(
    "value",
    [
        "12.000::DECIMAL(9,3)",
        "1.234::DOUBLE",
        "1e22::DOUBLE",
        "1e-7::DOUBLE",
        "(1/3)::DOUBLE",
        "1.2345678901234568e17::DOUBLE",
        "'inf'::DOUBLE",
        "'2024-01-02 10:00:00.123456789'::TIMESTAMP_NS",
        "'a;b|c'",
        "''",
    ],
)
@pytest.mark.filterwarnings("ignore:a point is taken")
def test_our_own_exports(query, connection, tmp_path, value):
    for sql in [f"SELECT {value} v", f"SELECT 'x' k, {value} v"]:
        succeed("query", URL, sql, "-o", path := tmp_path / "a.csv.gz")
        connection.load("t", path, "replace")
        assert query(f"SELECT v = {value} FROM t") == [(True,)]


@pytest.mark.parametrize("zone", ["Z", "+00:00", " UTC"])
def test_a_time_in_utc_fits_a_timestamp(load, zone):
    assert load(f"2024-01-02 10:00:00{zone}", into="TIMESTAMP") == [datetime(2024, 1, 2, 10)]


@pytest.mark.parametrize("zone", ["+02", "-00:30", " CET", " Asia/Tokyo"])
def test_a_time_in_another_zone_does_not_fit_a_timestamp(load, zone):
    with pytest.raises(DataError):
        load("2024-01-02 10:00:00Z", f"2024-01-02 10:00:00{zone}", into="TIMESTAMP")


def test_bytes_are_read_as_they_are_exported(load):
    assert load(r"a\x00\xFF", into="BLOB") == [b"a\x00\xff"]


def test_a_point_for_thousands_implies_a_decimal_comma(load):
    assert load("12.000", into="INTEGER", thousands=".") == [12000]


@pytest.fixture
def load_text(connection, query, tmp_path):
    """Load a file of this content into a new table, and return its rows."""

    def run(content, **options):
        (path := tmp_path / "a.csv").write_text(content, encoding="utf-8")
        connection.load("t", path, "replace", csv_options=options)
        return query("FROM t")

    return run


@pytest.mark.parametrize("content", ["v\n52.520\n", "v,k\n52.520,x\n", "v\th\n52.520\t0.5\n"])
def test_one_sign_of_a_decimal_point_gives_a_warning(load_text, content):
    with pytest.warns(UserWarning, match='thousands="." if it is 52520'):
        assert load_text(content)[0][0] == 52.52


@pytest.mark.filterwarnings("error")
def test_two_signs_of_a_decimal_point_settle_it(load_text):
    assert load_text("v,h\n52.520,0.5\n") == [(52.52, 0.5)]


def test_a_padded_number_among_integers_is_refused_between_commas(load_text):
    with pytest.raises(DataError, match="12000"):
        load_text("Ort,Einwohner\nAu,950\nUlm,12.000\n")


def test_one_column_with_a_comma_in_its_name(load_text):
    content = "Preis, netto\n2,50\n3,05\n"
    with pytest.raises(DataError, match='delim=";" and names=.."Preis, netto".. and decimal_sep'):
        load_text(content)
    as_one = {"delim": ";", "names": ["Preis, netto"], "decimal_separator": ","}
    assert load_text(content, **as_one) == [(2.5,), (3.05,)]
    with pytest.warns(UserWarning, match="one number or two"):
        assert load_text("x, y\n2,5\n") == [(2, 5)]
    assert load_text("x,y\n2,50\n") == load_text("x, y\n2, 50\n") == [(2, 50)]


def test_dropped_extra_fields_are_reported(load_text):
    with pytest.warns(UserWarning, match="dropped the extra fields of 1 line .* line 2"):
        assert load_text("k,v\nx,1,2\n", strict_mode=False) == [("x", 1)]


@pytest.mark.parametrize(
    ("values", "into", "last"),
    [
        (["25.12.2024 08:05"], "TIMESTAMP", datetime(2024, 12, 25, 8, 5)),
        (["25.12.2024", "1.2.2024 08:05:09"], "TIMESTAMP", datetime(2024, 2, 1, 8, 5, 9)),
        (["12/25/2024 8:05 PM"], "TIMESTAMP", datetime(2024, 12, 25, 20, 5)),
        (["2024-12-25 08:05:00 PM"], "TIMESTAMP", datetime(2024, 12, 25, 20, 5)),
        (["15-Mar-24"], "DATE", date(2024, 3, 15)),
        (["15-MAR-24", "1-may-1950"], "DATE", date(1950, 5, 1)),
        (["Mar 15, 2024", "June 1, 2024"], "DATE", date(2024, 6, 1)),
        ([*["01/02/2024"] * 3000, "02/25/2024", "01/02/2024"], "DATE", date(2024, 1, 2)),
    ],
)
def test_dates_with_one_meaning(load, values, into, last):
    assert load(*values)[-1] == load(*values, into=into)[-1] == last


@pytest.mark.parametrize(
    "value", ["31.02.2024", "12.25.2024", "25.12.2024 08:05 CET", "25.12.2024 08:00-09:00"]
)
def test_dates_that_stay_text_give_a_warning(load, value):
    with pytest.warns(UserWarning, match=f"stays text: '{value}'"):
        assert load("25.12.2024", value) == ["25.12.2024", value]


def test_each_column_has_its_own_date_format(load_text):
    day = date(2024, 12, 25)
    assert load_text("a,b,c\n25.12.2024,12/25/2024,25-Dec-24\n") == [(day, day, day)]
    assert load_text("a,b\n25.12.24,2024-12-25\n", dateformat="%d.%m.%y") == [(day, day)]


def test_a_small_sample_rounds_nothing(load):
    assert load(*["1"] * LATE, "1.5", sample_size=100)[-1] == 1.5


def test_times_with_and_without_a_zone_give_a_warning(load):
    with pytest.warns(UserWarning, match="'2024-01-02 11:00:00' .* has no time zone"):
        load("2024-01-02 10:00:00+02", "2024-01-02 11:00:00")


def test_a_double_column_changes_no_whole_number(load):
    assert load("0.1234567890123456789", 2**53, into="DOUBLE") == [0.12345678901234568, 2**53]
    with pytest.raises(DataError, match=str(2**53 + 1)):
        load("0.1234567890123456789", 2**53 + 1, into="DOUBLE")


@pytest.mark.parametrize(
    ("first", "late", "stored"),
    [
        ("1", "2", 2),
        ("1", "1.5", 1.5),
        ("1", "+5", "+5"),
        ("1.5", "007", "007"),
        ("", "5", 5),
        ("true", "1", "1"),
        ("10:00:00", "noon", "noon"),
        ("2024-01-02", "0000-00-00", "0000-00-00"),
        ("2024-01-02", "2024-01-02 10:00:00", datetime(2024, 1, 2, 10)),
    ],
)
def test_the_last_row_has_a_say_in_the_type(load, first, late, stored):
    value = load(*[first] * 5000, late)[-1]
    assert (value, type(value)) == (stored, type(stored))


def test_a_late_fraction_in_one_of_several_files_is_kept(connection, query, tmp_path):
    (tmp_path / "a.csv").write_text("v\n" + "1\n" * 5000 + "1.5\n")
    (tmp_path / "b.csv").write_text("v\n0.25\n")
    connection.load("t", tmp_path / "*.csv", "create")
    assert query("SELECT sum(v) FROM t") == [(5001.75,)]
