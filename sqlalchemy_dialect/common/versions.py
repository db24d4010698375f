"""The installed version of SQLAlchemy, as (major, minor)."""

import sqlalchemy

# SQLAlchemy's major and minor version, such as (2, 0).
SQLALCHEMY = tuple(int(part) for part in sqlalchemy.__version__.split(".")[:2])
