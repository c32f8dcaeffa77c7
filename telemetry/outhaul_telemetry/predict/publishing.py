# SEAM: import these from outhaul_telemetry.predict.publish_time, and delete this module
from outhaul_telemetry.predict.publish_time import (
    MAX_RUNS,
    PastRun,
    TimeEstimate,
    Workload,
    estimate_seconds,
    worker_rate,
)

__all__ = ["MAX_RUNS", "PastRun", "TimeEstimate", "Workload", "estimate_seconds", "worker_rate"]
