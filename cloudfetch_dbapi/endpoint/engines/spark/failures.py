"""Translation of Spark's exceptions into PEP 249 exceptions with a SQLSTATE."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager

from py4j.protocol import Py4JError, Py4JJavaError
from pyspark.errors import PySparkException

from .... import errors

# Spark wraps a task's failure in others. The innermost with a code is the one that says why.
_CODED = re.compile(r"\[[A-Z_.0-9]+\] (?:(?!\[[A-Z_.0-9]{8,}\] ).)*?SQLSTATE: (\w{5})", re.DOTALL)
_OF_OUR_TASK = re.compile(r"^RuntimeError: cloudfetch (\w{5}): (.*)", re.MULTILINE)
_STACK = re.compile(r"\n\s*(JVM stacktrace:|Driver stacktrace:|at [\w$./]+\()")
_PLAN = re.compile(r";\n.*", re.DOTALL)


@contextmanager
def translated() -> Iterator[None]:
    """Turn Spark's errors within a block into PEP 249 errors."""
    try:
        yield
    except (PySparkException, Py4JError, ConnectionError) as error:
        raise _translate(error) from None


def _translate(error: Exception) -> errors.DatabaseError:
    if not isinstance(error, PySparkException | Py4JJavaError):
        return errors.OperationalError(f"Spark's driver does not answer: {error}", sqlstate="58000")
    messages = list(_messages(error))
    for message in reversed(messages):
        if ours := _OF_OUR_TASK.search(message):
            return errors.from_sqlstate(ours[2], ours[1])
    for message in reversed(messages):
        if coded := _CODED.search(message):
            rest = _PLAN.sub("", _STACK.split(message[coded.end() :])[0])
            return errors.from_sqlstate((coded[0] + rest).strip(), coded[1])
    return errors.OperationalError(_STACK.split(messages[0])[0].strip(), sqlstate="58000")


def _messages(error: Exception) -> Iterator[str]:
    """Yield the message of the error, and then those of its causes in Java."""
    if not isinstance(error, Py4JJavaError):
        yield str(error)
        return
    cause = error.java_exception
    while cause is not None:
        yield cause.getMessage() or cause.toString()
        cause = cause.getCause()
