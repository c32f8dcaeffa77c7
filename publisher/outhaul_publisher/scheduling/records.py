"""The head's share of a copy job's trace record: what it is called, and when it was sent."""

import hashlib
import time

from outhaul_core.jobs import AttemptId, workload
from outhaul_core.trace import COPY_PROCESS, TraceRecord, short_hash
from outhaul_publisher.instructions import Dispatch, EndAttempt


def hash_of(run: str, attempt: AttemptId) -> str:
    return hashlib.sha256(f"{run}/{attempt}".encode()).hexdigest()[:32]


def submitted(run: str, task_id: int, dispatch: Dispatch) -> TraceRecord:
    """All that is known of an attempt that no worker lives to report."""
    job, number = dispatch.attempt
    return TraceRecord(
        task_id=task_id,
        hash=short_hash(hash_of(run, dispatch.attempt)),
        process=COPY_PROCESS,
        tag=f"{dispatch.kind} {job}",
        name=f"{COPY_PROCESS} ({dispatch.kind} {job})",
        status="SUBMITTED",
        attempt=number,
        submit=_now_ms(),
        features={"job": job, **workload(dispatch.kind, dispatch.steps)},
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
