"""Put the real command through seed after seed, print each history that breaks a promise, and count."""

import argparse
import itertools
import os
import shutil
import signal
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event, Lock

from benchmarks.minio import run_minio
from outhaul.demo.servers import isolated_environment
from tests.support.command import OUTHAUL
from tests.support.histories.judge import PROMISES
from tests.support.histories.player import play, shrink
from tests.support.histories.world import KILLED

TOOLS = Path(__file__).resolve().parents[3] / ".tools" / "bin"


def parse():
    parser = argparse.ArgumentParser(prog="python -m tests.support.histories", description=__doc__)
    add = parser.add_argument
    add("--minutes", type=float, default=1, help="begin no history after this long (default: 1)")
    add("--from", dest="first", type=int, default=0, metavar="SEED", help="the first seed (default: 0)")
    add("--seeds", type=int, nargs="+", metavar="SEED", help="just these, however long they take")
    add("--command", default=OUTHAUL, metavar="PATH", help="the outhaul to judge (default: this one)")
    add("--jobs", type=int, default=1, metavar="N", help="histories at once (default: 1)")
    add("--shrink", choices=PROMISES, help="cut a history that breaks this promise to the steps it needs")
    add("--tell", action="store_true", help="print the histories that keep every promise too")
    options = parser.parse_args()
    options.minio = shutil.which("minio") or shutil.which("minio", path=TOOLS)
    if not options.minio:
        parser.error("this needs MinIO: run `make setup`")
    if not (command := shutil.which(options.command)):
        parser.error(f"{options.command} is not a program")
    if options.jobs < 1:
        parser.error("--jobs must be 1 or more")
    options.command = os.path.abspath(command)
    return options


def campaign(options, minio):
    seeds = iter(options.seeds or itertools.count(options.first))
    deadline = time.monotonic() + (float("inf") if options.seeds else options.minutes * 60)
    outcomes, printing, stop = [], Lock(), Event()
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, lambda *_: stop.set())

    def work():
        while time.monotonic() < deadline and not stop.is_set() and (seed := next(seeds, None)) is not None:
            try:
                outcome = shown = play(seed, minio, options.command)
                if options.shrink in outcome.broken:
                    shown = shrink(outcome, options.shrink, minio, options.command)
            except Exception as error:
                stop.set()
                error.add_note(f"in the history of seed {seed}")
                raise
            with printing:
                outcomes.append(outcome)
                if outcome.broken or options.tell:
                    print(shown, end="\n\n", flush=True)

    with ThreadPoolExecutor(options.jobs) as pool:
        for job in [pool.submit(work) for _ in range(options.jobs)]:
            job.result()
    return sorted(outcomes, key=lambda outcome: outcome.seed)


def summarise(outcomes):
    codes = sum((outcome.codes for outcome in outcomes), Counter())
    failed = [outcome for outcome in outcomes if outcome.broken]
    print(f"histories: {len(outcomes)}, of which {len(failed)} broke a promise")
    print(f"commands: {codes.total()}")
    print(f"kills that landed mid-run: {codes.pop(KILLED, 0)}")
    print("exit codes:", ", ".join(f"{code}: {count}" for code, count in sorted(codes.items())))
    for promise in PROMISES:
        if seeds := [outcome.seed for outcome in failed if promise in outcome.broken]:
            print(f"broke `{promise}`: {len(seeds)}, as in seeds", *seeds[:20])


def main():
    options = parse()
    environment = isolated_environment()
    os.environ.clear()
    os.environ.update(environment)
    with run_minio(options.minio) as minio:
        outcomes = campaign(options, minio)
    summarise(outcomes)
    return any(outcome.broken for outcome in outcomes)


if __name__ == "__main__":
    sys.exit(main())
