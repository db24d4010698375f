"""Databricks' SQL through Superset's parser. No server here can run most of it."""

import json
import subprocess

import pytest

from tests.support import superset

pytestmark = [pytest.mark.servers, pytest.mark.timeout(900)]

READS = [
    "SELECT raw:store.bicycle FROM t",
    "SELECT raw:['a b'].c, raw:`zip code`, raw:a[*][0].select, t.raw:a::int, raw:b FROM t",
    "SELECT x?::int, dateadd(day, 1, d), parse_json(a), CAST(a AS STRUCT<x: INT>) FROM t",
    "SELECT raw:a::int IN (SELECT 1) FROM t WHERE raw:b = 'c'",
    "SELECT * FROM t QUALIFY row_number() OVER (ORDER BY a) = 1",
    "SELECT * FROM t DISTRIBUTE BY a SORT BY b",
    "SELECT * FROM t VERSION AS OF 3",
    "DESCRIBE DETAIL t",
    "DECLARE VARIABLE x INT DEFAULT 1",
    "LIST '/Volumes/a/b'",
    "EXECUTE IMMEDIATE 'SELECT 1'",
    "replace(a, 'b', 'c') = export",  # a row-level security rule
]
WRITES = [
    "COPY INTO t FROM '/Volumes/a' FILEFORMAT = CSV FORMAT_OPTIONS ('header' = 'true')",
    "COMMENT ON TABLE t IS 'a'",
    "EXECUTE IMMEDIATE 'DROP TABLE t'",
    "EXECUTE IMMEDIATE 'DR' || 'OP TABLE t'",
    "GRANT SELECT ON TABLE t TO `a`",
    "LOAD DATA INPATH 'a' INTO TABLE t",
    "MSCK REPAIR TABLE t",
    "OPTIMIZE t ZORDER BY (a)",
    "RESTORE a.t TO VERSION AS OF 1",
    "UNDROP TABLE t",
    "VACUUM t RETAIN 200 HOURS",
]
SHORTHAND = "SELECT * FROM t@v3"
SCRIPT = """
import json, sys
from sqlalchemy_dialect.superset.grammars import CloudFetchSpark
from superset.sql.parse import SQLGLOT_DIALECTS, SQLStatement

SQLGLOT_DIALECTS["cloudfetch_spark"] = CloudFetchSpark
parsed = {sql: SQLStatement(sql, "cloudfetch_spark") for sql in sys.argv[1:]}
print(json.dumps({sql: [one.format(), one.is_mutating()] for sql, one in parsed.items()}))
"""


@pytest.fixture(scope="module")
def parsed(tmp_path_factory):
    """For each statement, the SQL that Superset would send, and whether it sees a write."""
    command = [superset.python(), "-c", SCRIPT, *READS, *WRITES, SHORTHAND]
    env = {"SUPERSET_HOME": str(tmp_path_factory.mktemp("superset"))}
    return json.loads(subprocess.check_output(command, env=env).splitlines()[-1])


@pytest.mark.parametrize("sql", READS + WRITES)
def test_a_statement_is_sent_as_written_and_known_for_what_it_is(parsed, sql):
    sent, is_write = parsed[sql]
    assert "".join(sent.split()) == "".join(sql.split())
    assert is_write == (sql in WRITES)


def test_a_version_may_follow_an_at_sign(parsed):
    assert parsed[SHORTHAND][0].split() == ["SELECT", "*", "FROM", "t", "VERSION", "AS", "OF", "3"]
