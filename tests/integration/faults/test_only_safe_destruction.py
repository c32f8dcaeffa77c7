"""Nothing is deleted or overwritten unless it is known to be safe."""

import os
import re
import shutil
import subprocess
import time
from pathlib import Path

import pytest

import outhaul
from tests.conftest import CHECKOUT
from tests.integration.publishing.conftest import _ledger_of_its_own, s3
from tests.support.scene import Scene, counts, errors, manifest, plant, publish, resume, rows, stream, tree

__all__ = ["_ledger_of_its_own", "s3"]


def cp_p(path, data):
    """Other bytes of the same size and date, in the same inode."""
    was = path.stat()
    path.write_bytes(data)
    os.utime(path, ns=(was.st_atime_ns, was.st_mtime_ns))


def refusal(tmp_path, *arguments, **options):
    """The message of a publish that is refused, and leaves the disk as it was."""

    def disk():
        return {name: data for name, data in tree(tmp_path).items() if not name.startswith(".outhaul")}

    before = disk()
    with pytest.raises(outhaul.RequestError) as refused:
        publish(*arguments, **options)
    assert disk() == before
    return str(refused.value)


@pytest.mark.parametrize("forget", ["another folder", "clean", "ledger moved aside"])
def test_a_repeated_move_with_no_record_prunes_nothing_that_moved(s3, cli, tmp_path, monkeypatch, forget):
    files = {f"{number:03}": b"%d" % number for number in range(101)}
    s3.seed(s3.W, files, age_s=60)
    s3.fault("error", status=403, operation="CopyObject", key="run1/100")
    first = publish(s3.W, s3.R, mode="move", prune=True)
    assert counts(first) == (100, 0, 1)
    s3.clear_faults()
    s3.seed(s3.R, s3.read(s3.R), age_s=60)
    if forget == "another folder":
        monkeypatch.chdir(plant(tmp_path / "elsewhere", {"x": b""}))
    elif forget == "clean":
        assert cli("clean", "--before", "0s").code == 0 and first.run not in cli("runs").out
    else:
        os.rename(".outhaul", "damaged")
    again = publish(s3.W, s3.R, mode="move", prune=True)
    assert (again.state, again.pruned, s3.read(s3.R)) == ("succeeded", 0, files)
    assert "100 stale files kept" in again.warnings[0] and s3.R + "000" in again.warnings[0]


def test_a_move_prunes_what_a_record_shows_to_be_a_mere_copy(tmp_path):
    src = plant(tmp_path / "src", {"a": b"a", "copied": b"c", "edited": b"e"})
    publish("src/", "dst/")
    dst = plant(tmp_path / "dst", {"stranger": b"s"})
    cp_p(dst / "edited", b"E")
    (src / "copied").unlink(), (src / "edited").unlink()
    assert publish("src/", "dst/", mode="move", prune=True).pruned == 1
    assert tree(dst) == {"a": b"a", "edited": b"E", "stranger": b"s"}


def test_no_prune_takes_what_a_move_left_under_another_name(tmp_path):
    plant(tmp_path, {"one/latest/x": b"only", "two/a": b"a", "dst/v2/old": b"old", "dst/latest": "v2"})
    publish("one/", "dst/", mode="move")
    result = publish("two/", "dst/", prune=True)
    assert tree(tmp_path / "dst") == {"a": b"a", "v2/x": b"only"} and "v2/x" in result.warnings[0]


@pytest.mark.parametrize("mode", ["copy", "move"])
@pytest.mark.parametrize("links", [{"latest": "v2"}, {"latest": "new/../current", "current": "v2"}])
def test_a_prune_spares_the_runs_own_file_behind_a_link(tmp_path, mode, links):
    plant(tmp_path, {"src/latest/x": b"x"})
    dst = plant(tmp_path / "dst", {"v2/old": b"old", "new/y": b"y", **links})
    publish("src/", "dst/")
    assert publish("src/", "dst/", mode=mode, prune=True, exclude="new").state == "succeeded"
    assert (dst / "latest/x").read_bytes() == b"x" and (dst / "v2/old").exists() == (mode == "move")


@pytest.mark.parametrize("options", [{"pattern": "**.bam"}, {"pattern": "bams/*"}, {"exclude": "*.log"}, {}])
def test_what_could_not_be_looked_at_is_not_pruned(tmp_path, options):
    plant(tmp_path, {"scratch/bams/s.bam": b"s", "src/bams": "../scratch/bams", "src/t.bam": b"t"})
    publish("src/", "dst/", prune=True, **options)
    shutil.rmtree("scratch")
    result = publish("src/", "dst/", prune=True, **options)
    assert (result.state, result.pruned) == ("failed", 0) and "scratch/bams" in errors(result)
    assert tree(tmp_path / "dst")["bams/s.bam"] == b"s"


def test_a_prune_spares_a_link_that_a_source_is_reached_through(tmp_path):
    plant(tmp_path, {"real/x": b"x", "dst/hop": "../real", "src/data": "../dst/hop"})
    assert publish("src/", "dst/", prune=True).pruned == 0 and Path("src/data/x").read_bytes() == b"x"


def test_a_broken_link_is_told_of_only_if_wanted_files_could_lie_behind_it(tmp_path):
    plant(tmp_path / "src", {"a.bam": b"a", "ref": "gone"})
    assert publish("src/", "dst/", pattern="*.bam", prune=True).warnings == ()
    assert publish("src/", "dst/", pattern="**.bam", exclude="ref", prune=True).warnings == ()
    result = publish("src/", "dst/", pattern="**.bam")
    assert result.state == "succeeded" and "may have been left out" in result.warnings[0]


@pytest.mark.parametrize("side", ["src", "dst"])
def test_a_date_is_no_proof_for_a_delete_or_a_skip(tmp_path, side):
    plant(tmp_path, {"src/x": b"old"})
    publish("src/x", "dst/")
    cp_p(tmp_path / side / "x", b"new")
    held = tree(tmp_path / "src"), tree(tmp_path / "dst")
    assert counts(publish("src/x", "dst/", mode="move")) == (0, 0, 1)
    assert (tree(tmp_path / "src"), tree(tmp_path / "dst")) == held
    assert counts(publish("src/x", "dst/")) == (1, 0, 0) and tree(tmp_path / "dst") == held[0]


@pytest.mark.parametrize(("side", "to_bucket"), [("src", False), ("dst", False), ("src", True)])
def test_a_change_between_a_moves_copy_and_its_delete_keeps_the_source(s3, tmp_path, side, to_bucket):
    plant(tmp_path, {"src/x": b"old", "src/linked": b"same"})
    with stream(mode="move") as publisher:
        publisher.submit("src/", s3.R if to_bucket else "dst/").result()
        cp_p(tmp_path / side / "x", b"new")
        os.link("src/linked", "elsewhere")  # this moves the change time too
    assert {name: row.status for name, row in rows(publisher.result).items()} == {
        "x": "failed",
        "linked": "moved",
    }
    assert os.listdir("src") == ["x"]


def test_a_finished_run_does_nothing(tmp_path):
    plant(tmp_path, {"src/a": b"a", "notes.txt": b"n", "kept/notes.txt": b"k"})
    run = publish("src/", "dst/", prune=True, receipt="receipt.csv").run
    os.rename("notes.txt", "dst/notes.txt"), os.rename("kept", "dst/kept")
    Path("receipt.csv").write_text("a later run's")
    for _ in range(2):
        assert resume(run=run).pruned == 0
    assert tree(tmp_path / "dst") == {"a": b"a", "notes.txt": b"n", "kept/notes.txt": b"k"}
    assert Path("receipt.csv").read_text() == "a later run's"
    os.remove("receipt.csv")
    assert resume().state == "succeeded" and not os.path.exists("receipt.csv")
    assert resume(receipt="asked-anew.csv") and ",copied," in Path("asked-anew.csv").read_text()


def test_a_receipt_that_a_killed_head_owed_is_written_by_resume(s3, command):
    s3.seed(s3.W, {"a": 1})
    s3.fault("stall", operation="PutObject")
    head = command.start("publish", s3.W, s3.R, "--receipt", s3.R + "r.csv")
    s3.wait_until(lambda: s3.stats().stalled)
    head.kill(), head.wait(), s3.clear_faults(), s3.release(drop=True)
    assert resume().state == "succeeded" and b",copied," in s3.read(s3.R)["r.csv"]


def test_the_resume_of_a_failed_run_spares_a_file_moved_in_with_its_old_date(tmp_path):
    plant(tmp_path, {"src/a": b"a", "src/b": "gone", "dst/stale": b"s", "notes.txt": b"n"})
    assert publish("src/", "dst/", prune=True).failed == 1
    plant(tmp_path, {"src/gone": b"b"})
    os.rename("notes.txt", "dst/notes.txt")
    assert resume().pruned == 1 and tree(tmp_path / "dst").keys() == {"a", "b", "notes.txt"}


@pytest.mark.parametrize("overwrite", [None, True])
@pytest.mark.parametrize(
    ("link", "message"), [("../src/b", "both a source and a target"), ("b", "would both be published")]
)
def test_a_link_in_the_target_that_makes_two_paths_one_is_refused(tmp_path, link, message, overwrite):
    plant(tmp_path, {"src/a/x": b"a", "src/b/x": b"b", "src/first": b"1", "dst/a": link})
    assert message in refusal(tmp_path, "src/", "dst/", overwrite=overwrite)


@pytest.mark.parametrize("link", ["../src/b", "b", "../outside"])
def test_a_resume_tests_what_is_pending_against_the_links_of_today(tmp_path, link):
    plant(tmp_path, {"src/a/x": b"a", "src/b/x": b"b", "src/late": "../outside"})
    with outhaul.Publisher(batch_size=100, batch_wait=60, overwrite=True) as publisher:
        publisher.submit("src/", "dst/")
        while not publisher._run.head.plan.counts.pending:
            time.sleep(0.01)
        publisher.cancel()
    plant(tmp_path, {"outside/x": b"outside", "dst/a": link})
    before = tree(tmp_path / "src"), tree(tmp_path / "outside")
    assert "refused: " in errors(resume(run=publisher.run, batch_wait=0))
    assert (tree(tmp_path / "src"), tree(tmp_path / "outside")) == before
    assert tree(tmp_path / "dst").get("b/x") != b"a"


def test_a_source_that_comes_to_light_in_a_resume_is_not_overwritten(s3):
    s3.seed(s3.W, {"a": b"a", "d/b": b"b"})
    s3.fault("error", status=403, operation="ListObjectsV2", prefix="ab/12cd/d/")
    s3.fault("error", operation="CopyObject")
    chain = manifest((s3.W + "a", s3.W + "d/b", {"overwrite": True}), (s3.W + "d/", s3.R))
    assert publish(manifest=chain).failed == 2
    s3.clear_faults()
    for _ in range(2):
        assert "both a source and a target" in errors(resume()) and s3.read(s3.W)["d/b"] == b"b"


def test_in_a_stream_such_a_link_fails_the_later_file(tmp_path):
    plant(tmp_path, {"src/a/x": b"a", "src/b/x": b"b", "dst/a": "b"})
    with stream(overwrite=True) as publisher:
        assert [publisher.submit(f"src/{name}", "dst/").result().failed for name in "ba"] == [0, 1]
    assert tree(tmp_path / "dst")["b/x"] == b"b"


def test_a_link_that_source_and_target_both_have_is_no_collision(tmp_path):
    plant(tmp_path, {"src/v2/x": b"x", "src/latest": "v2", "dst/v2/old": b"old", "dst/latest": "v2"})
    assert publish("src/", "dst/", prune=True).state == "succeeded"
    assert tree(tmp_path / "dst") == {"v2/x": b"x", "latest": "v2"}


def test_a_bind_mount_does_not_hide_a_source(tmp_path):
    plant(tmp_path, {"src/a/x": b"a", "src/b/x": b"b"})
    (tmp_path / "dst/a").mkdir(parents=True)
    apart = ["unshare", "--mount", "--map-root-user", "sh", "-c"]
    if not shutil.which("unshare") or subprocess.run([*apart, "mount --bind src/b dst/a"]).returncode:
        pytest.skip("this machine allows no mount namespace")
    ran = subprocess.run([*apart, "mount --bind src/b dst/a && outhaul publish src/ dst/"])
    assert ran.returncode == 2 and tree(tmp_path / "src") == {"a/x": b"a", "b/x": b"b"}


@pytest.mark.parametrize("other", ["profile", "name", "store"])
def test_a_chain_is_refused_wherever_the_source_is_the_same_store(minio, moto, point_at, monkeypatch, other):
    s3 = Scene(point_at(minio))
    s3.put(s3.W, {"a": b"a", "b": b"b"})
    keys = minio.env["AWS_ACCESS_KEY_ID"], minio.env["AWS_SECRET_ACCESS_KEY"]
    Path("keys").write_text("[reader]\naws_access_key_id = {}\naws_secret_access_key = {}\n".format(*keys))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.path.abspath("keys"))
    chain = manifest((s3.W + "a", s3.W + "b"), (s3.W + "b", s3.W + "c"))
    if other == "store":
        moto.client.create_bucket(Bucket=s3.work)
        for name in "ab":
            moto.client.put_object(Bucket=s3.work, Key="ab/12cd/" + name, Body=name.upper().encode())
        assert publish(manifest=chain, source_endpoint_url=moto.url).copied == 2
        assert s3.read(s3.W) == {"a": b"a", "b": b"A", "c": b"B"}
        return
    alias = {"source_endpoint_url": minio.url.replace("127.0.0.1", "localhost")}
    with pytest.raises(outhaul.RequestError, match="both a source and a target"):
        publish(manifest=chain, **alias if other == "name" else {"source_profile": "reader"})
    assert s3.read(s3.W) == {"a": b"a", "b": b"b"}


def test_the_live_ledger_is_never_a_target(tmp_path, monkeypatch):
    plant(tmp_path, {"src/a": b"a", "src/.outhaul/ledger.sqlite": b"another's", "dst/b": b"b"})
    monkeypatch.chdir("dst")
    assert "this run's ledger" in refusal(tmp_path / "dst", "../src/", "./")
    assert counts(publish("../src/", "./", exclude=".outhaul")) == (1, 0, 0)


def test_a_state_folder_among_the_results_hides_none_of_them(tmp_path):
    plant(tmp_path / "src", {"a": b"a", "logs/b": b"b"})
    assert counts(publish("src/", "dst/", state_dir="src/logs")) == (2, 0, 0)
    assert sorted(path.name for path in (tmp_path / "dst").rglob("*")) == ["a", "b", "logs"]


@pytest.mark.parametrize("source", ["src/", "src/samples.csv", "staged/"])
def test_a_receipt_never_replaces_a_local_source(s3, tmp_path, source):
    plant(tmp_path, {"src/a": b"a", "src/samples.csv": b"s", "staged/link": "../src/samples.csv"})
    assert "would replace the source" in refusal(tmp_path, source, s3.R, receipt="src/samples.csv")
    assert not s3.keys(s3.R)


def test_a_receipt_never_replaces_an_object_that_is_a_source(s3):
    s3.configure(page_entries=2)
    s3.seed(s3.W, dict.fromkeys(("a", "b", "c", "z.csv"), b"1"))
    assert "would replace the source" in s3.refuses(s3.W, s3.R, receipt=s3.W + "z.csv")
    with stream(receipt=s3.W + "z.csv") as publisher:
        publisher.submit(s3.W, s3.R)
    assert publisher.result.state == "failed" and s3.read(s3.W)["z.csv"] == b"1"


@pytest.mark.parametrize("receipt", ["dst/latest/x", ".outhaul/ledger.sqlite"])
def test_a_receipt_replaces_no_target_and_no_ledger(tmp_path, receipt):
    plant(tmp_path, {"src/latest/x": b"x", "dst/latest": "v2", "dst/v2/y": b"y"})
    result = publish("src/", "dst/", receipt=receipt)
    assert "one of the run's files" in result.error and rows(result)["x"].status == "copied"
    assert tree(tmp_path / "dst")["v2/x"] == b"x"


def test_a_receipt_never_replaces_the_manifest(tmp_path):
    plant(tmp_path, {"a": b"a"})
    assert "--manifest" in refusal(tmp_path, manifest=manifest(("a", "b")), receipt="./rows.jsonl")


@pytest.mark.parametrize("source_type", [None, "directory"])
def test_a_move_of_a_link_takes_only_the_link(tmp_path, source_type):
    plant(tmp_path, {"real/x": b"x", "link": "real"})
    (tmp_path / "real/empty").mkdir()
    assert counts(publish("link", "dst/", mode="move", source_type=source_type)) == (1, 0, 0)
    assert not os.path.lexists("link") and sorted(os.listdir("real")) == ["empty", "x"]
    assert tree(tmp_path / "dst") == {"link/x": b"x"}


def test_a_move_removes_only_the_folders_that_it_emptied_or_published(s3, tmp_path):
    for target, options in ("dst/", {"pattern": "**.bam"}), (s3.R, {}):
        plant(tmp_path, {"src/bams/deep/s.bam": b"s"})
        (tmp_path / "src/locks").mkdir(exist_ok=True)
        assert counts(publish("src", target, mode="move", **options)) == (1, 0, 0)
        assert os.listdir("src") == ["locks"] and os.listdir("dst/src") == ["bams"]


@pytest.mark.parametrize("options", [{"pattern": "*.bam"}, {"exclude": "tmp"}])
def test_a_finished_move_that_left_other_files_keeps_its_receipt(tmp_path, options):
    plant(tmp_path / "src", {"s.bam": b"s", "tmp/x": b"x"})
    for _ in range(2):
        assert publish("src/", "dst/", mode="move", receipt="r.csv", strict=True, **options).copied == 1
        assert "s.bam,moved" in Path("r.csv").read_text()
    assert "nothing was published" in publish("src/", "dst/", mode="move", pattern="*.typo").warnings[0]


def test_a_source_with_only_a_folder_that_was_not_entered_prunes_nothing(tmp_path):
    plant(tmp_path, {"dst/result": b"r"})
    os.makedirs("src/lost+found")
    result = publish("src/", "dst/", prune=True, exclude="lost+found")
    assert result.pruned == 0 and "nothing was published" in result.warnings[0]


def test_only_the_gate_destroys():
    destroying = re.compile(r"\b(unlink|os\.remove|os\.re(name|place)|rmdir|rmtree|delete|abort_upload)\(")
    head = CHECKOUT / "publisher" / "outhaul_publisher"
    callers = {
        str(path.relative_to(head)) for path in head.rglob("*.py") if destroying.search(path.read_text())
    }
    own_lock = "ledger/database.py"
    assert callers == {"gate.py", own_lock}
