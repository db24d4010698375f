"""Bulk loads: reading a source, and uploading or inserting its rows."""
