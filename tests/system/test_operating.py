"""The settings in deploy/ and the backup steps of docs/deployment.md work on a real endpoint."""

import re
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

import cloudfetch_dbapi
from tests.support import ROOT, eventually
from tests.support.servers import TOKEN, serve

pytestmark = pytest.mark.slow

GUIDE = ROOT / "docs/deployment.md"
EXAMPLE_ADDRESS = "sql.example.com:8815"
FILL = """
CREATE TABLE sales (id INTEGER PRIMARY KEY, amount DECIMAL(20, 2), tags VARCHAR[]);
INSERT INTO sales SELECT i, i * 1.25, ['é', NULL] FROM range(1000) t(i);
CREATE TABLE times AS SELECT INTERVAL 1234567 MICROSECONDS AS took, TIMETZ '01:02:03+05' AS began;
CREATE VIEW everything AS SELECT sales.*, took::TEXT, began::TEXT FROM sales, times ORDER BY id;
"""


def query(url, sql):
    with cloudfetch_dbapi.connect(url, autocommit=True) as connection:
        cursor = connection.cursor().execute(sql)
        return cursor.fetchall() if cursor.description else None


def test_every_variable_sets_a_flag():
    files = [GUIDE, ROOT / "deploy/Dockerfile", ROOT / "deploy/cloudfetch.service"]
    names = {name for file in files for name in re.findall(r"CLOUDFETCH_(\w+)=", file.read_text())}
    command = [sys.executable, "-m", "cloudfetch_dbapi", "serve", "--help"]
    flags = re.findall(r"--([a-z-]+) [A-Z]", subprocess.check_output(command, text=True))
    assert names - {flag.upper().replace("-", "_") for flag in flags} == {"REQUIRE_EXTENSIONS"}


def test_spill_files_go_to_the_folder_in_tmpdir(tmp_path):
    (tmp_path / "tenants.ini").write_text(f"[north]\ntoken = {TOKEN}\n")
    with serve("--tenants", tmp_path / "tenants.ini", token=None, env={"TMPDIR": tmp_path}) as node:
        [(folder,)] = query(node.url, "SELECT current_setting('temp_directory')")
    assert Path(folder).parent == tmp_path


def test_both_kinds_of_backup_restore(tmp_path):
    backups, restored = tmp_path / "backups", tmp_path / "restored"
    tenants = tmp_path / "tenants.ini"
    backups.mkdir()
    restored.mkdir()
    guide = GUIDE.read_text().replace("/var/lib/cloudfetch", str(tmp_path))
    [command] = re.findall(r"```sh\n(cloudfetch query .*?)```", guide, re.DOTALL)

    def use(folder):
        keys = f"token = {TOKEN}\ndatabase = {folder}/north.duckdb\nallow_folder = {backups}"
        tenants.write_text(f"[north]\n{keys}\n")

    def is_restored():
        with suppress(cloudfetch_dbapi.OperationalError):  # its engine is being replaced
            return query(endpoint.url, "FROM everything") == rows

    use(tmp_path)
    with serve("--tenants", tenants, token=None) as endpoint:
        query(endpoint.url, FILL)
        rows = query(endpoint.url, "FROM everything")
        assert len(rows) == 1000
        assert command.count(EXAMPLE_ADDRESS) == 1
        command = command.replace(EXAMPLE_ADDRESS, f"127.0.0.1:{endpoint.port}")
        programs = Path(sys.executable).parent
        subprocess.run(f"CLOUDFETCH_TOKEN={TOKEN} {programs}/{command}", shell=True, check=True)
        query(endpoint.url, "DELETE FROM sales")
        shutil.move(backups / "monday.duckdb", restored / "north.duckdb")
        use(restored)
        endpoint.popen.send_signal(signal.SIGHUP)
        eventually(is_restored, 60)

    for file in restored.glob("north.duckdb*"):
        shutil.copy(file, backups)
    assert query(f"cloudfetch:///{backups}/north.duckdb", "FROM everything") == rows
