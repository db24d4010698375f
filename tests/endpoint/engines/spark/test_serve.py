"""What `cloudfetch serve --engine spark` refuses before it starts Spark."""

import pytest

from cloudfetch_dbapi.cli import main


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--tenants", "tenants.ini"], "--tenants does not work with Spark"),
        (["--read-only"], "--read-only does not work with Spark"),
        (["--allow-folder", "data"], "--allow-folder does not work with Spark"),
        (["--database", "a.duckdb"], "--database names a DuckDB file"),
        (["--master", "spark://127.0.0.1:7077"], "need a --store"),
        (["--conf", "spark.master=yarn"], "need a --store"),
        (["--engine", "duckdb", "--master", "local"], "--master needs --engine spark"),
    ],
)
def test_refusals(flags, cause, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tenants.ini").write_text("[a]\ntoken = a\n[b]\ntoken = b\n")
    assert main(["serve", "--port", "0", "--engine", "spark", *flags]) != 0
    assert cause in capsys.readouterr().err
