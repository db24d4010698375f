"""The options of the CSV reader: their names, their values, and how a message spells them."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from ..._util import units
from ...errors import ProgrammingError
from ..files import find_encoding

CsvOptions = Mapping[str, Any]

ALIASES = {
    **dict.fromkeys(["sep", "separator", "delimiter"], "delim"),
    **dict.fromkeys(["dtypes", "column_types"], "types"),
    "column_names": "names",
    "date_format": "dateformat",
    "timestamp_format": "timestampformat",
    "null": "nullstr",
    "maximum_line_size": "max_line_size",
    "skipfooter": "skip_footer",
}
# We read these ourselves, and to Python the text "false" is true.
_FLAGS = (
    *("header", "all_varchar", "null_padding", "keep_empty_rows", "allow_quoted_nulls"),
    *("ignore_errors", "store_rejects", "strict_mode", "auto_detect"),
)
_COUNTS = ("skip", "skip_footer", "max_line_size")
_COLLECTIONS = ("types", "columns", "names", "nullstr")
TEXT_OPTIONS = (
    *("delim", "quote", "escape", "comment", "encoding"),
    *("decimal_separator", "thousands", "dateformat", "timestampformat"),
)


def parse_csv_options(options: CsvOptions) -> dict[str, Any]:
    """Return the user's options under their main names. DuckDB checks those that it alone reads."""
    if not isinstance(options, Mapping):
        raise ProgrammingError(f"csv_options must be a mapping, not {type(options).__name__}")
    given: dict[str, Any] = {}
    for alias, value in options.items():
        if not re.fullmatch(r"[a-z_]+", str(alias)):
            raise ProgrammingError(f"there is no CSV option {alias!r}")
        name = ALIASES.get(alias, alias)
        try:
            value = _parse_value(name, value)
        except (ValueError, LookupError) as error:
            raise ProgrammingError(f"bad value for the CSV option {name}: {error}") from None
        if given.setdefault(name, value) != value:
            raise ProgrammingError(f"the CSV option {name} is given twice, under two of its names")
    for name in ("dateformat", "timestampformat"):
        if given.get(name, "").lower() in ("", "auto"):  # these settle nothing
            given.pop(name, None)
    if given.get("auto_detect") is False:
        given.setdefault("delim", ",")
    if given.get("thousands") == ".":
        given.setdefault("decimal_separator", ",")
    if given.pop("store_rejects", False) or given.keys() & {"rejects_table", "rejects_scan"}:
        given["ignore_errors"] = True
    return given


def _parse_value(name: str, value: Any) -> Any:
    if value is None and name in ("quote", "escape", "comment"):
        return ""
    if name in TEXT_OPTIONS and not isinstance(value, str):
        raise ValueError(f"expected text, not {value!r}")
    if name in _COUNTS and not str(value).isdecimal():
        raise ValueError(f"expected a whole number, not {value!r}")
    if name == "encoding":
        find_encoding(value)
    if name in _COLLECTIONS and isinstance(value, str) and value.startswith(("[", "{")):
        with suppress(ValueError):
            value = json.loads(value)
    if name in ("types", "columns", "names") and not isinstance(value, Mapping | list | tuple):
        raise ValueError(f"expected a list or a mapping, or the JSON of one, not {value!r}")
    if name == "delim":
        return value.replace(r"\t", "\t")
    return units.flag(value) if name in _FLAGS else int(value) if name in _COUNTS else value


def option_text(**options: object) -> str:
    """Write options for a message, so that each works after `--csv` in a shell, and in Python."""
    return " and ".join(f"{name}={_value_text(value)}" for name, value in options.items())


def _value_text(value: object) -> str:
    if isinstance(value, int):
        return str(value)
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    if isinstance(value, str):
        return text
    # A list or a mapping may quote the file, and only single quotes keep a shell out of that.
    return "'" + text.replace("'", r"\u0027") + "'"
