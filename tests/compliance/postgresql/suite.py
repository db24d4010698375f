"""SQLAlchemy's compliance suite on PostgreSQL, for our dialect and for psycopg's."""

from adapted import NotingServerSideCursors
from sqlalchemy.testing import config, suite
from sqlalchemy.testing.suite import *  # noqa: F403

if config.db.driver == "dbapi":

    class ServerSideCursorsTest(NotingServerSideCursors, suite.ServerSideCursorsTest):
        pass
