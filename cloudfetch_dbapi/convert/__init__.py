"""Conversion of Arrow data to tuples and to DataFrames."""
