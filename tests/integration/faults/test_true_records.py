"""A run keeps what it was given, says what it did not do, and under --strict fails for that."""

import asyncio
import os
import subprocess
from pathlib import Path

import pytest

import outhaul
from outhaul_core.errors import RequestError
from outhaul_publisher.head import Hook
from outhaul_publisher.ledger.ledger import new_run_id
from tests.integration.publishing.conftest import _ledger_of_its_own, s3
from tests.support.scene import Scene, counts, manifest, plant, publish, tree

__all__ = ["_ledger_of_its_own", "s3"]


def test_a_run_keeps_a_setting_that_was_given_as_its_default(cli, tmp_path):
    plant(tmp_path, {"outhaul.toml": b"fail_on_error = false", "src/a": b"a", "dst/a/in-the-way": b""})
    assert cli("publish", "src/", "dst/", "--fail-on-error").code == 1
    assert cli("resume").code == 1
    assert cli("resume", "--no-fail-on-error").code == 0


def test_a_refusal_after_the_first_copy_leaves_a_run_to_resume(cli, tmp_path, monkeypatch):
    class Refusing(Hook):
        async def accompany(self, head):
            while not head.plan.counts.copied:
                await asyncio.sleep(0.001)
            raise RequestError("the fleet cannot be had")

    plant(tmp_path / "src", dict.fromkeys("abcdef", b"1"))
    with monkeypatch.context() as fleet:
        fleet.setattr("outhaul.run.start.hooks_for", lambda *_: [Refusing()])
        ran = cli("publish", "src/", "dst/", "--batch-size", 1, "--max-rate", 5)
    assert ran.code == 3 and "the fleet cannot be had" in ran.err and os.listdir("dst")
    assert cli("resume", "--max-rate", 1000).code == 0 and tree(tmp_path / "dst") == tree(tmp_path / "src")


def test_a_receipt_that_cannot_be_stored_in_time_is_exit_3_and_is_stored_by_resume(s3, cli):
    s3.seed(s3.W, {"a": 1})
    s3.fault("stall", operation="PutObject")
    assert cli("publish", s3.W, s3.R, "--receipt", s3.R + "r.csv", "--stall-timeout", "2s").code == 3
    s3.clear_faults(), s3.release(drop=True)
    assert cli("resume").code == 0 and b",copied," in s3.read(s3.R)["r.csv"]


def test_python_is_advised_to_resume_only_where_that_can_work(tmp_path):
    plant(tmp_path, {"a": b"a", "dst/a/in-the-way": b""})
    with pytest.raises(outhaul.PublishError, match=r"outhaul\.resume"):
        outhaul.publish("a", "dst/")
    with pytest.raises(outhaul.PublishError, match="publish again"):
        outhaul.publish("typo", "dst/")


def test_every_run_gets_a_name_of_its_own():
    assert len({new_run_id() for _ in range(20_000)}) == 20_000


def test_a_checksum_that_the_store_does_not_give_is_told(minio, point_at, cli):
    s3 = Scene(point_at(minio))
    s3.put(s3.W, {"a": b"a", "b": b"b"})
    asking = "publish", s3.W, s3.R, "--checksum-algorithm", "SHA256"
    ran = cli(*asking)
    assert ran.code == 0 and "no SHA256 checksum for 2 files" in ran.err
    assert cli(*asking, "--strict", "--mode", "move").code == cli("resume").code == 1
    assert len(s3.read(s3.W)) == 2
    Path("c").write_bytes(b"c")
    assert cli("publish", "c", s3.R, "--checksum-algorithm", "SHA256", "--strict").code == 0


@pytest.mark.parametrize("dry_run", [False, True])
@pytest.mark.parametrize(
    ("options", "copied", "words"),
    [
        ({"exclude": "*.bam"}, 2, ["takes s1/raw.bam", "write --exclude '**.bam'"]),
        ({"pattern": ["*.bam", "report.html"]}, 1, ["leaves out s1/raw.bam", "--pattern '**.bam'"]),
        ({"exclude": "**.bam"}, 1, None),
        ({"exclude": "*.html"}, 1, None),
        ({"exclude": "s1/*.txt"}, 2, None),
    ],
)
def test_a_star_that_other_tools_would_take_past_a_slash_is_told(tmp_path, dry_run, options, copied, words):
    plant(tmp_path / "src", {"report.html": b"r", "s1/raw.bam": b"b"})
    result = publish("src/", "dst/", dry_run=dry_run, **options)
    assert result.copied == copied and len(result.warnings) == bool(words)
    assert all(each in result.warnings[0] for each in words or ())


def test_a_tree_1100_deep_is_moved_and_pruned(tmp_path):
    for depth in range(1101):
        os.mkdir(bottom := "src" + "/d" * depth)
    Path(bottom, "x").write_bytes(b"x")
    assert counts(publish("src", "dst", mode="move")) == (1, 0, 0) and not os.path.exists("src")
    assert Path("dst" + "/d" * 1100, "x").read_bytes() == b"x"
    plant(tmp_path, {"flat/a": b"a"})
    assert publish("flat/", "dst", prune=True, state_dir="other").pruned == 1 and os.listdir("dst") == ["a"]


@pytest.mark.parametrize("limit", [9, 16, 24])
def test_few_file_descriptors_are_enough_or_are_named(tmp_path, limit):
    files = {f"{'d/' * (number % 40)}{number}": b"%d" % number for number in range(120)}
    plant(tmp_path / "src", files)
    script = f"ulimit -n {limit}; outhaul publish src/ dst/ --stall-timeout 20s"
    ran = subprocess.run(["sh", "-c", script], capture_output=True, text=True)
    assert "own fault" not in ran.stderr and "Traceback" not in ran.stderr, ran.stderr
    assert "ulimit -n" in ran.stderr if ran.returncode else tree(tmp_path / "dst") == files, ran.stderr


class TestStrict:
    @pytest.mark.parametrize("dry_run", [[], ["--dry-run"]])
    @pytest.mark.parametrize("asked", ["pattern", "one row's pattern", "empty manifest", "link mode"])
    def test_what_is_known_before_any_write_is_exit_2(self, s3, cli, asked, dry_run):
        s3.seed(s3.W, {"a": 1})
        two_rows = (s3.W + "a", s3.R + "first"), (s3.W, s3.R, {"pattern": "b"})
        arguments = {
            "pattern": [s3.W, s3.R, "--pattern", "b"],
            "one row's pattern": ["--manifest", manifest(*two_rows * (asked != "empty manifest"))],
            "empty manifest": ["--manifest", "rows.jsonl"],
            "link mode": [s3.W, s3.R, "--mode", "symlink"],
        }[asked]
        ran = cli("publish", *arguments, "--strict", *dry_run)
        assert ran.code == 2 and "--strict" in ran.err and not s3.keys(s3.R)
        assert cli("publish", *arguments, *dry_run).code == 0

    @pytest.mark.parametrize("asked", [["--mode", "move"], ["--prune"]])
    def test_a_denied_delete_is_exit_1_until_a_resume_makes_it(self, s3, cli, asked):
        s3.seed(s3.W, {"a": 1})
        s3.seed(s3.R, {"stale": 1}, age_s=60)
        s3.fault("error", status=403, operation=["DeleteObject", "DeleteObjects"])
        assert cli("publish", s3.W, s3.R, "--strict", *asked).code == cli("resume").code == 1
        s3.clear_faults()
        assert cli("resume").code == 0 and len(s3.keys(s3.W) + s3.keys(s3.R)) == 2

    def test_a_source_that_a_move_skips_is_exit_1(self, s3, cli):
        s3.seed(s3.W, {"a": b"new"})
        s3.seed(s3.R, {"a": b"old"})
        moving = "publish", s3.W, s3.R, "--mode", "move", "--overwrite", "false"
        assert "1 source not moved" in cli(*moving).err
        assert (cli(*moving).code, cli(*moving, "--strict").code) == (0, 1)

    def test_what_a_stream_lacked_still_fails_its_resume_and_nothing_is_pruned(self, s3, cli):
        s3.seed(s3.W, {"a": 1})
        s3.seed(s3.R, {"stale": 1}, age_s=60)
        publisher = outhaul.Publisher(strict=True)
        publisher.submit(s3.W, s3.R, prune=True)
        publisher.submit(s3.W, s3.R + "other/", pattern="b")
        with pytest.raises(outhaul.PublishError, match="nothing was published"):
            publisher.close()
        assert cli("resume", publisher.run).code == 1 and s3.keys(s3.R) == ["a", "stale"]

    def test_other_warnings_fail_nothing(self, s3, cli):
        s3.seed(s3.W, {"a": 1})
        s3.seed(s3.R, {"a": 2, "stale": 1}, age_s=60)
        ran = cli("publish", s3.W, s3.R, "--strict")
        assert ran.code == 0 and "1 stale file" in ran.err
