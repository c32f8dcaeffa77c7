"""The stand-in's state: buckets of objects and of open uploads."""

import secrets
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from sortedcontainers import SortedList

from benchmarks.standin.content import Content, checksum
from benchmarks.standin.messages import S3Error

MAX_REQUEST_BYTES = 5 * 1024**3
MIN_PART_BYTES = 5 * 1024**2
MAX_PARTS = 10_000
MAX_KEY_BYTES = 1024
PAGE_ENTRIES = 1000
OWNER = "111122223333"


class Traits(NamedTuple):
    """All that an object carries besides its content. Shared between objects, so never changed in place."""

    headers: dict[str, str]
    metadata: dict[str, str]
    tags: dict[str, str]
    storage_class: str = "STANDARD"
    sse: str = "AES256"
    kms_key_id: str = ""
    acl: str = ""
    archive_status: str = ""  # of INTELLIGENT_TIERING
    restored: bool = False

    @property
    def archived(self) -> bool:
        cold = self.storage_class in ("GLACIER", "DEEP_ARCHIVE") or self.archive_status != ""
        return cold and not self.restored


PLAIN = Traits({}, {}, {})


class Checksum(NamedTuple):
    algorithm: str
    value: str
    type: str = "FULL_OBJECT"


#: What S3 gives a new object that names none. Inventing the bytes is slow, so its value waits for a reader.
DEFAULT_CHECKSUM = Checksum("CRC64NVME", "")


@dataclass(slots=True)
class Stored:
    """An object or a part. With no `extents`, it is the whole origin that its ETag names: the small case."""

    size: int
    etag: str  # without quotes
    extents: Content | None
    modified: str
    traits: Traits = PLAIN
    checksum: Checksum | None = None
    version: str = ""
    part_sizes: tuple[int, ...] = ()  # if it was written in parts

    @property
    def content(self) -> Content:
        return ((self.etag, 0, self.size),) if self.extents is None else self.extents

    def read_checksum(self) -> Checksum | None:
        if self.checksum is DEFAULT_CHECKSUM:
            self.checksum = Checksum("CRC64NVME", checksum("CRC64NVME", self.content))
        return self.checksum


@dataclass(slots=True)
class Upload:
    key: str
    initiated: str
    traits: Traits
    algorithm: str
    checksum_type: str
    access_key: str
    parts: dict[int, Stored] = field(default_factory=dict)


@lru_cache(maxsize=8)
def timestamp(second: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S.000Z", time.gmtime(second))


def after_prefix(prefix: str) -> str | None:
    """The least string above every key with this prefix, if there is one."""
    stem = prefix.rstrip("\U0010ffff")
    return stem[:-1] + chr(ord(stem[-1]) + 1) if stem else None


@dataclass(slots=True)
class BucketOptions:
    region: str = ""  # if empty, any region's signature will do
    redirect_status: int = 301
    versioned: bool = False
    requester_pays: bool = False
    owner: str = OWNER
    acls: bool = False
    sse: str = "AES256"
    kms_key_id: str = ""


class Bucket:
    def __init__(self, name: str) -> None:
        self.name = name
        self.options = BucketOptions()
        self.objects: dict[str, Stored] = {}
        self.versions: dict[str, dict[str, Stored]] = {}
        self.uploads: dict[str, Upload] = {}
        self.writes: dict[str, int] = {}
        self._sorted = SortedList()
        self._unsorted: list[str] = []  # sorting waits for a listing, which keeps a copy cheap

    def get(self, key: str, version: str = "") -> Stored:
        if version and version != "null":
            if stored := self.versions.get(key, {}).get(version):
                return stored
            raise S3Error("NoSuchVersion", "The specified version does not exist.", Key=key)
        if stored := self.objects.get(key):
            return stored
        raise S3Error("NoSuchKey", "The specified key does not exist.", Key=key)

    def put(self, key: str, stored: Stored) -> None:
        if key not in self.objects:
            self._unsorted.append(key)
        self.objects[key] = stored
        if self.options.versioned:
            stored.version = secrets.token_urlsafe(24)
            self.versions.setdefault(key, {})[stored.version] = stored

    def delete(self, key: str, version: str = "") -> None:
        """Without a version, the key's history stays readable, as behind a delete marker."""
        current = self.objects.get(key)
        if version and version != "null":
            history = self.versions.get(key, {})
            if history.pop(version, None) is not current:
                return
            if current and history:
                self.objects[key] = next(reversed(history.values()))
                return
        if current:
            self.index().remove(key)
            del self.objects[key]

    def index(self) -> SortedList:
        if self._unsorted:
            self._sorted.update(self._unsorted)
            self._unsorted.clear()
        return self._sorted

    def keys(self, prefix: str, start: str = "") -> Iterator[str]:
        """Keys with the prefix, in order, from `start` inclusive."""
        return self.index().irange(max(prefix, start), after_prefix(prefix), inclusive=(True, False))


class Account:
    """Every bucket, and the clock that dates their objects."""

    def __init__(self) -> None:
        self.buckets: dict[str, Bucket] = {}
        self.clock_skew_s = 0.0
        self.page_entries = PAGE_ENTRIES

    def bucket(self, name: str) -> Bucket:
        if bucket := self.buckets.get(name):
            return bucket
        raise S3Error("NoSuchBucket", "The specified bucket does not exist", BucketName=name)

    def create(self, name: str) -> Bucket:
        if name not in self.buckets:
            self.buckets[name] = Bucket(name)
        return self.buckets[name]

    def second(self) -> int:
        return int(time.time() + self.clock_skew_s)

    def now(self) -> str:
        return timestamp(self.second())
