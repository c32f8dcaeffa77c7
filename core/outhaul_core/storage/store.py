"""What outhaul asks of a place that keeps files.

Objects are named by the canonical URLs of `outhaul_core.urls`. A store tries each thing once and raises
`StoreError`: retries, pacing and the rules of publishing live above it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Literal, NamedTuple, Protocol

from outhaul_core.errors import Fault, StoreError
from outhaul_core.storage.lacks import Lack

# A write's `expect` is the ETag that the target must have, or one of these.
ABSENT = ""
ANYTHING = "*"
# The one `trouble` that a copy may get past: some stores read an archive as they do any other class.
ARCHIVED = "it is archived, so restore it first"


class Entry(NamedTuple):
    """An object, as a listing tells it."""

    url: str
    size: int
    etag: str  # without quotes; changes whenever the bytes do
    modified: str  # ISO 8601 in UTC, left as text because it is seldom read
    is_link: bool = False  # a symbolic link on a file system; listings never follow one
    trouble: str = ""  # why it cannot be read, where the listing shows that already


class Page(NamedTuple):
    entries: list[Entry]  # empty only on the last page
    token: object | None  # fetches the next page; None on the last


class Level(NamedTuple):
    """A page of a listing that stops at the next slash. Any page may be empty."""

    entries: list[Entry]
    folders: list[str]  # URLs, each with its slash
    token: object | None


class Split(Enum):
    """How a long listing can be shared among requests that run at once."""

    NEVER = auto()
    BY_PREFIX = auto()  # any text is a prefix, but only a token leads on, and pages may be in any order
    BY_RANGE = auto()  # keys are in order, and a listing starts cheaply after any of them


@dataclass(frozen=True, slots=True)
class ObjectInfo:
    """All that a HEAD of an object tells."""

    entry: Entry
    # Content-Type, -Encoding, -Language, -Disposition, Cache-Control and Expires, by lower-case name.
    headers: Mapping[str, str] = field(default_factory=dict)
    metadata: Mapping[str, str] = field(default_factory=dict)
    version: str | None = None
    checksum: str | None = None  # as in `Written`
    storage_class: str | None = None
    sse: str | None = None
    sse_kms_key_id: str | None = None
    permissions: int | None = None  # of a local file


@dataclass(frozen=True, slots=True)
class Properties:
    """What a written object gets besides its bytes."""

    # None for both lets `copy` carry over the source's; any other write then sets none.
    headers: Mapping[str, str] | None = None
    metadata: Mapping[str, str] | None = None
    tags: Mapping[str, str] = field(default_factory=dict)  # exactly these, never the source's
    storage_class: str | None = None
    sse: str | None = None
    sse_kms_key_id: str | None = None
    acl: str | None = None
    checksum_algorithm: str | None = None  # upper case, as S3 spells it
    modified_ns: int | None = None  # the date to give a local file; no other store lets it be set


class Written(NamedTuple):
    """The store's word that an object is there."""

    etag: str
    version: str | None = None
    source_version: str | None = None
    checksum: str | None = None  # "SHA256:FULL_OBJECT:<base64>" or "SHA256:COMPOSITE:<base64>-<parts>"


class Part(NamedTuple):
    """A stretch of an object that travels in one request."""

    number: int  # from 1
    offset: int
    size: int


class WrittenPart(NamedTuple):
    number: int
    etag: str
    checksum: str | None = None  # base64, where the upload names an algorithm


class Upload(NamedTuple):
    """An object being written in parts. Any process with access to the store can go on with it."""

    url: str
    id: str
    checksum_algorithm: str | None = None


@dataclass(frozen=True, slots=True)
class Connection:
    """How to reach S3. None leaves the choice to the AWS SDK's chain."""

    endpoint_url: str | None = None
    profile: str | None = None
    region: str | None = None
    request_payer: bool = False
    expected_bucket_owner: str | None = None
    timeout_s: float = 60  # the longest silence in one request
    role_arn: str | None = None  # assumed with the profile's keys
    external_id: str | None = None
    unsigned: bool = False


class Store(Protocol):
    engine: str  # its name in receipts
    max_requests: int  # how many requests it can usefully have in flight
    seeks: bool = False  # listings take any prefix, and an `after`, which may cost the pages before it
    server: str | None = None  # what an S3 server is, once it has replied; empty if it does not say

    async def check(self, url: str) -> None:
        """Make the cheapest request to the bucket of `url`. A denial passes: the bucket answered."""

    def split(self, url: str) -> Split:
        return Split.NEVER

    async def list(self, prefix: str, after: str = "", token: object | None = None) -> Page:
        """Up to 1,000 objects at any depth. Unless it `seeks`, `prefix` is a folder and `after` is empty."""

    async def stat(self, url: str, checksum: bool = False) -> ObjectInfo | None:
        """One object, with its stored checksum if asked. None only if it is surely not there."""

    async def tags(self, url: str) -> Mapping[str, str]:
        return {}

    async def read(self, url: str, etag: str, offset: int, size: int) -> bytes:
        """Exactly `size` bytes of the version `etag`."""

    async def write(self, url: str, data: bytes, expect: str, properties: Properties) -> Written:
        """Create or replace an object in one step."""

    async def copy(self, source: str, etag: str, target: str, expect: str, properties: Properties) -> Written:
        """Copy the version `etag` of `source` inside the store, in one step. May raise `MustStream`."""

    async def open_upload(self, url: str, properties: Properties) -> Upload:
        """Raises `MustStream` if the store takes objects only whole."""

    async def copy_part(self, upload: Upload, part: Part, source: str, etag: str) -> WrittenPart:
        """Fill a part inside the store. Only S3 is asked to: the others `copy` any size at once."""
        return await self.write_part(upload, part, await self.read(source, etag, part.offset, part.size))

    async def write_part(self, upload: Upload, part: Part, data: bytes) -> WrittenPart: ...

    async def complete_upload(
        self, upload: Upload, parts: Sequence[WrittenPart], size: int, expect: str, properties: Properties
    ) -> Written:
        """Put the object in place in one step. `properties` are those that the upload was opened with."""

    async def abort_upload(self, upload: Upload) -> None:
        """Discard an upload. One that is gone already is no error."""

    async def open_uploads(self, url: str, since: float) -> Sequence[Upload]:
        """The unfinished uploads to exactly `url` that began at the epoch time `since` or later."""

    async def delete(self, entries: Sequence[Entry]) -> Mapping[str, StoreError]:
        """Delete up to 1,000 objects of one bucket, each only at its ETag. Returns those that stay.

        On S3 the ETag may be `ANYTHING`, which needs no right to read the object.
        """

    async def close(self) -> None: ...


class MustStream(Exception):
    """The store cannot make this copy as it was asked for, but can read the bytes and write them."""

    def __init__(self, lack: Lack | None = None, landed: str | None = None) -> None:
        self.lack = lack  # to warn of, if streaming does better
        self.landed = landed  # the ETag of a copy that it made wrongly, and which is to be replaced


def upload_gone(upload: Upload, why: str = "is gone or lacks parts") -> StoreError:
    message = f"the upload to {upload.url} {why}"
    return StoreError(Fault.UPLOAD_GONE, "NoSuchUpload", message, "begin it again")


# Amazon's CopyObject carries every kept header over by itself, but this one.
REDIRECT = "x-amz-website-redirect-location"


Engine = Literal["auto", "native", "boto3", "s5cmd", "fusion"]
