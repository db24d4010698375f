"""The cause of a failed request, in plain words. obstore gives it only as text."""

from __future__ import annotations

import re
from collections.abc import Mapping

from .options import summary

_REQUEST = re.compile(r"Error performing [A-Z]+ (https?://[^/\s]+)(\S*) in .*? - (.*)")
_STATUS = "Server returned non-2xx status code: "
# Where each cloud's machines get their login. obstore asks there when it has found no other.
_LOGIN_PATHS = ("/latest/api/token", "/metadata/identity/", "/computeMetadata/")
_NETWORK_CAUSES = {
    "kind: Timeout": "timed out; on a slow network, raise the store option timeout (30s)",
    "dns error": "its name was not found",
    "InvalidCertificate": "its certificate is not trusted",
    "ConnectionRefused": "the connection was refused",
    "ConnectionReset": "the connection was reset",
}


def cause_of(error: Exception, options: Mapping[str, str]) -> str:
    """Return why a request failed, with no secret. An error of an unknown form keeps its words."""
    line = summary(error, options)
    if not (request := _REQUEST.search(line)):
        return line
    server, path, outcome = request.groups()
    if path.startswith(_LOGIN_PATHS):
        return (
            "found no login: set the cloud's usual variables, or give its keys as store options; "
            "for a public bucket, give skip_signature=true"
        )
    if outcome.startswith(_STATUS):
        return f"{server} answered {outcome.removeprefix(_STATUS).removesuffix(':')}"
    causes = (cause for sign, cause in _NETWORK_CAUSES.items() if sign in str(error))
    return f"a request to {server} failed: {next(causes, outcome)}"
