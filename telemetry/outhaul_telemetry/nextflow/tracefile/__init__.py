"""Nextflow's trace file, read and written."""

from outhaul_telemetry.nextflow.tracefile.cells import parse_feature
from outhaul_telemetry.nextflow.tracefile.columns import COLUMNS, DEFAULT_COLUMNS
from outhaul_telemetry.nextflow.tracefile.reading import TraceParser, read_trace
from outhaul_telemetry.nextflow.tracefile.writing import write_jsonl, write_trace

__all__ = [
    "COLUMNS",
    "DEFAULT_COLUMNS",
    "TraceParser",
    "parse_feature",
    "read_trace",
    "write_jsonl",
    "write_trace",
]
