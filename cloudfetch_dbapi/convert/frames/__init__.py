"""Conversion of Arrow tables to pandas and polars DataFrames. docs/dataframes.md has the dtypes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from typing import Any, Literal, get_args

import pyarrow as pa

from ...errors import InterfaceError, ProgrammingError

Dtypes = Literal["exact", "numpy", "arrow"]


def require(library: str) -> Any:
    """Import pandas or polars, or say how to install it."""
    try:
        return import_module(library)
    except ImportError as error:
        raise InterfaceError(
            f"this fetch needs {library} ({error}): pip install 'cloudfetch[{library}]'"
        ) from error


def pandas_converter(dtypes: str) -> Callable[[pa.Table], Any]:
    """Return the function that makes pandas DataFrames with these `dtypes`."""
    if dtypes not in get_args(Dtypes):
        raise ProgrammingError(f"dtypes must be 'exact', 'numpy' or 'arrow', not {dtypes!r}")
    return partial(to_pandas, dtypes=dtypes)


def to_pandas(table: pa.Table, dtypes: str = "exact") -> Any:
    """Return a table as a pandas DataFrame."""
    pandas = require("pandas")
    from .pandas_columns import arrow_column, exact_column
    from .pandas_numpy import numpy_column

    convert = {"exact": exact_column, "numpy": numpy_column, "arrow": arrow_column}[dtypes]
    columns = {index: convert(table.select([index])) for index in range(table.num_columns)}
    frame = pandas.DataFrame(columns, index=pandas.RangeIndex(table.num_rows), copy=False)
    frame.columns = distinct_names(table.column_names) if dtypes == "numpy" else table.column_names
    return frame


def to_polars(table: pa.Table) -> Any:
    """Return a table as a polars DataFrame, with repeated column names made distinct."""
    polars = require("polars")
    from .polars_columns import polars_column

    return polars.DataFrame(
        {
            name: polars_column(table.select([index]))
            for index, name in enumerate(distinct_names(table.column_names))
        }
    )


def distinct_names(names: Sequence[str]) -> list[str]:
    """Return the names with repeats numbered, so that a second `a` becomes `a_1`."""
    taken, result = set(names), dict[str, None]()
    for name in names:
        fresh, number = name, 0
        while fresh in result or (number and fresh in taken):
            number += 1
            fresh = f"{name}_{number}"
        result[fresh] = None
    return list(result)
