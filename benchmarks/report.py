"""Results as Markdown tables and as a chart, and their place in docs/reference/performance.md."""

import os
import platform
import re
from collections.abc import Mapping
from html import escape
from pathlib import Path

from benchmarks.race import Check, Result

_TABLES = {
    "targets": "| Row | Workload | Figure | Measured | Must | Aim | Verdict |\n|---|---|---|--:|--:|--:|---|",
    "runs": "| Row | Tool | Wall, s | CPU, s | Peak MB | Result |\n|---|---|--:|--:|--:|---|",
}


def _number(value: float | None) -> str:
    return "" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _bound(check: Check, target: float | None) -> str:
    return "" if target is None else f"{'≤' if check.at_most else '≥'} {_number(target)}"


def _line(*cells: str) -> str:
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def _lines(results: Mapping[str, Result]) -> dict[str, list[str]]:
    lines: dict[str, list[str]] = {"targets": [], "runs": []}
    for name, result in results.items():
        for check in result.checks:
            figures = _number(check.value), _bound(check, check.must), _bound(check, check.aim)
            lines["targets"].append(_line(name, result.workload, check.label, *figures, check.verdict))
        for run in result.runs:
            figures = map(_number, (run.wall_s, run.cpu_s, run.peak_mb))
            lines["runs"].append(_line(name, run.tool, *figures, run.problem.partition(";")[0] or "complete"))
    return lines


def tables(results: Mapping[str, Result]) -> str:
    return "\n\n".join("\n".join([_TABLES[name], *lines]) for name, lines in _lines(results).items())


def write(results: Mapping[str, Result], order: list[str], page: Path) -> None:
    """Replace these rows' figures between the page's markers, keep other rows', and redraw the chart."""
    text = page.read_text() if page.exists() else "# Performance\n"
    blocks = {"machine": f"Measured on {os.cpu_count()} cores, {platform.system()} {platform.machine()}, "}
    blocks["machine"] += f"Python {platform.python_version()}."
    merged = {}
    for name, lines in _lines(results).items():
        old = _marked(name).search(text)
        kept = [
            line for line in (old[0] if old else "").splitlines() if _row(line) in set(order) - set(results)
        ]
        merged[name] = sorted(kept + lines, key=lambda line: order.index(_row(line)))
        blocks[name] = "\n".join([_TABLES[name], *merged[name]])
    for name, block in blocks.items():
        marked = f"<!-- bench:{name} -->\n{block}\n<!-- /bench:{name} -->"
        old = _marked(name).search(text)
        text = text[: old.start()] + marked + text[old.end() :] if old else f"{text}\n{marked}\n"
    page.write_text(text)
    page.with_suffix(".svg").write_text(_chart(merged["targets"]))


def _marked(name: str) -> re.Pattern[str]:
    return re.compile(f"<!-- bench:{name} -->.*?<!-- /bench:{name} -->", re.DOTALL)


def _row(line: str) -> str:
    return line.removeprefix("| ").partition(" | ")[0]


def _chart(target_lines: list[str]) -> str:
    """A bar for each speed ratio, drawn from the table, so the two cannot disagree."""
    cells = (line.split(" | ")[1:4] for line in target_lines)
    bars = [(workload, label, float(value)) for workload, label, value in cells if value and "speed" in label]
    left, height = 370, 50 + 30 * len(bars)
    unit = 270 / max([1, *(ratio for *_, ratio in bars)])
    shapes = []
    for index, (workload, label, ratio) in enumerate(bars):
        y, peer = 40 + 30 * index, label.removeprefix("speed, times ").removesuffix("'s")
        end = left + max(ratio, 1) * unit
        shapes += [
            f'<text x="{left - 10}" y="{y + 15}" text-anchor="end">{escape(workload)}</text>',
            f'<rect x="{left}" y="{y}" width="{ratio * unit:.1f}" height="20" fill="#2f6fb3"/>',
            f'<text x="{end + 8:.1f}" y="{y + 15}">{ratio:.1f}× {escape(peer)}</text>',
        ]
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 800 {height}" role="img" '
            'font-family="sans-serif" font-size="13">',
            "<title>outhaul's speed as a multiple of a peer's</title>",
            f'<rect width="800" height="{height}" fill="white"/>',
            *shapes,
            f'<path d="M{left + unit:.1f} 30V{height - 10}" stroke="#222" stroke-dasharray="4 3"/>',
            f'<text x="{left + unit:.1f}" y="22" text-anchor="middle">the peer\'s speed</text>',
            "</svg>\n",
        ]
    )
