"""The commands that read runs, at a state URL."""

import gzip
import json
import shlex
import shutil
import socket
import sqlite3
from pathlib import Path

import pytest

import outhaul
from tests.conftest import CHECKOUT
from tests.integration.reading.conftest import OUT, RUN, STATE, THERE
from tests.support.scene import MIB, WRITES, Scene, named

PARTS = "--multipart-threshold", "5MB", "--part-size", "5MB"


@pytest.fixture
def dead_end():
    """An endpoint of this test's own, which refuses every connection."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


def publish(target=OUT, source=RUN, **options):
    return outhaul.publish(source, target, state_url=STATE, fail_on_error=False, **options).run


def read(s3, name):
    return s3.client.get_object(**named(STATE + name))["Body"].read()


def edit_record(s3, run, status=None, age_s=0, **changes):
    record = json.loads(read(s3, f"{run}.status.json")) | changes
    record["status"] |= status or {}
    s3.seed(STATE, {f"{record['status']['run']}.status.json": json.dumps(record).encode()}, age_s)


def edit_checkpoint(s3, run, folder, statement):
    (path := folder / "edited.sqlite").write_bytes(gzip.decompress(read(s3, f"{run}.ledger.gz")))
    db = sqlite3.connect(path)
    db.executescript(statement)
    db.close()
    s3.seed(STATE, {f"{run}.ledger.gz": gzip.compress(path.read_bytes())})


def states(ran):
    return {row["run"]: row["state"] for row in ran.json}


def test_every_command_reads_a_run_on_minio_from_another_machine(
    minio, point_at, cli, serving, elsewhere, tmp_path
):
    scene = Scene(point_at(minio))
    scene.put(scene.W, {"a.bam": b"reads", "qc/b.html": b"plots"})
    there = "--state-url", f"s3://{scene.work}/state/"
    run = cli("publish", scene.W, scene.R, *there, "--detach", "--run-name", "nightly").out.strip()
    elsewhere()
    with serving(there[1]):
        assert cli("wait", "nightly", *there).code == 0

    assert scene.read(scene.R) == scene.read(scene.W)
    assert cli("runs", *there).out.splitlines()[1].split()[:3] == [run, "succeeded", "2"]
    assert cli("status", *there).out.startswith("succeeded: 2 copied (10 B)")
    rows = cli("receipt", run, *there).rows
    assert {row["target"]: row["status"] for row in rows} == {
        scene.R + key: "copied" for key in scene.read(scene.R)
    }
    assert "COMPLETED" in cli("trace", *there).out
    assert (
        cli("report", *there, "-o", tmp_path / "r.html").code == 0
        and run in (tmp_path / "r.html").read_text()
    )
    assert f"in run {run} from {scene.W}a.bam" in cli("why", scene.R + "a.bam", *there).out
    assert cli("verify", *there, "--deep").err.startswith("passed: 2 verified")
    scene.put(scene.R, {"a.bam": b"other"})
    assert cli("verify", *there).code == 1
    assert cli("clean", "--before", "0s", *there).out == f"{run}\n" and not scene.read(there[1])


def test_a_url_from_the_environment_yields_to_this_folders_runs(s3, cli, monkeypatch, elsewhere):
    theirs = publish(state_dir="theirs", run_name="nightly")
    ours = outhaul.publish(RUN, "s3://results/ours/", run_name="nightly").run
    monkeypatch.setenv("OUTHAUL_STATE_URL", STATE)
    s3.clear_counts()
    ran = cli("runs", "--json")
    assert list(states(ran)) == [ours] and f"--state-url {STATE} lists the team's" in ran.err
    assert cli("status", "--json").json["run"] == cli("wait", "nightly", "--json").json["run"] == ours
    assert s3.count() == 0
    assert (
        cli("status", theirs, "--json").json["run"]
        == outhaul.status("nightly", state_url=STATE).run
        == theirs
    )
    assert cli("status", ours, *THERE).code == 2
    assert cli("clean", "--before", "0s").out == f"{ours}\n"
    elsewhere()
    assert cli("clean", "--before", "0s").code == 2
    assert list(states(cli("runs", "--json"))) == [theirs]


def test_a_detached_run_is_read_where_it_went_with_no_flag(s3, dead_end, cli, serving, monkeypatch):
    run = publish(detach=True)
    assert cli("status").out.startswith("queued: ") and "no head" in cli("status").out
    assert states(cli("runs", "--json")) == {run: "queued"} and cli("clean", "--before", "0s").out == ""
    with serving():
        cli("wait")
    monkeypatch.setenv("AWS_ENDPOINT_URL", dead_end)  # the run's own comes first
    assert states(cli("runs", "--json")) == {run: "succeeded"} and cli("verify").code == 0
    assert [row["status"] for row in cli("receipt").rows] == ["copied"] * 3
    assert run in cli("why", OUT + "a.bam").out

    s3.fault("error", status=403, prefix="state/")
    ran = cli("status")
    assert ran.code == 3 and f"was detached to {STATE}, which cannot be read" in ran.err
    ran = cli("runs")
    assert ran.out.splitlines()[1].split()[1:3] == ["unknown", "-"] and "cannot be read" in ran.err
    assert cli("clean", "--before", "0s").out == ""
    s3.clear_faults()
    s3.clear_counts()
    assert cli("clean", "--before", "0s").out == f"{run}\n" and s3.count(WRITES) == 0


def test_a_run_that_another_head_took_is_read_there_and_keeps_its_uploads(s3, cli, command):
    s3.seed(RUN, {"big.bam": 11 * MIB})
    s3.fault("error", code="SlowDown", operation="CompleteMultipartUpload")
    head = command.start("publish", RUN, OUT, *THERE, *PARTS)
    s3.wait_until(lambda: s3.count("CompleteMultipartUpload"))
    head.terminate()
    head.wait()
    run = cli("status", "--json").json["run"]
    assert cli("status").out.startswith("interrupted: ")

    taker = command.start("resume", run, *THERE, "--state-dir", "other")
    s3.wait_until(lambda: cli("status").out.startswith("running: "))
    assert cli("clean", "--before", "0s").out == cli("clean", "--before", "0s", *THERE).out == ""
    assert cli("cancel", run).code == 0 and taker.wait(60) == 130
    assert cli("clean", "--before", "0s").out == f"{run}\n" and len(s3.uploads()) == 1

    assert cli("clean", "--before", "0s", *THERE, "--dry-run").out == f"{run}\n"
    ran = cli("clean", "--before", "0s", *THERE, "--store-name", "another")
    assert ran.out == "" and "planned against" in ran.err and len(s3.uploads()) == 1
    assert cli("clean", "--before", "0s", *THERE).out == f"{run}\n"
    assert not s3.uploads() and not s3.keys(STATE)


def test_runs_shows_the_newest_and_the_open_and_no_record_spoils_it(s3, cli, elsewhere):
    latest = publish(run_name="latest")
    old = [f"20200101-{number:06}-x" for number in range(104)]
    for run in old:
        edit_record(s3, latest, {"run": run, "name": "\x1b[2J"})
    edit_record(s3, latest, {"run": old[0], "state": "queued"})
    s3.seed(STATE, {f"open/{old[0]}": b"", f"open/{old[1]}": b"", f"{old[-1]}.status.json": b"{"})
    s3.fault("error", status=403, key=f"state/{old[-2]}.status.json")
    elsewhere()
    s3.configure(log=True)

    ran = cli("runs", *THERE, "--json")
    assert [run for run in states(ran) if run not in old[-2:]] == [old[0], *old[5:-2], latest]
    assert [states(ran)[run] for run in old[-2:]] == [
        "unknown",
        "failed",
    ] and f"run {old[-2]} cannot be read" in ran.err
    assert "is damaged" in ran.err and "4 earlier runs left out" in ran.err
    table = cli("runs", *THERE, "--last", "4").out
    assert len(table.splitlines()) == 1 + 5 and "\x1b" not in table
    assert not [request for request in s3.log() if request.key.endswith(".gz")]


def test_status_tells_failures_from_the_record_with_commands_that_work_as_printed(
    s3, dead_end, cli, monkeypatch, elsewhere, tmp_path
):
    s3.fault("error", status=403, operation="CopyObject", regex="[ab].bam")
    run = publish()
    elsewhere()
    monkeypatch.setenv("AWS_ENDPOINT_URL", dead_end)
    s3.configure(log=True)
    counts, cause, listing, step = cli("status", *THERE, "--endpoint-url", s3.url).out.splitlines()
    assert counts.startswith("failed: 1 copied") and "2 failed: such as" in cause and "AccessDenied" in cause
    assert not [request for request in s3.log() if request.key.endswith(".gz")]
    assert len(cli(*shlex.split(listing.partition("outhaul ")[2])).rows) == 2
    assert step == f"next: outhaul resume {run} --state-url {STATE} --endpoint-url {s3.url}"
    cli("report", *THERE, "--endpoint-url", s3.url, "-o", tmp_path / "r.html")
    assert f"outhaul resume {run} --state-url {STATE}" in (tmp_path / "r.html").read_text()


def test_status_says_when_a_running_run_has_no_workers_or_stands_still(s3, cli, command, redis_server):
    command.start("publish", RUN, OUT, *THERE, "--broker", redis_server.url)
    for where in (), THERE:
        s3.wait_until(lambda: "warning: it has no workers" in cli("status", *where).out)  # noqa: B023
        status = cli("status", *where, "--json").json
        assert (status["state"], status["workers"]) == ("running", 0) and status["last_progress"]
    command.close()
    edit_record(s3, status["run"], {"last_progress": "2020-01-01T00:00:00+00:00"})
    assert "it has made no progress for " in cli("status", *THERE).out


def test_a_released_checkpoint_is_listed_and_counted(s3, cli, elsewhere):
    [path] = (CHECKOUT / "tests/integration/release").glob("*.ledger.gz")
    s3.seed(STATE, {path.name: path.read_bytes()}, 3600, metadata={"state": "running", "ledger": "other"})
    elsewhere()
    assert cli("runs", *THERE).out.splitlines()[1].split()[1:3] == ["interrupted", "-"]
    status, rows = cli("status", *THERE, "--json").json, cli("receipt", *THERE).rows
    assert status["copied"] + status["pending"] + status["failed"] == len(rows) > 0
    assert cli("wait", *THERE).code == 130


def test_why_passes_over_runs_that_only_found_the_file_and_opens_none_for_other_targets(s3, cli, elsewhere):
    first, _, other = publish(), publish(), publish("s3://results/other/")
    second, damaged = publish("s3://results/next/", OUT), publish()
    s3.seed(STATE, {f"{damaged}.ledger.gz": b"no"})
    elsewhere()
    s3.configure(log=True)
    ran = cli("why", "s3://results/next/a.bam", *THERE, "--json")
    assert [ran.json["run"], ran.json["origins"][0]["run"]] == [second, first] and damaged in ran.err
    assert f"state/{other}.ledger.gz" not in {request.key for request in s3.log()}
    ran = cli("why", OUT + "absent", *THERE)
    assert ran.code == 2 and "newest 1,000" in ran.err


def test_verify_takes_no_connection_from_a_stored_run(s3, dead_end, cli, tmp_path, elsewhere):
    run = publish()
    planted = {"endpoint_url": dead_end, "profile": "absent", "role_arn": "arn:aws:iam::1:role/x"}
    edit_checkpoint(
        s3, run, tmp_path, f"UPDATE runs SET settings = json_patch(settings, '{json.dumps(planted)}')"
    )
    elsewhere()
    assert cli("verify", *THERE).code == 0
    edit_checkpoint(s3, run, tmp_path, "UPDATE runs SET settings = json_set(settings, '$.stores[0]', 'aws')")
    ran = cli("verify", *THERE)
    assert ran.code == 2 and "planned against aws" in ran.err
    ran = cli("verify", *THERE, "--endpoint-url", s3.url)
    assert ran.code == 0 and "planned against aws" in ran.err


def test_verify_reads_no_disk_on_a_stored_runs_word(s3, cli, tmp_path):
    down = publish(f"{tmp_path}/down/")
    up = publish("s3://results/up/", f"{tmp_path}/down/")
    shutil.rmtree("down")
    Path("down").mkdir()
    Path("down/secret").write_text("text")
    assert cli("verify", down, "--json").json["missing"] == 3
    ran = cli("verify", down, *THERE, "--deep", "--json")
    assert (ran.code, ran.json["unverifiable"], ran.json["missing"]) == (3, 3, 0)
    ran = cli("verify", up, *THERE, "--deep", "--json")
    assert (ran.json["verified"], ran.json["uncounted"], ran.json["newer"], ran.json["left_out"]) == (
        3,
        1,
        0,
        0,
    )


@pytest.mark.parametrize("name", ["receipt", "trace", "report", "verify"])
def test_a_damaged_checkpoint_is_a_clear_error(s3, cli, tmp_path, name):
    run = publish()
    edit_checkpoint(
        s3, run, tmp_path, "UPDATE traces SET record = '{}x'; UPDATE runs SET settings = '{\"labels\": 1}'"
    )
    ran = cli(name, *THERE)
    assert ran.code in (2, 3) and ran.err.count("\n") == 1 and "fault of its own" not in ran.err


def test_clean_removes_the_damaged_and_the_long_dead_and_keeps_what_may_go_on(s3, cli, elsewhere):
    bad_record, bad_checkpoint, dead, newer, live = (publish() for _ in range(5))
    queued = publish(detach=True)
    s3.seed(STATE, {f"{bad_record}.status.json": b"{", f"{bad_checkpoint}.ledger.gz": b"no"}, age_s=5)
    edit_record(s3, bad_checkpoint, {"state": "failed"})
    edit_record(s3, dead, {"state": "running"}, age_s=3600)
    edit_record(s3, live, {"state": "running"})
    edit_record(s3, newer, format=2, age_s=5)
    elsewhere()
    assert cli("clean", "--before", "1h", *THERE).out == ""
    before, dry = s3.objects(STATE), cli("clean", "--before", "0s", *THERE, "--dry-run")
    assert s3.objects(STATE) == before
    ran = cli("clean", "--before", "0s", *THERE)
    assert sorted(ran.out.split()) == sorted(dry.out.split()) == sorted([bad_record, bad_checkpoint, dead])
    assert {key.removeprefix("open/").partition(".")[0] for key in s3.keys(STATE)} == {newer, live, queued}
    assert len(s3.keys(OUT)) == 3
