"""The flags of `cloudfetch serve` and its tenants file, with the slips that people make."""

import argparse
from contextlib import closing

import pytest

import cloudfetch_dbapi as cf
from cloudfetch_dbapi.cli import serve
from cloudfetch_dbapi.endpoint.engines.duckdb import DuckDBEngine
from cloudfetch_dbapi.endpoint.http.server import ListenAddress
from cloudfetch_dbapi.endpoint.service import EndpointService
from cloudfetch_dbapi.endpoint.settings import Settings
from cloudfetch_dbapi.endpoint.tenancy.plan import open_tenants
from tests.support import cli

TENANT = "[a]\ntoken = SECRET\n"
FILE = ["--tenants", "../etc/t.ini"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """A working folder, beside two folders of data and one for the tenants file."""
    for name in ("work", "one", "dt=2", "etc"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "a.csv").write_text("i\n1\n")
    monkeypatch.chdir(tmp_path / "work")
    return tmp_path


@pytest.fixture
def start(folder):
    """Serves these flags and this tenants file in this process, and returns a cursor."""
    opened = []

    def start(*flags, tenants=None):
        if tenants:
            (folder / "etc/t.ini").write_text(tenants, encoding="utf-8-sig", newline="\r\n")
        parser = argparse.ArgumentParser()
        serve.register(parser.add_subparsers())
        arguments = parser.parse_args(["serve", *flags, *(FILE if tenants else [])])
        specs = open_tenants(serve.serve_config(arguments))
        opened.append(endpoint := EndpointService(specs, Settings(), ListenAddress()))
        url = f"cloudfetch://token:SECRET@127.0.0.1:{endpoint.port}"
        opened.append(connection := cf.connect(url, autocommit=True))
        return connection.cursor()

    yield start
    for resource in reversed(opened):
        resource.close()


def can_read(cursor, folder):
    try:
        return cursor.execute("SELECT i FROM read_csv(?)", [f"{folder}/a.csv"]).fetchall() == [(1,)]
    except cf.DatabaseError:
        return False


@pytest.mark.parametrize("gap", ["", "   ", "\t", "  \u00a0", "\n\n", "  # old\n"])
def test_a_blank_line_among_folders_is_ignored(start, folder, gap):
    cursor = start(tenants=f"{TENANT}allow_folder =\n  {folder}/one\n{gap}\n  {folder}/dt=2\n")
    readable = [name for name in ("work", "one", "dt=2", "etc") if can_read(cursor, folder / name)]
    assert readable == ["one", "dt=2"]


@pytest.mark.parametrize("blank", ["", " "])
def test_a_blank_folder_flag_allows_nothing(start, folder, caplog, blank):
    assert not can_read(start("--allow-folder", blank), folder / "work")
    assert "blank --allow-folder is ignored" in caplog.text


@pytest.mark.parametrize(
    ("tenants", "cause"),
    [
        (TENANT + "database = a.duckdb\n  read_only = true", "indented"),
        (TENANT + "database =\n  a.duckdb", "indented"),
        (TENANT + "database = a.duckdb read_only = true", "a line of its own"),
        (TENANT + "  read_only = true", "indented"),
        (TENANT + "allow_folder = ../one\n  read_only = true", "not indented"),
        (TENANT + "allow_folder = ../one\n\n\tMax_Running: 1", "not indented"),
        (TENANT + "allow_folder =\n  ../one\n  readonly=true", "not indented"),
        (TENANT + "allow_folder =\n  ../one\n  read_only true", "not indented"),
        (TENANT + "allow_folder = ../one\n  [b]\n  token = SECRET2", "not indented"),
        (TENANT + "allow_folder = ../one read_only=true", "a line of its own"),
        (TENANT + "allow_folder = https://user:SECRET@127.0.0.1/lake", "not a URL"),
        (TENANT + "allow_folder = S3://b/lake?token=SECRET", "starts with s3://"),
        (TENANT + "allow_folder = s3:/b/lake?token=SECRET", "starts with s3://"),
        (TENANT + "allow_folder = s3//b/lake?token=SECRET", "starts with s3://"),
        (TENANT + "allow_folder = s3://key:SECRET@b/lake", "as options"),
        (TENANT + "allow_folder = s3:///lake", "s3://bucket/prefix"),
        (TENANT + "allow_folder = s3://b /lake", "s3://bucket/prefix"),
        (TENANT + "allow_folder = s3://b/lake/..", "a plain folder"),
        (TENANT + "allow_folder = s3://b//lake", "a plain folder"),
        (TENANT + "allow_folder = s3://b/lake/*.csv", "a plain folder"),
        (TENANT + "allow_folder = s3://b/lake&token=SECRET", "follow a ?"),
        (TENANT + "allow_folder = s3://b/?lake", "key=value"),
        (TENANT + "allow_folder = s3://b/lake?access_key_id=&token=SECRET", "no blanks"),
        (TENANT + "allow_folder = s3://b/lake?bucket=other", "names its bucket"),
        (TENANT + "allow_folder = s3://b/lake\n  ?token=SECRET", "not indented"),
        (TENANT + "allow_folder = s3://b/one, s3://b/two", "a line of its own"),
        (TENANT + "allow_folder = ../one s3://b/two?token=SECRET", "stands alone"),
        (TENANT + "allow_folder = s3://b/lake read_only = true", "a line of its own"),
        (TENANT + "allow_folder = ../one\n  source = postgresql://u:SECRET@h", "not indented"),
        (TENANT + "init_sql = a.sql source = postgresql://u:SECRET@h", "a line of its own"),
        (TENANT + "init_sql =", "blank"),
        (TENANT + "init_sql = ../one/a.sql\nallow_folder = ../one", "reach the init SQL"),
        (TENANT + "allow_folder = ../one\n[b]\ntoken = b\ninit_sql = ~/one/b.sql", "init SQL"),
        (TENANT + "source =", "blank"),
        (TENANT + "source = postgresql://u:SECRET@h/db read_only = true", "a line of its own"),
        (TENANT + "source = postgresql://u:SECRET@h/db\n  read_only = true", "indented"),
        (TENANT + "source = postgresql://u:\nSECRET@h:5432/db", "unknown key"),
        (TENANT + "source = 'postgresql://u:SECRET@h/db'", "no quotes"),
        (TENANT + "scan_connections = 0", "scan_connections"),
        (TENANT + "database = https://user:SECRET@127.0.0.1/a.duckdb", "not a URL"),
        (TENANT + "read_only =", "true or false"),
        (TENANT + "max_stored_bytes =", "expected a size"),
        (TENANT + "read_only = true\nREAD_ONLY = false", "already exists"),
        (TENANT + "[a]\nallow_folder = ../one", "already exists"),
        (TENANT + "#[b]\ntoken = SECRET2\nallow_folder = ../one", "already exists"),
        ("[a] read_only = true\ntoken = SECRET", "line 1: .* a line of its own"),
        ("[a]\ntoken =\nSECRET==", "on the same line"),
        ("[DEFAULT]\ntoken = SECRET2\nallow_folder = ../one\n" + TENANT, "is no tenant"),
        (TENANT + "allow_folder = ../one\n[b]\ntoken = b\ndatabase = ~/one/b.db", "b's database"),
    ],
)
def test_a_slip_in_the_tenants_file_is_refused(start, folder, monkeypatch, tenants, cause):
    monkeypatch.setenv("HOME", str(folder))
    with pytest.raises(cf.InterfaceError, match=cause) as caught:
        start(tenants=tenants)
    assert "secret" not in str(caught.value).lower()
    assert [path.name for path in (folder / "work").iterdir()] == ["a.csv"]


def test_a_tenant_cannot_be_given_the_spill_files_of_others(start):
    tenants = TENANT + "allow_folder = ../one\n[b]\ntoken = b"
    with pytest.raises(cf.InterfaceError, match="spill files"):
        start("--conf", "temp_directory=../one", tenants=tenants)


@pytest.mark.parametrize(
    ("tenants", "warning"),
    [
        ("[DEFAULT]\nallow_folder = ../one\n" + TENANT, "goes to every tenant"),
        (TENANT + "allow_folder = ../one\n  absent", "does not exist"),
        (TENANT + "allow_folder = ../one\ndatabase = a.duckdb", "from the working folder"),
        (TENANT + "allow_folder = ../one\ndatabase =", "will not be kept"),
        ("[a] # ours\n  token = SECRET\n  allow_folder = ../one", None),
    ],
)
def test_a_harmless_file_still_works(start, folder, caplog, tenants, warning):
    cursor = start(tenants=tenants)
    assert can_read(cursor, folder / "one")
    assert not can_read(cursor, folder / "work")
    assert warning in caplog.text if warning else not caplog.text


@pytest.mark.parametrize(
    ("setting", "reason"),
    [
        ("enable_external_access=true", "sandbox"),
        ("Enable_External_Access=1", "sandbox"),
        ("allowed_directories=['.']", "--allow-folder"),
        ("lock_configuration=false", "sandbox"),
        ("autoload_known_extensions=true", "sandbox"),
        ("arrow_lossless_conversion=true", "exact results"),
        ("enable_external_access=false", None),
    ],
)
def test_a_setting_that_the_engine_fixes_warns(start, folder, caplog, setting, reason):
    assert not can_read(start("--conf", setting), folder / "work")
    if reason:
        assert f"{setting.partition('=')[0].lower()} is ignored" in caplog.text
    assert reason in caplog.text if reason else not caplog.text


def test_no_setting_makes_a_read_only_tenant_writable(start, caplog):
    with closing(DuckDBEngine("a.duckdb", allowed_folders=[])):
        pass
    tenants = TENANT + "database = a.duckdb\nread_only = true"
    cursor = start("--conf", "access_mode=read_write", tenants=tenants)
    with pytest.raises(cf.DatabaseError, match="read-only"):
        cursor.execute("CREATE TABLE t (i INT)")
    assert "access_mode is ignored" in caplog.text


@pytest.mark.parametrize(
    ("flag", "value", "cause"),
    [
        *[
            (flag, "", "blank")
            for flag in ("--token", "--tenants", "--tls-cert", "--tls-key", "--store", "--host")
        ],
        ("--init-sql", "", "blank"),
        ("--allow-folder", "ftp://user:SECRET@127.0.0.1/x", "not a URL"),
        ("--allow-folder", "s3://key:SECRET@bucket/x", "as options"),
        *[
            (flag, "s3://bucket/x", "not a URL")
            for flag in ("--database", "--init-sql", "--tenants", "--tls-cert", "--tls-key")
        ],
        ("--token", "SECRET\n", "no client could send it"),
        ("--operator-token", " ", "blank"),
        *[
            ("--public-url", url, "expected an address")
            for url in ("sql.example.com", "ftp://h", "https://u:SECRET@h", "https://h/?a=SECRET")
        ],
        ("--public-url", "https://u:SECRET@h:port", "expected an address"),
        ("--node", "65536", "from 1 to 65535"),
        ("--log-format", "xml", "text or json"),
        ("--drain-time", "-1", "expected a time"),
        ("--link-life", "nan", "expected a time"),
        ("--read-ahead", "inf", "expected a size"),
    ],
)
def test_a_bad_flag_is_refused(flag, value, cause):
    # If the flag were accepted, the unknown engine would end the command with another code.
    error = cli.fail("serve", "--engine", "none", flag, value, code=2)
    assert flag in error
    assert cause in error
    assert "SECRET" not in error


def test_a_variable_that_stands_for_no_flag_warns(caplog):
    cli.fail("serve", "--tenants", "missing.ini", env={"CLOUDFETCH_READ_ONLY": "true"})
    assert "CLOUDFETCH_READ_ONLY is ignored: --read-only" in caplog.text


# Nothing listens at this address, and no test here reads a lake.
S3 = ["endpoint=http://127.0.0.1:1", "access_key_id=key", "secret_access_key=SECRET"]


def options(*pairs):
    return [f"--store-option={pair}" for pair in pairs]


@pytest.mark.parametrize(
    ("lake", "store"),
    [
        ("s3://b/results", "s3://b/results"),
        ("s3://b", "s3://b/results"),
        ("s3://b/results/default/", "s3://b/results"),
        ("s3://b/lake", "s3://b"),
        ("s3a://b/results", "s3://B/results/?region=x"),
        ("gs://b/results", "s3://b/results"),
        ("s3://b/a b", "s3://b/a%20b"),
        ("s3://b/lake", "s3://b/results/../lake/x"),
        ("az://c/results", "abfss://c@account.dfs.core.windows.net/results"),
        ("abfs://c@account.dfs.core.windows.net", "azure://c/results"),
    ],
)
def test_a_lake_that_overlaps_the_store_is_refused(start, lake, store):
    with pytest.raises(cf.InterfaceError, match="would let SQL reach the store") as caught:
        start("--allow-folder", f"{lake}?token=SECRET", "--store", store, *options(*S3))
    assert "SECRET" not in str(caught.value)


@pytest.mark.parametrize("store", ["s3://b/lake2", "s3://b/lak", "s3://other/lake", None])
def test_a_lake_beside_the_store_starts_with_no_warning(start, folder, caplog, store):
    flags = ["--store", store] if store else []
    cursor = start("--allow-folder=s3://b/lake", "--allow-folder=../one", *flags, *options(*S3))
    assert can_read(cursor, folder / "one")
    assert not caplog.text


@pytest.mark.parametrize(
    ("flags", "warning"),
    [
        (["--allow-folder=s3://b/"], "is a whole bucket"),
        (["--allow-folder=s3://b/lake", *options("azure_token=SECRET")], "azure_token is ignored"),
        (["--allow-folder=s3://b/lake", "--conf=enable_external_file_cache=true"], "old rows"),
        ([], "the store is a folder, so it ignores endpoint"),
    ],
)
def test_a_surprise_about_lakes_gets_a_warning(start, caplog, flags, warning):
    start(*flags, *options(*S3))
    assert warning in caplog.text
    assert "SECRET" not in caplog.text


def test_an_option_must_name_its_cloud_if_there_are_two(start):
    with pytest.raises(cf.InterfaceError, match="--store-option endpoint must say which"):
        start("--allow-folder=az://c/lake", "--store=s3://b/results", *options("timeout=5", *S3))


@pytest.mark.parametrize(
    "query", ["service_account=SECRET-KEY", "service_account_key=SECRET-KEY", "no_such=SECRET"]
)
def test_a_lake_that_cannot_be_opened_shows_no_key(start, query):
    with pytest.raises(cf.InterfaceError, match="cannot open the lake gs://b/lake/: ") as caught:
        start(f"--allow-folder=gs://b/lake?base_url=http://127.0.0.1:1&{query}")
    assert "SECRET" not in str(caught.value)


def test_each_tenant_runs_the_init_sql_once(start, folder):
    (folder / "etc/init.sql").write_text("CREATE TABLE t (i INT); INSERT INTO t VALUES (1)")
    cursor = start("--init-sql=../etc/init.sql", tenants="[b]\ntoken = b\n" + TENANT)
    assert cursor.execute("FROM t").fetchall() == [(1,)]


def test_an_attached_database_is_out_of_other_tenants_reach(start, folder):
    (folder / "etc/a.sql").write_text("ATTACH '../one/a.duckdb'")
    tenants = f"[b]\ntoken = b\nallow_folder = ../one\n{TENANT}init_sql = ../etc/a.sql\n"
    with pytest.raises(cf.InterfaceError, match="tenant a: another tenant's allowed folder"):
        start(tenants=tenants)
    assert can_read(start(tenants=tenants + "allow_folder = ../one"), folder / "one")
