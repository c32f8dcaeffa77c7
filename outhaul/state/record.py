"""The small object beside a run's checkpoint: how far the run has got, and which head has it."""

import hashlib
import json
import time
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from outhaul.settings.protection import Protection
from outhaul_core import urls
from outhaul_core.errors import INTERRUPTED, RequestError, UnreachableError
from outhaul_core.receipt import RunStatus
from outhaul_core.storage.store import Entry, ObjectInfo

MAX_BYTES = 1 << 20
LOST_AFTER_S = 30  # only for showing, since it goes by two clocks
# An error with these words has its own next step.
NOT_DRIVEN, SUPERSEDED = "serve cannot drive it", "since this run began"
OPEN_STATES = "queued", "running"
_ENDED_STATES = "succeeded", "failed", "interrupted"


class Failure(BaseModel):
    """Files that failed for one cause."""

    cause: str
    files: int = Field(ge=0, lt=2**63)
    example: str


class Record(BaseModel):
    """Anybody who may write at the state URL may have written it."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    format: Literal[1] = 1
    status: RunStatus
    started_s: float = Field(0, ge=0, lt=1e11)
    throttles: int = Field(0, ge=0, lt=2**63)
    failures: tuple[Failure, ...] = ()  # the commonest
    warnings: tuple[str, ...] = ()

    head: str = ""  # that has the lease, or had it last
    host: str = ""
    beat: int = 0  # so that each renewal has an ETag of its own
    is_cancelled: bool = False
    deaths: int = Field(0, ge=0)  # of heads, since a person last started it

    ledger: str = ""  # the mark of the one that the checkpoint is from
    chain: str = Field("", pattern=r"^[0-9a-f]{0,32}$")
    increments: int = Field(0, ge=0)
    is_behind: bool = True  # a head may have done more than the checkpoint holds
    targets: str = ""  # what all of them start with
    requests: str = ""  # a hash of them
    is_one_place: bool = False  # `targets` is a whole name, of a file or a folder
    is_detached: bool = False
    has_moves: bool = False
    protection: Protection = Protection()  # since whoever cancels the run does not know it

    # Known from the object, and not stored in it.
    entry: Entry | None = Field(None, exclude=True)
    is_damaged: bool = Field(False, exclude=True)
    may_be_sound: bool = Field(False, exclude=True)  # all the same, to another role or a newer outhaul
    name_mark: str = Field("", exclude=True)  # of a released checkpoint, which has no record
    interval_s: float | None = Field(None, exclude=True)  # between such checkpoints

    @classmethod
    def parse(cls, run: str, entry: Entry, data: bytes) -> Self:
        """One that cannot be read stands for a run that has failed."""
        try:
            record = cls.model_validate_json(data)
            _check(record.status, run)
        except ValueError as error:
            is_newer = isinstance(error, ValidationError) and error.errors()[0]["loc"] == ("format",)
            why = "is from a newer outhaul" if is_newer else "is damaged"
            return cls.unreadable(run, entry, f"its record {entry.url} {why}", may_be_sound=is_newer)
        return record.changed(
            entry=entry, is_damaged=False, may_be_sound=False, name_mark="", interval_s=None
        )

    @classmethod
    def unreadable(cls, run: str, entry: Entry, why: str, may_be_sound: bool = True) -> Self:
        status = replace(_blank(run, "failed", entry), error=why, exit_code=UnreachableError.exit_code)
        return cls(
            status=status, started_s=_epoch_s(entry), entry=entry, is_damaged=True, may_be_sound=may_be_sound
        )

    @classmethod
    def of_released(cls, run: str, checkpoint: ObjectInfo) -> Self:
        """Release 0.1.0 kept these few facts in the checkpoint's metadata."""
        facts, entry = checkpoint.metadata, checkpoint.entry
        state, interval = facts.get("state"), facts.get("interval", "")
        return cls(
            status=_blank(run, state if state in ("running", *_ENDED_STATES) else "interrupted", entry),
            started_s=_epoch_s(entry),
            entry=entry,
            head=facts.get("ledger", ""),
            ledger=facts.get("ledger", ""),
            name_mark=facts.get("run", ""),
            interval_s=int(interval) if interval.isdecimal() else 2,
        )

    @property
    def run(self) -> str:
        return self.status.run

    @property
    def is_open(self) -> bool:
        """Whether it has a head, or waits for one."""
        return self.status.state in OPEN_STATES

    @property
    def has_had_a_head(self) -> bool:
        return bool(self.ledger) or self.is_released

    @property
    def is_unfinished(self) -> bool:
        """One that was refused has nothing to go on with."""
        return self.status.state != "succeeded" and self.status.exit_code != RequestError.exit_code

    @property
    def is_released(self) -> bool:
        """Then `status` has no name and no counts, which are only in the checkpoint."""
        return self.interval_s is not None

    @property
    def written_s(self) -> float:
        """By the store's clock."""
        return _epoch_s(self.entry) if self.entry else time.time()

    @property
    def age_s(self) -> float:
        """If this machine's clock is right."""
        return time.time() - self.written_s

    @property
    def is_lost(self) -> bool:
        """Whether its head seems to have died."""
        return self.status.state == "running" and self.age_s > LOST_AFTER_S + 2 * (self.interval_s or 0)

    @property
    def shown(self) -> RunStatus:
        """The status for a person, in which a run with no head is not running."""
        if not self.is_lost:
            return self.status
        return (self.stopped() if self.is_cancelled or self.is_released else self.headless("queued")).status

    def may_reach(self, stem: str) -> bool:
        """Whether any of its targets may start with `stem`."""
        return stem.startswith(self.targets) or self.targets.startswith(stem)

    def comes_before(self, other: "Record") -> bool:
        """Whether it began first, and the two may have a target in common."""
        shorter, longer = sorted(
            (urls.as_folder(x.targets) if x.is_one_place else x.targets for x in (self, other)), key=len
        )
        return self.turn < other.turn and longer.startswith(shorter)

    @property
    def turn(self) -> tuple[float, str]:
        return self.started_s, self.run

    def is_named(self, name: str) -> bool:
        mark = hashlib.sha256(name.encode(errors="replace")).hexdigest()[:16]
        return name == self.status.name or mark == self.name_mark

    def to_json(self) -> bytes:
        """A file's name in it may not be text."""
        return json.dumps(self.model_dump(), ensure_ascii=False).encode(errors="replace")

    def changed(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)

    def headless(self, state: str, error: str | None = None, exit_code: int | None = None) -> Self:
        facts: dict[str, Any] = {"state": state, "error": error, "exit_code": exit_code}
        return self.changed(status=replace(self.status, workers=0, eta_seconds=None, **facts))

    def stopped(self) -> Self:
        return self.headless("interrupted", exit_code=INTERRUPTED)


def _check(status: RunStatus, run: str) -> None:
    """Raises `ValueError` for what its readers could not show."""
    numbers = (value for value in vars(status).values() if isinstance(value, int | float))
    if not all(abs(number) < 2**63 for number in numbers):
        raise ValueError
    if status.run != run or status.state not in (*OPEN_STATES, *_ENDED_STATES):
        raise ValueError
    for moment in filter(None, (status.started, status.last_progress)):
        if not datetime.fromisoformat(moment).tzinfo:
            raise ValueError


def _blank(run: str, state: str, entry: Entry) -> RunStatus:
    counts: dict[str, Any] = dict.fromkeys(
        ("copied", "skipped", "failed", "bytes", "jobs", "seconds", "pending", "pruned"), 0
    )
    started = datetime.fromtimestamp(_epoch_s(entry), UTC).isoformat(timespec="seconds")
    return RunStatus(run=run, state=state, name=None, started=started, labels=(), error=None, **counts)


def _epoch_s(entry: Entry) -> float:
    return datetime.fromisoformat(entry.modified).timestamp() if entry.modified else time.time()
