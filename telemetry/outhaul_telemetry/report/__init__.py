"""One self-contained HTML page about a run."""

from outhaul_telemetry.report.outcome import RunSummary
from outhaul_telemetry.report.page import write_report

__all__ = ["RunSummary", "write_report"]
