"""Fusion's links, which are small objects named in a list, and its own files."""

import pytest

from tests.support.scene import MIB, counts, errors, publish, resume, rows, tree


def link(s3, folder, links):
    s3.seed(s3.W + folder, {name: text.encode() for name, text in links.items()})
    s3.seed(s3.W + folder, {".fusion.symlinks": "\n".join(links).encode()})


@pytest.fixture
def s3(s3):
    s3.seed(s3.W, {"in/id.json": b"id", "in/sub/x.bam": b"x", "out/plain": b"../in/id.json"})
    return s3


@pytest.mark.parametrize(
    "text", ["../in/id.json", "./../in/id.json\n", "MOUNTin/id.json", "MOUNTout/../in/id.json", "../hop"]
)
@pytest.mark.parametrize("source", ["out/card.json", "out/", "out"])
def test_a_link_gives_the_bytes_that_it_leads_to_however_it_is_reached(s3, source, text):
    mounted = s3.W.replace("s3://", "/fusion/s3/")
    link(s3, "out/", {"card.json": text.replace("MOUNT", mounted)})
    link(s3, "", {"hop": "in/id.json"})
    assert publish(mounted + source, s3.R.replace("s3://", "/fusion/s3/"), base=mounted).failed == 0
    others = {} if source.endswith("json") else {"out/plain": b"../in/id.json"}
    assert s3.read(s3.R) == {"out/card.json": b"id"} | others


@pytest.mark.parametrize("mode", ["copy", "copyNoFollow", "symlink", "move"])
@pytest.mark.parametrize("source", ["out/dir", "out/dir/", "out/"])
def test_a_link_to_a_directory_gives_its_files_and_a_move_takes_only_the_link(s3, source, mode):
    link(s3, "out/", {"dir": "../in"})
    link(s3, "in/sub/", {"nested": "../id.json"})
    behind = s3.read(s3.W + "in/")
    for _ in range(2):
        assert publish(s3.W + source, s3.R, base=s3.W, mode=mode, exclude="out/plain").failed == 0
    assert s3.read(s3.R + "out/dir/") == {"id.json": b"id", "sub/x.bam": b"x", "sub/nested": b"id"}
    assert s3.read(s3.W + "in/") == behind
    assert ("out/dir" in s3.keys(s3.W)) == (mode != "move")


@pytest.mark.parametrize(
    ("links", "why"),
    [
        ({"bad": "gone"}, "does not exist"),
        ({"bad": "bad"}, "loop"),
        ({"bad": "worse", "worse": "bad"}, "loop"),
        ({"bad": ".."}, "a folder that holds it"),
        ({"bad": "."}, "a folder that holds it"),
        ({"bad": "../../../../x"}, "out of its bucket"),
        ({"bad": "/scratch/task/file"}, "on the machine that ran the task"),
    ],
)
@pytest.mark.parametrize("source", ["out/", "out/bad"])
def test_a_link_that_leads_nowhere_fails_and_is_not_published_as_text(s3, source, links, why):
    link(s3, "out/", links)
    result = publish(s3.W + source, s3.R, mode="move")
    assert result.state == "failed" and why in errors(result)
    assert not [key for key in s3.keys(s3.R) if key.endswith(("bad", "worse", "/"))]
    assert "out/bad" in s3.keys(s3.W)


def test_two_directories_that_link_to_each_other_end_in_a_failure(s3):
    link(s3, "out/", {"there": "../in"})
    link(s3, "in/", {"back": "../out"})
    assert counts(publish(s3.W + "out/", s3.R)) == (3, 0, 1)


def test_resume_publishes_a_mended_link_through_the_same_filter(s3):
    link(s3, "out/", {"dir": "../nowhere"})
    assert counts(publish(s3.W + "out/", s3.R, exclude="**.json")) == (1, 0, 1)
    link(s3, "out/", {"dir": "../in"})
    assert resume().state == "succeeded"
    assert s3.keys(s3.R) == ["dir/sub/x.bam", "plain"]


def test_a_broken_link_that_is_not_wanted_is_no_failure(s3):
    link(s3, "out/", {"bad": "gone"})
    assert counts(publish(s3.W + "out/", s3.R + "a/", exclude="bad")) == (1, 0, 0)
    assert counts(publish(s3.W + "out/", s3.R + "b/", pattern="plain")) == (1, 0, 0)


@pytest.mark.parametrize(
    "unreadable",
    [{"key": "ab/12cd/out/dir"}, {"key": "ab/12cd/out/.fusion.symlinks"}, {"prefix": "ab/12cd/in"}],
)
def test_a_link_that_cannot_be_read_fails_though_only_files_behind_it_match(s3, unreadable):
    link(s3, "out/", {"dir": "../in"})
    s3.fault("error", status=403, **unreadable)
    result = publish(s3.W + "out/", s3.R, pattern="**.bam")
    assert result.state == "failed" and "AccessDenied" in errors(result)
    s3.clear_faults()
    assert resume().state == "succeeded"
    assert s3.keys(s3.R) == ["dir/sub/x.bam"]


def test_a_list_on_another_page_is_still_found(s3):
    s3.configure(page_entries=2)
    names = [f"{first}{n}" for first in "-z" for n in range(4)]
    link(s3, "many/", dict.fromkeys(names, "../in/id.json"))
    publish(s3.W + "many/", s3.R)
    assert s3.read(s3.R) == dict.fromkeys(names, b"id")


def test_a_file_too_large_to_be_a_link_costs_no_request(s3):
    s3.configure(log=True)
    link(s3, "big/", {"other": "a.bam"})
    s3.seed(s3.W, {"big/a.bam": MIB})
    assert rows(publish(s3.W + "big/a.bam", s3.R))["a.bam"].status == "copied"
    assert not [each for each in s3.log() if ".fusion" in each.key + each.query.get("prefix", "")]
    assert s3.count("GetObject") == 0


def test_fusions_own_files_are_left_behind(s3):
    own, users = (
        [".fusion.log", ".fusion/trace.json", "d/.fusion.symlinks"],
        [".fusions", "d/star.fusion.tsv"],
    )
    s3.seed(s3.W + "task/", dict.fromkeys(own + users, b"\n"))
    publish(s3.W + "task/", s3.R)
    assert s3.keys(s3.R) == users


def test_links_are_resolved_on_the_way_to_a_local_folder(s3, tmp_path):
    link(s3, "out/", {"card": "../in/id.json"})
    publish(s3.W + "out/", "local/", mode="copyNoFollow", exclude="plain")
    assert tree(tmp_path / "local") == {"card": b"id"}
