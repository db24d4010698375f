"""What is refused before any connection is made."""

import subprocess
import sys
import traceback

import pytest

import cloudfetch_dbapi as driver
from tests.support import cli

SOURCE = "postgresql://reader:hush@127.0.0.1:1/sales"
EMBEDDED = "cloudfetch_postgresql://"


@pytest.mark.parametrize(
    "source",
    [
        "postgresql://reader:x@hush@127.0.0.1/sales",
        "postgresql://reader:hush/x@127.0.0.1/sales",
        "postgresql://127.0.0.1:1/hush@127.0.0.1/sales",
        "postgresql://reader:hush%zz@127.0.0.1/sales",
        "postgresql://reader:a hush@127.0.0.1/sales",
        "postgresql://reader:hush@[::1/sales",
        "mysql://reader:hush@127.0.0.1/sales",
        "host=127.0.0.1 password=a hush",
        f"{SOURCE}?colour=red",
    ],
)
def test_a_malformed_source_shows_no_part_of_its_password(source):
    with pytest.raises(driver.InterfaceError, match="percent-encode") as error:
        driver.connect(EMBEDDED, source=source)
    assert error.value.__context__ is None
    assert "hush" not in "".join(traceback.format_exception(error.value))


@pytest.mark.parametrize(
    ("url", "options", "message"),
    [
        (EMBEDDED, {}, "needs the option `source`"),
        (f"{EMBEDDED}?source=postgresql://reader:a&hush@127.0.0.1:1/x", {}, "option; percent-enc"),
        (SOURCE, {}, "as the option `source`"),
        (f"{EMBEDDED}/sales", {"source": SOURCE}, "takes no path"),
        (EMBEDDED, {"source": SOURCE, "read_only": True}, "role decides"),
        (EMBEDDED, {"source": SOURCE, "scan_connections": 0}, "scan_connections"),
        (f"{EMBEDDED}127.0.0.1:1", {"source": SOURCE}, "for embedded use"),
        ("cloudfetch://", {"source": SOURCE}, "for cloudfetch_postgresql://"),
    ],
)
def test_options_that_cannot_work(url, options, message):
    with pytest.raises(driver.InterfaceError, match=message):
        driver.connect(url, **options)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--source", SOURCE], "--source needs --engine postgresql"),
        (["--engine", "postgresql"], "needs a source"),
        (["--engine", "postgresql", "--source", SOURCE, "--read-only"], "role decides"),
        (["--engine", "postgresql", "--source", SOURCE, "--allow-folder", "."], "role decides"),
        (["--engine", "postgresql", "--source", SOURCE, "--database", "x"], "DuckDB file"),
    ],
)
def test_flags_that_cannot_work(flags, message):
    assert message in cli.fail("serve", "--port", "0", *flags)


def test_without_psycopg_the_error_names_the_extra():
    program = f"""
import sys, cloudfetch_dbapi
assert "psycopg" not in sys.modules
sys.modules["psycopg"] = None
cloudfetch_dbapi.connect({EMBEDDED!r}, source={SOURCE!r})"""
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "pip install 'cloudfetch[postgresql]'" in run.stderr
