"""Looks that stand in for what a store refuses, and that find out what it accepts and then ignores."""

import base64
import re
from collections.abc import Awaitable, Callable, Hashable, Mapping
from dataclasses import dataclass, field

from outhaul_core import urls
from outhaul_core.errors import Fault, StoreError, warn
from outhaul_core.storage import digests
from outhaul_core.storage.lacks import Lack
from outhaul_core.storage.s3 import errors
from outhaul_core.storage.s3.abilities import CHANGES, ON_TARGET, Abilities, Trial, kind_of
from outhaul_core.storage.s3.api import several_at_once
from outhaul_core.storage.s3.errors import BadReply, Call, ErrorReply, NoReply, Refusal
from outhaul_core.storage.s3.responses import AMAZON, EMPTY_MD5, MADE_UP, MINIO, RCLONE
from outhaul_core.storage.store import ABSENT, Entry, MustStream, ObjectInfo, Properties, Store, Written

Send = Callable[[], Awaitable[Written]]
# A store that keeps objects as files may tidy these up as it would a path.
_may_be_renamed = re.compile(r"\\|(\A|/)\.{0,2}(/|\Z)").search


@dataclass(eq=False)
class Safeguards:
    _store: Store
    _abilities: Abilities
    _tag_trial: Trial = field(default_factory=Trial)
    # What a copy has been seen to do: whether it was to set tags, and whether to drop some of its source's.
    _retagged: set[tuple[bool, bool]] = field(default_factory=set)
    _has_copied: bool = False
    _confirmed: set[Hashable] = field(default_factory=set)  # kinds of write that came out as asked

    async def in_place_of(self, call: Call, extras: frozenset[str]) -> Call:
        """The call without those parameters, if what they would have demanded is so now."""
        params = call.params
        if "TaggingDirective" in extras and ("Tagging" in params or await self._tags(call.source) != {}):
            raise MustStream(Lack.TAG_STRIPPING)
        if "CopySourceIfMatch" in extras:
            await self._require(call, call.source, params["CopySourceIfMatch"])
        if call.operation in CHANGES and not extras.isdisjoint(ON_TARGET):  # a read's reply has its ETag
            await self._require(call, call.url, params.get("IfMatch", ABSENT))
        return call._replace(params={name: value for name, value in params.items() if name not in extras})

    def note_success(self, call: Call, extras: frozenset[str]) -> None:
        if call.operation in CHANGES and not extras.isdisjoint((*ON_TARGET, "CopySourceIfMatch")):
            warn(Lack.CONDITIONS)
        if "WebsiteRedirectLocation" in extras:
            warn(Lack.REDIRECTS)

    async def copy(self, call: Call, send: Send, etag: str, properties: Properties) -> Written:
        written = await self._copy_with_tags(call, send, properties.tags)
        written = written if written.etag else await self.with_etag(call, written, etag)
        is_guarded = self._is_trusted and "CopySourceIfMatch" not in self._left_out(call)
        # The ETags of equal bytes may differ too.
        if written.etag != etag and (written.etag == EMPTY_MD5 or not is_guarded):
            source = await self._require(call, call.source, etag)
            if source and source.entry.size and written.etag == EMPTY_MD5:
                raise self._give_up_copying(call, "it takes a copy for an empty write", written.etag)
        return await self.confirm(call, written, properties)

    async def with_etag(self, call: Call, copied: Written, source_etag: str) -> Written:
        """For a copy whose reply has none. Unless the target has the source's, it may be an older object."""
        info = await self._store.stat(call.url)
        if info is None or info.entry.etag != source_etag:
            raise MustStream(None, info.entry.etag if info else None)
        return copied._replace(etag=source_etag)

    async def confirm(
        self, call: Call, written: Written, properties: Properties, size: int | None = None
    ) -> Written:
        """Look at the first object with each set of options, and at any whose `size` may be unchecked."""
        if (written.etag and self._is_trusted) or call.key.endswith("/"):  # a folder's marker may be hidden
            return written
        options = bool(properties.tags), properties.storage_class, properties.sse
        kind = kind_of(call), options
        # Over a remote with no hashes, rclone answers a write with an ETag that the object never has.
        is_plain = not (any(options) or "MetadataDirective" in call.params or self._store.server == RCLONE)
        try:
            if odd := _may_be_renamed(call.key):
                await self._check_name(call, call.url.removesuffix(call.key[odd.start() :]))
            if written.etag and size is None and (is_plain or kind in self._confirmed):
                return written
            info = await self._check_object(call, written, size)
            if kind not in self._confirmed:
                await self._check_properties(call, info, properties)
            if not written.etag or info.entry.etag.startswith(MADE_UP):
                return written._replace(etag=info.entry.etag)
        except StoreError as error:
            if error.fault is not Fault.DENIED or not written.etag:
                raise
        self._confirmed.add(kind)
        return written

    async def with_etags(self, entries: list[Entry]) -> list[Entry]:
        """Some listings leave them out."""
        found: dict[str, Entry] = {}

        async def look(entry: Entry) -> None:
            info = await self._store.stat(entry.url)
            found[entry.url] = entry._replace(etag=info.entry.etag if info else MADE_UP)

        await several_at_once(look, [entry for entry in entries if not entry.etag])
        return [found.get(entry.url, entry) for entry in entries]

    async def is_there_after_all(self, url: str, error: StoreError) -> bool:
        """Whether a bucket answers a listing, though not its HEAD, which other clients never send."""
        if error.code not in ("BadRequest", "NoSuchBucket"):
            return False
        try:
            await self._store.list(urls.root(url) + ".outhaul/")
        except StoreError as other:
            return other.fault is Fault.DENIED
        return True

    @property
    def _is_trusted(self) -> bool:
        """Whether the store is known to do as it is told with properties and a source's condition."""
        return self._store.server in (AMAZON, MINIO)

    def _give_up_copying(self, call: Call, why: str, landed: str) -> MustStream:
        self._abilities.about(call).refusal = Refusal.of_operation(call, why)
        return MustStream(Lack.COPY, landed)

    def _left_out(self, call: Call) -> frozenset[str]:
        return self._abilities.left_out(call, self._abilities.about(call))

    async def _copy_with_tags(self, call: Call, send: Send, wanted: Mapping[str, str]) -> Written:
        """SeaweedFS takes the tagging directive and ignores it, which only a tagged source can show."""

        def is_directed() -> bool:
            return self._store.server != AMAZON and "TaggingDirective" not in self._left_out(call)

        def is_in_doubt(must_drop: bool = True) -> bool:
            return not self._is_trusted and (bool(wanted), must_drop) not in self._retagged and is_directed()

        def is_first() -> bool:
            """Until a reply it may be Amazon, and what calls itself MinIO may be a gateway built on it."""
            return self._store.server in (None, MINIO) and not self._has_copied

        async def send_and_check() -> Written:
            written = await send()
            if is_directed() and await self._tags(call.url, written.etag) not in (None, wanted):
                self._abilities.do_without(call.operation, "TaggingDirective")
                raise MustStream(Lack.TAG_STRIPPING, written.etag)
            self._has_copied = True
            return written

        if is_first() and is_directed():
            async with self._tag_trial.turn():
                if is_first() and is_directed():
                    return await send_and_check()
        if is_in_doubt() and (tags := await self._tags(call.source)) is not None and tags != wanted:
            must_drop = not tags.keys() <= wanted.keys()
            async with self._tag_trial.turn():
                if is_in_doubt(must_drop):
                    written = await send_and_check()
                    self._retagged.add((bool(wanted), must_drop))
                    return written
        return await send()

    async def _tags(self, url: str, landed: str | None = None) -> Mapping[str, str] | None:
        """None if the role may not see. A store that cannot tell costs a stream, and never the file."""
        try:
            return await self._store.tags(url)
        except StoreError as error:
            if error.fault is Fault.DENIED:
                return None
            if error.fault in (Fault.MISSING, Fault.PERMANENT) or error.code in ("InternalError", "BadReply"):
                raise MustStream(None, landed) from None
            raise

    async def _require(self, call: Call, url: str, etag: str) -> ObjectInfo | None:
        info = await self._store.stat(url)
        if (info.entry.etag if info else ABSENT) != etag.strip('"'):
            raise errors.refused(call, ErrorReply(412, "PreconditionFailed" if info else "NoSuchKey"))
        return info

    async def _check_object(self, call: Call, written: Written, size: int | None) -> ObjectInfo:
        info = await self._store.stat(call.url)
        if info and not written.etag and size is None:  # a write whose reply has none
            digest = base64.b64decode(
                call.params.get("ContentMD5") or await digests.of_body("MD5", call.body)
            ).hex()
            is_ours = info.entry.etag.startswith((digest, MADE_UP)) and info.entry.size == len(call.body)
            info = info if is_ours else None
        if info is None:
            raise errors.unanswered(call, BadReply("the store says that it is written, but it is not there"))
        if size not in (None, info.entry.size):
            cause = f"the store made an object of {info.entry.size:,} bytes, and not {size:,}"
            raise errors.unanswered(
                call, NoReply("WrongSize", cause, Fault.PERMANENT, "resume copies it again")
            )
        return info

    async def _check_name(self, call: Call, stem: str) -> None:
        """Any request with the odd part is renamed too. Unnoticed, the object would be pruned as stale."""
        page = await self._store.list(stem)
        while all(entry.url != call.url for entry in page.entries):
            if page.token is None:
                cause, hint = "this store keeps it under another name", "exclude it, or rename it"
                raise errors.unanswered(call, NoReply("KeyRenamed", cause, Fault.PERMANENT, hint))
            page = await self._store.list(stem, token=page.token)

    async def _check_properties(self, call: Call, info: ObjectInfo, wanted: Properties) -> None:
        if wanted.tags and not wanted.tags.items() <= (await self._store.tags(call.url)).items():
            if call.source:
                self._abilities.do_without(call.operation, "TaggingDirective")
                raise MustStream(Lack.TAG_STRIPPING, info.entry.etag)
            cause, hint = "the store took the object, but not its tags", "publish to it without tags"
            raise errors.unanswered(call, NoReply("TagsNotKept", cause, Fault.PERMANENT, hint))
        content_type = (wanted.headers or {}).get("content-type")
        if call.source and content_type and not info.headers.get("content-type", "").startswith(content_type):
            raise self._give_up_copying(call, "it keeps the source's headers", info.entry.etag)
        shown_class = info.storage_class or "STANDARD"
        if wanted.storage_class not in (None, shown_class) or wanted.sse not in (None, info.sse):
            warn(Lack.OPTIONS)
