"""One self-contained HTML page about a run."""

from outhaul_core.telemetry.report.answer import RunSummary
from outhaul_core.telemetry.report.page import write_report

__all__ = ["RunSummary", "write_report"]
