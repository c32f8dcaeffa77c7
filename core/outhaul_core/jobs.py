"""Jobs and their reports: all that passes between the head and a worker. None of it is a credential.

What comes once a file is a named tuple. What comes once a job is a pydantic model, which validates the
tuples inside it when it arrives from another process.
"""

from itertools import repeat
from operator import attrgetter
from typing import Annotated, Any, Literal, NamedTuple, Self, cast

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    GetPydanticSchema,
    SerializerFunctionWrapHandler,
    StringConstraints,
    model_serializer,
    model_validator,
)

from outhaul_core.pacer import RetryPolicy
from outhaul_core.request import WriteOptions
from outhaul_core.storage.store import Engine, Part, WrittenPart
from outhaul_core.trace import Feature, TraceRecord

# Raised whenever a head and a worker of different releases could misread each other.
MESSAGE_VERSION = 1
MAX_STEPS = 10_000
MAX_PARTS = 10_000
MAX_PART_BYTES = 5 << 30
MAX_MESSAGE_BYTES = 64 << 20
PROBE = "doctor-"  # starts the id of a run that only tries a role, and must write no object
_NEWER_TERMS = ("role_arn", "external_id", "no_sign_request", "sums")

Url = Annotated[
    str, StringConstraints(max_length=8192, pattern=r"^(/|(s3|gs|az)://\.*[\w:$-][\w.:$-]*/)[^\x00]")
]
Token = Annotated[str, StringConstraints(max_length=1024, pattern=r"^[ -~]*$")]
RunId = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9-]{1,64}$")]
Count = Annotated[int, Field(ge=0, lt=2**63)]
# A small object is copied in one step. A large one's upload is opened, filled by parts, and completed.
# Last, a sums file may need a file's digest.
StepKind = Literal["copy", "open", "parts", "complete", "digest"]
SumsAlgorithm = Literal["sha256", "md5"]


class Transfer(NamedTuple):
    """One object to one key."""

    id: Count
    source: Url
    target: Url
    size: Count
    etag: Token  # the source's, as planned
    expect: Token  # what the plan saw at the target: see `store.ABSENT`
    examine: int  # 1 if the target may hold this source already, and only a comparison can tell
    options: Count  # a key of `Job.options`


class PartCopy(NamedTuple):
    transfer: Transfer
    upload_id: Token
    part: Part


class Completion(NamedTuple):
    transfer: Transfer
    upload_id: Token
    parts: Annotated[list[WrittenPart], Field(max_length=MAX_PARTS)]


Step = Transfer | PartCopy | Completion


class Outcome(NamedTuple):
    """What became of a transfer."""

    id: Count
    status: Literal["copied", "skipped", "failed"]
    target_etag: str | None = None
    source_version: str | None = None
    target_version: str | None = None
    checksum: str | None = None
    attempts: Count = 1
    throttles: Count = 0
    engine: str | None = None
    proven: int = 0  # 1 if the target is known to be this source, published with these options
    note: str | None = None  # why it failed or was skipped
    cause: str | None = None  # "<fault>:<code>", for a failure that every other file might meet too


class Opened(NamedTuple):
    id: Count
    upload_id: Token
    asked: Count  # how often an upload was asked for: past once, a lost reply may have left another open
    attempts: Count
    throttles: Count


class PartCopied(NamedTuple):
    id: Count
    upload_id: Token
    part: WrittenPart
    attempts: Count
    throttles: Count


class UploadGone(NamedTuple):
    id: Count
    upload_id: Token


Result = Outcome | Opened | PartCopied | UploadGone


class AttemptId(NamedTuple):
    job: Count
    number: Count

    def __str__(self) -> str:
        return f"{self.job}.{self.number}"


class _Message(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True, allow_inf_nan=False)


class Terms(_Message):
    """What is the same for every job of a run."""

    run: RunId
    store: Token  # which S3 it was planned against: a worker on another refuses the job
    source_store: Token | None = None
    engine: Engine = "auto"
    retry: RetryPolicy = Field(default_factory=RetryPolicy)
    request_payer: bool = False
    expected_bucket_owner: Annotated[str, StringConstraints(pattern=r"^\d{12}$")] | None = None
    role_arn: Annotated[str, StringConstraints(pattern=r"^arn:[!-~]+$", max_length=2048)] | None = None
    external_id: Annotated[str, StringConstraints(pattern=r"^[!-~]+$", max_length=1224)] | None = None
    no_sign_request: bool = False
    sums: SumsAlgorithm | None = None

    @model_serializer(mode="wrap")
    def _without_unused(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """An older worker refuses a field that it does not know, and should do so only where it is used."""
        return {name: value for name, value in dump(self).items() if value or name not in _NEWER_TERMS}


class Job(_Message):
    """One attempt at a batch of steps, all of one kind."""

    terms: Terms
    attempt: AttemptId
    kind: StepKind
    options: Annotated[dict[int, WriteOptions], Field(max_length=MAX_STEPS)]
    requests_per_s: Annotated[float, Field(gt=0)] | None = None
    transfers: Annotated[list[Transfer], Field(max_length=MAX_STEPS)] = []
    parts: Annotated[list[PartCopy], Field(max_length=MAX_STEPS)] = []
    completions: Annotated[list[Completion], Field(max_length=MAX_STEPS)] = []
    # The inode, on the head, of a folder above each local target: a worker that lacks the mount has another.
    folders: Annotated[dict[Url, Annotated[int, Field(ge=0)]], Field(max_length=MAX_STEPS)] = {}

    @property
    def steps(self) -> list[Step]:
        return [*self.transfers, *self.parts, *self.completions]

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        own = {"parts": len(self.parts), "complete": len(self.completions)}
        if own.get(self.kind, len(self.transfers)) != len(self.steps):
            raise ValueError(f"it holds steps of another kind than {self.kind}")
        if any(transfer_of(step).options not in self.options for step in self.steps):
            raise ValueError("a transfer names options that the job does not hold")
        for transfer, _, part in self.parts:
            inside = part.offset >= 0 and part.offset + part.size <= transfer.size
            if not (inside and 0 < part.number <= MAX_PARTS and 0 < part.size <= MAX_PART_BYTES):
                raise ValueError("a part lies outside its object, or outside S3's limits")
        return self


def _as_plain_tuples(kind: Any) -> Any:
    """For a list of named tuples. pydantic checks a plain tuple alike, and spares each a call into Python."""
    fields = tuple(kind.__annotations__.values())
    return GetPydanticSchema(lambda _, schema_of: schema_of(list[tuple[fields]]))  # type: ignore[valid-type]


def _named(outcomes: list[tuple[Any, ...]]) -> list[Outcome]:
    return list(map(tuple.__new__, repeat(Outcome), outcomes))


class Report(_Message):
    """News of an attempt. The first says that a worker has it, and the last carries its trace record."""

    attempt: AttemptId
    outcomes: Annotated[list[Outcome], _as_plain_tuples(Outcome), AfterValidator(_named)] = []
    opened: list[Opened] = []
    parts: list[PartCopied] = []
    gone: list[UploadGone] = []
    digests: dict[Count, Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{32,64}$")]] = {}  # of outcomes
    answered: Count = 0  # requests answered so far, and stretches of long ones: it moves as bytes do
    throttles: Count = 0
    waiting_on: str | None = None  # the throttle or outage since the last answer, to explain a stall
    record: TraceRecord | None = None
    final: bool = False


def transfer_of(step: Step) -> Transfer:
    return step if isinstance(step, Transfer) else step.transfer


def transfers_of(steps: list[Step]) -> list[Transfer]:
    """For steps of one kind. Small files are the many, and are their own steps."""
    if steps and isinstance(steps[0], Transfer):
        return cast(list[Transfer], steps)
    return list(map(transfer_of, steps))


def workload(kind: StepKind, steps: list[Step]) -> dict[str, Feature]:
    """The features of a job that are known before it runs."""
    transfers = transfers_of(steps)
    files = len({transfer.id for transfer in transfers}) if kind == "parts" else len(steps)
    if kind in ("copy", "digest"):
        size = sum(map(attrgetter("size"), transfers))
    else:
        size = sum(step.part.size for step in steps if isinstance(step, PartCopy))
    return {"step": kind, "files": files, "bytes": size}
