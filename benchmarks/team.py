"""A team's runs, with the real commands against the stand-in at its normal latency.

python -m benchmarks.team [adoption] [listing] [checkpoints] [overhead] [sharing]
"""

import argparse
import contextlib
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import psutil

from benchmarks.race import environment, scratch
from benchmarks.standin.client import StandIn, run_standin

STATE = "s3://state/runs/"
TRIES = 5


class Team:
    def __init__(self, s3: StandIn, folder: Path) -> None:
        self.s3, self._folder = s3, folder
        s3.reset()
        for bucket in "work", "results", "state":
            s3.configure_bucket(bucket)

    @contextlib.contextmanager
    def started(self, *words: str, name: str = "caller") -> Iterator[psutil.Popen]:
        """It signs with its `name`, and is killed when the block ends."""
        env = environment(self.s3) | {"AWS_ACCESS_KEY_ID": name}
        command = [sys.executable, "-m", "outhaul", *words]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        with psutil.Popen(command, cwd=self._folder, env=env, text=True, **pipes) as process:
            try:
                yield process
            finally:
                if process.poll() is None:
                    process.kill()

    def run(self, *words: str) -> str:
        with self.started(*words) as process:
            out = process.communicate()[0]
        if process.returncode:
            sys.exit(f"outhaul {' '.join(words)} exited {process.returncode}")
        return out

    def serving(self) -> contextlib.AbstractContextManager[psutil.Popen]:
        return self.started("serve", "--state-url", STATE, "--listen", "127.0.0.1:0", name="serve")

    def detach(self, source: str, target: str) -> str:
        return self.run("publish", source, target, "--state-url", STATE, "--detach").strip()

    def seconds_until(self, condition: Callable[[], object]) -> float:
        began_s = time.monotonic()
        self.s3.wait_until(condition, 300)
        return time.monotonic() - began_s


def timed(work: Callable[[], object]) -> float:
    began_s = time.monotonic()
    work()
    return time.monotonic() - began_s


def spread(seconds: list[float]) -> str:
    return f"{statistics.median(seconds):.2f} s ({min(seconds):.2f} to {max(seconds):.2f})"


def adoption(team: Team) -> None:
    s3, taken, copying, revived = team.s3, [], [], []
    s3.generate("work/run/", 100)
    with team.serving():
        team.seconds_until(lambda: s3.count(access_key="serve") > 1)
        for number in range(TRIES):
            run = team.detach("s3://work/run/", f"s3://results/{number}/")
            s3.clear_counts()
            taken.append(team.seconds_until(lambda: s3.count("PutObject", access_key="serve", status=200)))
            copying.append(taken[-1] + team.seconds_until(lambda: s3.count("CopyObject")))
            team.run("wait", run, "--state-url", STATE)
        s3.fault("stall", operation="CopyObject", access_key="caller")
        for number in range(TRIES):
            s3.clear_counts()
            with team.started(
                "publish", "s3://work/run/", f"s3://results/lost-{number}/", "--state-url", STATE
            ):
                team.seconds_until(lambda: s3.count("CopyObject"))
                time.sleep(2 + number / 2)  # so that it dies at each point between two renewals
            s3.release(drop=True)
            revived.append(team.seconds_until(lambda: s3.count("CopyObject", access_key="serve")))
            team.run("wait", "--state-url", STATE)
    print(f"from --detach's exit to the lease: {spread(taken)}; to the first copy: {spread(copying)}")
    print(f"from a head's death to serve's first copy: {spread(revived)}")


def listing(team: Team, count: int = 10_000) -> None:
    s3 = team.s3
    s3.generate("work/run/", 3)
    run = json.loads(team.run("publish", "s3://work/run/", "s3://results/", "--state-url", STATE, "--json"))[
        "run"
    ]
    record = s3.client.get_object(Bucket="state", Key=f"runs/{run}.status.json")["Body"].read()
    ids = [
        time.strftime(f"%Y%m%d-%H%M%S-{n:08}", time.gmtime(time.time() - 600 * n)) for n in range(1, count)
    ]
    s3.seed(STATE, {f"{each}.status.json": record.replace(run.encode(), each.encode()) for each in ids})
    s3.seed(STATE, {f"{each}.ledger.gz": 3000 for each in ids})
    words = "runs", "--state-url", STATE, "--json"
    if json.loads(team.run(*words))[-1]["run"] != run:
        sys.exit("the newest run is not shown")
    peer = ["s5cmd", "--endpoint-url", s3.url, "ls", STATE]
    ours = [timed(lambda: team.run(*words)) for _ in range(TRIES)]
    theirs = [
        timed(lambda: subprocess.run(peer, env=environment(s3), capture_output=True, check=True))
        for _ in range(TRIES)
    ]
    print(f"runs, over {count:,}: {spread(ours)}; s5cmd ls of their keys: {spread(theirs)}")


def checkpoints(team: Team, watched_s: float = 14) -> None:
    """At one rate, so that as much changes between two checkpoints in either run."""
    s3 = team.s3
    for files in 1000, 1_000_000:
        s3.generate(f"work/{files}/", files)
        paths = f"s3://work/{files}/", f"s3://results/{files}/"
        with team.started("publish", *paths, "--state-url", STATE, "--max-rate=50", "--processes=1") as head:
            time.sleep(1)
            while not json.loads(team.run("status", "--state-url", STATE, "--json"))["is_planned"]:
                time.sleep(1)
            time.sleep(8 * (files > 1000))  # for the plan's own rows to be saved
            s3.configure(log=True)
            s3.clear_counts()
            cpu_s = sum(head.cpu_times()[:2])
            time.sleep(watched_s)
            cpu_s = sum(head.cpu_times()[:2]) - cpu_s
            sizes = [int(each.headers["content-length"]) for each in s3.log("PutObject") if ".gz" in each.key]
            s3.configure(log=False)
        print(
            f"{files:,} files: {len(sizes)} checkpoints in {watched_s:g} s,"
            f" of {statistics.mean(sizes) / 1000:.0f} kB and {cpu_s / len(sizes):.2f} s of CPU each"
        )


def overhead(team: Team, files: int = 100_000) -> None:
    team.s3.generate("work/run/", files)
    seconds: dict[tuple[str, ...], list[float]] = {(): [], ("--state-url", STATE): []}
    for number in range(3):
        for flags, taken in seconds.items():
            name = f"{number}-{len(flags)}"
            words = "publish", "s3://work/run/", f"s3://results/{name}/", "--state-dir", name, *flags
            taken.append(timed(lambda: team.run(*words)))  # noqa: B023
    print(f"{files:,} files: {' without --state-url, and '.join(map(spread, seconds.values()))} with it")


def sharing(team: Team, files: int = 5000) -> None:
    team.s3.generate("work/run/", files)

    def watch(processes: list[psutil.Popen], has_ended: Callable[[], bool]) -> str:
        began_s, peak = time.monotonic(), 0
        while not has_ended():
            with contextlib.suppress(psutil.Error):
                live = [each for each in processes if each.poll() is None]
                peak = max(peak, sum(each.memory_info().rss for each in live))
            time.sleep(0.2)
        return f"{time.monotonic() - began_s:.1f} s, {peak / 1e6:,.0f} MB"

    with contextlib.ExitStack() as stack:
        routes = (("s3://work/run/", f"s3://results/alone-{number}/") for number in range(16))
        heads = [stack.enter_context(team.started("publish", *each, "--state-url", STATE)) for each in routes]
        cost = watch(heads, lambda: all(head.poll() is not None for head in heads))
    print(f"16 runs of {files:,} files, each with a publish of its own: {cost}")
    for count in 16, 48:
        runs = [team.detach("s3://work/run/", f"s3://results/{count}-{number}/") for number in range(count)]
        with team.serving() as serve:
            print(f"{count} in one serve: {watch([serve], lambda: not team.s3.keys(STATE + 'open/'))}")
        ended = {
            each["run"]: each["copied"]
            for each in json.loads(team.run("runs", "--state-url", STATE, "--json"))
        }
        if any(ended[run] != files for run in runs) or {head.returncode for head in heads} != {0}:
            sys.exit("some files were not copied")


def main() -> None:
    parts = {part.__name__: part for part in (adoption, listing, checkpoints, overhead, sharing)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", choices=[*parts, []], help="by default, all")
    for name in parser.parse_args().parts or parts:
        with run_standin() as s3, scratch() as folder:
            parts[name](Team(s3, folder))


if __name__ == "__main__":
    main()
