"""`outhaul undo`, judged by what boto3 sees in the bucket."""

import io
import os
import pty
import re
import shutil
from pathlib import Path

import pytest
from boto3.s3.transfer import TransferConfig

from outhaul.state import lease
from outhaul_core.permissions import allow
from tests.support.fronts import Refused
from tests.support.nextflow.plugin import Plugin
from tests.support.roles import ARN, MinioRoles
from tests.support.scene import MIB, named, plant
from tests.support.waiting import until

ODD = "a b/+%é?&<.txt"
GOOD = {"kept": b"same", "changed": b"right", ODD: b"odd", "qc/pruned": b"needed", "empty": b""}
WRONG = {"kept": b"same", "changed": b"wrong", ODD: b"odder", "qc/added": b"stray"}


def counts(ran):
    return ran.code, *(ran.json[name] for name in ("copied", "pruned", "skipped", "failed"))


def go_wrong(bucket, *flags):
    """Gives what was there before."""
    bucket.publish("good", GOOD, "--tag", "release=1 a", *flags)
    before = bucket.state()
    bucket.publish("wrong", WRONG, "--prune", "--tag", "oops=yes", *flags)
    assert bucket.read(bucket.R).keys() - before.keys() == {"qc/added"}
    return before


@pytest.mark.parametrize("engine", ["native", "boto3"])
def test_the_bucket_is_again_as_the_first_publish_left_it(bucket, cli, front, engine):
    front.page = 3
    traits = {"ContentType": "text/x-a", "CacheControl": "no-cache", "Metadata": {"sample": "s1"}}
    bucket.put(bucket.W + "good/", {"changed": b"right", "qc/pruned": b"needed"}, **traits)
    large, parts = io.BytesIO(os.urandom(11 * MIB)), TransferConfig(5 * MIB, multipart_chunksize=6 * MIB)
    bucket.client.upload_fileobj(large, *named(bucket.W + "good/large").values(), traits)
    bucket.publish(
        "good",
        {"kept": b"same", ODD: b"odd", "empty": b""},
        *("--tag", "release=1 a", "--storage-class", "REDUCED_REDUNDANCY"),
        *("--multipart-threshold", "5MiB", "--part-size", parts.multipart_chunksize),
    )
    before = bucket.state()
    assert before["large"][1]["ETag"].endswith('-2"') and before["large"][1]["Metadata"] == {"sample": "s1"}
    wrong = bucket.publish("wrong", WRONG | {"large": b"small"}, "--prune", "--engine", engine)

    ran = bucket.undo()
    assert counts(ran) == (0, 6, 1, 0, 0) and bucket.state() == before
    assert (ran.json["new"], ran.json["replaced"], ran.json["name"]) == (2, 4, f"undo of {wrong}")
    # With no key, MinIO lists the uploads of every bucket.
    assert not bucket.client.list_multipart_uploads(Bucket=bucket.results, Prefix="run1/large").get("Uploads")

    assert cli("runs", "--json").json[-1] == cli("status", "--json").json
    assert (cli("status", "--json").json | {"warnings": []}).items() > ran.json.items()
    receipt = {row["target"].removeprefix(bucket.R): row for row in cli("receipt").rows}
    assert {key: row["status"] for key, row in receipt.items()} == dict.fromkeys(before, "copied") | {
        "qc/added": "removed"
    }
    head = bucket.client.head_object(**named(bucket.R + "changed"))
    assert receipt["changed"]["target_version"] == head["VersionId"]
    verified = cli("verify", "--deep", "--json")
    assert (verified.code, verified.json["verified"]) == (0, 6) and "undoes it" in cli("verify", wrong).err
    assert bucket.W + "good/changed" in cli("why", bucket.R + "changed").out
    assert [cli(each).code for each in ("report", "dag", "trace")] == [0, 0, 0]


def test_it_works_on_moto_too_and_keeps_each_versions_encryption(on_moto):
    on_moto.publish("good", GOOD, "--tag", "a=b", "--sse-kms-key-id", "k1", "--storage-class", "STANDARD_IA")
    before = on_moto.state()
    on_moto.publish("wrong", WRONG, "--prune")
    assert on_moto.undo().code == 0 and on_moto.state() == before
    assert on_moto.client.head_object(**named(on_moto.R + "changed"))["SSEKMSKeyId"] == "k1"


def test_a_run_of_s5cmd_which_tells_no_versions_is_undone(bucket):
    bucket.publish("good", GOOD)
    before = bucket.state()
    bucket.publish("wrong", WRONG, "--engine", "s5cmd", "--overwrite", "true")
    assert counts(bucket.undo()) == (0, 3, 1, 0, 0) and bucket.state() == before


def test_a_nextflow_run_that_wrote_one_target_twice_is_undone(bucket, command):
    bucket.put(bucket.R, {"one": b"before"})
    bucket.put(bucket.W, {"a": b"first", "b": b"second"})
    plugin = Plugin(command)
    for source in "ab":
        plugin.answer(plugin.copy(bucket.W + source, bucket.R + "one"))
    assert plugin.end().outcomes == ["done", "done"] and len(bucket.versions()) == 3
    assert bucket.undo().code == 0 and bucket.read(bucket.R) == {"one": b"before"}


def test_a_dry_run_tells_each_step_and_writes_nothing(bucket, cli, tmp_path):
    go_wrong(bucket)
    versions, ledger = bucket.versions(), (tmp_path / ".outhaul/ledger.sqlite").read_bytes()
    ran, R = cli("undo", "--dry-run"), bucket.R
    restored = {f"restore {R}{key}" for key in GOOD}
    assert ran.code == 0 and set(ran.out.splitlines()) == restored | {f"remove  {R}qc/added"}
    ran = cli("undo", "--dry-run", "--json")
    assert counts(ran) == (0, 5, 1, 0, 0) and ran.json["state"] == "dry-run"
    assert bucket.versions() == versions and (tmp_path / ".outhaul/ledger.sqlite").read_bytes() == ledger


def test_what_was_written_or_deleted_since_is_left_alone_and_named(bucket):
    go_wrong(bucket)
    since = {"changed": b"wrong", "qc/added": b"mine", "qc/pruned": b"mine"}  # even with the run's own bytes
    bucket.put(bucket.R, since)
    bucket.client.delete_object(**named(bucket.R + ODD))
    ran = bucket.undo()
    assert counts(ran) == (0, 2, 0, 4, 0) and bucket.read(bucket.R) == since | {"kept": b"same", "empty": b""}
    assert all(f"{bucket.R}{key} is left alone: it has been written since" in ran.err for key in since)
    assert f"{ODD} is left alone: it has been deleted since" in ran.err


def test_undoing_twice_changes_nothing_and_runs_can_be_undone_in_turn(bucket):
    states, runs = [], []
    for number, files in enumerate((GOOD, WRONG, GOOD | {"changed": b"third"}, {"other": b"fourth"})):
        states.append(bucket.state())
        runs.append(bucket.publish(number, files, "--prune", "--marker", bucket.R + "DONE"))
    for run, state in zip(reversed(runs), reversed(states), strict=True):
        assert bucket.undo(run).json["skipped"] == 0 and bucket.state() == state
        versions = bucket.versions()
        assert counts(bucket.undo(run)) == counts(bucket.undo()) == (0, 0, 0, 0, 0)
        assert bucket.versions() == versions


def test_publishing_again_does_not_trust_the_proof_of_the_undone_run(bucket):
    bucket.publish("good", {"a": b"same"}, "--tag", "v=1")
    bucket.publish("good", {}, "--tag", "v=2")
    bucket.undo()
    assert bucket.state()["a"][2] == {"v": "1"}
    bucket.publish("good", {}, "--tag", "v=2")
    assert bucket.state()["a"][2] == {"v": "2"}


def test_a_version_that_has_expired_fails_its_file_and_keeps_the_marker_away(bucket):
    before = go_wrong(bucket, "--marker", bucket.R + "DONE")
    for key in "changed", "qc/pruned":
        listed = bucket.client.list_object_versions(Bucket=bucket.results, Prefix=f"run1/{key}")["Versions"]
        bucket.client.delete_object(**named(bucket.R + key), VersionId=listed[-1]["VersionId"])
    ran = bucket.undo()
    assert counts(ran) == (1, 3, 2, 0, 2) and "no longer keeps" in ran.err and "resume" not in ran.err
    now = bucket.state()
    assert now.pop("changed")[0] == b"wrong" and now == {key: before[key] for key in ("kept", ODD, "empty")}


def test_writes_and_deletes_name_what_they_expect(bucket, front):
    go_wrong(bucket)
    etag, bodies = bucket.state()["changed"][1]["ETag"], []
    front.requests.clear()
    front.before = lambda request: bodies.append(request.body)
    bucket.undo()
    copies = {each.path.rpartition("/")[2]: each.headers for each in front.requests if each.method == "PUT"}
    assert copies["changed"]["if-match"] == etag and copies["pruned"]["if-none-match"] == "*"
    assert b"<ETag>" in b"".join(bodies) and b"VersionId" not in b"".join(bodies)


def test_a_write_that_comes_at_the_last_moment_wins_where_the_store_heeds_conditions(bucket, front):
    go_wrong(bucket)

    def overtake(request):
        if request.operation == "CopyObject" and request.path.endswith("/changed"):
            bucket.put(bucket.R, {"changed": b"mine"})
            raise Refused(412, "PreconditionFailed")

    front.before = overtake
    assert counts(bucket.undo()) == (0, 4, 1, 1, 0) and bucket.read(bucket.R)["changed"] == b"mine"


def test_files_that_minio_hides_from_listings_are_not_taken_for_deleted(bucket):
    bucket.publish("good", {"qc": b"file"})
    bucket.publish("wrong", {"qc/a": b"a"}, "--prune")
    ran = bucket.undo()
    assert counts(ran) == (1, 1, 0, 0, 1) and "lists no version" in ran.err


def test_the_documented_actions_are_enough(bucket, minio, command):
    page = (Path(__file__).parents[3] / "docs/reference/permissions.md").read_text()
    rows = re.findall(r"^\| the (bucket|targets) \| (.*)", page, re.MULTILINE)
    places = {"bucket": bucket.results, "targets": f"{bucket.results}/run1/*"}
    granted = [
        allow(on, [f"s3:{each}" for each in row.split("`")[1::2]], [ARN + places[on]]) for on, row in rows
    ]
    bucket.put(bucket.W + "good/", {"large": bytes(6 * MIB)})
    with pytest.MonkeyPatch.context() as patch:  # the front signs as the owner
        patch.setenv("AWS_ENDPOINT_URL", minio.url)
        before = go_wrong(bucket, "--marker", bucket.R + "DONE", "--multipart-threshold", "5MiB")
    roles = MinioRoles(minio)
    denied = command("undo", "--yes", env=roles.env(granted[1:]))
    assert denied.code == 3 and "s3:GetBucketVersioning" in denied.err
    ran = command("undo", "--yes", env=roles.env(granted))
    assert ran.code == 0 and "warning" not in ran.err and bucket.state() == before


def test_many_files_share_their_listings(bucket, front, cli):
    bucket.publish("many", {f"{number % 7}/{number}": b"x" for number in range(60)})
    front.sent.clear()
    assert cli("undo", "--yes").code == 0 and not bucket.read(bucket.R)
    assert front.sent.total() < 10


# The run's own files


def test_the_marker_goes_first_and_the_earlier_one_comes_back_last(bucket, front):
    before = go_wrong(
        bucket,
        "--marker",
        bucket.R + "DONE",
        "--receipt",
        bucket.R + "receipt.csv",
        "--sums",
        bucket.R + "MD5SUMS",
    )
    changes = []
    front.before = lambda request: request.method in ("PUT", "POST") and changes.append(request)
    assert bucket.undo().code == 0 and bucket.state() == before
    assert b"run1/DONE" in changes[0].body and changes[-1].path.endswith("/DONE")


@pytest.mark.parametrize("since", ["a stranger", "a run"])
def test_the_earlier_marker_stays_away_if_it_would_be_false(bucket, since):
    go_wrong(bucket, "--marker", bucket.R + "DONE")
    wrong = bucket.cli("status", "--json").json["run"]
    bucket.put(bucket.R, {"changed": b"mine"}) if since == "a stranger" else bucket.publish(
        "more", {"z": b"z"}
    )
    ran = bucket.undo(wrong)
    assert ran.code == 0 and "DONE" not in bucket.read(bucket.R) and "earlier marker stays away" in ran.err


@pytest.mark.parametrize("is_touched", [False, True])
def test_a_marker_that_the_run_pruned_comes_back_last_and_only_if_true(bucket, front, cli, is_touched):
    bucket.publish("good", GOOD, "--marker", bucket.R + "0.done")
    before = bucket.state()
    bucket.publish("wrong", WRONG, "--prune")
    bucket.put(bucket.R, {"changed": b"mine"} if is_touched else {})
    front.requests.clear()
    ran = bucket.undo()
    if is_touched:
        assert "0.done" not in bucket.read(bucket.R) and "earlier marker stays away" in ran.err
        assert cli("verify", "--json").json["replaced_by"] == []
    else:
        last = [each for each in front.requests if each.method in ("PUT", "POST")][-1]
        assert last.path.endswith("/0.done") and bucket.state() == before
        assert "5 restored" in ran.err and "1 removed, 0 left alone" in ran.err


def test_an_undo_that_changed_nothing_keeps_no_marker_away(bucket):
    runs = [bucket.publish(each, {"x": each.encode()}, "--marker", bucket.R + "DONE") for each in "abc"]
    assert counts(bucket.undo(runs[1])) == (0, 0, 0, 1, 0) and bucket.undo(runs[2]).code == 0
    assert runs[1] in bucket.read(bucket.R)["DONE"].decode()


def test_a_run_that_only_repeated_another_says_so(bucket):
    first, _ = [bucket.publish("wrong", WRONG, "--marker", bucket.R + "DONE") for _ in range(2)]
    assert "no change to a file" in bucket.undo().err and "no change" not in bucket.undo(first).err


def test_the_marker_of_a_later_run_that_counted_on_the_files_goes_too(bucket, tmp_path):
    first = bucket.publish("good", GOOD)
    bucket.publish("good", {}, "--marker", marker := tmp_path / "DONE")
    bucket.publish("other", {"z": b"z"}, "--marker", bucket.R + "z.done")
    assert marker.exists()
    ran = bucket.undo(first)
    assert not marker.exists() and f"marker {marker} is removed" in ran.err
    assert bucket.read(bucket.R).keys() == {"z", "z.done"}


def test_a_receipt_that_is_not_on_a_versioned_bucket_stays(bucket, tmp_path):
    bucket.publish("good", GOOD, "--receipt", receipt := tmp_path / "receipt.csv")
    ran = bucket.undo()
    assert ran.code == 0 and receipt.exists() and str(receipt) in ran.err and not bucket.read(bucket.R)


def test_the_marker_of_a_run_that_has_been_undone_does_not_come_back(bucket, cli):
    first = bucket.publish("good", GOOD, "--marker", bucket.R + "DONE")
    assert cli("publish", bucket.W + "absent", bucket.R, "--marker", bucket.R + "DONE").code == 1
    assert bucket.undo(first).code == bucket.undo().code == 0 and not bucket.read(bucket.R)


# Kills and failures


@pytest.mark.parametrize(
    ("at", "key", "finish"),
    [
        ("CopyObject", "/changed", "resume"),
        ("UploadPartCopy", "", "resume"),
        ("CopyObject", "/DONE", "undo -y"),
    ],
)
def test_an_undo_that_is_killed_is_finished_by_resume_or_by_repeating_it(bucket, cli, at, key, finish):
    bucket.put(bucket.W + "good/", {"large": bytes(6 * MIB)} if at == "UploadPartCopy" else {})
    before = go_wrong(bucket, "--marker", bucket.R + "DONE", "--multipart-threshold", "5MiB")
    versions = bucket.versions()
    bucket.kill("undo", "--yes", at=at, key=key)
    killed = cli("status", "--json").json
    assert killed["state"] == "interrupted" and ("DONE" in bucket.read(bucket.R)) == (key == "/DONE")
    ran = cli(*finish.split(), "--json")
    assert (ran.code, ran.json["run"], ran.json["skipped"]) == (0, killed["run"], 0)
    assert bucket.state() == before and versions < bucket.versions()
    assert sum(key == "run1/changed" for key, _ in bucket.versions()) == 3
    assert not bucket.client.list_multipart_uploads(Bucket=bucket.results, Prefix="run1/large").get("Uploads")


def test_a_denied_file_keeps_the_marker_away_until_a_resume_has_restored_it(bucket, front, cli):
    before = go_wrong(bucket, "--marker", bucket.R + "DONE")

    def deny(request):
        if request.operation == "CopyObject" and request.path.endswith("/changed"):
            raise Refused(403, "AccessDenied", "Access Denied")

    front.before = deny
    ran = bucket.undo()
    assert ran.code == 1 and "s3:GetObjectVersion" in ran.err and f"resume {ran.json['run']}" in ran.err
    assert "DONE" not in bucket.read(bucket.R)
    front.before = lambda request: None
    bucket.set_versioning("Suspended")
    assert "versioning is suspended" in cli("resume").err and bucket.read(bucket.R)["changed"] == b"wrong"
    bucket.set_versioning("Enabled")
    assert cli("resume").code == 0 and bucket.state() == before


@pytest.mark.parametrize(
    ("at", "is_local"), [("CopyObject", False), ("PutObject", True), ("DeleteObjects", False)]
)
def test_what_a_killed_publish_did_unheard_is_undone(bucket, cli, tmp_path, at, is_local):
    bucket.publish("good", GOOD, "--tag", "a=b")
    before = bucket.state()
    bucket.put(bucket.W + "wrong/", WRONG)
    source = f"{plant(tmp_path / 'wrong', WRONG)}/" if is_local else bucket.W + "wrong/"
    bucket.kill("publish", source, bucket.R, "--prune", "--run-name", "wrong", at=at)
    assert bucket.state() != before
    ran = bucket.undo()
    assert (ran.code, ran.json["skipped"]) == (0, 0) and bucket.state() == before
    assert "undoes it" in cli("status", "wrong").out and "undoes it" in cli("resume", "wrong").err
    assert cli("resume").code == 0 and bucket.state() == before


@pytest.mark.parametrize("overwrite", ["standard", "true"])
@pytest.mark.parametrize("prunes", [False, True])
def test_what_a_lost_head_did_since_its_checkpoint_is_undone(
    bucket, cli, tmp_path, monkeypatch, prunes, overwrite
):
    monkeypatch.setattr(lease, "FREE_AFTER_S", 0)
    state = "--state-url", bucket.W + "state/"
    own = "--marker", bucket.R + "DONE", "--sums", bucket.R + "MD5SUMS"
    bucket.publish("good", GOOD, *own)
    before = bucket.state()
    bucket.put(bucket.W + "wrong/", WRONG)
    flags = *state, *own, "--overwrite", overwrite, *["--prune"] * prunes
    bucket.kill("publish", bucket.W + "wrong/", bucket.R, *flags, at="PutObject", key="MD5SUMS")
    shutil.rmtree(tmp_path / ".outhaul")
    assert cli("resume", *state).code == 0
    replaced = {row["target"].removeprefix(bucket.R): row["replaced"] for row in cli("receipt").rows}
    assert replaced["changed"] is not False and replaced["qc/added"] is not True
    assert bucket.undo().code == 0 and bucket.state() == before


def test_a_strangers_file_of_the_same_size_is_not_taken_for_an_unheard_write(bucket, tmp_path):
    bucket.kill("publish", f"{plant(tmp_path / 'out', {'a': b'ours'})}/", bucket.R, at="PutObject")
    bucket.put(bucket.R, {"a": b"mine"})
    assert counts(bucket.undo()) == (0, 0, 0, 1, 0) and bucket.read(bucket.R) == {"a": b"mine"}


@pytest.mark.parametrize("is_resumed", [False, True])
def test_writes_that_landed_though_they_failed_are_undone(bucket, front, cli, is_resumed):
    marker = "--marker", bucket.R + "DONE"
    bucket.publish("good", GOOD, *marker)
    before = bucket.state()

    def lose_the_reply(request):
        if request.operation == "CopyObject":
            raise Refused(500, "InternalError")

    front.after = lose_the_reply
    bucket.put(bucket.W + "wrong/", WRONG)
    flags = "--max-attempts", 2, "--retry-delay", "1ms", *marker
    assert cli("publish", bucket.W + "wrong/", bucket.R, *flags).code != 0
    front.after = lambda request: None
    assert not is_resumed or cli("resume").code == 0
    assert bucket.read(bucket.R)["changed"] == b"wrong"
    assert bucket.undo().code == 0 and bucket.state() == before


# Refusals


def refusal(bucket, *words):
    versions, runs = bucket.versions(), len(bucket.cli("runs", "--json").json)
    ran = bucket.cli("undo", *words)
    assert ran.code == 2 and bucket.versions() == versions and len(bucket.cli("runs", "--json").json) == runs
    return ran.err


def test_a_bucket_without_versions_is_refused(bucket, cli):
    go_wrong(bucket)
    bucket.set_versioning("Suspended")
    assert "versioning is suspended" in refusal(bucket, "--yes")
    cli("publish", bucket.W + "good/", f"s3://{bucket.work}/plain/")
    assert (
        "keeps no versions" in refusal(bucket, "--yes") and bucket.read(f"s3://{bucket.work}/plain/") == GOOD
    )


def test_a_run_from_before_versioning_fails_for_what_it_replaced(bucket):
    bucket.set_versioning("Suspended")
    go_wrong(bucket)
    bucket.set_versioning("Enabled")
    assert counts(bucket.undo()) == (1, 0, 1, 0, 5)
    assert bucket.read(bucket.R) == {key: WRONG[key] for key in ("kept", "changed", ODD)}


def test_a_run_under_suspended_versioning_is_undone_where_the_earlier_versions_are_kept(bucket):
    bucket.publish("good", GOOD)
    before = bucket.state()
    bucket.set_versioning("Suspended")
    bucket.publish("wrong", WRONG, "--prune")
    bucket.set_versioning("Enabled")
    assert bucket.undo().code == 0 and bucket.state() == before


def test_a_target_on_a_disk_is_refused(bucket, cli, tmp_path):
    bucket.put(bucket.W, GOOD)
    cli("publish", bucket.W, tmp_path / "out")
    assert "only on a versioned S3 bucket" in refusal(bucket, "--yes") and (tmp_path / "out/kept").exists()


def test_a_running_run_and_an_undo_are_refused(bucket, command):
    process = command.start("publish", "--manifest", "-", "--manifest-format", "list", "--to", bucket.R)
    bucket.put(bucket.W, {"a": b"a"})
    print(bucket.W + "a", file=process.stdin, flush=True)
    until(lambda: bucket.read(bucket.R))
    assert "is still running" in refusal(bucket, "--yes")
    process.communicate()
    assert "is an undo" in refusal(bucket, bucket.undo().json["run"], "--yes")


def test_a_move_is_refused_until_its_sources_are_back(bucket, cli):
    copy = bucket.publish("good", GOOD)
    move = bucket.publish("good", {"more": b"more"}, "--mode", "move")
    for run in move, copy:  # the move found the copy's files in place, and deleted their sources
        assert "would exist nowhere" in refusal(bucket, run, "--yes")
    bucket.put(bucket.W + "good/", {"more": b"else"})
    assert "would exist nowhere" in refusal(bucket, move, "--yes")
    bucket.put(bucket.W + "good/", {"more": b"more"})
    assert bucket.undo(move).code == 0 and bucket.read(bucket.R) == GOOD


# Asking


def test_without_a_terminal_it_needs_yes(bucket):
    bucket.publish("good", GOOD)
    assert "--yes" in refusal(bucket)


@pytest.mark.parametrize("answer", ["y", ""])
def test_on_a_terminal_it_shows_its_steps_and_asks(bucket, command, answer):
    bucket.publish("good", {"a": b"a", "b": b"b", "\x1b[2J": b"c"})
    ours, theirs = pty.openpty()
    process, shown = command.start("undo", stdin=theirs, stderr=theirs), b""
    while b"[y/N]" not in shown:
        shown += os.read(ours, 65536)
    assert f"remove  {bucket.R}a".encode() in shown and b"remove 3," in shown and b"\x1b[2J" not in shown
    bucket.put(bucket.R, {"b": b"while it waits"})
    os.write(ours, f"{answer}\n".encode())
    assert process.wait(60) == (0 if answer else 2)
    assert bucket.read(bucket.R).keys() == ({"b"} if answer else {"a", "b", "\x1b[2J"})
    os.close(ours)
    os.close(theirs)
