"""Tenants in child processes, and the parent's side that watches them. See docs/tenants.md."""

from .group import ChildGroup
from .supervisor import Supervisor

__all__ = ["ChildGroup", "Supervisor"]
