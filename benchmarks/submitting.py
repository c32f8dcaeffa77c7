"""What `Publisher.submit()` costs its caller, beside `ThreadPoolExecutor.submit`.

    python -m benchmarks.submitting [--calls 1000000]

Each runs in a process of its own and keeps no future. The Publisher really copies every file, in the S3
stand-in with no latency. The pool's work is a 50 ms sleep, dropped once the last call is made.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.measure import measure

CHECKOUT = Path(__file__).resolve().parent.parent
SEEDED_AT_ONCE = 50_000


def key(number: int) -> str:
    return f"{number // 1000:04}/{number:07}.bam"


def time_calls(submit: Callable[[str, str], object], calls: int) -> dict[str, float]:
    longest_s, began_s, began_cpu_s = 0.0, time.perf_counter(), time.thread_time()
    for name in map(key, range(calls)):
        before_s = time.perf_counter()
        submit(f"s3://work/{name}", f"s3://results/{name}")
        longest_s = max(longest_s, time.perf_counter() - before_s)
    return {
        "cpu_us": 1e6 * (time.thread_time() - began_cpu_s) / calls,
        "wall_us": 1e6 * (time.perf_counter() - began_s) / calls,
        "longest_s": longest_s,
    }


def play(tool: str, calls: int) -> dict[str, float]:
    if tool == "Publisher":
        import outhaul

        with outhaul.Publisher() as publisher:
            return time_calls(publisher.submit, calls)
    pool = ThreadPoolExecutor(64)
    try:
        return time_calls(lambda *paths: pool.submit(lambda _: time.sleep(0.05), paths), calls)
    finally:
        pool.shutdown(cancel_futures=True)


def compare(calls: int) -> None:
    from benchmarks.standin.client import run_standin
    from outhaul.demo.servers import isolated_environment

    with run_standin(latency_scale=0) as s3, tempfile.TemporaryDirectory() as folder:
        s3.configure_bucket("results")
        for first in range(0, calls, SEEDED_AT_ONCE):
            s3.seed(
                "work", {key(number): 4096 for number in range(first, min(calls, first + SEEDED_AT_ONCE))}
            )
        env = isolated_environment(os.environ) | s3.env | {"PYTHONPATH": str(CHECKOUT)}
        for tool in "ThreadPoolExecutor", "Publisher":
            command = [sys.executable, "-m", "benchmarks.submitting", f"--calls={calls}", f"--only={tool}"]
            run = measure(tool, command, env, Path(folder))
            if run.problem:
                sys.exit(f"{tool}: {run.problem}")
            each = json.loads(run.output)
            print(
                f"{tool:<18}  a call: {each['cpu_us']:.1f} µs of CPU, {each['wall_us']:.0f} µs in all,"
                f" at worst {each['longest_s']:.2f} s;  peak {run.peak_mb:,.0f} MB;"
                f"  whole run {run.wall_s:.1f} s, {run.cpu_s:.1f} s of CPU",
                flush=True,
            )
        if not s3.compare("work", "results").identical:
            sys.exit("the results differ from the sources")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--calls", type=int, default=1_000_000)
    parser.add_argument("--only", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.only:
        print(json.dumps(play(arguments.only, arguments.calls)))
    else:
        compare(arguments.calls)
