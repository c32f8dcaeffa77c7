"""Two real `serve` processes share a team's runs, and one is lost. The store's own log is the judge."""

import itertools
import resource
import signal
import time
from collections import defaultdict
from functools import partial

import pytest

from tests.support.cluster import wait_until

STATE = "s3://state/runs/"
CHANGES = "CopyObject", "UploadPartCopy", "CreateMultipartUpload", "CompleteMultipartUpload", "DeleteObjects"


@pytest.fixture
def s3(standin, point_at):
    for bucket in "work", "results", "results00", "state":
        standin.configure_bucket(bucket)
    standin.configure(log=True)
    return point_at(standin)


def serve(command, name, *flags):
    """It signs with its name."""
    with open(command.folder / f"{name}.log", "w") as log:
        words = "serve", "--state-url", STATE, "--listen=127.0.0.1:0", "--allow-deletes", *flags
        return command.start(*words, env={"AWS_ACCESS_KEY_ID": name}, stderr=log)


def turns(s3):
    """For each run, who wrote or deleted, in order, and since when. A run has the buckets of its number."""
    by_run = defaultdict(list)
    for request in s3.log(CHANGES):
        if request.bucket != "state":
            by_run[request.bucket[-2:]].append(request)
    return {
        number: [
            (name, next(alike).time) for name, alike in itertools.groupby(requests, lambda x: x.access_key)
        ]
        for number, requests in by_run.items()
    }


def test_twenty_detached_runs_outlive_their_callers_and_a_serve(s3, command, cli):
    numbers = [f"{number:02}" for number in range(20)]
    moves, denied, colliding = numbers[::3], "07", "11"
    runs = {}
    for n in numbers:
        s3.generate(f"work{n}/", 30, shape="flat")
        s3.seed(f"work{n}/", {"large.bam": 200 << 20, "a/same": 1, "b/same": 2})
        s3.clone(f"work{n}/", f"work/kept/{n}/")
        s3.configure_bucket(f"results{n}")
        sources = [f"s3://work{n}/{each}" for each in (("a/same", "b/same") if n == colliding else [""])]
        mode = "move" if n in moves else "copy"
        ran = command(
            "publish", *sources, f"s3://results{n}/", "--mode", mode, "--detach", "--state-url", STATE
        )
        assert ran.code == 0
        runs[n] = ran.out.strip()
    assert not turns(s3)
    s3.fault("error", status=403, operation="CopyObject", bucket=f"results{denied}", key="a/same")
    deleting = s3.fault("stall", operation="DeleteObjects", bucket="work00", access_key="first")
    copying = s3.fault("stall", operation="UploadPartCopy", bucket="results03", access_key="first")

    first = serve(command, "first", "--max-runs=6")
    wait_until(lambda: s3.hits(deleting) and s3.hits(copying))
    second = serve(command, "second", "--max-runs=6")
    wait_until(lambda: s3.count("CopyObject", access_key="second"))
    first.kill()
    first.wait()
    killed_s = time.time()
    s3.release(drop=True)

    codes = {n: cli("wait", run, "--state-url", STATE, "--quiet").code for n, run in runs.items()}
    assert codes == dict.fromkeys(numbers, 0) | {denied: 1, colliding: 2}
    taken = turns(s3)
    shared = {n: heads for n, heads in taken.items() if len(heads) > 1}
    for n in {*numbers} - {colliding}:
        found = s3.compare(f"work/kept/{n}/", f"results{n}/")
        assert (found.missing, found.wrong, found.extra) == (["a/same"] * (n == denied), [], [])
        assert len(s3.keys(f"work{n}/")) == (0 if n in moves else 33)
        # Nothing at the target proves a copy in parts that ended after the dead head's last checkpoint.
        assert s3.writes(f"results{n}", 2) in ({}, {"large.bam": 2} if n in shared else {})
    assert {"00", "03"} <= shared.keys() and colliding not in taken and not s3.uploads()
    for (before, _), (after, since_s) in shared.values():
        assert (before, after) == ("first", "second") and since_s > killed_s
    second.terminate()
    assert second.wait(30) == 0


def test_a_serve_that_was_only_frozen_wakes_and_changes_nothing(s3, command, cli):
    s3.generate("work00/", 3000, shape="flat")
    s3.clone("work00/", "work/kept/")
    asked = "s3://work00/", "s3://results00/", "--mode=move", "--max-rate=500"
    run = cli("publish", *asked, "--detach", "--state-url", STATE).out.strip()
    first = serve(command, "first")
    wait_until(lambda: s3.count("CopyObject") > 200)
    s3.go_away()  # so that it is not frozen in the very act of sending, which no lease can help
    time.sleep(0.2)
    first.send_signal(signal.SIGSTOP)
    s3.come_back()
    s3.fault("stall", operation="DeleteObjects", bucket="work00")
    serve(command, "second")
    wait_until(lambda: s3.count("CopyObject", access_key="second"))

    woken_s = time.time()
    first.send_signal(signal.SIGCONT)
    wait_until(lambda: "another head has taken" in (command.folder / "first.log").read_text())
    wait_until(lambda: s3.stats().stalled)
    s3.clear_faults()
    s3.release()

    assert cli("wait", run, "--state-url", STATE, "--quiet").code == 0
    since = [each for each in s3.log() if each.access_key == "first" and each.time > woken_s]
    assert since and {each.operation for each in since if each.bucket != "state"} <= {"HeadBucket"}
    assert s3.compare("work/kept/", "results00/").identical and not s3.keys("work00/")
    assert [name for name, _ in turns(s3)["00"]] == ["first", "second"]


def test_runs_share_a_low_limit_on_open_files(s3, command, cli):
    s3.generate("work/run/", 400)
    s3.fault("delay", operation="CopyObject", seconds=0.3)
    asked = "--detach", "--state-url", STATE
    runs = [cli("publish", "s3://work/run/", f"s3://results/{n}/", *asked).out.strip() for n in range(6)]
    limit = partial(resource.setrlimit, resource.RLIMIT_NOFILE, (600, 600))
    words = "serve", "--state-url", STATE, "--listen=127.0.0.1:0", "--max-runs=6"
    command.start(*words, preexec_fn=limit)
    wait_until(lambda: "queued" not in cli("runs", "--state-url", STATE).out)  # or `wait` would warn of it
    endings = [cli("wait", run, "--quiet") for run in runs]
    assert {(ran.code, ran.err) for ran in endings} == {(0, "")} and s3.stats().peak_in_flight < 300
