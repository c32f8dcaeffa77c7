"""A run as a graph: inputs, tasks, copy jobs and published files."""

from outhaul_core.trace import PublishedFile
from outhaul_telemetry.dag.formats import to_dot, to_json, to_mermaid
from outhaul_telemetry.dag.graph import Graph, build_graph
from outhaul_telemetry.dag.svg import to_svg

__all__ = ["Graph", "PublishedFile", "build_graph", "to_dot", "to_json", "to_mermaid", "to_svg"]
