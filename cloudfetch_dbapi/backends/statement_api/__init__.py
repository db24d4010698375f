"""Databricks' Statement Execution API, with our extensions where the server announces them."""

from .backend import open_statement_api

__all__ = ["open_statement_api"]
