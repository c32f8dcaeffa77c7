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
CHANGES = ("CopyObject", "UploadPartCopy", "CreateMultipartUpload", "CompleteMultipartUpload", "DeleteObject")


@pytest.fixture
def s3(standin, point_at):
    for bucket in "work", "results", "state":
        standin.configure_bucket(bucket)
    standin.configure(log=True)
    return point_at(standin)


def serve(command, name, *flags):
    """It signs with its name."""
    with open(command.folder / f"{name}.log", "w") as log:
        words = "serve", "--state-url", STATE, "--listen=127.0.0.1:0", "--allow-deletes", *flags
        return command.start(*words, env={"AWS_ACCESS_KEY_ID": name}, stderr=log)


def turns(s3):
    """For each run's folder, who changed it, in order. Only run `nn` reads or writes under `nn/`."""
    by_folder = defaultdict(list)
    for request in s3.log(CHANGES):
        if request.bucket != "state":
            by_folder[request.key[:2]].append(request.access_key)
    return {folder: [name for name, _ in itertools.groupby(names)] for folder, names in by_folder.items()}


def test_twenty_detached_runs_outlive_their_callers_and_a_serve(s3, command, cli):
    folders = [f"{number:02}" for number in range(20)]
    moves, denied, colliding = folders[::3], "07", "11"
    callers = []
    for folder in folders:
        s3.generate(f"work/{folder}/", 30, shape="flat")
        s3.seed(f"work/{folder}/", {"large.bam": 200 << 20, "a/same": 1, "b/same": 2})
        s3.clone(f"work/{folder}/", f"work/kept/{folder}/")
        sources = [f"{folder}/{each}/same" for each in "ab"] if folder == colliding else [f"{folder}/"]
        paths = *(f"s3://work/{source}" for source in sources), f"s3://results/{folder}/"
        mode = "move" if folder in moves else "copy"
        callers.append(command.start("publish", *paths, "--mode", mode, "--detach", "--state-url", STATE))
    runs = {folder: caller.communicate()[0].strip() for folder, caller in zip(folders, callers, strict=True)}
    assert {caller.returncode for caller in callers} == {0} and not s3.count(bucket="results")
    s3.fault("error", status=403, operation="CopyObject", key=f"{denied}/a/same")
    s3.fault("stall", operation="DeleteObjects", bucket="work", access_key="first", landed=True)
    s3.fault("stall", operation="UploadPartCopy", access_key="first", regex=r"^\d[124578]/")

    first = serve(command, "first", "--max-runs=8")
    wait_until(lambda: s3.count("DeleteObjects", bucket="work") and s3.count("UploadPartCopy"))
    second = serve(command, "second", "--max-runs=4")
    wait_until(lambda: s3.count("CopyObject", access_key="second"))
    first.kill()
    first.wait()
    s3.release(drop=True)

    codes = {folder: cli("wait", run, "--state-url", STATE, "--quiet").code for folder, run in runs.items()}
    assert codes == dict.fromkeys(folders, 0) | {denied: 1, colliding: 2}
    for folder in {*folders} - {colliding}:
        found = s3.compare(f"work/kept/{folder}/", f"results/{folder}/")
        assert (found.missing, found.wrong, found.extra) == (["a/same"] * (folder == denied), [], [])
        assert len(s3.keys(f"work/{folder}/")) == (0 if folder in moves else 33)
    assert not s3.uploads() and not s3.writes("results", at_least=2) and not s3.keys(f"results/{colliding}/")
    taken = {tuple(names) for names in turns(s3).values()}
    assert (
        taken <= {("first",), ("second",), ("first", "second")}
        and {("second",), ("first", "second")} <= taken
    )
    second.terminate()
    assert second.wait(30) == 0


def test_a_serve_that_was_only_frozen_wakes_and_changes_nothing(s3, command, cli):
    s3.generate("work/00/", 3000, shape="flat")
    s3.clone("work/00/", "work/kept/")
    asked = "s3://work/00/", "s3://results/00/", "--mode=move", "--max-rate=500"
    run = cli("publish", *asked, "--detach", "--state-url", STATE).out.strip()
    first = serve(command, "first")
    wait_until(lambda: s3.count("CopyObject") > 200)
    s3.go_away()  # so that it is not frozen in the very act of sending, which no lease can help
    time.sleep(0.2)
    first.send_signal(signal.SIGSTOP)
    s3.come_back()
    s3.fault("stall", operation="DeleteObjects", bucket="work")
    serve(command, "second")
    wait_until(lambda: s3.count("CopyObject", access_key="second"))

    sent = [s3.count(access_key="first", bucket=bucket) for bucket in ("work", "results")]
    first.send_signal(signal.SIGCONT)
    wait_until(lambda: "another head has taken" in (command.folder / "first.log").read_text())
    wait_until(lambda: s3.stats().stalled)
    s3.clear_faults()
    s3.release()

    assert cli("wait", run, "--state-url", STATE, "--quiet").code == 0
    assert [s3.count(access_key="first", bucket=bucket) for bucket in ("work", "results")] == sent
    assert s3.compare("work/kept/", "results/00/").identical and not s3.keys("work/00/")
    assert turns(s3) == {"00": ["first", "second"]}


def test_runs_share_a_low_limit_on_open_files(s3, command, cli):
    s3.generate("work/run/", 400)
    s3.fault("delay", operation="CopyObject", seconds=0.3)
    asked = "--detach", "--state-url", STATE
    runs = [cli("publish", "s3://work/run/", f"s3://results/{n}/", *asked).out.strip() for n in range(6)]
    limit = partial(resource.setrlimit, resource.RLIMIT_NOFILE, (600, 600))
    words = "serve", "--state-url", STATE, "--listen=127.0.0.1:0", "--max-runs=6"
    command.start(*words, preexec_fn=limit)
    endings = [cli("wait", run, "--quiet") for run in runs]
    assert {(ran.code, ran.err) for ran in endings} == {(0, "")} and s3.stats().peak_in_flight < 300
