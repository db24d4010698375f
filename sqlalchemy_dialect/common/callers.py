"""Finding a library on the call stack, for the corrections that apply only when it calls us."""

from __future__ import annotations

import inspect
import sys
from types import FrameType


def calling_frame(module: str, *functions: str) -> FrameType | None:
    """Return the nearest frame of a module on the call stack, in one of `functions` if given."""
    frame = inspect.currentframe() if module in sys.modules else None
    while frame:
        is_named = not functions or frame.f_code.co_name in functions
        if is_named and frame.f_globals.get("__name__") == module:
            return frame
        frame = frame.f_back
    return None
