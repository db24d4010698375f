"""A folder of its own for each test, in a bucket on MinIO and in a container on Azurite.

Import the fixtures `azure` and `cloud_folder` into the test's module.
"""

import uuid
from dataclasses import dataclass

import pytest

from cloudfetch_dbapi.buckets import open_bucket

from .azurite import azurite


@dataclass
class CloudFolder:
    url: str
    options: dict

    def __post_init__(self):
        self.bucket, self.key = open_bucket(self.url, self.options)

    @property
    def flags(self):
        return [f"--store-option={key}={value}" for key, value in self.options.items()]

    def through(self, proxy):
        """Return the same folder, reached through a `FaultProxy`."""
        return CloudFolder(self.url, self.options | {"proxy_url": proxy.url})

    def names(self):
        return [item.key.removeprefix(f"{self.key}/") for item in self.bucket.list(self.key)]

    def read(self, name):
        return self.bucket.get(f"{self.key}/{name}")[0]

    def write(self, name, data):
        return self.bucket.put(f"{self.key}/{name}", data)


def is_part(request):
    """Tell whether a request to a `FaultProxy` uploads one part of a large object."""
    return "partNumber=" in request.url or "comp=block&" in request.url


def folder_in(server):
    return CloudFolder(f"{server.url}/{uuid.uuid4().hex}", server.options)


@pytest.fixture(scope="module")
def azure():
    with azurite() as container:
        yield container


@pytest.fixture(params=[pytest.param(x, marks=pytest.mark.servers) for x in ("bucket", "azure")])
def cloud_folder(request):
    return folder_in(request.getfixturevalue(request.param))
