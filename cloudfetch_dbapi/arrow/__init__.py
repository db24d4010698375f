"""Helpers on Arrow data, which the driver and the endpoint share."""
