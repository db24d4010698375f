"""The contract between the driver and its backends: queries go in, and parts come out."""
