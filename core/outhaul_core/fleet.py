"""What outhaul asks of a source of workers: start them, count them, stop them, and say why one ended."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple, Protocol

from outhaul_core.errors import UnreachableError

# A worker that leaves because its machine is being reclaimed exits with this (EX_TEMPFAIL), and the cloud's
# retry rule replaces it. After exit 0 the service would take its work for done.
RECLAIMED_EXIT_CODE = 75


class FleetBusyError(UnreachableError):
    """The service throttled a call or did not answer it. Trying later may help."""


@dataclass(frozen=True, slots=True)
class Demand:
    """How much work a run has, and how it is going. All counts are in requests to the store."""

    backlog: int  # planned and not yet done, those in flight included
    more_may_come: bool = False  # the input is open, or planning has not ended
    rate: float | None = None  # done a second of late, by the whole run
    live_workers: int = 0  # seen on the broker
    throttled: bool = False
    prior_worker_rate: float | None = None  # one worker's rate in earlier runs


class MemberState(StrEnum):
    QUEUED = "queued"  # asked for, and not yet running
    BLOCKED = "blocked"  # queued, and the service says that it cannot start as things are set up
    RUNNING = "running"
    DONE = "done"  # left when idle, or was stopped
    RECLAIMED = "reclaimed"  # lost its machine, and the service will not replace it
    FAILED = "failed"


class Member(NamedTuple):
    """One worker that a fleet was asked for."""

    native_id: str  # as in the trace records that this worker reports
    state: MemberState
    reason: str = ""  # why it waits or ended, in the service's own words

    @property
    def is_waiting(self) -> bool:
        return self.state in (MemberState.QUEUED, MemberState.BLOCKED)

    @property
    def is_alive(self) -> bool:
        return self.is_waiting or self.state is MemberState.RUNNING


class Stint(NamedTuple):
    """One stay of a service's job on one machine. None is unknown."""

    began_ms: int | None
    ended_ms: int | None
    reclaimed: bool | None
    machine_type: str | None = None
    zone: str | None = None
    price_model: str | None = None  # "spot" or "standard"


class History(NamedTuple):
    """What a service remembers of one of its jobs."""

    stints: Sequence[Stint]  # oldest first
    finished: bool
    queue: str | None = None


class Fleet(Protocol):
    """The workers that go by one name. Opening that name again, from any process, finds the same ones.

    Calls block. They raise `FleetBusyError` for what may pass, and another `OuthaulError` for what will not.
    """

    kind: str  # as `--fleet` spells it
    name: str
    startup_s: float  # the usual time from `start` to a worker's first job
    poll_s: float  # the least time to leave between calls of `members`
    warnings: Sequence[str]  # doubts about how it was set up

    def start(self, count: int) -> None:
        """Ask for `count` more workers. After an error, `members` shows any that were started even so."""

    def members(self) -> list[Member]:
        """Every worker asked for under this name that the service still knows, ended ones too."""

    def stop(self) -> None:
        """End every worker, queued or running. Safe to repeat."""

    def histories(self, native_ids: Collection[str]) -> Mapping[str, History]:
        """Where each of these workers ran. Ids that the service does not know are left out."""
