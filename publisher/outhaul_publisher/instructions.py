"""What the head tells the coordinator besides its executor's events, and what the coordinator asks for."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from outhaul_core.errors import UnreachableError
from outhaul_core.jobs import AttemptId, Outcome, PartCopied, Step, StepKind, Transfer
from outhaul_core.storage.store import WrittenPart
from outhaul_core.trace import TraceRecord


class SavedUpload(NamedTuple):
    """An upload that an earlier head left unfinished."""

    id: str
    part_size: int
    parts: Sequence[WrittenPart]


class Large(NamedTuple):
    """A transfer that travels in parts."""

    transfer: Transfer
    saved: SavedUpload | None = None


class Supply(NamedTuple):
    """Transfers that the ledger holds as pending. Each is supplied once in a coordinator's life."""

    small: Sequence[Transfer] = ()
    large: Sequence[Large] = ()
    still_to_come: int = 0  # planned, and not yet supplied
    more_is_coming: bool = False  # worth holding a part-filled job for
    has_succeeded: bool = False  # a file of the run has been copied or skipped, by whatever means
    may_yet_succeed: bool = False  # one still may be, by the planner or under another coordinator


# Every instruction of one turn is committed to the ledger before any job of that turn leaves.


class Dispatch(NamedTuple):
    attempt: AttemptId
    kind: StepKind
    steps: list[Step]
    requests_per_s: float | None
    worker: str | None = None  # None for any


class Cancel(NamedTuple):
    attempt: AttemptId


class Settle(NamedTuple):
    """The final word on these transfers: each is settled once."""

    job: int
    outcomes: list[Outcome]
    transfers: list[Transfer]
    in_parts: bool
    digests: Mapping[int, str] = MappingProxyType({})


class KeepUpload(NamedTuple):
    transfer_id: int
    upload_id: str | None  # None once it is gone
    part_size: int = 0
    extra_asks: int = 0


class KeepParts(NamedTuple):
    parts: list[PartCopied]


class EndAttempt(NamedTuple):
    attempt: AttemptId
    record: TraceRecord | None  # the worker's last, if one claimed it
    lost_because: str | None = None
    worker_died: bool = False


class SetAside(NamedTuple):
    """This worker could not do what another then did."""

    worker: str
    why: str


class Stop(NamedTuple):
    error: UnreachableError


Instruction = Dispatch | Cancel | Settle | KeepUpload | KeepParts | EndAttempt | SetAside | Stop
