"""The limits on connections and requests, in bytes and seconds. See docs/limits.md."""

MAX_URL_BYTES = 8 * 2**10
MAX_HEADER_BYTES = 32 * 2**10
MAX_HEADERS = 100
MAX_QUERY_FIELDS = 32
MAX_DIGITS = 18  # of a length or an offset, so that it fits in 64 bits

HEAD_TIME = 10.0  # for the TLS handshake, the request line and the headers together
BODY_TIME, BODY_STEP = 30.0, 16 * 2**10  # a body must bring this much in each such time
SEND_TIME = 60.0  # for a client to take any more of a reply
IDLE_TIME = 75.0  # between requests
ANONYMOUS_REPLY_TIME = 60.0

# The rest of a refused body is dropped as it arrives. To close at once would reset the connection,
# and a client that is still sending might then never see the refusal.
DISCARD_TIME, DISCARD_BYTES = 10.0, 256 * 2**20

TENANT_BODY_BYTES = 256 * 2**20  # of all the bodies that one tenant has in memory
SMALL_BODY_BYTES = 64 * 2**10  # not counted, so that a cancel never waits behind large bodies
BODY_WAIT_TIME = 30.0

MAX_CONNECTIONS = 10_000  # unless the operator sets a number
MAX_ANONYMOUS = 1024  # connections; with TLS, asyncio gives each a buffer of 256 KiB
GRACE_TIME = 1.0  # for a new connection to authenticate, before it may be closed to make room
GRANT_CHECKS = 4  # at once for a tenant, as each may read the store

HEARTBEAT_TIME = 3600.0
