"""Conversion of a DataFrame or Arrow data to one Arrow table, for `Connection.register`."""

from __future__ import annotations

import sys

import pyarrow as pa

from ..errors import ProgrammingError
from ..options import parse_options
from .fitting import FittedSource
from .sources import open_source


def whole_table(data: object) -> pa.Table:
    """Return the data with the values and types that a load would give a new table.

    DuckDB can read a pandas DataFrame itself, but it picks a type for Python objects from a sample,
    and rounds the other values to fit.
    """
    if not (hasattr(data, "__arrow_c_stream__") or hasattr(data, "__dataframe__")):
        raise ProgrammingError(
            f"cannot register a {type(data).__name__}: give a pandas or polars DataFrame, "
            "or an Arrow table"
        )
    if (pandas := sys.modules.get("pandas")) and isinstance(data, pandas.DataFrame):
        data = data.copy()  # Arrow shares its numbers' memory, which the program may change
    with open_source(data, None, None, parse_options("cloudfetch://", {})) as source:
        fitted = FittedSource(source, None, reads_type_names=False)
        batches = list(fitted)
        return pa.Table.from_batches(map(fitted.widen, batches), fitted.schema)
