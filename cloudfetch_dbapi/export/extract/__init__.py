"""What `cloudfetch extract` does. See docs/extract.md."""
