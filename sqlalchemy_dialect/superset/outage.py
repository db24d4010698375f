"""Reporting an endpoint that is down as that, and not as a lack of permission.

SQL Lab's access check asks for the default catalog, which takes a query, and calls any exception
a security error. So during that request the failure is held back, and raised when Superset next
connects. Nothing runs on the strength of an answer that was not given.
"""

from __future__ import annotations

import flask  # type: ignore[import-not-found]  # only Superset's environment has it

_SQL_LAB_EXECUTE = "SqlLabRestApi.execute_sql_query"


def hold_or_raise(error: Exception) -> None:
    """Raise the error, unless SQL Lab's access check would disguise it."""
    in_sql_lab = flask.has_request_context() and flask.request.endpoint == _SQL_LAB_EXECUTE
    # Given no catalog, SQL Lab asks for the default before its check, and shows the error.
    if not (in_sql_lab and flask.request.json.get("catalog")):
        raise error
    flask.g.cloudfetch_outage = error


def raise_if_held() -> None:
    """Raise the error that was held back earlier in this request, if there is one."""
    if flask.has_app_context() and (error := flask.g.get("cloudfetch_outage")):
        raise error
