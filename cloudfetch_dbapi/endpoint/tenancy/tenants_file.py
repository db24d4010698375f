"""The parser of the INI file that `cloudfetch serve --tenants` reads.

INI takes many typing mistakes for something else: an indented `read_only = true` becomes the
second line of the value above it. Such a mistake could give a tenant more rights than were meant,
so it is refused.
"""

from __future__ import annotations

import configparser
import difflib
import logging
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ..._util import units
from ..._util.paths import local_path
from ...errors import InterfaceError
from ..stores.lake_urls import allowed_folder, is_lake

logger = logging.getLogger("cloudfetch.endpoint")


def _folders(text: str) -> list[str]:
    return [allowed_folder(line) for line in text.split("\n") if line]


def _not_blank(text: str) -> str:
    """Refuse a blank: it would drop the operator's SQL, or log in as the machine's own user."""
    if not text:
        raise ValueError("the value is blank; give one, or leave the key out")
    return text


KEYS: dict[str, Callable[[str], Any]] = {
    "token": str,
    "database": local_path,
    "source": _not_blank,
    "scan_connections": units.count,
    "init_sql": lambda text: local_path(_not_blank(text)),
    "read_only": units.flag,
    "allow_folder": _folders,
    "max_running": units.count,
    "max_sessions": units.count,
    "max_stored_bytes": units.positive_size,
    "max_statement_time": units.duration,
    "max_memory": units.positive_size,
    "max_threads": units.count,
    "max_spill": units.positive_size,
}
# One of our keys or a `[tenant]`, on the line of another key's value.
_RUN_ON = re.compile(rf"(^|[\s,;])({'|'.join(KEYS)})(\s|=|:|$)|\s\[[\w-]+\]$", re.IGNORECASE)
# A `[tenant]`, a `key = value` or a lake's options, where a path should be. `C:\` is a path.
_MISPLACED = re.compile(r"^[\[?&]|^[\w -]{2,}(=|:(?![/\\]))")
_TEXT_AFTER_HEADER = re.compile(r"\s*\[[^]]*\]\s*[^\s#;]")


def read_tenants(path: Path) -> dict[str, dict[str, Any]]:
    """Return, for each tenant's name, the values that the file gives it."""
    parser = _parse(path)
    if not parser.sections():
        raise InterfaceError(f"{path} names no tenant")
    tenants = {name: _read_section(name, parser[name]) for name in parser.sections()}
    _check_defaults(parser.defaults(), tenants)
    for name, values in tenants.items():
        files = [values.get("database"), values.get("init_sql"), *values.get("allow_folder", [])]
        for file in files:
            if file and not is_lake(file):
                _warn_if_relative(name, file, path)
    return tenants


def _parse(path: Path) -> configparser.ConfigParser:
    parser = configparser.ConfigParser(interpolation=None)
    try:
        text = path.read_text(encoding="utf-8-sig")
        parser.read_string(text, str(path))
    except configparser.ParsingError as error:
        # Its own message quotes the line, which may hold a token.
        number = getattr(error, "lineno", None) or error.errors[0][0]
        raise InterfaceError(f"{path}, line {number}: expected [tenant] or key = value") from None
    except configparser.DuplicateOptionError as error:
        message = f"{path}, line {error.lineno}: {_named(error.option)} already exists"
        raise InterfaceError(f"{message} in [{error.section}]") from None
    except (OSError, UnicodeError, configparser.Error) as error:
        raise InterfaceError(f"cannot read {path} as a UTF-8 INI file: {error}") from None
    for number, line in enumerate(text.split("\n"), start=1):
        if _TEXT_AFTER_HEADER.match(line):  # configparser drops it
            raise InterfaceError(f"{path}, line {number}: [tenant] needs a line of its own")
    return parser


def _read_section(name: str, section: Mapping[str, str]) -> dict[str, Any]:
    if not re.fullmatch(r"[a-z0-9_-]+", name):
        raise InterfaceError(f"tenant {name!r}: a name is lower-case letters, digits, - and _")
    if section.get("token") == "":  # first, as a token on the next line may pass for a key
        raise InterfaceError(f"tenant {name} needs a token, on the same line as `token =`")
    values = {}
    for key, text in section.items():
        if key not in KEYS:
            raise InterfaceError(f"tenant {name}: unknown {_named(key)}; use {', '.join(KEYS)}")
        try:
            _check_layout(key, text)
            values[key] = KEYS[key](text)
        except ValueError as error:
            raise InterfaceError(f"tenant {name}: {key}: {error}") from None
    if not re.fullmatch(r"[!-~]+", values.get("token", "")):
        raise InterfaceError(f"tenant {name} needs a token, of ASCII characters with no spaces")
    return values


def _named(key: str) -> str:
    """Name a key for a message, unless it may be the wrapped end of a token or a password."""
    return f"key {key!r}" if difflib.get_close_matches(key, KEYS) else "key"


def _check_layout(key: str, text: str) -> None:
    """Refuse a value that has taken in text which was not meant as a part of it."""
    if re.search(r"""^["']|[ \t][#;]""", text, re.MULTILINE):
        raise ValueError("use no quotes, and no comment after it")
    if "\n" in text and key != "allow_folder":
        raise ValueError("the next line is indented, which makes it a part of this value")
    if key == "source" and _RUN_ON.search(text):
        raise ValueError("a key or a [tenant] follows it; give that a line of its own")
    if key in ("database", "init_sql", "allow_folder"):
        for line in text.split("\n"):
            if (_MISPLACED.search(line) or _RUN_ON.search(line)) and not os.path.exists(line):
                raise ValueError(
                    "a key or a [tenant] stands where a path should; give it a line of its own "
                    "that is not indented, or start a path that looks like one with ./"
                )


def _check_defaults(defaults: Mapping[str, str], tenants: Mapping[str, Mapping[str, Any]]) -> None:
    """Check [DEFAULT], which looks like one more tenant but gives its keys to all of them."""
    if "token" in defaults and any(t["token"] != defaults["token"] for t in tenants.values()):
        raise InterfaceError(
            "[DEFAULT] has a token, but is no tenant: its keys go to every tenant. "
            "For a tenant of that name, write [default]"
        )
    for key in ("database", "source", "init_sql", "allow_folder"):
        if defaults.get(key):
            logger.warning("the %s of [DEFAULT] goes to every tenant that has none of its own", key)


def _warn_if_relative(tenant: str, file: str, tenants_file: Path) -> None:
    beside = (tenants_file.parent / file).resolve()
    if not file.startswith((":memory:", "~")) and (used := Path(file).resolve()) != beside:
        logger.warning(
            "tenant %s: %r is %s, as a relative path starts from the working folder "
            "and not from the tenants file",
            tenant,
            file,
            used,
        )
