"""The overview as inline SVG with no script. The page's style sheet colours it."""

from html import escape
from itertools import pairwise

from outhaul_core.units import format_count
from outhaul_telemetry.dag.formats import printable
from outhaul_telemetry.report.formatting import clip
from outhaul_telemetry.report.layout import Lane, Layout, Link
from outhaul_telemetry.report.overview import Box, Key, Overview

_CHAR_PX, _DETAIL_CHAR_PX, _PADDING_PX = 7.3, 6.7, 16  # a monospace font is 0.6 of its size wide
_BOX_PX, _GAP_PX, _MARGIN_PX = 38, 44, 6
_MAX_LABEL_CHARS = 32


def to_svg(overview: Overview, page_px: int) -> str:
    """It is wider than `page_px` only if very many links pass through one row."""
    widths = {key: _width_px(key, box) for key, box in overview.boxes.items()}
    layout = Layout(widths, overview.links, page_px - 2 * _MARGIN_PX)
    paths = {link: _path(link, layout, widths) for link in overview.links}
    parts = [
        f'<path class="link" d="{paths[link]}"><title>{format_count(files, "file")}</title></path>'
        for link, files in overview.links.items()
    ]
    for key, box in overview.boxes.items():
        x, y = layout.x[key], _top(layout.row[key])
        title = "\n".join(printable(clip(line, 300)) for line in (key.name, *box.examples))
        tone = "failed" if box.failed else "retry" if box.retries else ""
        trouble = f" · <tspan>{box.trouble}</tspan>" if tone else ""
        parts.append(
            f'<g class="{key.kind} {tone}"><title>{escape(title)}</title>'
            f'<path class="own" d="{"".join(path for link, path in paths.items() if key in link)}"/>'
            f'<rect x="{x - widths[key] // 2}" y="{y}" width="{widths[key]}" height="{_BOX_PX}"/>'
            f'<text x="{x}" y="{y + 16}">{escape(_label(key, box))}</text>'
            f'<text class="detail" x="{x}" y="{y + 30}">{box.detail(key)}{trouble}</text></g>'
        )
    width = layout.width_px + 2 * _MARGIN_PX
    height = _top(max(layout.row.values())) + _BOX_PX + _MARGIN_PX
    return (
        f'<svg role="img" aria-label="The graph of the run" width="{width}" height="{height}" '
        f'viewBox="{-_MARGIN_PX} 0 {width} {height}">{"".join(parts)}</svg>'
    )


def _path(link: Link, layout: Layout, widths: dict[Key, int]) -> str:
    source, target = link
    if source == target:
        x, y = layout.x[source] + widths[source] // 2, _top(layout.row[source])
        return f"M{x} {y + 10}c14 0 14 18 0 18m5 -4l-5 4l6 2"
    way = layout.ways[link]
    backwards = way[0] == target
    # A link that leads back up is set aside, or the one that leads down would hide it.
    points = [(layout.x[slot] + 16 * (backwards and slot in link), _top(layout.row[slot])) for slot in way]
    path = f"M{points[0][0]} {points[0][1] + _BOX_PX}" + "m-4 6l4 -6l4 6m-4 -6" * backwards
    for slot, ((from_x, _), (x, y)) in zip(way[1:], pairwise(points), strict=True):
        if x != from_x:
            path += f"C{from_x} {y - 20} {x} {y - 30} {x} {y - 5}"
        path += f"V{y + _BOX_PX * isinstance(slot, Lane)}"
    return path + "m-4 -6l4 6l4 -6" * (not backwards)


def _top(row: int) -> int:
    return _MARGIN_PX + row * (_BOX_PX + _GAP_PX)


def _label(key: Key, box: Box) -> str:
    label = printable(box.label)
    if len(label) <= _MAX_LABEL_CHARS or key.kind == "process":
        return clip(label, _MAX_LABEL_CHARS)
    end = label[1 - _MAX_LABEL_CHARS :]  # which is what tells folders apart
    return "…" + end[max(end.find("/", 0, _MAX_LABEL_CHARS // 2), 0) :].replace("//", "/")


def _width_px(key: Key, box: Box) -> int:
    detail = " · ".join(filter(None, [box.detail(key), box.trouble]))
    return round(max(len(_label(key, box)) * _CHAR_PX, len(detail) * _DETAIL_CHAR_PX)) + _PADDING_PX
