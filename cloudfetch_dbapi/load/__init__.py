"""Bulk loads: the code behind `Connection.load` and a large `executemany`.

`load` drives the steps. `sources` reads the data, with `csv`, `dataframes` and `hive`. `fitting`
converts it to the table's columns, with `values`. `upload` sends it to the store, or `fallback`
sends it as INSERTs to a server that takes no uploads.
"""
