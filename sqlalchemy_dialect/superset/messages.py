"""The translation of the driver's errors into those that Superset shows."""

from __future__ import annotations

import re
from typing import Any

import flask  # type: ignore[import-not-found]  # only Superset's environment has it
from sqlalchemy.exc import DBAPIError
from superset.db_engine_specs import exceptions
from superset.errors import SupersetErrorType

import cloudfetch_dbapi

# The exception of Superset's that stands for each of the driver's.
EXCEPTIONS: dict[type[Exception], type[Exception]] = {
    cloudfetch_dbapi.DataError: exceptions.SupersetDBAPIDataError,
    cloudfetch_dbapi.InterfaceError: exceptions.SupersetDBAPIConnectionError,
    cloudfetch_dbapi.OperationalError: exceptions.SupersetDBAPIOperationalError,
    cloudfetch_dbapi.ProgrammingError: exceptions.SupersetDBAPIProgrammingError,
}

_CONNECTING = {
    r"answered HTTP 40[13]": SupersetErrorType.CONNECTION_ACCESS_DENIED_ERROR,
    r"cannot reach": SupersetErrorType.CONNECTION_HOST_DOWN_ERROR,
    r"^(in Superset the URL|option .* in Superset)": (
        SupersetErrorType.DATABASE_SECURITY_ACCESS_ERROR
    ),
}
_SQL_LAB_EXECUTE = "SqlLabRestApi.execute_sql_query"
_SQLALCHEMY_WRAPPING = re.compile(r"^\(cloudfetch_dbapi\.[\w.]+\) |\n\(Background on this error.*")


def error_types(
    patterns: dict[str, SupersetErrorType],
) -> dict[re.Pattern[str], tuple[str, SupersetErrorType, dict[str, Any]]]:
    """Make a spec's `custom_errors`. An empty message keeps the engine's own, with its hints."""
    return {re.compile(text): ("", kind, {}) for text, kind in (_CONNECTING | patterns).items()}


def plain_message(error: object) -> str:
    """Return an error's message without what SQLAlchemy adds around it."""
    if isinstance(error, DBAPIError):
        # A failed connection test has no `orig`: Superset puts its message in `statement`.
        error = error.orig or error.statement
    return _SQLALCHEMY_WRAPPING.sub("", str(error))


def hold_or_raise(error: Exception) -> None:
    """Raise the error, or hold it back if SQL Lab's access check would disguise it.

    That check asks for the default catalog, which takes a query, and calls any exception a security
    error. So an endpoint that is down would look like a lack of permission. A held error is raised
    when Superset next connects, so no statement runs without the check.
    """
    in_sql_lab = flask.has_request_context() and flask.request.endpoint == _SQL_LAB_EXECUTE
    # Given no catalog, SQL Lab asks for the default before its check, and shows the error.
    if not (in_sql_lab and flask.request.json.get("catalog")):
        raise error
    flask.g.cloudfetch_outage = error


def raise_if_held() -> None:
    """Raise the error that was held back earlier in this request, if there is one."""
    if flask.has_app_context() and (error := flask.g.get("cloudfetch_outage")):
        raise error
