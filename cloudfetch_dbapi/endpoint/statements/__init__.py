"""Statements: how they are submitted and executed, and how their results are stored."""
