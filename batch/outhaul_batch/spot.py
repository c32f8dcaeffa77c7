"""Puts a service's account of spot interruptions on trace records. 0 means none, and None unknown."""

import math
from collections.abc import Callable, Collection, Mapping
from typing import Any

from outhaul_batch.host import EXECUTORS
from outhaul_core.errors import RequestError, warn
from outhaul_core.extras import require_extra
from outhaul_core.fleet import History, Stint
from outhaul_core.storage.store import Connection
from outhaul_core.trace import TraceRecord

NOTICE_MS = 180_000  # the longest warning of a reclaim, and some room for clocks that differ

Lookup = Callable[[Collection[str]], Mapping[str, History]]
Annotate = Callable[[list[TraceRecord]], list[TraceRecord]]


def spot_lookup(cloud: str, connection: Connection, location: str | None = None) -> Annotate:
    """A function that annotates a pipeline's tasks by their native ids, as Nextflow writes those.

    `cloud` is aws, google or azure, and `location` is as `--batch-location`. A lookup that fails warns, and
    leaves the records as they were.
    """
    kind = cloud.lower().removesuffix("batch").rstrip("-") + "-batch"
    look_up = _open_lookup(kind, cloud, connection, location)

    def annotate(records: list[TraceRecord]) -> list[TraceRecord]:
        try:
            histories = look_up({record.native_id for record in records if record.native_id})
        except Exception as error:
            warn(f"spot interruptions stay unknown: {error}")
            return records
        return [_annotate_task(record, histories.get(record.native_id or ""), kind) for record in records]

    return annotate


def annotate_copy_jobs(
    records: list[TraceRecord], histories: Mapping[str, History], kind: str
) -> list[TraceRecord]:
    """A worker runs many jobs, so an interruption counts only for those that it cut short."""
    annotated = []
    for record in records:
        if (history := histories.get(record.native_id or "")) and history.stints:
            stint = min(reversed(history.stints), key=lambda stint: _distance_ms(record, stint))
            record = _filled(record, history, stint, kind, _hits(record, stint))
        annotated.append(record)
    return annotated


def _open_lookup(kind: str, cloud: str, connection: Connection, location: str | None) -> Lookup:
    if kind == "aws-batch":
        from outhaul_batch.aws.service import AwsService, histories

        service = AwsService(connection, location)
        return lambda native_ids: histories(service, native_ids)
    if kind == "google-batch":
        require_extra("google", "outhaul_batch.google", "asking Google Batch")
        from outhaul_batch.google import GoogleService

        return GoogleService(location).histories
    if kind == "azure-batch":
        require_extra("azure", "outhaul_batch.azure", "asking Azure Batch")
        from outhaul_batch.azure import AzureService

        return AzureService(location).histories
    raise RequestError(f"{cloud!r} is not a cloud that outhaul knows", "use aws, google or azure")


def _annotate_task(record: TraceRecord, history: History | None, kind: str) -> TraceRecord:
    if history is None:
        return record
    count = sum(bool(stint.reclaimed) for stint in history.stints) if history.finished else None
    last = history.stints[-1] if history.stints else Stint(None, None, None)
    return _filled(record, history, last, kind, count)


def _distance_ms(record: TraceRecord, stint: Stint) -> float:
    """How far outside the stint the record began."""
    if (moment := record.start or record.submit) is None:
        return 0 if stint.reclaimed else math.inf
    return max(0, (stint.began_ms or -math.inf) - moment, moment - (stint.ended_ms or math.inf))


def _hits(record: TraceRecord, stint: Stint) -> int | None:
    if record.status not in ("ABORTED", "FAILED"):
        return 0
    if record.status == "FAILED" and (record.features or {}).get("failed"):
        return 0  # it ran to its end, and reported the files that failed
    if stint.began_ms and stint.ended_ms and record.complete and record.complete < stint.ended_ms - NOTICE_MS:
        return 0
    return None if stint.reclaimed is None else int(stint.reclaimed)


def _filled(record: TraceRecord, history: History, stint: Stint, kind: str, count: int | None) -> TraceRecord:
    found: dict[str, Any] = {
        "executor": EXECUTORS[kind],
        "queue": history.queue,
        "machine_type": stint.machine_type,
        "cloud_zone": stint.zone,
        "price_model": stint.price_model,
        "num_spot_interruptions": count,
    }
    return record.model_copy(update={name: value for name, value in found.items() if value is not None})
