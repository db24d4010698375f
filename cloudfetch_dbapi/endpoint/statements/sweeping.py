"""The clean-up of a tenant's folders in a store that other endpoints may share.

An endpoint claims each folder that it is using, with an empty file whose name says who made the
claim and how long it lasts. Every sweep renews the endpoint's own claims and respects the others.
"""

from __future__ import annotations

import logging
import math
import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from ...chunks.manifest import Manifest
from ...errors import Error
from ..stores.folder import FolderStore
from ..stores.protocol import Store, StoredObject

logger = logging.getLogger("cloudfetch.endpoint")

MANIFEST = "manifest.json"

Folders = Mapping[str, Sequence[StoredObject]]  # the files of each result or load, by its id

# Only files that an endpoint writes are ever deleted, whatever else the operator keeps beside them.
_OUR_KEY = re.compile(r"[^/]+/([0-9a-f]{32})/([^/]+\.chunk|manifest\.json)(\.\w+\.partial)*")
# Release 0.1.0 takes this name for a chunk that is being written, and so spares the folder too.
_CLAIM = re.compile(r".*/claim\.chunk\.(?P<opener>[0-9a-f]+)_(?P<life>[0-9]{1,12})\.partial")
_SHORTEST_CLAIM = 5  # seconds; a bucket's times are coarse, and a sweep can be late
_LONGEST_CLAIM = 10**11
_LONGEST_RENEWAL = 30  # seconds


class Sweeper:
    """The keeper of one tenant's folders, which claims and deletes them.

    Only `list` raises if the store fails. Other failures are logged, and made good later.
    """

    def __init__(self, store: Store, tenant: str, result_life: float) -> None:
        self._store, self._tenant, self._result_life = store, tenant, result_life
        life = math.ceil(min(max(result_life, _SHORTEST_CLAIM), _LONGEST_CLAIM))
        self._claim_name = f"claim.chunk.{store.opener}_{life}.partial"
        self._renewal = min(result_life / 8, _LONGEST_RENEWAL)
        self._claimed_at: dict[str, float] = {}  # by id
        self._undeleted: dict[str, str] = {}  # by id, how the names that are to go begin
        self._has_swept = False

    def claim(self, id_: str) -> None:
        """Keep other endpoints from sweeping a folder that is about to be written to."""
        self._undeleted.pop(id_, None)  # a client has used the id again
        if not self._store.is_private and id_ not in self._claimed_at:
            self._claimed_at[id_] = -math.inf  # if this fails, the next sweep tries again
            self._write_claim(id_)

    def drop_claim(self, id_: str) -> None:
        """Give up a folder that is no longer in use, or whose manifest says how long it stays."""
        if self._claimed_at.pop(id_, None) is not None:
            with _surviving():
                self._store.delete([self._claim_key(id_)])

    def delete(self, id_: str, prefix: str = "") -> None:
        """Delete a folder's claim, and those of its files whose names begin with `prefix`."""
        self._claimed_at.pop(id_, None)
        if self._try_delete(id_, prefix):
            self._retry_deletions()

    def list(self, id_: str | None = None) -> Folders:
        """Return the files that endpoints have written for the tenant, or for one id."""
        folders = defaultdict(list)
        for item in self._store.list(f"{self._tenant}/{id_}" if id_ else self._tenant):
            if match := _OUR_KEY.fullmatch(item.key):
                folders[match[1]].append(item)
        return dict(folders)

    def sweep(self, is_live: Callable[[str], bool]) -> Folders | None:
        """Renew the claims on live folders, and delete those whose time is up.

        Return the folders that remain, or None if the store cannot be listed.
        """
        for id_, claimed_at in self._claimed_at.copy().items():
            if not is_live(id_):
                self.drop_claim(id_)
            elif time.monotonic() > claimed_at + self._renewal:
                self._write_claim(id_)
        self._retry_deletions()
        with _surviving():
            folders = self.list().items()
            remaining = {id_: items for id_, items in folders if self._stays(id_, items, is_live)}
            self._has_swept = True
            return remaining
        return None

    def _stays(
        self, id_: str, items: Sequence[StoredObject], is_live: Callable[[str], bool]
    ) -> bool:
        if is_live(id_):
            if not _has_manifest(items) and id_ not in self._undeleted:
                self.claim(id_)  # an engine's own tasks may have written the first files
            return True
        with _surviving():
            if not self._is_over(id_, items):
                return True
            # Since the listing, its owner may have renewed the claim or written a manifest.
            if items := self.list(id_).get(id_, []):
                if not self._is_over(id_, items) or is_live(id_):
                    return True
                self._store.delete([item.key for item in items])
            return False
        return True

    def _is_over(self, id_: str, items: Sequence[StoredObject]) -> bool:
        if _has_manifest(items):
            data = self._store.get(f"{self._tenant}/{id_}/{MANIFEST}")
            try:
                return data is None or time.time() >= Manifest.from_json(data).expires_at
            except Error:
                return False  # a later release may be able to read it
        claims = [match for item in items if (match := _CLAIM.fullmatch(item.key))]
        openers = {claim["opener"] for claim in claims}
        if not self._has_swept and (self._store.is_private or openers == {self._store.opener}):
            return True  # this endpoint's earlier process for the tenant left it
        life = max((int(claim["life"]) for claim in claims), default=self._result_life)
        return time.time() > max(item.modified_at for item in items) + life

    def _claim_key(self, id_: str) -> str:
        return f"{self._tenant}/{id_}/{self._claim_name}"

    def _write_claim(self, id_: str) -> None:
        with _surviving():
            if id_ not in self._claimed_at:
                return
            self._store.put(self._claim_key(id_), b"")
            if id_ in self._claimed_at:
                self._claimed_at[id_] = time.monotonic()
            else:  # the folder was deleted meanwhile
                self._store.delete([self._claim_key(id_)])

    def _retry_deletions(self) -> None:
        for id_ in self._undeleted.copy():
            prefix = self._undeleted.pop(id_, None)
            if prefix is not None and not self._try_delete(id_, prefix):
                return  # each failure can take many seconds

    def _try_delete(self, id_: str, prefix: str) -> bool:
        claim, start = self._claim_key(id_), f"{self._tenant}/{id_}/{prefix}"
        with _surviving():
            items = self.list(id_).get(id_, [])
            keys = [item.key for item in items if item.key.startswith((start, claim))]
            if keys or isinstance(self._store, FolderStore):  # there, an empty folder goes too
                self._store.delete(keys or [claim])
            return True
        self._undeleted[id_] = min(prefix, self._undeleted.get(id_, prefix))
        return False


def _has_manifest(items: Sequence[StoredObject]) -> bool:
    return any(item.key.endswith(f"/{MANIFEST}") for item in items)


@contextmanager
def _surviving() -> Iterator[None]:
    """Log whatever a block raises, and go on."""
    try:
        yield
    except Error as error:
        logger.warning("%s", error)
    except Exception:
        logger.exception("the store's clean-up met a fault")
