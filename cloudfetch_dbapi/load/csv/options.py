"""The options of the CSV reader: their names, our defaults, and how a message spells them."""

from __future__ import annotations

import json
import re
import warnings
from collections.abc import Mapping
from typing import Any

from ..._util import units
from ...errors import ProgrammingError

CsvOptions = Mapping[str, Any]

DEFAULTS = {
    "header": True,
    "skip": 0,
    "comment": "",
    "quote": '"',
    "escape": '"',
    "sample_size": -1,  # or a late 007 or 1.5 would become an integer
    "hive_partitioning": False,
    "buffer_size": 2**21,  # just over the longest line; the default is 16 times that
}
ALIASES = {
    **dict.fromkeys(["sep", "separator", "delimiter"], "delim"),
    **dict.fromkeys(["dtypes", "column_types"], "types"),
    "column_names": "names",
    "date_format": "dateformat",
    "timestamp_format": "timestampformat",
    "null": "nullstr",
    "maximum_line_size": "max_line_size",
}
# We read these ourselves, and to Python the text "false" is true.
_FLAGS = ("header", "all_varchar", "null_padding", "keep_empty_rows", "store_rejects")
_MARKS = ("decimal_separator", "thousands", "dateformat", "timestampformat")


def parse_csv_options(options: CsvOptions) -> dict[str, Any]:
    """Return the user's options under their main names. DuckDB checks the rest."""
    if not isinstance(options, Mapping):
        raise ProgrammingError(f"csv_options must be a mapping, not {type(options).__name__}")
    given: dict[str, Any] = {}
    for alias, value in options.items():
        if not re.fullmatch(r"[a-z_]+", str(alias)):
            raise ProgrammingError(f"there is no CSV option {alias!r}")
        name = ALIASES.get(alias, alias)
        value = _parse_value(name, value)
        if given.setdefault(name, value) != value:
            raise ProgrammingError(f"the CSV option {name} is given twice, under two of its names")
    for name in ("dateformat", "timestampformat"):
        if given.get(name, "").lower() in ("", "auto"):  # these settle nothing
            given.pop(name, None)
    if given.get("thousands") == ".":
        given.setdefault("decimal_separator", ",")
    if given.get("store_rejects"):
        warnings.warn(
            "the CSV option store_rejects drops the lines that do not fit, and the table of "
            "rejects is not kept",
            stacklevel=2,
        )
    if given.get("null_padding"):  # in parallel, DuckDB then fails at a quoted line break
        given.setdefault("parallel", False)
    if "max_line_size" in given:
        given.setdefault("buffer_size", given["max_line_size"])
    return given


def _parse_value(name: str, value: Any) -> Any:
    try:
        if name in _MARKS and not isinstance(value, str):
            raise ValueError(f"expected text, not {value!r}")
        return units.flag(value) if name in _FLAGS else value
    except ValueError as error:
        raise ProgrammingError(f"bad value for the CSV option {name}: {error}") from None


def without(options: CsvOptions, *names: str) -> dict[str, Any]:
    """Return a copy of the options that lacks those of these names."""
    return {name: value for name, value in options.items() if name not in names}


def option_text(**options: object) -> str:
    """Write options for a message. JSON suits both `--csv` and Python."""
    return " and ".join(f"{k}={json.dumps(v, ensure_ascii=False)}" for k, v in options.items())
