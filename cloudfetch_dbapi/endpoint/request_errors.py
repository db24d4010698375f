"""Errors that reject a request. Each class has an HTTP status and an error code of the API."""

from __future__ import annotations

from ..errors import OperationalError


class RequestError(OperationalError):
    """A request that the endpoint rejects, by default because it is malformed."""

    status = 400
    code = "BAD_REQUEST"


class Unauthenticated(RequestError):
    """A request whose token or grant is missing or wrong."""

    status = 401
    code = "UNAUTHENTICATED"


class NotFound(RequestError):
    """A request for a session, statement or chunk that does not exist."""

    status = 404
    code = "NOT_FOUND"


class TooLarge(RequestError):
    """A request whose body is over the size limit."""

    status = 413


class Busy(RequestError):
    """A request that would take a tenant over a limit. The client may try again."""

    status = 429
    code = "RESOURCE_EXHAUSTED"


class Unavailable(RequestError):
    """A request that this endpoint cannot take now. The client may try again, here or elsewhere."""

    status = 503
    code = "TEMPORARILY_UNAVAILABLE"
