"""How a run goes on, or ends, when a copy, a task, outhaul or Nextflow fails."""

import hashlib
import json
import signal
import sqlite3
from contextlib import closing

import pytest

from outhaul.demo.servers import free_port
from tests.support.nextflow.trees import in_bucket, make

FILES = {"a": b"a", "dir/b": b"b", "dir/c": b"c"}
TEXTS = {name: body.decode() for name, body in FILES.items()}


@pytest.fixture
def s3(standin):
    standin.seed("work/", FILES)
    standin.configure_bucket("results")
    return standin


def stalled_run(plugin, s3, **rule):
    """`a` is done, and `dir` is half there."""
    s3.fault("stall", operation="CopyObject", key="dir/c", times=1)
    run = plugin(flags={"batch_size": "1"})
    run.answer(run.copy("s3://work/a", "s3://results/a", **rule))
    run.copy("s3://work/dir", "s3://results/dir", **rule)
    s3.wait_until(lambda: s3.stats().stalled and "dir/b" in s3.keys("results"))
    return run


def has_all_its_input(folder):
    with closing(sqlite3.connect(folder / ".outhaul/ledger.sqlite")) as ledger:
        return ledger.execute("SELECT input_closed FROM runs").fetchone()[0]


def test_an_output_is_answered_only_once_all_of_it_is_there(plugin, s3, command):
    run = stalled_run(plugin, s3)
    assert run.outcomes == ["done", None]
    s3.release()

    assert run.answer(2) == "done" and in_bucket(s3, "results") == TEXTS
    assert run.end().ending["summary"].startswith("3 copied (3 B)")
    assert command("status", "tiny_curie", "--json").json["state"] == "succeeded"


def test_a_failed_copy_is_answered_with_its_cause_and_fix_and_the_rest_go_on(plugin, s3, command):
    s3.fault("error", status=403, operation="CopyObject", key="dir/c")
    run = plugin()
    run.answer(run.copy("s3://work/dir", "s3://results/dir"))
    run.copy("s3://work/gone", "s3://results/gone")
    run.copy("s3://work/a", "s3://no-such-bucket/a")
    run.copy("s3://work/a", "s3://results/a")

    assert run.end().outcomes == ["failed", "failed", "failed", "done"]
    assert run.ending["error"] is None  # each rule's failOnError decides
    denied, gone, no_bucket = (run.answers[number]["error"] for number in (1, 2, 3))
    assert "AccessDenied" in denied and "s3:PutObject" in denied and "dir/c" in denied
    assert "s3://work/gone is gone" in gone and "no-such-bucket" in no_bucket
    assert command("status", "--json").json["failed"] == 3


def test_a_run_whose_every_copy_fails_is_still_for_fail_on_error_to_decide(plugin, standin):
    standin.generate("work/", 300, shape="flat")
    standin.configure_bucket("results")
    standin.fault("error", status=403, operation="CopyObject")
    run = plugin()
    for key in standin.keys("work"):
        run.copy(f"s3://work/{key}", f"s3://results/{key}", failOnError=False)

    assert (run.end().outcomes, run.ending["error"]) == (["failed"] * 300, None)


def test_moved_sources_go_only_after_the_pipeline_has_succeeded(plugin, s3):
    run = stalled_run(plugin, s3, mode="MOVE")
    assert s3.keys("work") == sorted(FILES)
    s3.release()

    assert run.end().outcomes == ["done", "done"]
    assert (s3.keys("work"), in_bucket(s3, "results")) == ([], TEXTS)


def test_a_move_that_is_left_to_nextflow_waits_for_our_copy_of_the_same_file(plugin, s3, tmp_path):
    work = make(tmp_path / "work", {"a": "a"})
    s3.fault("stall", operation="PutObject")
    run = plugin()
    run.copy(work / "a", "s3://results/a")
    run.copy(work / "a", tmp_path / "out/a", mode="MOVE")
    run.answer(run.send("published", target=str(tmp_path / "link")))
    s3.wait_until(lambda: s3.stats().stalled)
    assert run.outcomes == [None, None, "done"]
    s3.release()

    assert run.end().outcomes == ["done", "left", "done"]


@pytest.mark.parametrize("how", ["a task failed", "Nextflow was killed"])
def test_a_run_that_breaks_off_publishes_what_it_was_handed_and_deletes_nothing(plugin, s3, command, how):
    s3.seed("results/", {"dir/b": b"old", "dir/stale": b"old"}, age_s=3600)
    run = stalled_run(plugin, s3, mode="MOVE")
    run.say_end("failed") if how == "a task failed" else run.die()
    s3.release()

    assert run.wait().process.returncode == 0
    assert (s3.keys("work"), in_bucket(s3, "results")) == (sorted(FILES), TEXTS | {"dir/stale": "old"})
    status = command("status", "--json").json
    assert status["state"] == "failed" and "-resume" in status["error"]


def test_nextflow_killed_in_the_final_wait_has_nothing_deleted(plugin, s3):
    run = stalled_run(plugin, s3, mode="MOVE")
    run.say_end("succeeded")
    run.die()
    s3.release()

    run.wait()
    assert (s3.keys("work"), in_bucket(s3, "results")) == (sorted(FILES), TEXTS)


def test_a_resumed_pipeline_waits_for_what_a_killed_one_left_copying(plugin, s3):
    killed = stalled_run(plugin, s3)
    killed.die()
    s3.seed("work/", {"newer": b"newer"})
    resumed = plugin()
    resumed.copy("s3://work/newer", "s3://results/dir/c")
    resumed.wait_until(lambda: resumed.warnings)
    s3.release()

    assert resumed.end().outcomes == ["done"]
    assert killed.run in resumed.warnings[0] and in_bucket(s3, "results")["dir/c"] == "newer"


@pytest.mark.parametrize("is_in_final_wait", [False, True])
def test_a_stopped_run_is_finished_by_outhaul_resume(plugin, s3, command, is_in_final_wait):
    run = stalled_run(plugin, s3)
    if is_in_final_wait:
        run.say_end("succeeded")
        s3.wait_until(lambda: has_all_its_input(command.folder))

    assert f"`outhaul resume {run.run}`" in run.end("stop").ending["summary"]
    s3.release(drop=True)
    resumed = command("resume", env=s3.env)
    assert in_bucket(s3, "results") == TEXTS
    # A pipeline that had not ended may have more to publish.
    assert (resumed.code, "-resume" in resumed.err) == ((0, False) if is_in_final_wait else (1, True))


def test_another_machine_finishes_a_stopped_run_from_its_checkpoint(plugin, s3, command, tmp_path):
    s3.configure_bucket("state")
    s3.seed("results/", {"dir/b": b"old", "dir/stale": b"old"}, age_s=3600)
    s3.fault("stall", operation="CopyObject", key="dir/c", times=1)
    run = plugin(config={"outhaul": {"stateUrl": "s3://state/", "receipt": "s3://results/dir/receipt.csv"}})
    run.copy("s3://work/dir", "s3://results/dir")
    run.say_end("succeeded")
    s3.wait_until(lambda: s3.stats().stalled and has_all_its_input(command.folder))
    run.end("stop")
    s3.release(drop=True)

    elsewhere = "--state-url", "s3://state/", "--state-dir", tmp_path / "elsewhere"
    assert command("resume", run.run, *elsewhere, env=s3.env).code == 0
    assert s3.keys("results") == ["dir/b", "dir/c", "dir/receipt.csv"]


@pytest.mark.parametrize("flags", [[], ["--state-url", "s3://state/"]])
def test_a_run_that_is_cancelled_is_not_started_again(plugin, s3, command, flags):
    s3.configure_bucket("state")
    run = plugin(config={"outhaul": {"stateUrl": "s3://state/"} if flags else {}})
    run.answer(run.copy("s3://work/a", "s3://results/a"))
    assert command("cancel", run.run, *flags, env=s3.env).code == 0
    assert run.wait().ending["error"] == f"run {run.run} was cancelled"


@pytest.mark.parametrize("has_ended", [True, False])
def test_serve_finishes_a_lost_run_only_if_its_pipeline_had_ended(
    plugin, s3, command, cli, point_at, has_ended
):
    point_at(s3).configure_bucket("state")
    s3.fault("stall", operation="CopyObject", key="dir/c", times=1)
    run = plugin(config={"outhaul": {"stateUrl": "s3://state/"}})
    run.copy("s3://work/dir", "s3://results/dir")
    if has_ended:
        run.say_end("succeeded")
    s3.wait_until(lambda: s3.stats().stalled)
    s3.wait_until(
        lambda: (
            cli("receipt", "--state-url=s3://state/").rows
            and cli("verify", "--state-url=s3://state/", "--json").json["complete"] == has_ended
        )
    )
    run.kill_bridge()
    s3.release(drop=True)
    key = f"{run.run}.status.json"
    record = json.load(s3.client.get_object(Bucket="state", Key=key)["Body"])
    record["status"]["state"] = "queued"  # which spares the wait for its lease
    s3.seed("state", {key: json.dumps(record).encode()})

    command.start("serve", "--state-url=s3://state/", "--listen=127.0.0.1:0", "--allow-deletes", "--quiet")

    ran = cli("wait", "--state-url=s3://state/")
    assert (ran.code, "dir/c" in s3.keys("results"), "-resume" in ran.err) == (
        (0, True, False) if has_ended else (3, False, True)
    )


@pytest.mark.parametrize("how", ["succeeded", "failed"])
def test_only_a_pipeline_that_succeeds_gets_its_sums_and_marker(plugin, s3, how):
    s3.seed("results/", {"_DONE": b"earlier"})
    run = plugin(config={"outhaul": {"sums": "s3://results/SHA256SUMS", "marker": "s3://results/_DONE"}})
    run.answer(run.copy("s3://work/a", "s3://results/dir/b"))  # which loses its target to the next
    run.answer(run.copy("s3://work/dir", "s3://results/dir"))
    run.end(how)

    there = in_bucket(s3, "results")
    sums = "".join(f"{hashlib.sha256(FILES[name]).hexdigest()}  {name}\n" for name in ("dir/b", "dir/c"))
    assert (there.get("SHA256SUMS"), "_DONE" in there) == (
        (sums, True) if how == "succeeded" else (None, False)
    )


def test_a_run_is_not_resumed_over_a_later_runs_files(plugin, s3, command):
    stopped = stalled_run(plugin, s3).end("stop")
    s3.release(drop=True)
    s3.seed("work/", {"newer/c": b"newer"})
    later = plugin()
    later.copy("s3://work/newer", "s3://results/dir")
    later.end()

    refused = command("resume", stopped.run, env=s3.env)

    assert refused.code == 2 and later.run in refused.err
    assert in_bucket(s3, "results")["dir/c"] == "newer"


@pytest.mark.parametrize("death", [signal.SIGKILL, signal.SIGTERM])
def test_a_new_process_finishes_the_same_run(plugin, s3, command, death):
    s3.seed("results/", {"dir/c": b"old", "dir/stale": b"old"}, age_s=3600)
    run = stalled_run(plugin, s3)
    run.answer(run.send("task", hash="a" * 32, trace={"name": "ALIGN"}, inputs={}, outputs=[]))
    run.process.send_signal(death)
    assert run.wait().ending is None
    s3.release(drop=True)
    del run.answers[1], run.answers[3]  # as if the answers had been lost with it
    run.start()
    run.copy("s3://work/a", "s3://results/later")

    assert run.end().outcomes == ["done"] * 4
    assert in_bucket(s3, "results") == TEXTS | {"later": "a"}
    assert s3.writes("results")["a"] == 1
    [summary] = command("runs", "--json").json
    assert (summary["state"], summary["copied"]) == ("succeeded", 4)
    assert [row["name"] for row in command("trace", "--format", "jsonl").rows].count("ALIGN") == 1


@pytest.mark.parametrize(
    ("hello", "words"),
    [
        ({"protocol": 0}, "outhaul nextflow install"),
        ({"config": {"outhaul": {"batchSize": "many"}}}, "batch"),
        ({"config": {"outhaul": {"profile": "absent"}}}, "absent"),
        ({"config": {"outhaul": {"brokr": "x"}}}, "broker"),
        ({"config": {"outhaul": {"stateDir": "/dev/null/state"}}}, "/dev/null/state"),
        ({"config": {"outhaul": {"broker": f"redis://:hush@127.0.0.1:{free_port()}/0"}}}, "127.0.0.1"),
    ],
)
def test_a_run_that_cannot_start_says_why_and_is_never_ready(plugin, command, hello, words):
    run = plugin(**hello).wait()

    assert run.run is None and words in run.ending["error"] and "hush" not in run.ending["error"]
    assert command("runs", "--json").out.strip() in ("", "[]")


def test_a_store_that_stays_away_is_warned_of_and_then_fails_the_run(plugin, tmp_path):
    work, endpoint = make(tmp_path / "work", {"a": "a"}), f"127.0.0.1:{free_port()}"
    client = {"endpoint": endpoint, "protocol": "HTTP"}
    run = plugin(config={"aws": {"client": client}, "outhaul": {"stallTimeout": "1s"}})
    run.copy(work / "a", "s3://results/a")

    assert run.end().outcomes == [None]
    assert endpoint in run.warnings[0] and "no progress" in run.ending["error"]
