"""The log's formats, its relay from a child, and a reader that has stopped."""

import io
import json
import logging
import subprocess
import sys

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from cloudfetch_dbapi.endpoint import logs
from cloudfetch_dbapi.endpoint.logs import Event

FORGERY = "x\r\n2030-01-01 00:00:00,000 statement=forged\x1b[2J\x9b\u2028\u202e\x7f\ud800"
PRELUDE = """
import logging, os, subprocess, sys, threading, warnings
from cloudfetch_dbapi.endpoint import logs
from cloudfetch_dbapi.endpoint.settings import Settings
logs.configure(Settings(log_format="json"), *sys.argv[1:])
"""


def formatted(formatter, message, *args, **attributes):
    record = logging.makeLogRecord({"msg": message, "args": args, "levelname": "INFO"} | attributes)
    return formatter({}).format(record)


@settings(max_examples=50, derandomize=True, database=None, deadline=None)
@given(st.text())
@example(FORGERY)
@example('a" tenant=other')
@example("a\n")
def test_any_text_stays_one_field_of_one_printable_line(text):
    event = Event("session_opened", client=text)
    line = formatted(logs._JsonFormatter, event)
    assert line.isprintable() and json.loads(line)["client"] == text
    line = formatted(logs._TextFormatter, event)
    value = line.partition(" event=session_opened client=")[2]
    assert line.isprintable()
    assert json.loads(value) == text if value[0] == '"' else value == text and " " not in value
    assert formatted(logs._TextFormatter, "%s", text).isprintable()


@pytest.mark.parametrize("formatter", [logs._TextFormatter, logs._JsonFormatter])
def test_tokens_links_and_the_messages_of_exceptions_are_left_out(formatter):
    secret = "private"
    try:
        try:
            int(secret)
        except ValueError as error:
            raise KeyError(secret) from error
    except KeyError:
        message = f"Bearer {secret} for http://store/a.chunk?expires=1&signature={secret} failed"
        message += f" in <Task finished exception=KeyError({secret!r})>"
        line = formatted(formatter, message, exc_info=sys.exc_info(), tenant="north")
    assert secret not in line
    assert all(
        part in line for part in ["a.chunk", "ValueError", "KeyError", "int(secret)", "north"]
    )
    assert all(rest.startswith("  ") for rest in line.splitlines()[1:])


def test_long_text_is_cut():
    line = formatted(logs._JsonFormatter, Event("statement", sql="x" * 10**6))
    assert json.loads(line)["sql"] == "x" * 10_000 + "..."


def test_a_child_cannot_forge_a_line_with_its_other_output(caplog):
    caplog.set_level(logging.INFO, "cloudfetch.endpoint")
    output = b"cloudfetch log mark 1a\ncloudfetch log mark 2b\n2b forged\nhalf1aours\n1acut short"
    logs.relay(io.BytesIO(output), "north")
    assert caplog.messages == [
        'event=output process=north text="cloudfetch log mark 2b"',
        'event=output process=north text="2b forged"',
        "event=output process=north text=half",
        "ours",
    ]


@pytest.mark.slow
def test_all_that_a_parent_and_its_child_say_is_json():
    noise = """
logging.getLogger("uvicorn.error").warning("invalid\\nrequest")
logging.getLogger("cloudfetch").info("%d", "private")
warnings.warn("take care")
thread = threading.Thread(target=lambda: 1 / 0)
thread.start(), thread.join()
"""
    child = PRELUDE + noise + "os.write(2, b'last words\\n')\n{}[0]"
    parent = f"""{PRELUDE}{noise}
command = [sys.executable, "-c", {child!r}, "north"]
child = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
logs.relay(child.stdout, "north")
child.wait()
"""
    log = subprocess.run([sys.executable, "-c", parent], capture_output=True, check=True).stderr
    lines = [json.loads(line) for line in log.splitlines()]
    for process in (None, "north"):
        said = str([line for line in lines if line.get("process") == process])
        assert all(word in said for word in ["invalid", "malformed", "take care", "ZeroDivision"])
    assert "last words" in [line.get("text") for line in lines]
    assert lines[-1]["exception"].endswith("KeyError") and lines[-1]["level"] == "error"
    assert b"private" not in log


@pytest.mark.slow
def test_the_reason_for_a_failed_start_is_json(tmp_path):
    command = [sys.executable, "-m", "cloudfetch_dbapi", "serve", "--port", "0"]
    command += ["--log-format", "json", "--tenants", tmp_path / "missing.ini"]
    ended = subprocess.run(command, capture_output=True, check=False)
    line = json.loads(ended.stderr)
    assert (ended.returncode, line["level"]) == (1, "error")
    assert "missing.ini" in line["message"]


@pytest.mark.slow
def test_a_full_pipe_holds_nothing_up_and_lost_lines_are_counted():
    program = f"""{PRELUDE}
for _ in range(2000):
    logging.warning("x" * 5000)
print("logged", flush=True)
sys.stdin.read()
"""
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as process:
        assert process.stdout.readline() == b"logged\n"
        accounted = dropped = 0
        while accounted < 2000:
            count = json.loads(process.stderr.readline()).get("count", 0)
            accounted, dropped = accounted + (count or 1), dropped + count
        assert accounted == 2000 and 0 < dropped < 2000
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as process:
        process.stdin.close()
        assert process.wait(60) == 0  # though nobody ever reads
