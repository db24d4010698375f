"""Reading a chunk straight from the folder of the embedded endpoint."""

from __future__ import annotations

import pyarrow as pa

from ..contract.parts import LinkPart
from ..errors import IO_FAILED, OperationalError
from ..net.links import LinkKeeper

# A process can hold only some 65,000 mappings, and a small file is as quick to copy.
_SMALLEST_MAPPED = 4 * 2**20  # bytes


def read_file(part: LinkPart) -> pa.Buffer:
    """Return a chunk's bytes, mapped into memory. They stay valid after the file is deleted."""
    # An old link is renewed as any other is, which tells the endpoint that the result is in use.
    path = LinkKeeper(part.link, part.renew).current().url
    opener = pa.memory_map if (part.stored_size or 0) >= _SMALLEST_MAPPED else pa.OSFile
    try:
        with opener(path) as file:
            return file.read_buffer(file.size())
    except OSError as error:
        part.renew()  # if the result has expired, this says so
        message = f"cannot read a chunk from the store's folder: {error}"
        raise OperationalError(message, sqlstate=IO_FAILED) from None
