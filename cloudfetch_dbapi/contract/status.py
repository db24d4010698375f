"""What `Connection.status` returns."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from ..errors import DatabaseError

State = Literal["RUNNING", "SUCCEEDED", "FAILED", "CANCELED"]


@dataclass(frozen=True)
class StatementStatus:
    """The state of a submitted statement at one moment. One that is queued counts as RUNNING."""

    state: State
    error: DatabaseError | None = None  # why it has FAILED
    row_count: int | None = None  # returned or changed, once it has SUCCEEDED, if the server says
    percent_done: float | None = None  # while it is RUNNING, if the engine has an estimate
