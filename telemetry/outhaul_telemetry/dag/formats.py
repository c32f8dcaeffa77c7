"""The graph as Mermaid, DOT or JSON. A name is never read as markup."""

import json
import re

from outhaul_telemetry.dag.graph import Graph

_MERMAID_SHAPES = {"input": ("([", "])"), "task": ("[", "]"), "copy": ("[[", "]]"), "published": ("[(", ")]")}
_DOT_SHAPES = {"input": "oval", "task": "box", "copy": "cds", "published": "cylinder"}


def printable(text: str) -> str:
    """`text` on one line, with control characters spelled out."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def to_mermaid(graph: Graph) -> str:
    lines = ["flowchart TD"]
    if graph.note:
        lines.append(f"    note>{_mermaid_text(graph.note)}]")
    for node in graph.nodes:
        opening, closing = _MERMAID_SHAPES[node.kind]
        lines.append(f"    {node.id}{opening}{_mermaid_text(node.label)}{closing}")
    for edge in graph.edges:
        label = f"|{_mermaid_text(edge.label)}|" if edge.label else ""
        lines.append(f"    {edge.source} -->{label} {edge.target}")
    return "\n".join(lines) + "\n"


def to_dot(graph: Graph) -> str:
    lines = ["digraph run {"]
    if graph.note:
        lines.append(f"    label={_dot_text(graph.note)};")
    lines += [f"    {n.id} [shape={_DOT_SHAPES[n.kind]}, label={_dot_text(n.label)}];" for n in graph.nodes]
    lines += [f"    {e.source} -> {e.target} [label={_dot_text(e.label)}];" for e in graph.edges]
    return "\n".join([*lines, "}\n"])


def to_json(graph: Graph) -> str:
    nodes, edges = [node._asdict() for node in graph.nodes], [edge._asdict() for edge in graph.edges]
    document = {"folded": bool(graph.note), "note": graph.note or None, "nodes": nodes, "edges": edges}
    return json.dumps(document) + "\n"


def _mermaid_text(text: str) -> str:
    # Labels may hold HTML, Markdown, maths, directives and `fa:` icons. Entities are none of those.
    markup = r"""["#&<>`*$%\\|;~{}]|(?<![^\W_])_|_(?![^\W_])|\](?=\()|:(?=fa-)"""
    return '"' + re.sub(markup, lambda found: f"#{ord(found[0])};", printable(text)) + '"'


def _dot_text(text: str) -> str:
    return '"' + printable(text).replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") + '"'
