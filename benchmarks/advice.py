"""The memory that advice wastes on unseen tasks: `python -m benchmarks.advice TRACE...`.

The command is given half of each process's rows, and the other half is replayed under what it prints. The
reading and the replay here share no code with outhaul's.
"""

import argparse
import contextlib
import csv
import io
import json
import random
import re
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from outhaul.cli.app import run

Row = dict[str, str]
_UNITS = {"": 1, "B": 1, "KB": 2**10, "MB": 2**20, "GB": 2**30, "TB": 2**40}
_UNITS |= {"ms": 1, "s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000}
_GB_HOUR = 2**30 * 3_600_000


def read(path: Path) -> list[Row]:
    lines = path.read_text().splitlines()
    rows = csv.DictReader(lines, delimiter=max("\t,;", key=lines[0].count))
    return [
        {**row, "process": row.get("process") or row["name"].split(" (")[0]}
        for row in rows
        if None not in row
    ]


def amount(cell: str | None) -> float:
    """`1.5 GB`, `2m 3s` or a plain number; 0 for `-`."""
    parts = re.findall(r"([\d.]+(?:e\+?\d+)?) ?([A-Za-z]*)", cell or "")
    return sum(float(number) * _UNITS[unit] for number, unit in parts)


def halves(rows: Sequence[Row], seed: int | None) -> tuple[list[Row], list[Row]]:
    """Without a seed, the earlier rows and the later."""
    groups: dict[str, list[Row]] = {}
    for row in rows if seed is None else random.Random(seed).sample(rows, len(rows)):
        groups.setdefault(row["process"], []).append(row)
    seen = [row for group in groups.values() for row in group[: (len(group) + 1) // 2]]
    return seen, [row for group in groups.values() for row in group[(len(group) + 1) // 2 :]]


def measure(seen: list[Row], unseen: list[Row], features: str = "", join: str = "") -> dict[str, float]:
    """With `features`, each unseen task is asked about by itself, as a task to come."""
    largest: dict[str, float] = {}
    for row in filter(_is_measured, seen):
        largest[row["process"]] = max(largest.get(row["process"], 0), amount(row["peak_rss"]))
    totals: dict[str, float] = defaultdict(float)
    with tempfile.TemporaryDirectory() as folder:
        advice_for = _adviser(Path(folder), seen, features, join)
        for row in (row for row in unseen if _is_measured(row) and row["process"] in largest):
            advice, peak, ms = advice_for(row), amount(row["peak_rss"]), amount(row["realtime"])
            sizes = _sizes(advice, row)
            for name, ladder in ("advice", sizes), ("plain", [1.05 * largest[row["process"]]]):
                held = list(_attempts(ladder, peak))
                totals[name] += (sum(held) - peak) * ms / _GB_HOUR
                totals[f"{name} retries"] += len(held) - 1
            totals["requested"] += max(amount(row.get("memory")) - peak, 0) * ms / _GB_HOUR
            totals["tasks"] += 1
            totals["timeouts"] += ms > advice["time"][0]
            totals["unmet"] += peak > sizes[-1]
    return totals


def _is_measured(row: Row) -> bool:
    return row.get("exit", "0") == "0" and amount(row["peak_rss"]) > 0


def _sizes(advice: dict[str, Any], row: Row) -> list[float]:
    if not ((line := advice.get("memory_by_input")) and row.get("input_bytes")):
        return list(advice["memory"])
    first = line["base"] + line["per_input_byte"] * amount(row["input_bytes"])
    return [first, *(max(size, first * attempt) for attempt, size in enumerate(advice["memory"][1:], 2))]


def _attempts(sizes: Sequence[float], peak: float) -> Iterator[float]:
    size, later = 0.0, iter(sizes)
    while size < peak:
        yield (size := next(later, 2 * size))


def _adviser(folder: Path, seen: list[Row], features: str, join: str) -> Callable[[Row], dict[str, Any]]:
    table, model, joined = folder / "tasks.txt", folder / "model.json", ["--join", join] if join else []
    _write(table, seen)
    if not features:
        advice = _predict("estimate", table, "--directives")["advice"]
        return lambda row: advice[row["process"]]
    _predict("train", table, "--features", features, "--target", "realtime,peak_rss", "-o", model, *joined)
    columns = [name for name in ("process", *features.split(","), join.partition("=")[0]) if name in seen[0]]

    @cache
    def ask(*cells: str) -> Any:
        _write(table, [dict(zip(columns, cells, strict=True))])
        return _predict("estimate", table, "--model", model, "--directives", *joined)["advice"][cells[0]]

    return lambda row: ask(*(row[name] for name in columns))


def _write(path: Path, rows: list[Row]) -> None:
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), delimiter="\t", lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


def _predict(*words: object) -> Any:
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(io.StringIO()) as said:
        code = run(["predict", *map(str, words), "--json"])
    if code:
        raise SystemExit(said.getvalue())
    return json.loads(out.getvalue())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", nargs="+", type=Path)
    parser.add_argument("--splits", type=int, default=10, help="how many random halves to try")
    parser.add_argument("--features", default="", help="ask about each task by these")
    parser.add_argument("--join", default="", help="as `outhaul predict` takes it")
    given = parser.parse_args()
    print("Waste as a share of the plain rule's: over the random splits, in the worst of them, and in order")
    print(f"{'':40} tasks   all worst order  of requested  retries (plain)  timeouts  unmet")
    for path in given.traces:
        rows, seeds = read(path), [*range(given.splits), None]
        *splits, ordered = (measure(*halves(rows, seed), given.features, given.join) for seed in seeds)
        total = {name: sum(each[name] for each in splits) for name in splits[0]}
        shares = [each["advice"] / each["plain"] for each in (total, ordered, *splits)]
        requested = f"{total['advice'] / total['requested']:.2f}" if total["requested"] else "-"
        rates = [
            total[name] / total["tasks"] for name in ("advice retries", "plain retries", "timeouts", "unmet")
        ]
        print(
            f"{path.name[:40]:40} {len(rows):5} {shares[0]:5.2f} {max(shares[2:]):5.2f} {shares[1]:5.2f}",
            f"{requested:>13}",
            "{:8.1%} ({:5.1%}) {:9.1%} {:6.1%}".format(*rates),
            flush=True,
        )


if __name__ == "__main__":
    main()
