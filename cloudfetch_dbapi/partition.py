"""`Partition`: a piece of a result that another process can read."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from . import _pickles
from .contract.backend import Share
from .contract.parts import LinkPart, SinglePart
from .convert import frames
from .errors import InterfaceError
from .fetch.result import ResultSet
from .net.http import HttpClient
from .net.routes import origin_of
from .options import Options, is_loopback

if TYPE_CHECKING:
    import pandas


class Partition:
    """A range of a result's rows, as `Cursor.partitions` returns them.

    A partition can be pickled and sent to another process or machine. It holds no login, and is
    read without a connection.
    """

    def __init__(self, share: Share, options: Options) -> None:
        self._share, self._options = share, options.without_login()

    def __repr__(self) -> str:
        return f"<Partition row_count={self.row_count}>"

    def __getstate__(self) -> dict[str, Any]:
        return _pickles.dump(self._share, self._options)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._share, self._options = _pickles.load(state)

    @property
    def row_count(self) -> int | None:
        """The number of rows, or None if the server does not say."""
        return self._share.row_count

    @property
    def expires_at(self) -> float | None:
        """The time when it stops being readable, in seconds since the epoch, if that is known."""
        return self._share.expires_at

    def read(self) -> pa.Table:
        """Return the rows as an Arrow table."""
        return self._read(None)

    def read_pandas(self, *, dtypes: frames.Dtypes = "exact") -> pandas.DataFrame:
        """Return the rows as a DataFrame, as `Cursor.fetch_pandas` would."""
        return self._read(frames.pandas_converter(dtypes))

    def _read(self, convert: Callable[[pa.Table], Any] | None) -> Any:
        with closing(HttpClient(self._options)) as http:
            result = self._open(http)
            try:
                return result.table(None, convert)
            finally:
                result.stop(InterfaceError("the partition has been read"))
                result.close()

    def _open(self, http: HttpClient) -> ResultSet:
        source, options = self._share.open(self._options, http), self._options
        if isinstance(source, SinglePart) and isinstance(source.part, LinkPart):
            link = source.part.link or source.part.renew()
            source = replace(source, part=replace(source.part, link=link))
            if is_loopback(origin_of(link.url).host) and not options.proxy:
                # With no network to wait for, ranges would only double the CPU time of a read.
                options = replace(options, max_streams=1)
        return ResultSet(source, options, http)
