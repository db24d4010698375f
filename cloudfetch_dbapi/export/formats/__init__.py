"""Arrow batches as CSV, JSON Lines, Parquet and Arrow files. See docs/cli.md for the forms."""
