"""The trace record: one attempt of a copy job, or of a pipeline's task."""

import re
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, field_validator

Feature = int | float | str

SUCCEEDED = ("COMPLETED", "CACHED")

_SECRET_VARIABLE = re.compile(r"^((?:export )?(?=AWS|\w*(?:TOKEN|SECRET|API_?KEY))\w+)=.*", re.I | re.M)


class TraceRecord(BaseModel):
    """Nextflow's trace fields, raw: epoch and elapsed times in ms, sizes in bytes. Unknown is None, never 0.

    Dumped `by_alias`, the keys are Nextflow's own.
    """

    model_config = ConfigDict(frozen=True, populate_by_name=True, defer_build=True)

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


# The `process` of every copy job. Its features are files, bytes, largest_bytes, requests, retries,
# throttles, failed, engine, concurrency and step (copy, open, parts or complete).
COPY_PROCESS = "OUTHAUL"


def process_in(name: str | None) -> str | None:
    """A task is named `PROCESS (tag)`, and a trace's default columns have no other word of its process."""
    return (name or "").partition(" (")[0] or None
