"""The workloads on the stand-in, each with the figure that it must reach and the one that it aims for."""

import json
import sys
from collections.abc import Sequence

from benchmarks import tools
from benchmarks.measure import Run, measure
from benchmarks.race import (
    SOURCE,
    Check,
    Options,
    Result,
    best,
    celery_workers,
    environment,
    median_run,
    race,
    scratch,
    speedup,
)
from benchmarks.standin.client import StandIn, run_standin
from benchmarks.tools import RCLONE, S5CMD, Tool, outhaul

MIB, GIB = 2**20, 2**30
# One request in 200 takes 10 s longer, and each prefix takes what Amazon says that it does.
LONG_TAIL = {"tail_share": 1 / 200, "tail_s": 10, "prefix_writes_per_s": 3500, "prefix_reads_per_s": 5500}


def small(options: Options) -> Result:
    files = options.scaled(30_000)
    with run_standin() as s3:
        s3.generate(SOURCE, files)
        runs = race(options, s3, [outhaul(), *S5CMD])
    ours, theirs = best(runs, "outhaul"), best(runs, "s5cmd")
    cpu = Check("CPU, times s5cmd's", ours and theirs and ours.cpu_s / theirs.cpu_s, 1 / 3, at_most=True)
    return Result(f"{files:,} files of 4 KiB", runs, [speedup(runs, "s5cmd", 3, 5), cpu])


def tls(options: Options) -> Result:
    files = options.scaled(30_000)
    with run_standin(tls=True) as s3:
        s3.generate(SOURCE, files)
        runs = race(options, s3, [outhaul(), *S5CMD])
    return Result(f"{files:,} files over TLS", runs, [speedup(runs, "s5cmd", 2, 3)])


def celery(options: Options) -> Result:
    files = options.scaled(30_000)
    with run_standin() as s3:
        s3.generate(SOURCE, files)
        with celery_workers(options, s3, 1) as head:
            runs = race(options, s3, [head])
        runs += race(options, s3, S5CMD)
    return Result(f"{files:,} files through one Celery worker", runs, [speedup(runs, "s5cmd", 2, 3)])


def mixed(options: Options) -> Result:
    files, medium, large = map(options.scaled, (2000, 24, 8))
    with run_standin() as s3:
        s3.generate(SOURCE, files)
        s3.seed(SOURCE, {f"vcf/{number}.vcf.gz": 200 * MIB for number in range(medium)})
        s3.seed(SOURCE, {f"bam/{number}.bam": 2 * GIB for number in range(large)})
        runs = race(options, s3, [outhaul(), *RCLONE, *S5CMD])
    workload = f"{files:,} small files, {medium} of 200 MiB, {large} of 2 GiB"
    return Result(workload, runs, [speedup(runs, "rclone", 1.5, 2.5)])


def huge(options: Options) -> Result:
    size = options.scaled(100 * GIB)
    with run_standin() as s3:
        s3.seed(SOURCE, {"huge.cram": size})
        runs = race(options, s3, [outhaul(), *RCLONE])  # s5cmd copies nothing over 5 GiB
    return Result(f"one object of {size / GIB:.3g} GiB", runs, [speedup(runs, "rclone", 1.5, 3)])


def tail(options: Options) -> Result:
    files = options.scaled(5000)
    with run_standin() as s3:
        s3.generate(SOURCE, files)
        runs, added = _race_with_a_tail(options, s3, S5CMD)
    return Result(f"long tail: {files:,} files of 4 KiB", runs, [speedup(runs, "s5cmd", 2.5, 5), added])


def tail_huge(options: Options) -> Result:
    size = options.scaled(100 * GIB)
    with run_standin() as s3:
        s3.seed(SOURCE, {"huge.cram": size})
        runs, added = _race_with_a_tail(options, s3, RCLONE[1:])
    workload = f"long tail: one object of {size / GIB:.3g} GiB"
    return Result(workload, runs, [speedup(runs, "rclone", 2.5, 4), added])


def _race_with_a_tail(options: Options, s3: StandIn, peers: Sequence[Tool]) -> tuple[list[Run], Check]:
    calm = best(race(options, s3, [outhaul()]), "outhaul")
    s3.configure(**LONG_TAIL)
    runs = race(options, s3, [outhaul(), *peers])
    ours = best(runs, "outhaul")
    added = calm and ours and 100 * (ours.requests / calm.requests - 1)
    return runs, Check("% more requests than when calm", added, 5, 2, at_most=True)


def again(options: Options) -> Result:
    files = options.scaled(100_000)
    with run_standin() as s3:
        s3.generate(SOURCE, files)
        peers = [tools.s5cmd(256, "sync"), tools.s5cmd(1024, "sync"), RCLONE[0]]
        runs = race(options, s3, [outhaul(), *peers], again=True)
    ours = best(runs, "outhaul")
    checks = [speedup(runs, "", 4, 8), Check("copies sent", ours and ours.copies, 0, at_most=True)]
    return Result(f"{files:,} files, published again", runs, checks)


def one_file(options: Options) -> Result:
    with run_standin() as s3:
        s3.seed(SOURCE, {"report.html": 4096})
        runs = race(options, s3, [outhaul(), tools.aws_cp()], source=f"{SOURCE}report.html")
    return Result("one file, start to exit", runs, [speedup(runs, "aws s3 cp", 1, 2)])


def throttled(options: Options) -> Result:
    files, limit = options.scaled(20_000), 1000
    with run_standin() as s3:
        s3.generate(SOURCE, files)
        runs = race(options, s3, [outhaul(), *S5CMD, RCLONE[0]], writes_per_s=limit)
    ours, theirs = best(runs, "outhaul"), best(runs)
    checks = [
        Check("% of the limit", ours and 100 * files / ours.wall_s / limit, 85, 98),
        Check("% of requests throttled", ours and 100 * ours.refused_share, 10, at_most=True),
        Check("% of the limit, best peer", theirs and 100 * files / theirs.wall_s / limit),
    ]
    return Result(f"{files:,} files, target limited to {limit:,} writes a second", runs, checks)


def scale_out(options: Options) -> Result:
    files, workers, slots, copy_s = options.scaled(25_000), 8, 16, 0.1
    with run_standin(slots=slots, write_s=copy_s) as s3:
        s3.generate(SOURCE, files)
        with celery_workers(options, s3, workers, "--processes", "1") as head:
            runs = race(options, s3, [head])
    ours, limit = best(runs, "outhaul"), workers * slots / copy_s
    check = Check(
        f"% of {workers} times one worker's limit", ours and 100 * files / ours.wall_s / limit, 85, 95
    )
    return Result(f"{files:,} files, {workers} workers served {slots} requests at once", runs, [check])


def listing(options: Options) -> Result:
    keys, runs, checks = options.scaled(1_000_000), [], []
    for shape in () if options.peers_only else ("flat", "hashed"):
        with run_standin() as s3, scratch() as folder:
            s3.generate(SOURCE, keys, shape=shape)
            command = [sys.executable, "-m", "benchmarks.list_keys", SOURCE]
            env = environment(s3) | {"PYTHONPATH": str(tools.CHECKOUT)}

            def once(shape: str = shape, command: list[str] = command, env: dict[str, str] = env) -> Run:
                run = measure(f"outhaul, {shape}", command, env, folder)
                if not run.problem and (listed := json.loads(run.output)["keys"]) != keys:
                    run.problem = f"listed {listed:,} keys"
                return run

            runs.append(run := median_run(options, once))
        rate = None if run.problem else keys / json.loads(run.output)["seconds"]
        checks.append(Check(f"keys a second, {shape}", rate, 50_000, 100_000))
    return Result(f"listing {keys:,} keys", runs, checks)


def memory(options: Options) -> Result:
    sizes, runs = (options.scaled(100_000), options.scaled(1_000_000)), []
    for files in sizes:
        with run_standin() as s3:
            s3.generate(SOURCE, files)
            for run in race(options, s3, [outhaul()]):
                run.tool += f", {files:,} files"
                runs.append(run)
    fewer, more = (best(runs, f"outhaul, {files:,} files") for files in sizes)
    slowdown = fewer and more and more.wall_s / sizes[1] / (fewer.wall_s / sizes[0])
    checks = [
        Check("peak MB", more and more.peak_mb, 300, 100, at_most=True),
        Check(
            "peak, times the smaller run's", fewer and more and more.peak_mb / fewer.peak_mb, 2, at_most=True
        ),
        Check("time a file, times the smaller run's", slowdown, 1.2, at_most=True),
    ]
    return Result(f"{sizes[0]:,}, then {sizes[1]:,} files", runs, checks)


def head_cpu(options: Options) -> Result:
    files = options.scaled(100_000)
    with run_standin() as s3:
        s3.generate(SOURCE, files)
        with celery_workers(options, s3, 1) as head:
            runs = race(options, s3, [head])
    ours = best(runs, "outhaul")
    check = Check("head's CPU, µs a file", ours and 1e6 * ours.cpu_s / files, 25, 10, at_most=True)
    return Result(f"{files:,} files copied by a worker", runs, [check])
