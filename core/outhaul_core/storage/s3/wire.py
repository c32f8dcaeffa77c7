"""What passes between the store and a transport."""

import re
from typing import NamedTuple, Protocol
from urllib.parse import quote

from outhaul_core.errors import Fault

CONNECT_TIMEOUT_S = 5.0
# A page of 1,000 keys of 1,024 bytes, every byte escaped, is under half of this.
MAX_DOCUMENT_BYTES = 16 * 2**20
# So much more of a reply counts as progress. A trickle does not.
PROGRESS_BYTES = 16 * 1024
# Their `Call.key` is not part of the path. It only tells messages what was asked about.
ON_BUCKET = frozenset({"HeadBucket", "ListObjectsV2", "ListMultipartUploads", "DeleteObjects"})

_needs_quoting = re.compile(r"[^A-Za-z0-9/_.~-]").search


class Keys(NamedTuple):
    access_key: str
    secret_key: str
    token: str | None = None

    def __repr__(self) -> str:
        return "Keys(***)"


class Call(NamedTuple):
    """One S3 operation, not yet addressed or signed."""

    operation: str  # as the API names it
    method: str
    bucket: str
    key: str
    query: str  # from `query_string`
    headers: dict[str, str]  # by lower-case name
    body: bytes = b""
    max_reply_bytes: int = MAX_DOCUMENT_BYTES


class Reply(NamedTuple):
    status: int
    headers: dict[bytes, bytes]  # by lower-case name; bytes, since few are ever read
    body: bytes

    def header(self, name: bytes) -> str | None:
        value = self.headers.get(name)
        return None if value is None else header_text(value)


class NoReply(Exception):
    """A call got no whole, well-formed answer, or could not be sent."""

    def __init__(self, code: str, cause: str, fault: Fault = Fault.TRANSIENT) -> None:
        super().__init__(cause)
        self.code = code
        self.fault = fault


class BadReply(NoReply):
    def __init__(self, cause: str) -> None:
        super().__init__("BadReply", cause)


class Transport(Protocol):
    engine: str
    max_requests: int

    async def send(self, call: Call, region: str, keys: Keys, clock_offset_s: float) -> Reply:
        """Sign and send a call once. A reply of any status is returned; the lack of one is `NoReply`."""

    async def close(self) -> None: ...


def quote_key(key: str) -> str:
    return quote(key) if _needs_quoting(key) else key


def query_string(parameters: dict[str, str]) -> str:
    """The sorted and quoted form, which is signed just as it is sent."""
    return "&".join([f"{name}={quote(value, safe='')}" for name, value in sorted(parameters.items())])


def header_text(value: bytes) -> str:
    try:
        return value.strip().decode()
    except UnicodeDecodeError:
        return value.strip().decode("latin-1")
