"""Run tools over one workload, check each result, and judge the figures."""

import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks import tools
from benchmarks.measure import Run, measure
from benchmarks.standin.client import StandIn
from benchmarks.tools import Tool
from outhaul.demo.servers import S3Server, isolated_environment, run_redis

SOURCE = "s3://work/run/"
SHORT_RUN_S = 10


@dataclass(frozen=True)
class Options:
    scale: float = 1.0
    repeats: int = 3
    peers_only: bool = False

    def scaled(self, number: int) -> int:
        return max(1, round(number * self.scale))


@dataclass(frozen=True)
class Check:
    """A figure against its targets. None means that a run it needs is missing or incomplete."""

    label: str
    value: float | None
    must: float | None = None
    aim: float | None = None
    at_most: bool = False

    def reaches(self, target: float) -> bool:
        return self.value is not None and (self.value <= target if self.at_most else self.value >= target)

    @property
    def verdict(self) -> str:
        if self.value is None:
            return "no result"
        if self.must is None:
            return "measured"
        if not self.reaches(self.must):
            return "missed"
        return "aim met" if self.aim is not None and self.reaches(self.aim) else "met"


@dataclass(frozen=True)
class Result:
    workload: str
    runs: list[Run]
    checks: list[Check]


def best(runs: Sequence[Run], name: str = "") -> Run | None:
    """The fastest complete run of the tools with this name; by default, of all peers."""
    named = [run for run in runs if (run.tool.startswith(name) if name else "outhaul" not in run.tool)]
    return min((run for run in named if not run.problem), key=lambda run: run.wall_s, default=None)


def speedup(
    runs: Sequence[Run], peer: str = "", must: float | None = None, aim: float | None = None
) -> Check:
    ours, theirs = best(runs, "outhaul"), best(runs, peer)
    label = f"speed, times {peer or 'the best peer'}'s"
    return Check(label, ours and theirs and theirs.wall_s / ours.wall_s, must, aim)


def median_run(options: Options, once: Callable[[], Run]) -> Run:
    """Repeat a short run."""
    runs = [once()]
    while len(runs) < options.repeats and runs[0].wall_s < SHORT_RUN_S and not runs[-1].problem:
        runs.append(once())
    return middle_of(runs)


def middle_of(runs: Sequence[Run]) -> Run:
    """One incomplete run spoils them all."""
    run = next((run for run in runs if run.problem), sorted(runs, key=lambda run: run.wall_s)[len(runs) // 2])
    print(f"  {run.tool}: {run.wall_s:.2f} s {run.problem}", file=sys.stderr)
    return run


def entrants(options: Options, candidates: Sequence[Tool]) -> list[Tool]:
    return [tool for tool in candidates if not (options.peers_only and tool.name == "outhaul")]


def environment(server: S3Server) -> dict[str, str]:
    return isolated_environment() | server.env


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="outhaul-bench-") as folder:
        yield Path(folder)


def race(
    options: Options,
    s3: StandIn,
    candidates: Sequence[Tool],
    *,
    source: str = SOURCE,
    again: bool = False,
    writes_per_s: float | None = None,
) -> list[Run]:
    """Copy everything under SOURCE with each tool, into a new bucket and with a new ledger each time."""

    def once(tool: Tool) -> Run:
        target = f"s3://{s3.bucket('results')}/out/"
        command = tool.command(source, target, s3.url)
        with scratch() as folder:
            if again and tool.name != "outhaul":
                s3.clone(SOURCE, target)  # a peer keeps no record, so this is all that its first run leaves
            elif again and (first := measure(tool.name, command, environment(s3), folder)).problem:
                return first
            s3.limit_writes(target, writes_per_s)
            s3.clear_counts()
            run = measure(tool.name, command, environment(s3), folder)
        s3.wait_until(lambda: not s3.stats().in_flight)  # a request may land after its sender has gone
        stats, found = s3.stats(), s3.compare(SOURCE, target)
        run.copies = stats.by_operation["CopyObject"] + stats.by_operation["UploadPartCopy"]
        run.refused_share = stats.by_status[503] / max(1, stats.by_operation.total())
        run.requests = stats.by_operation.total() - stats.by_status[503]
        if not found.identical:
            counts = f"{len(found.missing):,} missing, {len(found.wrong):,} wrong, {len(found.extra):,} extra"
            run.problem = f"{counts}; {run.problem or 'exit 0'}"
        elif twice := s3.writes(target, at_least=2):
            run.problem = f"{len(twice):,} written twice"
        s3.remove_bucket(target)
        return run

    return [median_run(options, lambda tool=tool: once(tool)) for tool in entrants(options, candidates)]


@contextmanager
def celery_workers(options: Options, s3: StandIn, count: int, *flags: str) -> Iterator[Tool]:
    """Redis and idle workers, each with an access key of its own. Yields outhaul, set to use them."""
    with ExitStack() as stack:
        redis = stack.enter_context(run_redis(tools.program("redis-server")))
        folder = stack.enter_context(scratch())
        log = stack.enter_context((folder / "workers.log").open("w"))
        workers = []
        for number in range(0 if options.peers_only else count):
            command = [tools.OUTHAUL, "worker", "--broker", redis.url, *flags]
            env = environment(s3) | {"AWS_ACCESS_KEY_ID": f"worker-{number}"}
            workers.append(psutil.Popen(command, env=env, cwd=folder, stdout=log, stderr=log))
            stack.callback(_stop, workers[-1])
        deadline = time.monotonic() + 120
        # A worker that is ready waits in a blocking read of its queue.
        while redis.client.info("clients")["blocked_clients"] < len(workers):
            if time.monotonic() > deadline or any(worker.poll() is not None for worker in workers):
                raise RuntimeError(f"the workers did not start: {Path(log.name).read_text()[-500:]}")
            time.sleep(0.1)
        yield tools.outhaul("--broker", redis.url)


def _stop(worker: psutil.Popen) -> None:
    if worker.poll() is None:
        family = [worker, *worker.children(recursive=True)]
        worker.terminate()
        for straggler in psutil.wait_procs(family, timeout=35)[1]:
            straggler.kill()
