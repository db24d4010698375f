"""The lakes among an endpoint's allowed folders: their options, and the checks on them."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from itertools import filterfalse

from ...buckets.options import cloud_of_option, suits_every_cloud
from ...buckets.urls import cloud_name
from ...errors import InterfaceError
from ..stores.lake_urls import is_lake, lake_options, overlaps_store, split_lake

logger = logging.getLogger("cloudfetch.endpoint")


def with_options(folders: Sequence[str], shared: Mapping[str, str]) -> dict[str, dict[str, str]]:
    """Return the options of each lake among the folders, by its URL."""
    lakes = {}
    for url, own in map(split_lake, filter(is_lake, folders)):
        try:
            lakes[url] = lake_options(url, own, shared)
        except ValueError as error:
            raise InterfaceError(f"cannot open the lake {url}: {error}") from None
    return lakes


def check(folders: Sequence[str], store_url: str | None, options: Mapping[str, str]) -> None:
    """Refuse a lake that overlaps the store, and an option that could go to the wrong cloud."""
    urls = list(with_options(folders, options))
    for url in urls:
        if store_url and cloud_name(store_url) and overlaps_store(url, store_url):
            raise InterfaceError(f"the allowed folder {url} would let SQL reach the store")
        if url.count("/") == 3:  # which an unset variable, or a line broken in two, also gives
            logger.warning("the allowed folder %s is a whole bucket", url)
    clouds = {cloud_name(url) for url in (*urls, store_url or "")} - {None}
    if options and not clouds:
        logger.warning("the store is a folder, so it ignores %s", ", ".join(options))
        return
    for key in filterfalse(suits_every_cloud, options):
        cloud = cloud_of_option(key)
        if cloud and cloud not in clouds:
            logger.warning("--store-option %s is ignored, as no bucket is in that cloud", key)
        elif not cloud and len(clouds) > 1:
            raise InterfaceError(
                f"the buckets are in different clouds, so --store-option {key} must say which it "
                "is for: start it with aws_, azure_storage_ or google_"
            )
