"""The features that may be chosen automatically: those that are known before a task starts."""

import re
from collections.abc import Sequence

from outhaul_core.trace import COPY_PROCESS, TraceRecord
from outhaul_telemetry.predict.rows import FIELDS

_DIRECTIVES = ("cpus", "accelerator", "accelerator_type", "queue")
_COPY_RESULTS = frozenset({"requests", "retries", "throttles", "failed", "concurrency"})
# Schedulers, plugins and exports add columns of their own. Such a result would look like an excellent
# predictor, and is not there when an estimate is wanted. Only its name can tell it from an input.
_RESULT = re.compile(
    r"""
    (^|_)(
        scheduler|queue|queued|pending|wait|waited|submit|submitted|started|completed?|finished|ended
        |elapsed|runtime|realtime|walltime|duration|rss|maxrss|vmem|pcpu|pmem|rchar|wchar|syscr|syscw|ctxt
        |exit|cost|energy|co2e?|emissions?|efficiency|usage|used|out|outputs?|outfiles|written
    )(_|$)
    | (^|_)time$ | ^(peak|max)_mem | ^(mem|memory|disk)_[kmg]i?b$ | ^(read|write)_bytes$
    | ^((task|native|job|batch)_)?(id|index)$
    """,
    re.VERBOSE,
)


def candidate_features(process: str, records: Sequence[TraceRecord]) -> list[str]:
    names = {name for record in records for name in record.features or ()} - set(FIELDS.values())
    if process == COPY_PROCESS:
        names -= _COPY_RESULTS
    return [*sorted(name for name in names if not _RESULT.search(_in_words(name))), *_DIRECTIVES]


def _in_words(name: str) -> str:
    """`peakRss` and `Peak RSS` as `peak_rss`."""
    return re.sub(r"(?<=[a-z])(?=[A-Z][a-z]|[A-Z]{2})|\W+", "_", name).strip("_").lower()
