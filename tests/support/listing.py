"""What an endpoint says of its sessions, through `cloudfetch sessions`' own call."""

from contextlib import closing

from cloudfetch_dbapi.backends.statement_api.administration import list_sessions
from cloudfetch_dbapi.net.http import HttpClient
from cloudfetch_dbapi.options import parse_options


def sessions(url, **options):
    """Return the sessions by their ids."""
    parsed = parse_options(url, options)
    with closing(HttpClient(parsed)) as http:
        listed = list_sessions(parsed, http, None)["sessions"]
    return {session["session_id"]: session for session in listed}
