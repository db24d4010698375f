"""Nodes: several endpoints behind one balancer, which routes each request by a header.

A node's number is the first four hexadecimal digits of the ids of its sessions and statements.
"""

from __future__ import annotations

import re
import uuid

NODE_HEADER = "Cloudfetch-Node"
ANY_NODE = "any"


def new_id(node: int | None) -> str:
    """Return an id for a statement or a load that runs on `node`."""
    random_id = uuid.uuid4().hex
    return random_id if node is None else f"{node:04x}{random_id[4:]}"


def node_of(id_: str) -> int | None:
    """Return the node that an id names, or None if the id has another form."""
    return int(id_[:4], 16) if re.fullmatch(r"(?!0000)[0-9a-f]{32}", id_) else None
