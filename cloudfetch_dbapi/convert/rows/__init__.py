"""Conversion of Arrow batches to tuples.

`RowBuilder` is the C implementation if the extension was built, and otherwise the Python one.
"""

from typing import TYPE_CHECKING

from .python import PythonBuilder

if TYPE_CHECKING:  # the two builders have one interface
    RowBuilder = PythonBuilder
else:
    try:
        from .compiled import CompiledBuilder as RowBuilder
    except ImportError:
        RowBuilder = PythonBuilder

COMPILED = RowBuilder is not PythonBuilder

__all__ = ["COMPILED", "RowBuilder"]
