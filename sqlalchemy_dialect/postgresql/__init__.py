"""The dialect for `cloudfetch_postgresql://`. Its types are in `sqlalchemy.dialects.postgresql`."""

from .dialect import PostgreSQLDialect

__all__ = ["PostgreSQLDialect"]
