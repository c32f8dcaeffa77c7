"""The graph drawn in layers from left to right, as inline SVG with no script.

Colours come from the page's CSS variables: --card, --ink, --soft, --accent, --retry and --good.
"""

from collections import defaultdict, deque
from html import escape
from itertools import pairwise
from statistics import fmean

from outhaul_telemetry.dag.formats import printable
from outhaul_telemetry.dag.graph import Graph

_CHAR_PX, _BOX_PX, _ROW_PX, _GAP_PX, _MARGIN_PX = 7.3, 26, 36, 64, 8
_MAX_LABEL_CHARS = 40
_SOFT = "var(--soft,#5d6978)"
_STROKES = {
    "input": _SOFT,
    "task": "var(--accent,#2170b8)",
    "copy": "var(--retry,#e39b12)",
    "published": "var(--good,#14794f)",
}

_Slot = str | tuple[int, int]  # a node's id, or the place where an edge passes through a layer


def to_svg(graph: Graph) -> str:
    depth = _depths(graph)
    routes: list[list[_Slot]] = []
    layers: list[list[_Slot]] = [[] for _ in range(max(depth.values(), default=0) + 1)]
    for node in graph.nodes:
        layers[depth[node.id]].append(node.id)
    lanes: dict[tuple[str, int], _Slot] = {}  # edges to one node share their way there
    for number, edge in enumerate(graph.edges):
        between = range(depth[edge.source] + 1, depth[edge.target])
        for at in between:
            if (edge.target, at) not in lanes:
                lanes[edge.target, at] = (number, at)
                layers[at].append((number, at))
        routes.append([edge.source, *(lanes[edge.target, at] for at in between), edge.target])
    _untangle(layers, routes)

    labels: dict[_Slot, str] = {node.id: _shorten(printable(node.label)) for node in graph.nodes}
    boxes: dict[_Slot, tuple[int, int, int]] = {}  # left, right, middle
    height, left = max(map(len, layers)) * _ROW_PX + _MARGIN_PX, _MARGIN_PX
    for layer in layers:
        width = round(max((len(labels.get(slot, "")) for slot in layer), default=0) * _CHAR_PX) + 20
        top = (height - (len(layer) - 1) * _ROW_PX) // 2
        boxes |= {slot: (left, left + width, top + row * _ROW_PX) for row, slot in enumerate(layer)}
        left += width + _GAP_PX

    parts = []
    for edge, route in zip(graph.edges, routes, strict=True):
        _, x, y = boxes[route[0]]
        path = f"M{x} {y}"
        for slot in route[1:]:
            start, end, middle = boxes[slot]
            path += f"C{x + _GAP_PX // 2} {y} {start - _GAP_PX // 2} {middle} {start} {middle}"
            path += "m-6 -3l6 3l-6 3" if isinstance(slot, str) else f"H{end}"
            x, y = end, middle
        parts.append(
            f'<path d="{path}" style="fill:none;stroke:{_SOFT};opacity:.7">{_title(edge.label)}</path>'
        )
    for node in graph.nodes:
        start, end, middle = boxes[node.id]
        parts.append(
            f"<g>{_title(node.label if node.kind != 'input' else node.ref or node.label)}"
            f'<rect x="{start}" y="{middle - _BOX_PX // 2}" width="{end - start}" height="{_BOX_PX}" rx="5" '
            f'style="fill:var(--card,#fff);stroke:{_STROKES[node.kind]};stroke-width:1.5"/>'
            f'<text x="{start + 10}" y="{middle + 4}">{escape(labels[node.id])}</text></g>'
        )
    width = max(left - _GAP_PX, round(len(graph.note) * _CHAR_PX) + _MARGIN_PX) + _MARGIN_PX
    if graph.note:
        height += _ROW_PX
        parts.append(
            f'<text x="{_MARGIN_PX}" y="{height - 12}" style="fill:{_SOFT}">{escape(graph.note)}</text>'
        )
    return (
        f'<svg class="dag" role="img" aria-label="The graph of the run" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" style="font:12px var(--mono,monospace);fill:var(--ink,#18212b)">'
        f"{''.join(parts)}</svg>"
    )


def _depths(graph: Graph) -> dict[str, int]:
    """Each node's layer: its longest path from a start. Folding can make cycles, which are cut."""
    after, waiting = defaultdict(list), {node.id: 0 for node in graph.nodes}
    depth = dict(waiting)
    for edge in graph.edges:
        if edge.source != edge.target:
            after[edge.source].append(edge.target)
            waiting[edge.target] += 1
    ready = deque(node for node, count in waiting.items() if not count)
    while waiting:
        node_id = ready.popleft() if ready else next(iter(waiting))
        del waiting[node_id]
        for follower in after[node_id]:
            if follower in waiting:
                depth[follower] = max(depth[follower], depth[node_id] + 1)
                waiting[follower] -= 1
                if not waiting[follower]:
                    ready.append(follower)
    for node in graph.nodes:
        if node.kind == "input" and after[node.id]:  # beside its first reader
            depth[node.id] = max(min(depth[follower] for follower in after[node.id]) - 1, 0)
    return depth


def _untangle(layers: list[list[_Slot]], routes: list[list[_Slot]]) -> None:
    """Sort each layer by the mean row of its neighbours, sweeping right and left, so that few edges cross."""
    before, after = defaultdict(list), defaultdict(list)
    for route in routes:
        for source, target in pairwise(route):
            before[target].append(source)
            after[source].append(target)
    rows = {slot: row - len(layer) / 2 for layer in layers for row, slot in enumerate(layer)}
    for neighbours, sweep in ((before, layers), (after, layers[::-1])) * 2 + ((before, layers),):
        for layer in sweep:
            means = {slot: fmean(rows[other] for other in neighbours[slot] or [slot]) for slot in layer}
            layer.sort(key=means.__getitem__)
            rows |= {slot: row - len(layer) / 2 for row, slot in enumerate(layer)}


def _shorten(label: str) -> str:
    return label if len(label) <= _MAX_LABEL_CHARS else f"{label[:11]}…{label[12 - _MAX_LABEL_CHARS :]}"


def _title(text: str) -> str:
    return f"<title>{escape(printable(text))}</title>" if text else ""
