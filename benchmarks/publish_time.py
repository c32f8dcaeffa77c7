"""How well a dry run foretells a publish's time: `python -m benchmarks.publish_time [--write]`.

Real publishes on the stand-in, at its normal latency, make a history. Each new workload is then estimated
from that history alone, and published from another folder, so that none is ever trained on.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import mean, median
from typing import Any, NamedTuple

from benchmarks.standin.client import StandIn, run_standin
from outhaul.demo.servers import isolated_environment

PAGE = Path(__file__).parents[1] / "docs/reference/performance.md"
MB, GB = 10**6, 10**9
_MARKED = re.compile(r"(?<=<!-- publish-time -->).*?(?=<!-- /publish-time -->)", re.DOTALL)


class Shape(NamedTuple):
    small: int = 0  # new files of 4 kB
    unchanged: int = 0  # files of 4 kB that an earlier publish has put in place
    large: int = 0
    large_bytes: int = 0

    def scaled(self, factor: float) -> "Shape":
        small, unchanged, large = (count and max(1, round(count * factor)) for count in self[:3])
        return Shape(small, unchanged, large, self.large_bytes)

    def __str__(self) -> str:
        size = f"{self.large_bytes / GB:g} GB" if self.large_bytes >= GB else f"{self.large_bytes / MB:g} MB"
        kinds = (self.small, "small"), (self.unchanged, "unchanged"), (self.large, f"of {size}")
        return ", ".join(f"{count:,} {kind}" for count, kind in kinds if count)


TRAINED_ON = [
    Shape(small=200),
    Shape(small=30_000),
    Shape(large=4, large_bytes=2 * GB),
    Shape(small=500, unchanged=20_000),
    Shape(large=30, large_bytes=10 * GB),
    Shape(small=6_000),
    Shape(large=300, large_bytes=50 * MB),
    Shape(small=10_000, large=10, large_bytes=5 * GB),
]
PREDICTED = [
    Shape(small=1_500),
    Shape(small=15_000),
    Shape(small=50_000),
    Shape(small=3_000, unchanged=10_000),
    Shape(large=1_000, large_bytes=20 * MB),
    Shape(large=1, large_bytes=30 * GB),
    Shape(large=50, large_bytes=10 * GB),
    Shape(small=20_000, large=40, large_bytes=3 * GB),
]


def lay_out(s3: StandIn, shape: Shape, folder: Path) -> None:
    s3.reset(latency_scale=0)
    s3.seed("results", {})
    s3.seed("work", {})
    if shape.unchanged:
        s3.generate("work/old/", shape.unchanged)
        publish(s3, folder, "--max-rate=1000000")  # a run with a rate limit is kept out of the history
    s3.generate("work/new/", shape.small)
    s3.seed("work", {f"large/{number}": shape.large_bytes for number in range(shape.large)})
    s3.configure(latency_scale=1)


def publish(s3: StandIn, folder: Path, *options: str) -> dict[str, Any]:
    command = [sys.executable, "-m", "outhaul", "publish", "s3://work/", "s3://results/", "--json", *options]
    env = isolated_environment(os.environ) | s3.env
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"the publish failed: {done.stderr}")
    return dict(json.loads(done.stdout))


def train(s3: StandIn, shapes: list[Shape], history: Path) -> None:
    for shape in shapes:
        lay_out(s3, shape, history)
        print(f"trained on {shape}: {publish(s3, history)['seconds']:.2f} s", file=sys.stderr)


def trial(s3: StandIn, shape: Shape, history: Path) -> tuple[float, float]:
    """The estimate and the true time."""
    with tempfile.TemporaryDirectory() as elsewhere:
        lay_out(s3, shape, history)
        # The ledger's proof of the unchanged files goes along, and what this run adds to it is thrown away.
        folder = Path(shutil.copytree(history, Path(elsewhere, "copy")))
        dry_run = publish(s3, folder, "--dry-run")
        if dry_run["estimated_seconds"] is None:
            raise SystemExit(f"there is no estimate for {shape}: {dry_run['estimate_note']}")
        real = publish(s3, folder)
    if (real["copied"], real["skipped"]) != (shape.small + shape.large, shape.unchanged):
        raise SystemExit(f"the publish of {shape} did other work: {real}")
    return dry_run["estimated_seconds"], real["seconds"]


def table(trials: dict[Shape, tuple[float, float]]) -> str:
    lines = ["| Files | Estimate | Actual | Error |", "|---|---|---|---|"]
    for shape, (estimate, actual) in trials.items():
        lines.append(f"| {shape} | {estimate:.2f} s | {actual:.2f} s | {estimate / actual - 1:+.0%} |")
    return "\n".join(lines)


def summary(trials: dict[Shape, tuple[float, float]]) -> str:
    errors = [abs(estimate / actual - 1) for estimate, actual in trials.values()]
    typical = f"The mean error is {mean(errors):.1%}, the median {median(errors):.1%}"
    return f"{typical} and the largest {max(errors):.0%}."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="multiply each count of files by this")
    parser.add_argument("--write", action="store_true", help="put the errors on the performance page")
    options = parser.parse_args()
    with run_standin() as s3, tempfile.TemporaryDirectory() as history:
        train(s3, [shape.scaled(options.scale) for shape in TRAINED_ON], Path(history))
        shapes = [shape.scaled(options.scale) for shape in PREDICTED]
        trials = {shape: trial(s3, shape, Path(history)) for shape in shapes}
    print(table(trials), summary(trials), sep="\n\n")
    if options.write:
        PAGE.write_text(_MARKED.sub(f"\n{summary(trials)}\n", PAGE.read_text()))


if __name__ == "__main__":
    main()
