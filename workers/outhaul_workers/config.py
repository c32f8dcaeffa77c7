"""What a worker decides for itself, and no message can change: where it connects and what it may touch."""

import os
from dataclasses import dataclass, field
from functools import cached_property

from outhaul_core import urls
from outhaul_core.storage.store import Connection
from outhaul_core.storage.stores import store_identity


@dataclass(frozen=True)
class WorkerConfig:
    connection: Connection = field(default_factory=Connection)
    source_connection: Connection | None = None
    # Stands in for the endpoint, where head and workers know it by different URLs.
    store_name: str | None = None
    fusion_mount: str = "/fusion"
    # None for the head's own runner, which does what its user asks. Otherwise the URLs under which it may
    # read and write; with none of a bucket, all buckets, but never a local path that is not named.
    allow: tuple[str, ...] | None = None

    @cached_property
    def identities(self) -> tuple[str, str | None]:
        """Which S3 this is, and which the sources are on if that is another."""
        source = self.source_connection
        return self.store_name or store_identity(self.connection), store_identity(source) if source else None

    def permits(self, url: str) -> bool:
        if self.allow is None:
            return True
        if urls.is_local(url):
            real = os.path.realpath(url)
            holder = os.path.realpath(urls.folder(url))
            folders = [os.path.realpath(allowed) for allowed in self.allow if urls.is_local(allowed)]
            # The link itself and what it leads to must both be inside.
            return all(any(urls.is_within(path, folder) for folder in folders) for path in (real, holder))
        fences = [allowed for allowed in self.allow if not urls.is_local(allowed)]
        # Some S3-compatible stores and proxies fold `..`, which would lead out of the fence.
        return not fences or (any(urls.is_within(url, fence) for fence in fences) and "/../" not in f"{url}/")
