"""What Prometheus is told. Counters are of the runs that are driven here, and gauges of all open runs."""

import collections
import re
import time
from collections.abc import Iterator
from datetime import datetime

import prometheus_client
from prometheus_client import CollectorRegistry, Counter, ProcessCollector
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from outhaul.serve.service import Service
from outhaul.serve.web.kept import Kept
from outhaul.state.record import Record

# A record has only a failure's words. The first that they match is its label, so no store can add a series.
CAUSES = {
    "KMS": r"\bKMS\.",
    "AccessDenied": r"AccessDenied|AllAccessDisabled|Forbidden|Authorization\w*(Failure|Mismatch)|EACCES",
    "NotAllowed": r"may not (touch|delete)|never touches a disk",
    "BadCredentials": r"ExpiredToken|InvalidToken|InvalidAccessKeyId|SignatureDoesNotMatch",
    "NoSuchBucket": r"NoSuchBucket|ContainerNotFound|the bucket \S+ does not exist",
    "NoSuchKey": r"NoSuch(Key|Version)|NotFound|does not exist|is gone|holds no files",
    "InvalidObjectState": r"InvalidObjectState|archived",
    "PreconditionFailed": r"PreconditionFailed|ConditionNotMet|after it was planned",
    "SlowDown": r"SlowDown|ServiceUnavailable|TooManyRequests|ServerBusy",
    "InternalError": r"InternalError|InternalServerError",
    "Timeout": r"Timeout|ConnectionError",
    "Other": r"",
}
STATUSES = "copied", "skipped", "failed"
ENDINGS = "succeeded", "failed", "interrupted"


def registry_of(service: Service, workers: Kept[list[str]] | None) -> CollectorRegistry:
    """It takes the service's `on_change`."""
    prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]
    registry = CollectorRegistry()
    service.on_change = _Counters(registry).add
    registry.register(_Gauges(service, workers))
    ProcessCollector(registry=registry)
    return registry


def idle_s(record: Record) -> float:
    """Since a running run last made progress."""
    if not (moment := record.status.last_progress):
        return record.status.seconds
    return max(0, time.time() - datetime.fromisoformat(moment).timestamp())


class _Counters:
    def __init__(self, registry: CollectorRegistry) -> None:
        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(name, meaning, labels, namespace="outhaul", registry=registry)

        self._files = counter("files", "Files that were copied, were skipped or failed.", "status")
        self._bytes = counter("copied_bytes", "Bytes of the files that were copied.")
        self._failures = counter("failures", "Files that failed, by cause.", "cause")
        self._throttles = counter("throttles", "Requests that a store told to slow down.")
        self._endings = counter("runs_ended", "Runs that ended here.", "state")
        # Prometheus sees no increase in a series that begins at 1.
        for family, values in (self._files, STATUSES), (self._failures, CAUSES), (self._endings, ENDINGS):
            for value in values:
                family.labels(value)

    def add(self, before: Record, after: Record) -> None:
        """A count goes down when a head takes the run up from an earlier checkpoint."""
        for status in STATUSES:
            self._files.labels(status).inc(
                max(0, getattr(after.status, status) - getattr(before.status, status))
            )
        self._bytes.inc(max(0, after.status.bytes - before.status.bytes))
        self._throttles.inc(max(0, after.throttles - before.throttles))
        for cause, files in (_failures_of(after) - _failures_of(before)).items():
            self._failures.labels(cause).inc(files)
        if before.is_open and not after.is_open:
            self._endings.labels(after.status.state).inc()


def _failures_of(record: Record) -> collections.Counter[str]:
    files = collections.Counter[str]()
    for failure in record.failures:
        files[next(name for name, words in CAUSES.items() if re.search(words, failure.cause))] += (
            failure.files
        )
    if not record.is_open:  # until then the rest may only be waiting to be sorted
        files["Other"] += max(0, record.status.failed - files.total())
    return files


class _Gauges(Collector):
    def __init__(self, service: Service, workers: Kept[list[str]] | None) -> None:
        self._service, self._workers = service, workers

    def collect(self) -> Iterator[GaugeMetricFamily]:
        service, records = self._service, self._service.open_runs
        running = [record for record in records if record.shown.state == "running"]
        queued = [record for record in records if record.shown.state == "queued"]
        yield _each("runs", "Open runs.", "state", {"running": len(running), "queued": len(queued)})
        yield _one("driven_runs", "Runs that this serve drives.", len(service.driving))
        yield _one(
            "backlog_files",
            "Files that are planned and not done.",
            sum(each.status.pending for each in records),
        )
        yield _one("backlog_bytes", "Their size.", sum(each.status.pending_bytes for each in records))
        yield _one(
            "oldest_queued_age_seconds",
            "The longest that a queued run has waited for a head.",
            max([0, *(record.age_s for record in queued)]),
        )
        yield _one("last_poll_timestamp_seconds", "When the state URL was last read.", service.polled_s or 0)
        for name, meaning, value_of in (
            (
                "run_backlog_files",
                "A running run's files that are not done.",
                lambda each: each.status.pending,
            ),
            ("run_workers", "A running run's workers.", lambda each: each.status.workers),
            ("run_progress_age_seconds", "The time since a running run last made progress.", idle_s),
        ):
            yield _each(name, meaning, "run", {record.run: value_of(record) for record in running})
        if self._workers:
            names, trouble = self._workers.get()
            yield _one("broker_up", "Whether the broker answers.", is_up := names is not None and not trouble)
            if is_up:
                yield _one("broker_workers", "Workers that listen on the queue.", len(names or ()))


def _one(name: str, meaning: str, value: float) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"outhaul_{name}", meaning, value)


def _each(name: str, meaning: str, label: str, values: dict[str, float]) -> GaugeMetricFamily:
    family = GaugeMetricFamily(f"outhaul_{name}", meaning, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
