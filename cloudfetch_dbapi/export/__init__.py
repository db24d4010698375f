"""Writing results to files: the file formats, and scheduled extracts."""
