"""The driver's part in the choice of codecs: what it accepts, and how fast its link is."""

from __future__ import annotations

import time
from collections.abc import Sequence

from ..._util.cancel import CancelToken
from ..._util.log import fetch_logger
from ...chunks.choice import NO_LINK
from ...chunks.codec import CODECS, LZ4, NONE
from ...net.meter import ENOUGH, SMALLEST_SAMPLE, LinkMeter
from ...options import Options
from .client import Json

_TICK = 0.002  # seconds between looks at the meter
_START = 0.1  # seconds in which the download of a link begins, if it is going to


class CodecTerms:
    """The codecs of one connection. `announcement` is the endpoint's, from its session's reply."""

    def __init__(self, options: Options, announcement: Json, meter: LinkMeter) -> None:
        self.meter = meter
        self._is_embedded, option = options.host is None, options.codec
        # An embedded endpoint has no other client, for which it would have to keep LZ4.
        is_plain = self._is_embedded and option in ("auto", NONE)
        self.result_compression = "NONE" if is_plain else "LZ4_FRAME"
        offered = [name for name in announcement.get("codecs", ()) if name in CODECS]
        if not offered:  # release 0.1.0
            offered = [LZ4]
        elif option != "auto":
            offered = [option]
        elif self._is_embedded:
            offered = [NONE, LZ4]  # the second is for a disk that is short of room
        self.codecs: Sequence[str] = offered

    def request_fields(self) -> Json:
        """Return the members that a statement's request adds to its extension."""
        return {"codecs": self.codecs, "link_speed": self.link_speed()}

    def link_speed(self) -> int:
        """Return the bytes a second to report, or 0 if they are unknown or would change nothing."""
        if len(self.codecs) == 1:
            return 0
        return NO_LINK if self._is_embedded else round(self.meter.speed or 0)


class CodecWatch:
    """The view of one result's links, which logs their codecs and times the first report."""

    def __init__(self, terms: CodecTerms, statement_id: str) -> None:
        self._terms, self._statement_id = terms, statement_id
        self._codec: str | None = None
        self._measurable = 0  # bytes of the links so far that can show the link's speed

    def note(self, item: Json) -> None:
        """Take note of an item of `external_links`."""
        if (size := item.get("byte_count") or 0) >= SMALLEST_SAMPLE:
            self._measurable += size
        codec = item.get("codec", LZ4)
        if codec != self._codec and codec in CODECS:
            self._codec, speed = codec, self._terms.meter.speed
            link = f"the link carries {speed / 1e6:.1f} MB/s" if speed else "the link is unmeasured"
            message = "statement %s: codec %s from row %d; %s"
            fetch_logger.debug(message, self._statement_id, codec, item["row_offset"], link)

    def link_speed(self, cancel: CancelToken) -> int:
        """Return the speed to report with a request for more links.

        If downloads are about to show it for the first time, wait for them. Asking sooner would let
        the endpoint run far ahead in a codec that is only a guess.
        """
        terms = self._terms
        if len(terms.codecs) > 1 and self._measurable >= ENOUGH:
            self._measurable, start_by = 0, time.monotonic() + _START
            while not terms.link_speed() and (terms.meter.is_busy or time.monotonic() < start_by):
                cancel.sleep(_TICK)
        return terms.link_speed()
