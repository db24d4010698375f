"""Decoding of PostgreSQL's binary values to Arrow: in C, or in Python where C was not built."""
