"""Local paths, as source and as target."""

import contextlib
import os
import random

import pytest

import outhaul
from tests.support.scene import IN_PARTS, MIB, counts, errors, plant, publish, resume, rows, stream, tree

FILES = {"a": b"a", "empty": b"", "d/.hidden": b"h", "d/new\nline é*": b"n"}


@pytest.fixture
def work(tmp_path):
    return plant(tmp_path / "work", FILES)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.mark.parametrize("mode", ["copy", "move", "copyNoFollow", "link", "symlink", "rellink"])
def test_each_mode_makes_its_own_kind_of_file(work, out, mode):
    plant(work, {"staged": "../input"})
    plant(work.parent, {"input": b"input"})
    assert counts(publish(work, "out", mode=mode)) == (5, 0, 0)
    assert {name: (out / name).read_bytes() for name in tree(out)} == FILES | {"staged": b"input"}
    assert tree(out)["a"] == {"symlink": str(work / "a"), "rellink": "../work/a"}.get(mode, b"a")
    assert (out / "staged").is_symlink() == (mode in ("copyNoFollow", "symlink", "rellink"))
    assert (out / "a").stat().st_nlink == (2 if mode == "link" else 1)
    assert work.exists() == (mode != "move") and (work.parent / "input").read_bytes() == b"input"
    assert counts(publish(work, "out", mode=mode)) == ((5, 0, 0) if mode == "move" else (0, 5, 0))


@pytest.mark.parametrize("earlier", ["symlink", "link"])
@pytest.mark.parametrize("mode", ["copy", "move"])
def test_real_files_replace_the_links_of_an_earlier_publish(work, out, earlier, mode):
    publish(work, "out", mode=earlier)
    assert publish(work, "out", mode=mode).failed == 0
    assert tree(out) == FILES and tree(work) == ({} if mode == "move" else FILES)


@pytest.mark.parametrize("overwrite", [None, "true", "deep"])
@pytest.mark.parametrize("mode", ["move", "symlink", "link"])
def test_a_target_folder_that_is_a_link_to_the_source_loses_nothing(work, mode, overwrite):
    plant(work.parent, {"out": "work"})
    with pytest.raises(outhaul.RequestError) if mode == "move" else contextlib.nullcontext():
        assert publish("work/", "out", mode=mode, overwrite=overwrite).copied == 0
    assert tree(work) == FILES


@pytest.mark.parametrize("mode", ["move", "symlink", "copyNoFollow", "copy"])
def test_a_staged_link_never_replaces_the_file_that_it_leads_to(work, out, mode):
    plant(out, {"only": b"only"})
    plant(work, {"only": str(out / "only")})
    with pytest.raises(outhaul.RequestError) if mode == "move" else contextlib.nullcontext():
        publish("work/only", "out/", mode=mode, overwrite=True)
    assert tree(out) == {"only": b"only"}


def test_linked_directories_are_followed_and_broken_links_fail(work, out):
    plant(work, {"again": "d", "dangling": "gone", "loop": "loop", "d/up": ".."})
    result = publish(work, "out")
    assert {row.target[len(str(out)) + 1 :] for row in result.receipt() if row.status == "failed"} == {
        *("dangling", "loop", "d/up", "again/up")
    }
    assert tree(out) == FILES | {"again/.hidden": b"h", "again/new\nline é*": b"n"}


def test_a_pipe_fails_alone(work, out):
    os.mkfifo(work / "pipe")
    assert counts(publish(work, "out")) == (4, 0, 1)
    assert tree(out) == FILES


def test_a_file_in_the_way_of_a_folder_fails_and_stays(work, out):
    plant(out, {"d": b"file", "a/inside": b"folder"})
    assert counts(publish(work, "out", mode="move", overwrite=True)) == (1, 0, 3)
    assert tree(out) == {"d": b"file", "a/inside": b"folder", "empty": b""}
    assert tree(work).keys() == FILES.keys() - {"empty"}


@pytest.mark.parametrize(
    ("overwrite", "copied"), [("standard", 1), ("lenient", 0), ("deep", 1), ("sha256", 1)]
)
def test_a_change_that_kept_size_and_date_escapes_only_lenient(work, out, overwrite, copied):
    publish(work, "out")
    was = (out / "a").stat()
    (out / "a").write_bytes(b"b")
    os.utime(out / "a", ns=(was.st_atime_ns, was.st_mtime_ns))
    assert publish(work, "out", overwrite=overwrite).copied == copied


def test_small_and_large_files_move_to_a_bucket_and_back(s3, work, out):
    files = tree(plant(work, {"big": random.Random(1).randbytes(11 * MIB)}))
    assert counts(publish(work, s3.R, mode="move", **IN_PARTS)) == (5, 0, 0)
    assert s3.count("UploadPart") == 3 and not work.exists()
    back = publish(s3.R + "work/", out, mode="move", checksum_algorithm="SHA256", **IN_PARTS)
    assert tree(out) == files and not s3.keys(s3.R)
    assert rows(back)["big"].checksum.startswith("SHA256:")


def test_a_download_that_fails_leaves_the_old_file_and_no_draft(s3, out):
    s3.seed(s3.W, {"big": 11 * MIB, "small": 5000})
    plant(out, {"big": b"old", "small": b"old"})
    s3.fault("cut_200", operation="GetObject", after=1)
    result = publish([s3.W + "big", s3.W + "small"], out, **IN_PARTS)
    assert "GetObject" in errors(result) and tree(out)["big"] == b"old"
    assert tree(out).keys() == {"big", "small"}
    s3.clear_faults()
    resume()
    assert tree(out) == s3.read(s3.W)


def test_folder_markers_of_both_kinds_become_no_files(s3, out):
    s3.seed(s3.W, {"a/": 0, "a/x": b"x", "b": 0, "b/y": b"y", "empty": 0})
    assert counts(publish(s3.W, out)) == (3, 0, 0)
    assert tree(out) == {"a/x": b"x", "b/y": b"y", "empty": b""}


@pytest.mark.parametrize("odd", [{"\udcff": b"x"}, {"\udcff": "a"}, {"\udcff": "d"}, {"link": "gone\udcff"}])
def test_a_name_that_is_not_utf_8_fails_alone(work, out, odd):
    with stream() as publisher:
        publisher.submit(plant(work, odd), out)
    assert "\\xff" in "".join(row.target + (row.error or "") for row in publisher.result.receipt())
    assert publisher.result.state == "failed" and tree(out) == FILES


def test_a_key_too_long_for_a_file_name_fails_alone(s3, out):
    s3.seed(s3.W, {"k" * 300: b"k", "l" * 255: b"l"})
    assert counts(publish(s3.W, out)) == (1, 0, 1) and tree(out) == {"l" * 255: b"l"}


@pytest.mark.parametrize("mode", ["copy", "move"])
def test_publishing_the_current_folder_leaves_the_ledger_behind(s3, tmp_path, mode):
    plant(tmp_path, {"a": b"a"})
    assert counts(publish(".", s3.R, mode=mode)) == (1, 0, 0)
    assert s3.keys(s3.R) == ["a"]
