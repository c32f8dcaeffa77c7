# SEAM: import this from outhaul_telemetry.report.outcome, and delete this module
from outhaul_telemetry.report.outcome import task_failures

__all__ = ["task_failures"]
