"""Which runs `serve` takes up, and which it leaves."""

import json
import os
import signal
import time
from types import SimpleNamespace

import pytest

import outhaul
from outhaul.run.start import with_stores
from outhaul.settings.load import load_settings
from outhaul.state import lease
from outhaul.state.url import StateUrl
from outhaul_core.storage.store import Properties
from outhaul_publisher.ledger.ledger import Ledger
from tests.support.cluster import in_background
from tests.support.scene import WRITES, Scene, manifest, plant, publish, rows, stream
from tests.support.waiting import until


def cancel(team, run):
    with StateUrl(load_settings({"state_url": team.state})) as state:
        return lease.cancel(state, state.find(run)).status.state


def polls(serve, count=3):
    for _ in range(count):
        before = serve.polled_s
        until(lambda: serve.polled_s != before)  # noqa: B023


def orphan(team, command, *flags, ending=signal.SIGKILL):
    """A run whose head got that signal with two of five files copied."""
    team.generate(team.W, 5)
    team.stall(after=2)
    head = command.start("publish", team.W, team.R, "--state-url", team.state, *flags)
    until(lambda: team.stats().stalled >= 3 and len(team.keys(team.R)) == 2)
    run = team.only_run()
    head.send_signal(ending)
    if ending == signal.SIGINT:  # and is killed while it waits for its copies
        until(lambda: team.record(run)["is_cancelled"])
        head.kill()
    head.wait()
    team.carry_on()
    return run


def test_detach_copies_nothing_and_serve_does_all_that_was_asked(team):
    team.seed(team.W, {"a": b"a", "b.tmp": b"b"})
    team.seed(team.R, {"a": b"old"})
    own = {"receipt": team.R + "receipt.jsonl", "sums": team.R + "MD5SUMS", "marker": team.R + "DONE"}
    run = team.detach(exclude="*.tmp", tags={"k": "v"}, run_name="nightly", labels=["x"], **own)
    assert team.status(run)["state"] == "queued" and not team.count(bucket=team.results)

    team.serve()

    status = team.ended(run)
    assert (status["exit_code"], status["name"], status["labels"], status["replaced"]) == (
        0,
        "nightly",
        ["x"],
        1,
    )
    assert {*team.keys(team.R)} == {"a", "receipt.jsonl", "MD5SUMS", "DONE"}
    assert team.objects(team.R)["a"].tags == {"k": "v"}
    until(lambda: not team.keys(team.state + "open/"))


@pytest.mark.parametrize(
    ("change", "why"),
    [
        ({"source": "here/"}, "on this machine's disk"),
        ({"target": "there/"}, "on this machine's disk"),
        ({"receipt": "receipt.csv"}, "on this machine's disk"),
        ({"job_dir": "jobs/"}, "on this machine's disk"),
        ({"save_as": str.upper}, "a function that only this process has"),
        ({"state_url": None}, "leaves the run at a state URL"),
        ({"source": None, "target": None, "from_trace": "trace.txt", "follow": True}, "--follow"),
    ],
)
def test_what_needs_the_caller_is_refused_at_once(team, cli, change, why):
    asked = {"source": team.W, "target": team.R, "state_url": team.state} | change
    assert why in team.refuses(detach=True, **asked)
    assert cli("runs", "--json").json == []


def test_a_late_row_that_needs_the_callers_disk_refuses_the_whole_manifest(team):
    listed = manifest(*((f"{team.W}{n}", team.R) for n in range(1500)), ("/data/x", team.R))
    assert "/data/x" in team.refuses(manifest=listed, state_url=team.state, detach=True)


def test_a_piped_manifest_is_read_to_its_end_and_a_bad_row_refuses_it(team, command):
    team.seed(team.W, {"a": 1})
    row = json.dumps({"source": team.W + "a", "target": team.R}) + "\n"
    words = "publish", "--manifest", "-", "--detach", "--state-url", team.state
    assert command(*words, input=row + "{nonsense\n").code == 2 and not team.keys(team.state)
    ran = command(*words, input=row)
    team.serve()
    assert ran.code == 0 and team.ended(ran.out.strip())["copied"] == 1


def test_a_run_that_could_not_be_handed_over_is_never_driven(team, cli):
    team.seed(team.W, {"a": 1})
    team.fault("error", status=403, operation="PutObject", regex="open/", landed=True)
    with pytest.raises(outhaul.UnreachableError, match="could not be recorded"):
        team.detach()
    polls(team.serve())
    assert not team.keys(team.R) and cli("runs", "--json").json == []


def test_a_run_that_is_refused_or_fails_is_tried_once(team):
    team.seed(team.W, {"a/x": 1, "b/x": 2})
    collision = team.detach([team.W + "a/x", team.W + "b/x"], team.R)
    team.fault("error", status=403, operation="CopyObject")
    denied = team.detach()
    lenient = team.detach(team.W + "none", team.R, fail_on_error=False)
    serve = team.serve()
    codes = [team.ended(run)["exit_code"] for run in (collision, denied, lenient)]
    assert codes[0] == 2 and codes[1] in (1, 3) and codes[2] == 0
    assert "would both be published" in team.status(collision)["error"]
    assert "AccessDenied" in team.record(denied)["failures"][0]["cause"]
    until(lambda: not serve.driving)
    team.clear_counts()
    polls(serve)
    assert not team.count(WRITES[:2])

    team.clear_faults()
    assert outhaul.resume(denied).copied == 2 and team.status(denied)["exit_code"] == 0


def test_failures_that_were_not_yet_committed_when_they_were_counted_are_counted_again(team, monkeypatch):
    receipt, looks = Ledger.receipt, []

    def late_at_first(*arguments, **options):
        looks.append(True)
        return receipt(*arguments, **options) if len(looks) > 1 else iter(())

    monkeypatch.setattr(Ledger, "receipt", late_at_first)
    with stream(state_url=team.state) as publisher:
        publisher.submit(team.W + "absent", team.R)
        until(lambda: looks)
    assert [each["files"] for each in team.record(publisher.run)["failures"]] == [1]


def test_a_run_whose_head_has_died_is_finished(team, command):
    run = orphan(team, command, "--mode=move")
    team.clone(team.W, kept := team.W[:-1] + "-kept/")
    team.serve(may_delete=True)
    assert team.ended(run)["copied"] == 5 and team.record(run)["deaths"] == 1
    assert team.compare(kept, team.R).identical and not team.keys(team.W)
    assert {row.status for row in outhaul.resume(run).receipt()} == {"moved"} and not team.writes(team.R, 2)


def test_a_run_that_a_person_stopped_stays_stopped_though_its_head_was_then_killed(team, command):
    run = orphan(team, command, ending=signal.SIGINT)
    team.serve()
    assert team.ended(run)["exit_code"] == 130 and len(team.keys(team.R)) == 2


def test_a_run_that_kills_its_heads_is_given_up(team):
    team.seed(team.W, {"a": 1})
    run = team.detach()
    team.rewrite(run, deaths=4, status=team.status(run) | {"state": "running"})
    team.serve()
    assert "5 heads have died" in team.ended(run)["error"] and not team.keys(team.R)
    assert outhaul.resume(run).copied == 1 and team.record(run)["deaths"] == 0


def test_a_live_head_keeps_its_run_however_long_it_is_held_up(team):
    team.seed(team.W, {"a": 1})
    team.stall()
    running = in_background(publish, team.W, team.R, state_url=team.state)
    run, serve = team.only_run(), team.serve()
    head = team.record(run)["head"]
    time.sleep(1.5 * lease.FREE_AFTER_S)
    assert [each.run for each in serve.open_runs] == [run] and team.record(run)["head"] == head
    team.carry_on(drop=False)
    assert running.result().copied == 1


def test_a_head_that_cannot_renew_its_lease_sends_nothing_until_it_can(team):
    team.seed(team.W, {"a": 1, "b": 1})
    with stream(state_url=team.state) as publisher:
        publisher.submit(team.W + "a", team.R).result()
        team.fault("error", status=403, operation="PutObject", regex="status.json")
        until(lambda: not publisher._run._lease.is_held)
        team.clear_counts()
        held_up = publisher.submit(team.W + "b", team.R)
        until(lambda: team.count(status=403) > 10)
        assert not team.count(bucket=team.results) and not team.count(bucket=team.work)
        team.clear_faults()
        assert held_up.result().copied == 1
    assert any("the run waits" in warning for warning in publisher.result.warnings)


def test_a_write_does_not_leave_if_the_run_was_lost_while_its_connection_was_made(team):
    async def lost():
        raise lease.Overtaken("another head has it")

    async def write(stores):
        stores.stores.tenure = SimpleNamespace(is_held=True, held=lost)
        await stores.target(team.R).write(team.R + "a", b"a", "", Properties())

    with pytest.raises(lease.Overtaken):
        with_stores(load_settings({}), write)
    assert not team.count(WRITES)


def test_a_head_gives_up_on_a_record_that_it_can_never_save(team):
    team.seed(team.W, {"a": 1})
    with pytest.raises(outhaul.UnreachableError, match="record cannot be saved"):  # noqa: SIM117
        with stream(state_url=team.state, stall_timeout=1) as publisher:
            publisher.submit(team.W + "a", team.R, mode="move").result()
            team.fault("error", status=403, operation="PutObject", regex="status.json")
            until(lambda: publisher._run.finished.done())
    assert team.keys(team.W) == ["a"]


@pytest.mark.parametrize("key", ["status.json", "ledger.gz"])
def test_a_write_of_its_own_that_landed_unheard_is_no_rival(team, key):
    team.generate(team.W, 3)
    team.fault("lost_reply", operation="PutObject", regex=key, times=1)
    run = team.detach(mode="move")
    team.fault("lost_reply", operation="PutObject", regex=key, times=1)
    team.serve(may_delete=True)
    assert team.ended(run)["exit_code"] == 0 and not team.keys(team.W)


def test_of_several_that_see_a_run_at_once_one_drives_it(team):
    team.generate(team.W, 3)
    team.configure(latency_scale=1)
    for number in range(3):
        team.serve(state_dir=f"serve-{number}")
    run = team.detach(overwrite=True)
    assert team.ended(run)["exit_code"] == 0 and team.count("CopyObject") == 3


def test_it_drives_no_more_than_it_was_told_and_hands_them_back_when_it_stops(team):
    team.seed(team.W, {"a": 1})
    runs = [team.detach(team.W, f"{team.R}{number}/") for number in range(3)]
    team.stall()
    first = team.serve(most_runs=2)
    until(lambda: sum(team.status(run)["pending"] for run in runs) >= 2)
    polls(first)
    assert sorted(team.status(run)["state"] for run in runs) == ["queued", "running", "running"]
    first.stop()
    team.carry_on()
    team.stop_serving()
    assert {team.status(run)["state"] for run in runs} == {"queued"}

    team.serve()
    assert [(team.ended(run)["copied"], team.record(run)["deaths"]) for run in runs] == [(1, 0)] * 3


def test_it_removes_the_ledgers_that_a_killed_serve_left_and_nothing_else(team, tmp_path):
    plant(tmp_path / "serve", {"serve-0123456789abcdef/run/ledger.sqlite": b"", "serve-notes/mine": b"keep"})
    team.serve()
    team.stop_serving()
    assert [path.name for path in (tmp_path / "serve").glob("serve-*")] == ["serve-notes"]


def test_cancel_stops_a_run_wherever_it_is_and_resume_goes_on(team):
    team.seed(team.W, {"a": 1})
    queued = team.detach(team.W, team.R + "queued/")
    assert cancel(team, queued) == "interrupted"
    team.stall()
    driven = team.detach(team.W, team.R + "driven/", mode="move")
    serve = team.serve(may_delete=True)
    until(lambda: team.stats().stalled)
    cancelling = in_background(cancel, team, driven)
    until(lambda: team.record(driven)["is_cancelled"])
    assert cancelling.result() == "interrupted"
    team.carry_on()
    until(lambda: not serve.driving)
    polls(serve)
    assert not team.keys(team.R) and not serve.open_runs
    assert [outhaul.resume(run).copied for run in (queued, driven)] == [1, 1]


def test_a_lost_upload_is_left_to_the_machine_that_has_the_files(team, command, tmp_path):
    source = f"{plant(tmp_path / 'out', {'a': b'a'})}/"
    team.stall("PutObject", bucket=team.results)
    head = command.start("publish", source, team.R, "--state-url", team.state)
    until(lambda: team.stats().stalled)
    run = team.only_run()
    head.send_signal(signal.SIGSTOP)  # as a laptop that is shut
    team.serve()
    assert "serve never touches a disk; resume it where that is" in team.ended(run)["error"]
    team.carry_on(drop=False)
    head.send_signal(signal.SIGCONT)
    assert head.wait(30) == 0 and team.status(run)["state"] == "succeeded"


def test_a_brokers_workers_make_the_copies(team, broker):
    team.generate(team.W, 5)
    run = team.detach()
    team.serve(broker=broker)
    assert team.ended(run)["copied"] == team.count("CopyObject", access_key="worker") == 5


def test_a_fleet_of_its_own_makes_the_copies(team, redis_server):
    team.generate(team.W, 5)
    run = team.detach()
    team.serve(broker=redis_server.url, workers=1)
    assert team.ended(run)["copied"] == 5
    [job] = outhaul.resume(run).trace()
    assert job.native_id != str(os.getpid())


def test_a_prune_spares_what_another_detached_run_has_moved(team):
    team.seed(team.W, {"one/moved": b"only copy", "two/copied": b"x"})
    team.seed(team.R, {"stale": b"old"}, age_s=60)
    team.serve(may_delete=True)
    team.ended(team.detach(team.W + "one/", team.R, mode="move"))
    time.sleep(1.1)  # since what is no older than a run is spared anyway
    asked = {"source": team.W + "two/", "target": team.R, "prune": True, "state_url": team.state}
    assert list(publish(**asked, dry_run=True).prunable()) == [team.R + "stale"]
    run = team.detach(team.W + "two/", team.R, prune=True)
    assert team.ended(run)["pruned"] == 1 and {*team.keys(team.R)} == {"moved", "copied"}


def test_a_prune_is_not_detached_from_the_only_ledger_that_knows_of_a_move(team):
    team.seed(team.W, {"one/moved": b"only copy", "two/copied": b"x"})
    assert rows(publish(team.W + "one/", team.R, mode="move"))["moved"].status == "moved"
    assert "might prune it" in team.refuses(
        team.W + "two/", team.R, prune=True, detach=True, state_url=team.state
    )
    assert team.detach(team.W + "two/", team.R[:-1] + "-other/", prune=True)


def test_an_undo_takes_back_what_serve_did(team, cli, minio, point_at):
    scene = Scene(point_at(minio))
    minio.client.put_bucket_versioning(Bucket=scene.results, VersioningConfiguration={"Status": "Enabled"})
    scene.put(scene.W, {"a": b"wrong", "b": b"new"})
    scene.put(scene.R, {"a": b"right"})
    team.state = f"s3://{scene.work}/runs/"
    team.serve()
    assert cli("wait", team.detach(scene.W, scene.R)).code == 0
    assert cli("undo", "--yes").code == 0 and scene.read(scene.R) == {"a": b"right"}


def test_a_run_that_is_undone_is_not_adopted_afterwards(team, cli):
    team.seed(team.W, {"a": 1})
    team.configure_bucket(team.results, versioned=True)
    run = team.detach()
    assert cli("undo", "--yes").code == 0
    polls(team.serve())
    assert team.status(run)["state"] == "interrupted" and not team.keys(team.R)
