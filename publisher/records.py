"""The head's share of a copy job's trace record: what it is called, and when it was sent."""

import hashlib
import time

from outhaul_core.jobs import AttemptId, PartCopy, transfers_of
from outhaul_core.telemetry.record import COPY_PROCESS, Feature, TraceRecord
from outhaul_core.telemetry.task import short_hash
from publisher.instructions import Dispatch, EndAttempt


def hash_of(run: str, attempt: AttemptId) -> str:
    return hashlib.sha256(f"{run}/{attempt}".encode()).hexdigest()[:32]


def submitted(run: str, task_id: int, dispatch: Dispatch) -> TraceRecord:
    """All that is known of an attempt that no worker lives to report."""
    steps, (job, number) = dispatch.steps, dispatch.attempt
    transfers = transfers_of(steps)
    if dispatch.kind == "copy":
        size = sum(transfer.size for transfer in transfers)
    else:
        size = sum(step.part.size for step in steps if isinstance(step, PartCopy))
    features: dict[str, Feature] = {
        "job": job,
        "step": dispatch.kind,
        "files": len({transfer.id for transfer in transfers}) if dispatch.kind == "parts" else len(steps),
        "bytes": size,
    }
    return TraceRecord(
        task_id=task_id,
        hash=short_hash(hash_of(run, dispatch.attempt)),
        process=COPY_PROCESS,
        tag=f"{dispatch.kind} {job}",
        name=f"{COPY_PROCESS} ({dispatch.kind} {job})",
        status="SUBMITTED",
        attempt=number,
        submit=_now_ms(),
        features=features,
    )


def ended(sent: TraceRecord, end: EndAttempt) -> TraceRecord:
    theirs = end.record.model_dump(exclude_none=True) if end.record else {}
    fields = theirs | sent.model_dump(exclude_none=True, exclude={"status"})
    fields["features"] = theirs.get("features", {}) | (sent.features or {})
    if end.lost_because:
        fields["features"]["lost"] = end.lost_because
        fields["status"] = "FAILED" if end.worker_died else "ABORTED"
    fields.setdefault("complete", _now_ms())
    fields["duration"] = max(fields.get("realtime", 0), fields["complete"] - fields["submit"])
    return TraceRecord.model_validate(fields)


def _now_ms() -> int:
    return time.time_ns() // 1_000_000
