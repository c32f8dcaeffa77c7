"""Real Nextflow, when a copy, a task, outhaul or Nextflow itself fails."""

import os
import signal

import psutil
import pytest

from outhaul.demo.servers import free_port
from tests.support.nextflow.runs import PIPELINES, WITH_OUTHAUL, s3_config
from tests.support.nextflow.trees import in_bucket, on_disk
from tests.support.repeats import repeat

NEW = dict.fromkeys(["a.txt", "dir/b.txt", "dir/c.txt"], "new\n")
WITNESS = "plugins { id 'nf-witness@0.0.0' }\n"
STOPS_WITHIN_S = 30  # a stalled copy never ends, so this tells stopping from waiting


@pytest.fixture
def troubled(start, one_release, standin, tmp_path):
    """Begins the pipeline. It goes on until `let_it_end`."""
    standin.configure_bucket("results")

    def begin(*arguments, release=one_release, env=None, config=""):
        (tmp_path / "exit").unlink(missing_ok=True)
        words = [*WITH_OUTHAUL, "run", PIPELINES / "troubled", "--outdir", "s3://results/out", *arguments]
        config = WITNESS + s3_config(standin) + config
        return start(words, tmp_path, release.env | standin.env | (env or {}), config)

    return begin


def let_it_end(run, code=0):
    (run.folder / "exit").write_text(str(code))
    return run


def stall(run, standin):
    """Until the rest is there, and `dir/c.txt` hangs."""
    standin.fault("stall", operation="PutObject", key="out/dir/c.txt")
    run.wait_until(lambda: standin.stats().stalled and results(standin).get("dir/b.txt") == "new\n")
    run.wait_until(lambda: run.heard)
    return run


def results(standin):
    return in_bucket(standin, "results", "out/")


def go_on(standin, drop=False):
    standin.clear_faults()
    standin.release(drop=drop)


@pytest.mark.parametrize(("fail_on_error", "level", "code"), [("true", "ERROR", 1), ("false", "WARN", 0)])
def test_fail_on_error_decides_what_a_failed_copy_means(troubled, standin, fail_on_error, level, code):
    standin.fault("error", status=403, operation="PutObject", key="out/a.txt")

    run = let_it_end(troubled("--fail_on_error", fail_on_error)).ends_with(code)

    [line] = [line for line in run.said.splitlines() if "Failed to publish" in line]
    assert level in line and "s3://results/out/a.txt" in line and "s3:PutObject" in line
    assert "s3://results/out/a.txt" not in [event.get("target") for event in run.heard]


@pytest.mark.every_release
def test_when_a_task_fails_the_rest_is_published_and_no_source_is_deleted(troubled, release, standin):
    run = let_it_end(stall(troubled("--mode", "move", release=release), standin), 3)
    run.wait_until(lambda: "outhaul: waiting for publishing" in run.said)
    go_on(standin)

    run.ends_with(1)
    assert results(standin) == NEW
    assert len(list(run.folder.glob("work/*/*/dir/*.txt"))) == 2


@pytest.mark.parametrize("way", ["Ctrl-C while a task runs", "SIGTERM in the final wait"])
def test_a_signal_stops_the_run_and_resume_replaces_what_it_had_not(troubled, standin, way):
    standin.seed("results/out/", dict.fromkeys([*NEW, "dir/stale"], b"old"), age_s=3600)
    run = stall(troubled(), standin)
    [bridge] = run.bridges
    if "Ctrl-C" in way:
        os.killpg(run.process.pid, signal.SIGINT)
    else:
        let_it_end(run).wait_until(lambda: "outhaul: waiting for publishing (1 outputs)" in run.said)
        run.process.terminate()

    assert run.process.wait(STOPS_WITHIN_S) != 0, run.said
    bridge.wait(STOPS_WITHIN_S)
    assert "-resume or `outhaul resume" in run.said and "died" not in run.said
    go_on(standin, drop=True)
    assert results(standin) == NEW | {"dir/c.txt": "old", "dir/stale": "old"}

    resumed = let_it_end(troubled("-resume")).ends_with(0)
    assert "Cached process > MAKE" in resumed.said and results(standin) == NEW


def test_when_nextflow_is_killed_outhaul_finishes_deletes_nothing_and_exits(troubled, standin):
    standin.seed("results/out/", {"dir/stale": b"old"}, age_s=3600)
    run = stall(troubled("--mode", "move"), standin)
    [bridge] = run.bridges
    run.close()
    go_on(standin)

    assert not psutil.wait_procs([bridge], STOPS_WITHIN_S)[1]
    assert results(standin) == NEW | {"dir/stale": "old"}
    assert len(list(run.folder.glob("work/*/*/dir/*.txt"))) == 2


def test_when_outhaul_dies_it_is_started_again_and_on_complete_comes_last(troubled, standin):
    run = let_it_end(stall(troubled(), standin))
    run.wait_until(lambda: "outhaul: waiting for publishing" in run.said)
    run.bridges[0].kill()
    go_on(standin, drop=True)

    run.ends_with(0)
    assert results(standin) == NEW and run.said.count("is started again") == 1
    assert [(event["event"], event.get("exists")) for event in run.heard] == [
        *[("file", True)] * 2,
        ("complete", None),
    ]


def test_when_outhaul_keeps_dying_the_run_fails(troubled, standin):
    run = let_it_end(stall(troubled(), standin))
    run.wait_until(lambda: "outhaul: waiting for publishing" in run.said)
    for _ in range(3):
        [bridge] = run.wait_until(lambda: run.bridges)
        bridge.kill()
        psutil.wait_procs([bridge])

    assert "keeps dying" in run.ends_with(1).said


def test_a_broker_out_of_reach_stops_the_run_before_its_first_task(troubled, release):
    address = f"127.0.0.1:{free_port()}"
    run = troubled(release=release, config=f"outhaul.broker = 'redis://{address}/0'\n").ends_with(1)

    assert "outhaul: " in run.said and address in run.said
    assert not (run.folder / "began").exists() and "Submitted" not in run.said


@pytest.mark.parametrize("change", ["the pool", repeat("the work")])
def test_where_the_seam_has_moved_nextflow_publishes_after_one_warning(troubled, standin, change):
    run = let_it_end(troubled(env={"WITNESS_CHANGES": change})).ends_with(0)

    assert results(standin) == NEW and run.said.count("outhaul does not know") == 1
    if change == "the pool":
        assert not on_disk(run.folder / ".outhaul")
    else:
        assert run.heard.count({"event": "work"}) == 2
