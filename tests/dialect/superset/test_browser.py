"""SQL Lab as a user sees it. Set SUPERSET_SCREENSHOT to a file name to keep the picture."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.support.superset import PASSWORD, USER, Database, chromium, playwright_python

pytestmark = [pytest.mark.servers, pytest.mark.timeout(900)]

ORDERS = """
CREATE TABLE orders AS
SELECT n AS id, DATE '2024-01-01' + (n % 366)::INT AS day,
    ['Lima', 'Oslo', 'Pune'][n % 3 + 1] AS city,
    (n * 37 % 10000 / 100)::DECIMAL(9, 2) AS total, repeat(md5(n::VARCHAR), 40) AS receipt
FROM range(1, 5001) t(n)
"""


def test_sql_lab_shows_a_result_that_came_by_links(client, duckdb, tmp_path):
    duckdb.run(ORDERS)
    database = Database(client, duckdb.served.url, name="Cloud Fetch")
    sql = "SELECT id, day, city, total, receipt\nFROM orders\nORDER BY id"
    screenshot = os.environ.get("SUPERSET_SCREENSHOT") or tmp_path / "sql_lab.png"
    before = len(duckdb.logged())

    script = [playwright_python(), Path(__file__).with_name("browser.py"), chromium()]
    arguments = [client.url, USER, PASSWORD, str(database.id), sql, screenshot]
    page = json.loads(subprocess.check_output([*script, *arguments]))

    assert {"1", "2024-01-02", "Oslo", "0.37"} <= set(page["cells"])
    (statement,) = [line for line in duckdb.logged()[before:] if line["rows"] == "1001"]
    assert int(statement["chunks"]) > 0
    assert page["answered"] == ["127.0.0.1"]
