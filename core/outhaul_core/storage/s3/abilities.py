"""What an endpoint can do, learnt from what it refuses.

A store seldom says which part of a request it refuses. So the request is sent again without each choice of
the parameters that outhaul added by itself, and the least that had to go is left out from then on.
"""

import asyncio
import contextlib
import itertools
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Container, Hashable
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

from outhaul_core import progress, urls
from outhaul_core.errors import Fault, StoreError
from outhaul_core.storage.s3.errors import Call, ErrorReply, Refusal
from outhaul_core.storage.s3.responses import MADE_UP, RCLONE
from outhaul_core.storage.store import MustStream

T = TypeVar("T")
Attempt = Callable[[frozenset[str]], Awaitable[T]]  # sends a call without these parameters

ON_TARGET = ("IfNoneMatch", "IfMatch")
CHANGES = ("PutObject", "CopyObject", "CompleteMultipartUpload", "DeleteObject")
# The checksum itself stays, and the signature covers the body.
_OF_A_BODY = ("ContentMD5", "ChecksumAlgorithm")
_REDIRECT = "WebsiteRedirectLocation"
# What nobody asked for, by operation. No other parameter is ever left out.
EXTRAS = {
    "CopyObject": ("AnnotationDirective", *ON_TARGET, "CopySourceIfMatch", _REDIRECT, "TaggingDirective"),
    "UploadPartCopy": ("CopySourceIfMatch",),
    "PutObject": (*ON_TARGET, *_OF_A_BODY, _REDIRECT),
    "UploadPart": _OF_A_BODY,
    "CreateMultipartUpload": ("ChecksumType", _REDIRECT),
    "CompleteMultipartUpload": (*ON_TARGET, "MpuObjectSize"),
    "GetObject": ("IfMatch", "Range"),
    "HeadObject": ("IfMatch", "ChecksumMode"),
    "ListObjectsV2": ("OptionalObjectAttributes", "EncodingType"),
    "ListObjects": ("OptionalObjectAttributes", "EncodingType"),
    "ListObjectVersions": ("EncodingType",),
    "ListMultipartUploads": ("EncodingType",),
    "DeleteObject": ("IfMatch",),
}
# The store has another way for each of these, so one that is refused whole is not sent again.
_OPTIONAL = frozenset(
    {
        *("CopyObject", "UploadPartCopy", "CreateMultipartUpload"),
        *("GetObjectTagging", "ListObjectsV2", "ListMultipartUploads", "DeleteObjects"),
    }
)
_WITH_ETAG = frozenset({"IfMatch", "CopySourceIfMatch"})
_MADE_UP_ETAG = f'"{MADE_UP}'
# A refusal may be for the value of any of these.
_CHOICES = (
    *("StorageClass", "ServerSideEncryption", "SSEKMSKeyId", "ACL", "ChecksumAlgorithm"),
    *("MetadataDirective", "Delimiter"),
)
FIRST_ALONE_S = 2.0


def kind_of(call: Call) -> Hashable:
    """Equal for calls that a store would take or refuse alike. Some copy only between certain buckets."""
    params = call.params
    route = (urls.root(call.source), call.bucket) if call.source else ()
    is_stem = params.get("Prefix", "")[-1:] not in ("", "/")
    return call.operation, route, "Tagging" in params, is_stem, *map(params.get, _CHOICES)


class Trial(asyncio.Lock):
    """Lets one request try something new while the others wait, but not for one that is slow."""

    @contextlib.asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        with contextlib.ExitStack() as held:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(FIRST_ALONE_S):
                    await self.acquire()
                held.callback(self.release)
            yield


@dataclass(slots=True)
class Known:
    """Of one kind of call."""

    passed: set[str] = field(default_factory=set)  # the operation and its extras, once they have worked
    lacking: frozenset[str] = frozenset()  # besides those that the whole endpoint lacks
    refusal: Refusal | None = None  # of the call with no extras at all
    # The latest refusal that no choice of extras got past, and what the store said with none.
    futile: tuple[ErrorReply, Refusal] | None = None
    trial: Trial = field(default_factory=Trial)
    search: asyncio.Lock = field(default_factory=asyncio.Lock)


@dataclass(eq=False)
class Abilities:
    lacking: dict[str, frozenset[str]] = field(default_factory=dict)  # extras, by operation
    _known: defaultdict[Hashable, Known] = field(default_factory=partial(defaultdict, Known))

    def about(self, call: Call) -> Known:
        return self._known[kind_of(call)]

    def do_without(self, operation: str, *extras: str) -> None:
        self.lacking[operation] = self.lacking.get(operation, frozenset()).union(extras)

    def note_server(self, server: str) -> None:
        """Some stores refuse any header that they do not know, and rclone ignores every condition."""
        self.do_without("CopyObject", "AnnotationDirective")
        if server == RCLONE:
            for operation in CHANGES:
                self.do_without(operation, *ON_TARGET, "CopySourceIfMatch")
            for call in Call("DeleteObjects", "", "", {}), Call("GetObjectTagging", "", "", {}):
                self.about(call).refusal = Refusal.of_operation(call, "rclone would overlook part of it")

    def left_out(self, call: Call, known: Known) -> frozenset[str]:
        params, lacking = call.params, known.lacking.union(self.lacking.get(call.operation, ()))
        for name in _WITH_ETAG:
            if name in params and params[name].startswith(_MADE_UP_ETAG):
                lacking |= {name}
        return lacking and lacking.intersection(params)

    async def send(self, call: Call, attempt: Attempt[T]) -> T:
        """Raises `Refusal` if the store refuses what was asked for, or the operation itself."""
        known = self.about(call)
        if self._is_new(call, known):
            async with known.trial.turn():
                if self._is_new(call, known):
                    return await self._send(call, known, attempt)
        return await self._send(call, known, attempt)

    def _extras(self, call: Call, without: Container[str]) -> list[str]:
        return [
            name for name in EXTRAS.get(call.operation, ()) if name in call.params and name not in without
        ]

    def _is_new(self, call: Call, known: Known) -> bool:
        if known.refusal or known.futile:
            return False
        if call.operation in _OPTIONAL and call.operation not in known.passed:
            return True
        untried = self._extras(call, known.passed)
        return bool(untried) and not self.left_out(call, known).issuperset(untried)

    async def _send(self, call: Call, known: Known, attempt: Attempt[T]) -> T:
        if known.search.locked():
            async with known.search:
                pass
        if known.refusal:
            raise known.refusal.about(call)
        without = self.left_out(call, known)
        try:
            result = await attempt(without)
        except StoreError as error:
            if known.futile and isinstance(error, Refusal) and error.reply == known.futile[0]:
                raise known.futile[1].about(call) from None
            suspects = _suspects(error, self._extras(call, without), known)
            if not (suspects or isinstance(error, Refusal)):
                raise
            async with known.search:
                if not known.refusal and without == self.left_out(call, known):
                    return await self._search(call, known, attempt, error, suspects)
            return await self._send(call, known, attempt)  # another request has found the way
        known.passed.update(self._extras(call, without), [call.operation])
        return result

    async def _search(
        self, call: Call, known: Known, attempt: Attempt[T], error: StoreError, suspects: list[str]
    ) -> T:
        without = self.left_out(call, known)
        last = error
        for choice in _choices(suspects):
            progress.note()
            try:
                result = await attempt(without.union(choice))
            except MustStream:  # for the source's tags, so nothing was sent, and nothing is proven
                known.lacking |= {"TaggingDirective"}
                raise
            except StoreError as other:
                if not (isinstance(other, Refusal) or other.code == error.code):
                    raise
                last = other
            else:
                self.do_without(call.operation, *choice)
                known.passed.update(self._extras(call, without.union(choice)), [call.operation])
                return result
        if isinstance(error, Refusal) and isinstance(last, Refusal):
            known.futile = error.reply, last
            # Without uploads in parts there is no way for the largest objects, so a guess will not do.
            is_believed = last.is_sure or call.operation != "CreateMultipartUpload"
            if is_believed and call.operation in _OPTIONAL - known.passed:
                known.refusal = last
        raise last


def _suspects(error: StoreError, extras: list[str], known: Known) -> list[str]:
    untried = [name for name in extras if name not in known.passed]
    if not isinstance(error, Refusal):
        # Some releases of Ceph find that no quoted ETag matches. A look will tell.
        return [name for name in untried if name in _WITH_ETAG] if error.fault is Fault.PRECONDITION else []
    if error.is_of_operation:
        return []
    return extras if error.is_sure else untried


def _choices(suspects: list[str]) -> list[tuple[str, ...]]:
    """The smaller first, but the tagging directive last: without it, no tagged source can be tried."""
    sizes = range(1, len(suspects) + 1)
    choices = (choice for size in sizes for choice in itertools.combinations(suspects, size))
    return sorted(choices, key=lambda choice: "TaggingDirective" in choice)
