"""Results for the terminal, with targets and every run, and for the manual, as figures and a chart."""

import os
import platform
import re
from collections.abc import Iterator, Mapping
from html import escape
from pathlib import Path

from benchmarks.race import Check, Result, best

_TARGETS = "| Row | Workload | Figure | Measured | Must | Aim | Verdict |\n|---|---|---|--:|--:|--:|---|"
_RUNS = "| Row | Tool | Wall, s | CPU, s | Peak MB | Result |\n|---|---|--:|--:|--:|---|"
_SPEED = "| Name | Workload | outhaul, s | Fastest peer | Peer, s | Ratio |\n|---|---|--:|---|--:|--:|"
_FIGURES = "| Name | Workload | Figure | Measured |\n|---|---|---|--:|"


def _number(value: float | None) -> str:
    return "" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _bound(check: Check, target: float | None) -> str:
    return "" if target is None else f"{'≤' if check.at_most else '≥'} {_number(target)}"


def _line(*cells: str) -> str:
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def tables(results: Mapping[str, Result]) -> str:
    targets, runs = [_TARGETS], [_RUNS]
    for name, result in results.items():
        for check in result.checks:
            figures = _number(check.value), _bound(check, check.must), _bound(check, check.aim)
            targets.append(_line(name, result.workload, check.label, *figures, check.verdict))
        for run in result.runs:
            figures = map(_number, (run.wall_s, run.cpu_s, run.peak_mb))
            runs.append(_line(name, run.tool, *figures, run.problem.partition(";")[0] or "complete"))
    return "\n".join([*targets, "", *runs])


def write(results: Mapping[str, Result], order: list[str], page: Path) -> None:
    """Replace these rows' figures between the page's markers, keep other rows', and redraw the chart."""
    text = page.read_text() if page.exists() else "# Performance\n"
    not_run = set(order) - set(results)

    def merged(block: str, new: Iterator[str]) -> list[str]:
        old = _marked(block).search(text)
        kept = [line for line in (old[0] if old else "").splitlines() if _cells(line)[0] in not_run]
        return sorted([*kept, *new], key=lambda line: order.index(_cells(line)[0]))

    speed = merged("speed", _speed_lines(results))
    machine = f"{os.cpu_count()} cores, {platform.system()} {platform.machine()}"
    blocks = {
        "speed": "\n".join([_SPEED, *speed]),
        "figures": "\n".join([_FIGURES, *merged("figures", _figure_lines(results))]),
        "machine": f"Measured on {machine}, Python {platform.python_version()}.",
    }
    for name, block in blocks.items():
        marked = f"<!-- bench:{name} -->\n{block}\n<!-- /bench:{name} -->"
        old = _marked(name).search(text)
        text = text[: old.start()] + marked + text[old.end() :] if old else f"{text}\n{marked}\n"
    page.write_text(text)
    page.with_suffix(".svg").write_text(_chart(speed))


def _speed_lines(results: Mapping[str, Result]) -> Iterator[str]:
    for name, result in results.items():
        ours, theirs = best(result.runs, "outhaul"), best(result.runs)
        if ours and theirs:
            peer, ratio = theirs.tool.partition(",")[0], f"{theirs.wall_s / ours.wall_s:.2f}"
            yield _line(name, result.workload, _number(ours.wall_s), peer, _number(theirs.wall_s), ratio)


def _figure_lines(results: Mapping[str, Result]) -> Iterator[str]:
    for name, result in results.items():
        for check in result.checks:
            if check.value is not None and not check.label.startswith("speed"):
                yield _line(name, result.workload, check.label, _number(check.value))


def _marked(name: str) -> re.Pattern[str]:
    return re.compile(f"<!-- bench:{name} -->.*?<!-- /bench:{name} -->", re.DOTALL)


def _cells(line: str) -> list[str]:
    return line.removeprefix("| ").removesuffix(" |").split(" | ")


def _chart(speed_lines: list[str]) -> str:
    """A bar for each speed ratio, drawn from the table, so the two cannot disagree."""
    bars = [(workload, peer, float(ratio)) for _, workload, _, peer, _, ratio in map(_cells, speed_lines)]
    left, height = 400, 50 + 30 * len(bars)
    unit = 270 / max([1, *(ratio for *_, ratio in bars)])
    shapes = []
    for index, (workload, peer, ratio) in enumerate(bars):
        y = 40 + 30 * index
        end = left + max(ratio, 1) * unit
        shapes += [
            f'<text x="{left - 10}" y="{y + 15}" text-anchor="end">{escape(workload)}</text>',
            f'<rect x="{left}" y="{y}" width="{ratio * unit:.1f}" height="20" fill="#2f6fb3"/>',
            f'<text x="{end + 8:.1f}" y="{y + 15}">{ratio:.2f}× {escape(peer)}</text>',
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
