"""What a step works with: its two paced stores, its options, and what its job's steps share."""

import math
import time
from collections.abc import Awaitable, Callable
from typing import Literal, TypeVar

from outhaul_core.errors import Fault, StoreError
from outhaul_core.hedging import Hedge
from outhaul_core.jobs import Job, Outcome, Transfer
from outhaul_core.request import WriteOptions
from outhaul_core.storage.paced import Call, Pacers, Traffic
from outhaul_core.storage.s3.errors import may_be_of_every_file
from outhaul_core.storage.store import ObjectInfo, Properties, Written
from outhaul_core.storage.stores import Stores
from outhaul_workers.execution.memory import MemoryLimit

T = TypeVar("T")
# A copy whose request has left before its step began. None means that it must be sent again.
SentAhead = Callable[[], Awaitable[Written | None]]


class HandedBack(Exception):
    """The worker is leaving, and starts no more requests."""


class AttemptContext(Traffic):
    """What the steps of one attempt share."""

    def __init__(self, job: Job, stores: Stores, pacers: Pacers, memory: MemoryLimit) -> None:
        super().__init__(stores, pacers, job.requests_per_s)
        self.job = job
        self.memory = memory
        self.properties = {key: plain_properties(options) for key, options in job.options.items()}
        self.digests: dict[int, str] = {}  # by transfer, until its outcome is reported
        self.leaving = False
        self.lease_ends_s = math.inf

    def permit(self) -> None:
        """The lease is checked for each request: a frozen worker wakes with its queue full."""
        if time.monotonic() > self.lease_ends_s:
            self.leaving = True
        if self.leaving:
            raise HandedBack


def plain_properties(options: WriteOptions) -> Properties:
    """Those of a copy that carries the source's headers and metadata over by itself."""
    return Properties(
        tags=options.tags,
        storage_class=options.storage_class,
        sse=options.sse or ("aws:kms" if options.sse_kms_key_id else None),
        sse_kms_key_id=options.sse_kms_key_id,
        acl=options.acl,
        checksum_algorithm=options.checksum_algorithm,
    )


class StepContext:
    __slots__ = ("attempts", "engine", "options", "sent_ahead", "shared", "source", "target", "transfer")

    def __init__(
        self, shared: AttemptContext, transfer: Transfer, sent_ahead: SentAhead | None = None
    ) -> None:
        self.shared = shared
        self.sent_ahead = sent_ahead
        self.transfer = transfer
        self.options = shared.job.options[transfer.options]
        # A large object is the longest way to the end of a run, so it does not queue behind small files.
        is_urgent = shared.job.kind not in ("copy", "digest")
        self.source = shared.source(transfer.source, is_urgent)
        self.target = shared.target(transfer.target, is_urgent)
        self.engine = self.target.store.engine
        self.attempts = 0

    @property
    def throttles(self) -> int:
        return self.source.throttles + self.target.throttles

    @property
    def is_within_one_store(self) -> bool:
        return self.shared.stores.same_store(self.transfer.source, self.transfer.target)

    @property
    def sums(self) -> str | None:
        """The algorithm of the run's sums file, as S3 spells it."""
        return (algorithm := self.shared.job.terms.sums) and algorithm.upper()

    def note_digest(self, digest_hex: str) -> None:
        """It counts only if the target turns out to be these bytes."""
        self.shared.digests[self.transfer.id] = digest_hex

    def ask(self, call: Call[T], hedge: Hedge | None = None) -> Awaitable[T]:
        """Make one request about the target."""
        return self.shared.pace(self.target, self.transfer.target, call, hedge, None)

    async def planned_source(self, checksum: bool = False) -> ObjectInfo:
        """The source's HEAD. It must still be the version that was planned."""
        url = self.transfer.source
        info = await self.source.stat(url, checksum)
        if info is None:
            raise StoreError(Fault.PERMANENT, "NoSuchKey", f"{url} is gone", "make it again, then resume")
        if info.entry.etag != self.transfer.etag:
            raise StoreError(
                Fault.PERMANENT,
                "SourceChanged",
                f"{url} changed after it was planned",
                "resume publishes the version that is there now",
            )
        return info

    def done(
        self,
        written: Written,
        status: Literal["copied", "skipped"] = "copied",
        note: str | None = None,
        proven: int = 1,
    ) -> Outcome:
        return Outcome.__new__(  # calling the class with keywords takes twice as long
            Outcome,
            self.transfer.id,
            status,
            target_etag=written.etag,
            source_version=written.source_version,
            target_version=written.version,
            checksum=written.checksum,
            attempts=self.attempts,
            throttles=self.throttles,
            engine=self.engine,
            proven=proven,
            note=note,
        )

    def failed(self, error: StoreError) -> Outcome:
        return Outcome(
            self.transfer.id,
            "failed",
            attempts=self.attempts,
            throttles=self.throttles,
            engine=self.engine,
            note=str(error),
            cause=f"{error.fault}:{error.code}" if may_be_of_every_file(error) else None,
        )
