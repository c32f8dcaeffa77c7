"""How much time does publishing add to a Nextflow run, S3 to S3, by itself and through outhaul?

    python -m benchmarks.nextflow [small] [large] [--rounds 5]

It runs the `nextflow` on PATH, which needs its own nf-amazon installed, against the stand-in at its normal
latency. The ways take turns in each round, and the median counts. A way that takes a minute runs once.
"""

import argparse
import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.standin.client import StandIn, run_standin
from outhaul.demo.servers import isolated_environment
from tests.support.nextflow.releases import QUIET_ENV
from tests.support.nextflow.runs import s3_config

PIPELINE = Path(__file__).with_suffix(".nf")
OFF, NO_COPIES, DEFAULT, OUTHAUL = "publishing off", "publishing on, but no copies", "Nextflow", "outhaul"
THREADS, CONNECTIONS = "Nextflow, 256 threads", "Nextflow, 256 threads and connections"
WAYS = [OFF, NO_COPIES, DEFAULT, THREADS, CONNECTIONS, OUTHAUL]
POOL = "threadPool.PublishDir.minThreads = 256\nthreadPool.PublishDir.maxThreads = 256\n"
# What Nextflow does for a rule before it copies, which no plugin can spare it.
SAVE_NOTHING = "[path: { params.outdir + '/' + sample }, mode: 'copy', saveAs: { null }]"
TUNING = {
    NO_COPIES: f"process {{ withName: SAMPLE {{ publishDir = {SAVE_NOTHING} }} }}\n",
    THREADS: POOL,
    CONNECTIONS: POOL + "aws.client.maxConnections = 256\n",
}
WRAPPER = [sys.executable, "-m", "outhaul", "nextflow"]


class Workload(NamedTuple):
    tasks: int
    files_a_task: int
    size: int


WORKLOADS = {"small": Workload(50, 100, 4096), "large": Workload(10, 4, 2 << 30)}


class Figures(NamedTuple):
    wall_s: float
    nextflow_mb: float
    outhaul_mb: float


def run(s3: StandIn, way: str, work: str, tasks: int) -> Figures:
    results, config = s3.bucket(), s3_config(s3) + TUNING.get(way, "")
    command = [*(WRAPPER if way == OUTHAUL else ["nextflow"]), "run", PIPELINE, "--tasks", str(tasks)]
    command += ["--store", f"s3://{work}", "--outdir", "none" if way == OFF else f"s3://{results}"]
    nextflows_own = {name: text for name, text in os.environ.items() if name.startswith("NXF_")}
    env = isolated_environment() | nextflows_own | QUIET_ENV | s3.env
    with tempfile.TemporaryDirectory(prefix="outhaul-nextflow-") as folder, tempfile.TemporaryFile() as log:
        Path(folder, "nextflow.config").write_text(config)
        began_s, peaks = time.perf_counter(), [0.0, 0.0]
        process = psutil.Popen(command, cwd=folder, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        while process.poll() is None:
            with contextlib.suppress(psutil.Error, subprocess.TimeoutExpired):
                sizes = [each.memory_info().rss / 1e6 for each in (process, *process.children(True))]
                peaks = [max(peaks[0], sizes[0]), max(peaks[1], sum(sizes[1:]) * (way == OUTHAUL))]
                process.wait(0.25)
        wall_s = time.perf_counter() - began_s
        found = s3.compare(work, results)
        if process.returncode or (way not in (OFF, NO_COPIES) and (found.missing or found.wrong)):
            log.seek(0)
            sys.exit(f"{way} failed, with {len(found.missing):,} files missing:\n{log.read().decode()}")
    s3.remove_bucket(results)
    return Figures(wall_s, *peaks)


def race(s3: StandIn, workload: Workload, ways: list[str], rounds: int) -> dict[str, float]:
    """Prints a row for each way, and returns the seconds that each adds."""
    tasks, files_a_task, size = workload
    work, runs = s3.bucket(), defaultdict[str, list[Figures]](list)
    s3.seed(work, {f"{task + 1}/{n}.bin": size for task in range(tasks) for n in range(files_a_task)})
    for way in ways * rounds:
        if all(earlier.wall_s < 60 for earlier in runs[way]):
            runs[way].append(run(s3, way, work, tasks))
    medians = {way: Figures(*map(statistics.median, zip(*runs[way], strict=True))) for way in ways}
    added = {way: medians[way].wall_s - medians[OFF].wall_s for way in ways}
    for way, (wall_s, nextflow_mb, outhaul_mb) in medians.items():
        walls = [each.wall_s for each in runs[way]]
        print(
            f"| {tasks * files_a_task:,} of {size:,} B | {way} | {wall_s:.1f} | {min(walls):.1f} to "
            f"{max(walls):.1f} | {added[way]:.1f} | {nextflow_mb:.0f} | {outhaul_mb:.0f} |",
            flush=True,
        )
    return added


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("workloads", nargs="*", metavar="small|large", default=WORKLOADS)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    subprocess.run([*WRAPPER, "install"], env=os.environ | QUIET_ENV, stdout=subprocess.DEVNULL, check=True)
    print("| Files | Way | Wall, s | Range, s | Added, s | Nextflow, MB | outhaul, MB |")
    with run_standin() as s3:
        for name in options.workloads:
            workload = WORKLOADS[name]
            added = race(s3, workload, WAYS, options.rounds)
            tenfold = workload._replace(files_a_task=10 * workload.files_a_task)
            grown = race(s3, tenfold, [OFF, CONNECTIONS, OUTHAUL], options.rounds)
            ours = added[OUTHAUL]
            print(
                f"{name}: outhaul adds {ours / added[DEFAULT]:.1%} of what Nextflow does (at most 5%), "
                f"{ours / added[THREADS]:.1%} of it with 256 threads (at most 33%), "
                f"{ours / added[CONNECTIONS]:.1%} of it with 256 connections too, "
                f"and {grown[OUTHAUL] / ours:.1f} times as much for ten times the files (at most 10)"
            )


if __name__ == "__main__":
    main()
