"""Conversions of a load's values to the types that it sends. They keep every value or raise."""
