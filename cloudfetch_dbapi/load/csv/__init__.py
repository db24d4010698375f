"""The CSV reader of a load: DuckDB parses the files, after checks that no value is misread."""
