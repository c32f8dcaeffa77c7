"""The trace record of one attempt, of a copy job or a pipeline's task, and the files that it touched."""

import json
import math
import re
from typing import Any, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, field_validator

Feature = int | float | str

SUCCEEDED = ("COMPLETED", "CACHED")
KILLED = 137  # the exit code, most often for lack of memory
# The `process` of every copy job. Its features are files, bytes, largest_bytes, requests, retries,
# throttles, failed, engine, concurrency and step (copy, open, parts or complete).
COPY_PROCESS = "OUTHAUL"
# Features of a pipeline's task: the total and the largest size of its inputs, where all are known.
INPUT_BYTES = "input_bytes"
LARGEST_INPUT_BYTES = "largest_input_bytes"
SHORT_HASH_DIGITS = 8
META_FILE = ".command.meta.json"
FUSION_TRACE = ".fusion/trace.json"
MAX_FUSION_TRACE_BYTES = 1 << 20

# Nextflow downloads outside files into folders of the same shape, under stage-<session id>.
_TASK_FOLDER = re.compile(r"(?<!/stage-[0-9a-f-]{36})/([0-9a-f]{2})/([0-9a-f]{30})(?=/|\Z)")
_SECRET_VARIABLE = re.compile(r"^((?:export )?(?=AWS|\w*(?:TOKEN|SECRET|API_?KEY))\w+)=.*", re.I | re.M)


class _Model(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class TraceRecord(_Model):
    """Nextflow's trace fields, raw: epoch and elapsed times in ms, sizes in bytes. Unknown is None, never 0.

    Dumped `by_alias`, the keys are Nextflow's own.
    """

    model_config = ConfigDict(populate_by_name=True)

    task_id: int | None = None
    hash: str | None = None  # the short form, `9c/41d07b`
    native_id: str | None = None
    process: str | None = None
    module: list[str] | None = None
    container: str | None = None
    tag: str | None = None
    name: str | None = None
    status: str | None = None
    exit: int | None = None
    submit: int | None = None
    start: int | None = None
    complete: int | None = None
    duration: int | None = None
    realtime: int | None = None
    pcpu: float | None = Field(default=None, alias="%cpu")
    pmem: float | None = Field(default=None, alias="%mem")
    rss: int | None = None
    vmem: int | None = None
    peak_rss: int | None = None
    peak_vmem: int | None = None
    rchar: int | None = None
    wchar: int | None = None
    syscr: int | None = None
    syscw: int | None = None
    read_bytes: int | None = None
    write_bytes: int | None = None
    attempt: int | None = None
    workdir: str | None = None
    script: str | None = None
    scratch: str | None = None
    queue: str | None = None
    cpus: int | None = None
    memory: int | None = None
    disk: int | None = None
    time: int | None = None
    env: str | None = None
    error_action: str | None = None
    vol_ctxt: int | None = None
    inv_ctxt: int | None = None
    hostname: str | None = None
    cpu_model: str | None = None
    accelerator: int | None = None
    accelerator_type: str | None = None

    # The rest are never columns of a trace file.
    executor: str | None = None
    machine_type: str | None = Field(default=None, alias="machineType")
    cloud_zone: str | None = Field(default=None, alias="cloudZone")
    price_model: str | None = Field(default=None, alias="priceModel")
    gpu_metrics: dict[str, Any] | None = Field(default=None, alias="gpuMetrics")
    num_spot_interruptions: int | None = Field(default=None, alias="numSpotInterruptions")
    features: dict[str, Feature] | None = None
    worker: str | None = None  # which process ran a copy job

    @field_validator("env")
    @classmethod
    def _hide_secrets(cls, env: str | None) -> str | None:
        """Nextflow's rule, applied again: older releases hide less."""
        return env and _SECRET_VARIABLE.sub(r"\1=[secure]", env)


class TaskInput(_Model):
    name: str
    path: str
    predecessor: str | None = None  # the full hash of the task that made it; None for an outside file


class TaskOutput(_Model):
    name: str
    path: str
    size: int | None = None
    checksum: str | None = None


class TaskMeta(_Model):
    """The content of `.command.meta.json`."""

    hash: str  # all 32 hex digits
    inputs: list[TaskInput] = []
    outputs: list[TaskOutput] = []


class Task(_Model):
    record: TraceRecord
    meta: TaskMeta | None = None

    @property
    def full_hash(self) -> str | None:
        return self.meta.hash if self.meta else hash_in_path(self.record.workdir or "")


class PublishedFile(NamedTuple):
    """A file that is at its target."""

    source: str
    target: str
    size: int | None = None
    job: int | str | None = None  # the copy job; None where none was needed
    task: str | None = None  # the hash of the task that made it, full or short, where that was stated
    run: str | None = None  # which published it


def process_in(name: str | None) -> str | None:
    """A task is named `PROCESS (tag)`, and a trace's default columns have no other word of its process."""
    return (name or "").partition(" (")[0] or None


def short_hash(full_hash: str) -> str:
    """As a trace shows it: `9c/41d07b`."""
    return f"{full_hash[:2]}/{full_hash[2:SHORT_HASH_DIGITS]}"


def hash_digits(task_hash: str) -> str:
    """A hash as people paste it, such as `[9c/41d07b]`, as its digits alone."""
    return task_hash.strip(" []").replace("/", "").lower()


def folder_of(work_dir: str, full_hash: str) -> str:
    """A task's folder, with no final slash."""
    return f"{work_dir.rstrip('/')}/{full_hash[:2]}/{full_hash[2:]}"


def hash_in_path(path: str) -> str | None:
    """The full hash of the task whose folder is, or holds, `path`."""
    # The innermost: a pipeline can run inside another's task.
    found = _TASK_FOLDER.findall(path)
    return "".join(found[-1]) if found else None


def maker_of(source: str, stated: str | None) -> str | None:
    """The task that was stated to have made a file, or else its folder's. In full, where the path allows."""
    digits, holder = hash_digits(stated or ""), hash_in_path(source)
    return holder if holder and holder.startswith(digits) else digits or None


def fusion_blocks(content: bytes) -> dict[str, dict[str, Any]]:
    """The top-level blocks that hold anything: `proc`, `cgroup`, `gpu`."""
    if len(content) > MAX_FUSION_TRACE_BYTES:
        return {}
    try:
        document = json.loads(content, parse_constant=_finite, parse_float=_finite)
        json.dumps(document, ensure_ascii=False).encode()  # half a surrogate pair could not be stored
    except (ValueError, RecursionError):
        return {}
    if not isinstance(document, dict):
        return {}
    return {name: block for name, block in document.items() if block and isinstance(block, dict)}


def _finite(text: str) -> float | None:
    # NaN and Infinity would make invalid JSON of whatever carries the block on.
    number = float(text)
    return number if math.isfinite(number) else None
