"""Each command at one size and at ten times that size: its CPU time, its requests and SQLite's steps.

The commands run inside one process that has imported them already, so that no start-up hides their growth.
`python -m benchmarks.proportion` runs this alone.
"""

import argparse
import contextlib
import io
import json
import operator
import os
import random
import sqlite3
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

from benchmarks.race import Check, Options, Result, environment, scratch
from benchmarks.standin.client import StandIn, run_standin
from benchmarks.standin.seeding import shaped_keys
from outhaul.cli import app
from outhaul.demo import pipeline

MOST = 1.3
LEAST_SIZE = 30  # a model needs so many tasks
STEPS_A_TICK = 100


class Cost(NamedTuple):
    cpu_s: float
    requests: int
    steps: int

    def __str__(self) -> str:
        return f"{self.cpu_s:5.2f} s, {self.requests:>6,} requests, {self.steps:>10,} steps"

    def growth_from(self, smaller: "Cost") -> float:
        """The worst of the three, as a multiple of ten times the smaller cost."""
        return max(ours / 10 / max(*pair) for ours, *pair in zip(self, smaller, _SLIGHT, strict=True))


_SLIGHT = Cost(0.05, 10, 10 * STEPS_A_TICK)  # less is mostly noise, or a page's rounding


@contextlib.contextmanager
def counting_steps() -> Iterator[Callable[[], int]]:
    """Of SQLite's virtual machine, on each connection that is opened meanwhile."""
    ticks, connect = 0, sqlite3.connect

    def tick() -> None:
        nonlocal ticks
        ticks += 1

    def counted(*arguments: Any, **options: Any) -> sqlite3.Connection:
        connection = connect(*arguments, **options)
        connection.set_progress_handler(tick, STEPS_A_TICK)
        return connection

    with patch("sqlite3.connect", counted):
        yield lambda: ticks * STEPS_A_TICK


@dataclass
class Trial:
    """One case at one size, in a folder and two buckets of its own."""

    s3: StandIn
    costs: dict[str, Cost] = field(default_factory=dict)  # by label: those with the same one add up

    def __post_init__(self) -> None:
        self.work, self.out = (f"s3://{self.s3.bucket()}/run/" for _ in range(2))

    def run(self, *words: str, exits: int = 0) -> None:
        said = io.TextIOWrapper(io.BytesIO())
        with (
            open(os.devnull, "w") as null,
            contextlib.redirect_stdout(null),
            contextlib.redirect_stderr(said),
        ):
            code = app.run(list(words))
        if code != exits:
            said.seek(0)
            raise RuntimeError(f"outhaul {' '.join(words)} gave {code}: {said.read()[-500:]}")

    def measure(self, label: str, *words: str, exits: int = 0) -> None:
        self.s3.clear_counts()
        began_s = time.process_time()
        with counting_steps() as steps:
            self.run(*words, exits=exits)
        cost = Cost(time.process_time() - began_s, self.s3.count(), steps())
        self.costs[label] = Cost(*map(operator.add, cost, self.costs.get(label, (0, 0, 0))))

    def read_back(self, label: str, verify_exits: int = 0) -> None:
        for command in "status", "runs", "receipt", "trace", "report", "dag":
            self.measure(f"{command}, {label}", command)
        self.measure(f"verify, {label}", "verify", exits=verify_exits)

    def files(self, count: int) -> list[str]:
        """Made in the work folder, four to a task, and given in the order of their tasks."""
        self.s3.generate(self.work, count, size=100)
        return list(shaped_keys("hashed", count))

    def rows(
        self, keys: Iterable[str], options: Callable[[int], Mapping[str, Any]] = lambda _: {}
    ) -> list[str]:
        """The command that publishes each key under its own name."""
        pairs = ({"source": self.work + key, "target": self.out + key} for key in keys)
        return publishing(row | options(number) for number, row in enumerate(pairs))


PUBLISH = ["publish", "--processes", "1"]


def publishing(rows: Iterable[Mapping[str, Any]]) -> list[str]:
    Path("rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return [*PUBLISH, "--manifest", "rows.jsonl"]


def own_tag(number: int) -> dict[str, Any]:
    return {"tags": {"sample": str(number)}}


def folders_of(keys: list[str]) -> list[str]:
    return [key.rpartition("/")[0] + "/" for key in keys[::4]]


def task_order(trial: Trial, size: int) -> None:
    command = trial.rows(trial.files(size))
    trial.measure("publish, a manifest in task order", *command)
    trial.measure("publish, the same again", *command)
    with subprocess.Popen(["cat", "rows.jsonl"], stdout=subprocess.PIPE) as cat:
        assert cat.stdout
        os.dup2(cat.stdout.fileno(), 0)
        trial.measure("publish, the same through a pipe", *PUBLISH, "--manifest", "-")
    trial.measure("publish, the same moved", *command, "--mode", "move")


def option_sets(trial: Trial, size: int) -> None:
    command = trial.rows(trial.files(size), own_tag)
    rule = trial.s3.fault("error", code="InvalidRequest", status=400, operation="CopyObject", regex="bam")
    trial.measure("publish, a tag for each row", *command, exits=1)
    trial.s3.clear_faults(rule)
    trial.measure("resume, a tag for each row", "resume", "--processes", "1")
    trial.measure("publish, a tag for each row, moved", *command, "--mode", "move")
    trial.measure("publish, a tag for each row, moved again", *command, "--mode", "move")


def many_runs(trial: Trial, size: int) -> None:
    trial.files(200)
    command = [*PUBLISH, trial.work, trial.out]
    trial.run(*command)
    for _ in range(size):
        trial.measure("publish, unchanged, so many times", *command)
    trial.measure("publish --dry-run, after many runs", *command, "--dry-run")
    trial.measure("why, after many runs", "why", trial.out + next(shaped_keys("hashed", 1)))
    trial.read_back("after many runs")
    trial.measure("clean, after many runs", "clean", "--before", "0s")


def failed_runs(trial: Trial, size: int) -> None:
    keys = trial.files(20)
    for number in range(size):
        command = trial.rows([*keys, late := f"late-{number}"])
        trial.run(*command, exits=1)
        trial.s3.seed(trial.work, {late: 1})
        trial.run(*command)
    trial.measure("resume, after many failed runs", "resume")


def one_directory(trial: Trial, size: int) -> None:
    keys, command = trial.files(size), [*PUBLISH, trial.work, trial.out]
    trial.measure("publish --dry-run, a directory", *command, "--dry-run")
    trial.measure("publish, with --state-url", *command, "--state-url", trial.out[:-1] + "-state/")
    trial.read_back("a directory")
    trial.measure("why, a directory", "why", trial.out + keys[0])
    trial.s3.generate(trial.out + "stale/", size, age_s=60)
    trial.measure("publish, with globs and --prune", *command, "--exclude", "**.bai", "--prune")
    trial.measure("publish, a directory moved", *command, "--mode", "move")
    trial.measure("publish, a directory moved again", *command, "--mode", "move")
    trial.measure("clean, a directory", "clean", "--before", "0s")


def delivery(trial: Trial, size: int) -> None:
    trial.files(size)
    sums, state = trial.out + "SHA256SUMS", trial.out[:-1] + "-state/"
    command = [*PUBLISH, trial.work, trial.out, "--sums", sums, "--marker", trial.out + "_DONE"]
    trial.measure("publish --dry-run, with --sums", *command, "--dry-run")
    trial.measure("publish, with --sums", *command, "--state-url", state)
    trial.measure("publish, with --sums again", *command)
    trial.measure("publish, by a checkpoint's proof", *command, "--state-url", state, "--state-dir", "second")
    trial.measure("publish, with no record", *command, "--state-dir", "third")
    trial.measure("verify --from", "verify", "--from", sums, "--deep")


def many_directories(trial: Trial, size: int) -> None:
    folders = folders_of(trial.files(4 * size))
    command = trial.rows(folders, lambda number: own_tag(number) | {"prune": True})
    trial.measure("publish, many directories", *command)
    trial.s3.seed(trial.out, {folder + "stale": 1 for folder in folders}, age_s=60)
    trial.measure("publish, many directories pruned", *command)
    trial.measure("verify, many directories", "verify")


def merged_directories(trial: Trial, size: int) -> None:
    trial.s3.seed(trial.work, {f"{number}/{number}.{end}": 1 for number in range(size) for end in "ab"})
    rows = ({"source": f"{trial.work}{number}/", "target": trial.out} for number in range(size))
    command = [*publishing(rows), "--exclude", "*.tmp"]
    # Past its first page, a target costs a look for each merged file. Both sizes are to lie past that step.
    trial.s3.seed(trial.out, {f"-{number}.tmp": 1 for number in range(1000)})
    trial.measure("publish, directories merged", *command)
    trial.s3.generate(trial.out, size, shape="flat", age_s=60)
    trial.measure("publish, directories merged and pruned", *command, "--prune")
    trial.measure("publish, directories merged and moved", *command, "--mode", "move")
    trial.measure("publish, directories merged and moved again", *command, "--mode", "move")


def on_disk(trial: Trial, size: int) -> None:
    for number in range(size):
        for name in f"work/{number}/file", f"out/{number}/stale":
            Path(name).parent.mkdir(parents=True)
            Path(name).write_text(name)
    rows = [{"source": f"work/{n}/", "target": f"out/{n}/", "exclude": f"{n}.tmp"} for n in range(size)]
    trial.measure(
        "publish, folders on a disk moved and pruned", *publishing(rows), "--mode", "move", "--prune"
    )
    trial.measure("verify, folders on a disk", "verify")


def failures(trial: Trial, size: int) -> None:
    keys = trial.files(size)
    trial.measure(
        "publish, half missing", *trial.rows(key + "x" * (n % 2) for n, key in enumerate(keys)), exits=1
    )
    trial.read_back("half missing", verify_exits=1)
    trial.measure("resume, half missing", "resume", exits=1)
    rows = ({"source": trial.work + key, "target": trial.out + "one"} for key in keys)
    trial.measure("publish --dry-run, all colliding", *publishing(rows), "--dry-run", exits=2)


def tasks(trial: Trial, size: int) -> None:
    chance, made = random.Random(0), list[pipeline.MadeUpTask]()
    for number in range(size):
        inputs = made[number // 2].output_urls if made else []
        seconds = chance.randint(10, 999)
        made.append(
            pipeline.MadeUpTask(f"ALIGN (s{number})", seconds, inputs, "*.bam", {f"{number}.bam": b"a"})
        )
    files = (file for task in made for file in pipeline.work_files(task))
    trial.s3.seed(trial.work, {url.removeprefix(pipeline.WORK_DIR + "/"): data for url, data in files})
    Path("trace.txt").write_text(pipeline.trace(made))
    Path("rules.toml").write_text(f'[[publish]]\nprocess = "ALIGN"\npath = "{trial.out}{{tag}}"\n')
    work_dir = "--work-dir", trial.work
    trial.measure("ingest, tasks", "ingest", "trace.txt", *work_dir)
    trial.measure(
        "publish, by rules", *PUBLISH, "--from-trace", "trace.txt", "--rules", "rules.toml", *work_dir
    )
    trial.read_back("tasks")
    trial.measure("why, tasks", "why", f"{trial.out}s{size - 1}/{size - 1}.bam")
    trial.measure("features export, tasks", "features", "export")
    trial.measure(
        "predict train, tasks", "predict", "train", "--target", "realtime", "--features", "peak_rss"
    )
    trial.measure("predict estimate, tasks", "predict", "estimate")


class Case(NamedTuple):
    play: Callable[[Trial, int], None]
    size: int  # the smaller
    group: str


CASES = (
    Case(task_order, 4500, "a manifest in task order"),
    Case(option_sets, 200, "a set of options for each row"),
    Case(many_runs, 12, "runs in the ledger"),
    Case(failed_runs, 6, "runs in the ledger"),
    Case(one_directory, 1500, "files in a directory"),
    Case(delivery, 500, "files in a directory"),
    Case(many_directories, 60, "directories"),
    Case(merged_directories, 70, "directories"),
    Case(on_disk, 50, "directories"),
    Case(failures, 400, "failed files"),
    Case(tasks, 100, "a pipeline's tasks"),
)


def costs_of(play: Callable[[Trial, int], None], size: int, s3: StandIn) -> dict[str, Cost]:
    """The environment must lead to `s3`."""
    s3.reset(latency_scale=0)
    with scratch() as folder, contextlib.chdir(folder):
        play(trial := Trial(s3), size)
    return trial.costs


def _at_both_sizes(case: Case, size: int, url: str, control_port: int) -> dict[str, tuple[Cost, Cost]]:
    """For a process of its own. The first trial does the importing."""
    s3 = StandIn(url, control_port)
    with patch.dict(os.environ, environment(s3), clear=True):
        _, smaller, larger = (costs_of(case.play, each, s3) for each in (size, size, 10 * size))
    return {label: (cost, larger[label]) for label, cost in smaller.items()}


def sweep(options: Options, cases: Iterable[Case]) -> Iterator[tuple[Case, float]]:
    """Each command's growth. All of its figures go to standard error."""
    with run_standin() as s3:
        for case in cases:
            size = max(options.scaled(case.size), min(case.size, LEAST_SIZE))
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                costs = pool.submit(_at_both_sizes, case, size, s3.url, s3.control_port).result()
            for label, (smaller, larger) in costs.items():
                growth = larger.growth_from(smaller)
                print(f"  {growth:5.2f} {label:<45} {smaller}; {larger}", file=sys.stderr)
                yield case, growth


def proportion(options: Options) -> Result:
    worst: dict[str, float] = {}
    for case, growth in () if options.peers_only else sweep(options, CASES):
        worst[case.group] = max(growth, worst.get(case.group, 0))
    checks = [Check(f"growth, {group}", growth, MOST, at_most=True) for group, growth in worst.items()]
    return Result("each command's cost at ten times the size, over ten times its cost", [], checks)


def main() -> int:
    named = {case.play.__name__: case for case in CASES}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.proportion", description=__doc__)
    parser.add_argument("--case", action="append", choices=named, help="by default, all")
    parser.add_argument("--scale", type=float, default=1.0, help="multiply every size")
    given = parser.parse_args()
    swept = sweep(Options(given.scale), [named[name] for name in given.case or named])
    return int(max(growth for _, growth in swept) > MOST)


if __name__ == "__main__":
    sys.exit(main())
