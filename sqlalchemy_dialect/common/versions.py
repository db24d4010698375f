"""The installed version of SQLAlchemy, as (major, minor)."""

import sqlalchemy

SQLALCHEMY = tuple(int(part) for part in sqlalchemy.__version__.split(".")[:2])
