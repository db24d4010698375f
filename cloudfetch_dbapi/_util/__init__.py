"""Private helpers that know nothing of SQL or of any server."""
