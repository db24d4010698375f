"""Tenants: their configuration, the checks that keep them apart, and what each one owns."""
