"""The commands of docs/pipelines.md, on a real PostgreSQL and MinIO."""

import gzip
import io
import json
import os
import subprocess
import sys
from pathlib import Path

import psycopg
import pyarrow.parquet as pq
import pytest

from tests.driver.test_docs import examples
from tests.support.buckets import folder_in
from tests.support.data import plain_duckdb
from tests.support.postgresql import PASSWORD

pytestmark = [pytest.mark.servers, pytest.mark.timeout(600)]

SHOP = """
CREATE TABLE customers AS SELECT * FROM (VALUES (0, 'DE'), (1, 'FR')) v(id, country);
CREATE TABLE orders AS
SELECT i AS id, i % 2 AS customer, DATE '2024-01-01' + i AS day, (10 * i)::numeric(9, 2) AS total,
       TIMESTAMPTZ '2024-01-01' + i * INTERVAL '1 day' AS updated_at
FROM generate_series(0, 89) i
"""
A_DAY_OF_WORK = """
ALTER TABLE orders ADD COLUMN note text;
UPDATE orders SET total = 0.5, note = 'refund', updated_at = now() WHERE id = 1;
INSERT INTO orders VALUES (90, 0, '2024-04-01', 7, now(), 'new')
"""


def test_two_nights(postgresql, bucket, tmp_path):
    source, lake = postgresql.url(postgresql.new_database()), folder_in(bucket)
    env = {k: v for k, v in os.environ.items() if not k.startswith(("CLOUDFETCH_", "AWS_"))}
    env |= {f"AWS_{key.upper()}": value for key, value in lake.options.items()}
    env |= {"AWS_ENDPOINT_URL": env.pop("AWS_ENDPOINT"), "PGPASSWORD": PASSWORD}
    env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}"

    def run(script):
        script = script.replace(
            "postgresql://reader@db.example.com/shop", source.replace(f":{PASSWORD}", "")
        ).replace("s3://lake", lake.url)
        assert "example.com" not in script
        printed = subprocess.check_output(["sh", "-ec", script], env=env, cwd=tmp_path, text=True)
        summaries = list(map(json.loads, printed.splitlines()))
        assert all(summary["ok"] for summary in summaries)
        return [(t["name"], t["rows"], t["files"]) for s in summaries for t in s["tables"]]

    def revenue():
        return gzip.decompress(lake.read("reports/revenue.csv.gz")).decode().split()[1:]

    first_example, variables, once, nightly = examples("docs/pipelines.md", "sh")
    lake.write("inbox/prices-a.csv", b"item,price\n1,2.50\n")
    lake.write("inbox/prices-b.csv", b"item,price\n2,4.00\n")
    with psycopg.connect(source, autocommit=True) as shop:
        shop.execute(SHOP)
        run(first_example)
        with plain_duckdb(tmp_path / "shop.duckdb") as copied:
            assert copied.execute("SELECT count(*) FROM large").fetchall() == [(39,)]

        night = run(variables + once + nightly)
        assert night == [("customers", 2, 0), ("orders", 0, 0), ("prices", 2, 2), ("orders", 90, 3)]
        assert revenue() == ["DE,19800.00", "FR,20250.00"]
        shop.execute(A_DAY_OF_WORK)

    _, merged, _, extracted = run(variables + nightly)
    assert (merged, extracted) == (("orders", 2, 0), ("orders", 32, 2))
    assert revenue() == ["DE,19807.00", "FR,20240.50"]
    [january] = [name for name in lake.names() if name.startswith("shop/orders/month=2024-01/")]
    assert "refund" in pq.read_table(io.BytesIO(lake.read(january)))["note"].to_pylist()
