"""The types and the code that the dialects share. Nothing here writes one engine's SQL."""
