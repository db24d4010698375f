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
FILL = """
CREATE TABLE sales (id INTEGER PRIMARY KEY, amount DECIMAL(20, 2), tags VARCHAR[]);
INSERT INTO sales SELECT i, i * 1.25, ['é', NULL] FROM range(1000) t(i);
CREATE VIEW everything AS FROM sales ORDER BY id;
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


def test_both_kinds_of_backup_restore(tmp_path):
    backups, tenants = tmp_path / "backups", tmp_path / "tenants.ini"
    backups.mkdir()
    guide = GUIDE.read_text().replace("/var/lib/cloudfetch", str(tmp_path))
    commands = re.findall(r"```sh\n(cloudfetch query .*?)```", guide, re.DOTALL)
    export, restore = (f"{Path(sys.executable).parent}/{command}" for command in commands)

    def use(name):
        keys = f"token = {TOKEN}\ndatabase = {tmp_path / name}\nallow_folder = {backups}"
        tenants.write_text(f"[north]\n{keys}\n")

    def is_restored():
        with suppress(cloudfetch_dbapi.OperationalError):  # its engine is being replaced
            return query(endpoint.url, "SELECT current_database()") == [("restored",)]

    use("old.duckdb")
    with serve("--tenants", tenants, token=None) as endpoint:
        query(endpoint.url, FILL)
        rows = query(endpoint.url, "FROM everything")
        assert len(rows) == 1000
        subprocess.run(f"CLOUDFETCH_URL={endpoint.url} {export}", shell=True, check=True)
        subprocess.run(restore, shell=True, check=True)
        use("restored.duckdb")
        endpoint.popen.send_signal(signal.SIGHUP)
        eventually(is_restored)
        assert query(endpoint.url, "FROM everything") == rows

    for file in tmp_path.glob("restored.duckdb*"):
        shutil.copy(file, backups)
    assert query(f"cloudfetch:///{backups}/restored.duckdb", "FROM everything") == rows
