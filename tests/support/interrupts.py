"""Interrupts at a chosen line of the driver's code, as Ctrl-C could cause at any."""

import dis
import sys
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import cloudfetch_dbapi
from cloudfetch_dbapi._util.lifetime import in_collector

_DRIVER = str(Path(cloudfetch_dbapi.__file__).parent)

# The interrupts so far, by the name of the file that each stopped. A test may clear it.
raised = Counter()


class Interrupt(KeyboardInterrupt):
    """An injected Ctrl-C, which a test can tell from a real one."""


@contextmanager
def interrupt_at(line):
    """Raise `Interrupt` before the driver's `line`th line on this thread, counting from 0."""
    left = line

    def on_line(frame, event, arg):
        nonlocal left
        if event == "line" and not _leaves_a_handler(frame) and (left := left - 1) < 0:
            raised[Path(frame.f_code.co_filename).name] += 1
            raise Interrupt  # Python then turns tracing off
        return on_line

    def on_call(frame, event, arg):
        # A finalizer's exception reaches nobody.
        in_driver = frame.f_code.co_filename.startswith(_DRIVER)
        return on_line if in_driver and not in_collector() else None

    before = sys.gettrace()
    sys.settrace(on_call)
    try:
        yield
    finally:
        sys.settrace(before)


def _leaves_a_handler(frame):
    """Whether the line only ends an `except` block.

    Python delivers no signal there. An exception from a trace function would skip the block's
    clean-up, and leave the handled exception, with its frames, on the thread for good.
    """
    operation = dis.opname[frame.f_code.co_code[frame.f_lasti]]
    return operation == "POP_EXCEPT" or (operation == "NOP" and sys.exc_info()[0] is not None)


def despite_interrupts(call, lines):
    """Interrupt `call` at each of `lines` in turn, and return its result once it gets through."""
    for line in lines:
        try:
            with interrupt_at(line):
                return call()
        except Interrupt:
            pass
    return call()


def random_lines(pick):
    """Return up to three lines to interrupt at: in a short call, and deep in a long one."""
    return [pick.randrange(pick.choice([10, 100, 1000])) for _ in range(pick.randrange(4))]
