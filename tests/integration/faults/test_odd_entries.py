"""One bad entry costs only itself, and what arrives on a disk is what was there."""

import ctypes
import os
import random
import stat
import subprocess
import threading
from pathlib import Path

import pytest

from tests.integration.publishing.conftest import _ledger_of_its_own, s3
from tests.support.scene import IN_PARTS, MIB, counts, errors, named, plant, publish, resume, rows, tree

__all__ = ["_ledger_of_its_own", "s3"]


def as_a_user(*arguments):
    """The command, without root's right to read any folder."""

    def drop():
        for capability in 1, 2:  # CAP_DAC_OVERRIDE and CAP_DAC_READ_SEARCH
            ctypes.CDLL(None).prctl(24, capability, 0, 0, 0)  # PR_CAPBSET_DROP

    return subprocess.run(["outhaul", *arguments], preexec_fn=drop, capture_output=True, text=True)


def folders(root):
    return sorted(os.path.relpath(path, root) for path, _, _ in os.walk(root))[1:]


def test_a_folder_that_cannot_be_read_fails_alone_and_is_not_taken_for_empty(tmp_path):
    src = plant(tmp_path / "src", {"a.txt": b"a", "lost+found/x": b"x", "z/b.txt": b"b"})
    dst = plant(tmp_path / "dst", {"lost+found/x": b"earlier"})
    (src / "lost+found").chmod(0)
    ran = as_a_user("publish", "src/", "dst/", "--prune")
    (src / "lost+found").chmod(0o700)
    assert ran.returncode == 1 and "lost+found/: permission denied" in ran.stderr
    assert tree(dst) == {"a.txt": b"a", "lost+found/x": b"earlier", "z/b.txt": b"b"}
    assert resume().state == "succeeded" and tree(dst) == tree(src)


def test_a_moved_link_stays_while_a_folder_behind_it_cannot_be_read(tmp_path):
    plant(tmp_path, {"real/a": b"a", "real/shut/b": b"b", "src/link": "../real", "src/file": "../real/a"})
    os.chmod("real/shut", 0)
    assert as_a_user("publish", "src/", "dst/", "--mode", "move").returncode == 1
    os.chmod("real/shut", 0o700)
    assert resume().state == "succeeded" and not os.listdir("src")
    assert tree(tmp_path / "dst") == {"link/a": b"a", "link/shut/b": b"b", "file": b"a"}


def test_a_move_ends_well_once_the_folder_that_could_not_be_read_has_gone(tmp_path):
    plant(tmp_path, {"real": b"r", "src/link": "../real"})
    os.mkdir("src/shut", 0)
    assert as_a_user("publish", "src/", "dst/", "--mode", "move").returncode == 1
    os.rmdir("src/shut")
    assert counts(resume()) == (1, 0, 0)


def test_an_excluded_folder_that_cannot_be_read_costs_nothing(tmp_path):
    plant(tmp_path, {"src/a.txt": b"a", "src/lost+found/x": b"x", "dst/lost+found/y": b"y"})
    for side in "src", "dst":
        os.chmod(f"{side}/lost+found", 0)
    ran = as_a_user("publish", "src/", "dst/", "--exclude", "lost+found", "--prune", "--strict")
    for side in "src", "dst":
        os.chmod(f"{side}/lost+found", 0o700)
    assert ran.returncode == 0 and tree(tmp_path / "dst") == {"a.txt": b"a", "lost+found/y": b"y"}


@pytest.mark.parametrize("options", [{"exclude": "big*"}, {"exclude": ["big/**", "big-link"]}])
def test_an_excluded_folder_is_never_entered(tmp_path, monkeypatch, options):
    plant(tmp_path / "src", {"a.txt": b"a", "big/x": b"x", "big-link": "big"})
    entered, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: entered.append(str(path)) or scandir(path))
    assert counts(publish("src/", "dst/", **options)) == (1, 0, 0)
    assert f"{tmp_path}/src/" in entered and not any("big" in path[len(str(tmp_path)) :] for path in entered)


@pytest.mark.parametrize("to_bucket", [False, True])
@pytest.mark.parametrize("name", ["caf\udce9.txt", "caf\udce9/x"])
def test_a_latin_1_name_fails_alone(s3, tmp_path, cli, to_bucket, name):
    plant(tmp_path / "src", {"ok.txt": b"ok", name: b"x"})
    ran = cli("publish", "src/", s3.R if to_bucket else "dst/")
    assert ran.code == 1 and "caf\\xe9" in ran.err
    assert (s3.read(s3.R) if to_bucket else tree(tmp_path / "dst")) == {"ok.txt": b"ok"}


def test_a_listed_name_that_its_target_cannot_hold_fails_alone(s3, tmp_path):
    s3.seed(s3.W, dict.fromkeys(("ok", "up/../../x", "a//b", "./c", "k" * 1010), b"1"))
    assert counts(publish(s3.W, "dst/in/")) == (1, 0, 4) and tree(tmp_path / "dst") == {"in/ok": b"1"}
    result = publish(s3.W, s3.R + "a-longer-folder/")
    assert counts(result) == (4, 0, 1) and "1,024 bytes" in errors(result)


def test_a_local_target_has_its_sources_date(s3, tmp_path):
    big = random.Random(1).randbytes(11 * MIB)
    plant(tmp_path / "src", {"s.bam": big, "s.bam.bai": b"i"})
    for age, name in enumerate(("s.bam", "s.bam.bai")):
        os.utime(f"src/{name}", ns=(0, (1_700_000_000 + age) * 10**9 + 123))
        s3.seed(s3.W, {name: big if name == "s.bam" else b"i"}, age_s=100 - age)
    publish("src/", "copied/"), publish(s3.W, "fetched/", **IN_PARTS)
    for name in "s.bam", "s.bam.bai":
        assert os.stat(f"copied/{name}").st_mtime_ns == os.stat(f"src/{name}").st_mtime_ns
        dated = s3.client.head_object(**named(s3.W + name))["LastModified"]
        assert os.stat(f"fetched/{name}").st_mtime == dated.timestamp()
    assert counts(publish("src/", "copied/")) == counts(publish(s3.W, "fetched/")) == (0, 2, 0)


@pytest.mark.parametrize("mode", ["copy", "move", "symlink"])
def test_empty_folders_are_published_between_local_paths(tmp_path, mode):
    plant(tmp_path, {"db/data.bin": b"d", "db/linked": "../outside"})
    for folder in "db/locks", "db/tmp/deep", "db/left-out", "outside/empty":
        os.makedirs(folder)
    assert publish("db", "out/", mode=mode, exclude="db/left-out", dry_run=True) and not os.path.exists("out")
    assert counts(publish("db", "out/", mode=mode, exclude="db/left-out")) == (1, 0, 0)
    assert folders("out/db") == ["linked", "linked/empty", "locks", "tmp", "tmp/deep"]
    assert ("locks" in folders("db")) == (mode != "move") and "left-out" in folders("db")
    assert folders("outside") == ["empty"]


def test_folders_are_pruned_as_files_are(tmp_path):
    plant(tmp_path, {"db/data.bin": b"d", "out/old/deep/x": b"x", "out/locks/stale": b"s"})
    for folder in "db/locks", "out/gone/empty", "out/excluded":
        os.makedirs(folder)
    assert publish("db/", "out/").pruned == 0 and len(folders("out")) == 6
    assert publish("db/", "out/", prune=True, exclude="excluded").pruned == 2
    assert folders("out") == ["excluded", "locks"]


def test_an_empty_folder_behind_a_link_is_not_pruned_nor_made_again_by_a_finished_run(tmp_path):
    plant(tmp_path, {"db/data.bin": b"d", "out/locks": "../volume", "out/latest": "v2"})
    for folder in "db/locks", "db/latest/tmp", "out/v2/tmp", "volume":
        os.makedirs(folder)
    assert publish("db/", "out/", prune=True).pruned == 0
    assert os.path.isdir("out/locks") and os.path.isdir("out/latest/tmp")
    os.unlink("out/locks")
    assert resume().state == "succeeded" and not os.path.lexists("out/locks")


def test_a_folder_that_cannot_be_made_fails_the_run_and_stays_at_the_source(tmp_path):
    plant(tmp_path, {"db/data.bin": b"d", "out/db/locks": b"a file"})
    os.mkdir("db/locks")
    result = publish("db", "out/", mode="move")
    assert result.state == "failed" and "out/db/locks" in result.error and os.listdir("db") == ["locks"]
    os.remove("out/db/locks")
    assert resume().state == "succeeded" and folders("out/db") == ["locks"] and not os.path.exists("db")


@pytest.mark.parametrize("source", ["src/", "src/pipe", "src/link"])
def test_a_pipe_is_no_source(s3, tmp_path, source):
    plant(tmp_path, {"src/link": "pipe"})
    os.mkfifo("src/pipe")
    result = publish(source, s3.R, mode="move")
    assert result.copied == 0 and "is a pipe" in errors(result) and not s3.keys(s3.R)
    assert sorted(os.listdir("src")) == ["link", "pipe"]


def test_what_is_kept_must_be_a_file(tmp_path):
    plant(tmp_path / "src", dict.fromkeys(("broken", "pipe", "linked"), b"new"))
    plant(tmp_path, {"old": b"old", "dst/linked": "../old", "dst/broken": "../cleaned-up"})
    os.mkfifo("dst/pipe")
    assert counts(publish("src/", "dst/", overwrite=False)) == (0, 1, 2)
    os.unlink("dst/broken"), os.unlink("dst/pipe")
    assert counts(resume()) == (2, 1, 0)


@pytest.mark.parametrize("overwrite", [None, True])
def test_a_pipe_is_no_target(tmp_path, overwrite):
    plant(tmp_path, {"a": b"a"})
    os.mkfifo("pipe")
    assert "is a pipe" in errors(publish("a", "pipe", overwrite=overwrite))
    assert stat.S_ISFIFO(os.stat("pipe").st_mode)


def test_a_receipt_is_written_into_a_pipe(tmp_path):
    plant(tmp_path, {"a": b"a"})
    os.mkfifo("pipe.csv")
    heard = []
    reader = threading.Thread(target=lambda: heard.append(Path("pipe.csv").read_text()), daemon=True)
    reader.start()
    assert publish("a", "b", receipt="pipe.csv").state == "succeeded"
    reader.join(30)
    assert ",copied," in heard[0] and stat.S_ISFIFO(os.stat("pipe.csv").st_mode)


def test_a_dry_run_fails_an_archived_object(s3):
    s3.seed(s3.W, {"warm": 1})
    s3.seed(s3.W, {"cold": 1}, storage_class="GLACIER")
    for source in s3.W, s3.W + "cold":
        assert "archived" in rows(publish(source, s3.R, dry_run=True))["cold"].error
    assert counts(publish(s3.W, s3.R, dry_run=True)) == counts(publish(s3.W, s3.R)) == (1, 0, 1)
