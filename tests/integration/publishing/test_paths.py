"""Where files land, and which are taken."""

import pytest

from tests.support.scene import counts, errors, manifest, publish

TASK = {"x.bam": 1, "qc/a.html": 2, "qc/deep/b.txt": 3, "qc2/other": 4}


@pytest.mark.parametrize(
    ("source", "target", "options", "keys"),
    [
        ("x.bam", "/bams/", {}, ["bams/x.bam"]),
        ("x.bam", "", {}, ["x.bam"]),
        ("x.bam", "/shard-0/s1.bam", {}, ["shard-0/s1.bam"]),
        ("x.bam", "/./a//b/", {}, ["a/b/x.bam"]),
        ("qc", "/out/", {}, ["out/qc/a.html", "out/qc/deep/b.txt"]),
        ("qc", "/out/s1_qc", {}, ["out/s1_qc/a.html", "out/s1_qc/deep/b.txt"]),
        ("qc/", "/out/", {}, ["out/a.html", "out/deep/b.txt"]),
        ("qc/", "/out", {}, ["out/a.html", "out/deep/b.txt"]),
        ("qc/a.html", "/out/", {"base": ""}, ["out/qc/a.html"]),
        ("qc/deep", "/out", {"base": ""}, ["out/qc/deep/b.txt"]),
        ("qc/a.html", "/out/", {"base": "", "pattern": "qc/*"}, ["out/qc/a.html"]),
        ("", "/", {"pattern": "*.{bam,html}"}, ["x.bam"]),
        ("", "/", {"pattern": ["**.html", "x.*"]}, ["qc/a.html", "x.bam"]),
        ("", "/", {"pattern": "qc"}, ["qc/a.html", "qc/deep/b.txt"]),
        ("", "/", {"pattern": "qc*", "exclude": "qc/deep"}, ["qc/a.html", "qc2/other"]),
        ("qc", "/", {"pattern": "qc/*.html"}, ["qc/a.html"]),
        ("qc", "/out/", {"save_as": str.upper}, ["out/QC/A.HTML", "out/QC/DEEP/B.TXT"]),
        ("qc/", "/out/", {"save_as": {"a.html": "new/"}.get}, ["out/new/a.html"]),
        ("x.bam", "/out/s1.bam", {"save_as": lambda path: "v2/" + path}, ["out/v2/s1.bam"]),
        ("x.bam", "/out/", {"enabled": False}, []),
    ],
)
def test_the_path_rule_gives_exactly_these_keys(s3, source, target, options, keys):
    s3.seed(s3.W, TASK)
    options = options | ({"base": s3.W} if "base" in options else {})
    result = publish(s3.W + source, f"s3://{s3.results}{target}", **options)
    assert s3.keys(s3.results) == keys
    assert counts(result) == (len(keys), 0, 0)


@pytest.mark.parametrize("mode", ["copy", "move"])
def test_several_sources_go_into_a_target_without_a_slash_and_leave_no_marker(s3, mode):
    s3.seed(s3.W, {"a.tar": 1, "b.tar": 2, "c.tar": 3})
    publish([s3.W + key for key in s3.keys(s3.W)], s3.R + "tars", mode=mode)
    assert s3.keys(s3.results) == ["run1/tars/a.tar", "run1/tars/b.tar", "run1/tars/c.tar"]


def test_a_name_from_a_source_key_is_never_altered(s3):
    odd = [
        "a//b",
        "./c",
        "../d",
        "/lead",
        "end ",
        "new\nline",
        "*?[+%#",
        "%2F",
        "é",
        "e\u0301",
        "f",
        "f/g",
        "h/",
    ]
    s3.seed(s3.W, dict.fromkeys(odd, 5))
    s3.clone(s3.W, f"{s3.work}/kept/")
    assert counts(publish(s3.W, s3.R, mode="move")) == (len(odd), 0, 0)
    assert s3.compare(f"{s3.work}/kept/", s3.R).identical
    assert not s3.keys(s3.W)


def test_save_as_may_give_a_whole_url(s3):
    s3.seed(s3.W, TASK)
    publish(s3.W + "x.bam", s3.R, save_as=lambda path: f"s3://{s3.results}/elsewhere/{path}")
    assert s3.keys(s3.results) == ["elsewhere/x.bam"]


def test_a_directory_past_one_page_arrives_whole_and_alone(s3):
    files = {f"{'.hidden/' * (n % 3)}{n}": n % 5 for n in range(1001)}
    s3.seed(s3.W, {f"out/{key}": size for key, size in files.items()} | {"out/": 0, "out/e/": 0, "out2/x": 1})
    assert counts(publish(s3.W + "out", s3.R)) == (1001, 0, 0)
    assert s3.keys(s3.R) == sorted(f"out/{key}" for key in files)
    assert not s3.compare(s3.W, s3.R).wrong


@pytest.mark.parametrize("source", ["gone.vcf", "none/", "q", "marked/", "marked"])
def test_a_source_that_names_nothing_fails_unless_it_is_optional(s3, source):
    s3.seed(s3.W, TASK | {"marked/": 0})
    result = publish([s3.W + source, s3.W + "x.bam"], s3.R)
    assert (result.state, counts(result)) == ("failed", (1, 0, 1))
    assert s3.W + source in errors(result)
    assert counts(publish(s3.W + source, s3.R, optional=True)) == (0, 1, 0)


def test_a_wildcard_is_literal_and_gets_a_hint(s3):
    s3.seed(s3.W, TASK)
    assert "--pattern" in errors(publish(s3.W + "*.bam", s3.R))


@pytest.mark.parametrize("source", ["qc/", "qc", "x.bam"])
def test_an_error_while_planning_is_a_failure_even_if_the_source_is_optional(s3, source):
    s3.seed(s3.W, TASK)
    s3.fault("error", operation=["ListObjectsV2", "HeadObject"], bucket=s3.work)
    result = publish(s3.W + source, s3.R, optional=True)
    assert counts(result) == (0, 0, 1)
    assert "InternalError" in errors(result)


def test_an_empty_object_beside_a_directory_of_its_name_is_a_marker(s3):
    s3.seed(s3.W, {"qc": 0, "qc/a": 1})
    publish(s3.W + "qc", s3.R)
    assert s3.keys(s3.R) == ["qc/a"]


def test_a_source_that_is_both_object_and_directory_must_be_named_as_one(s3):
    s3.seed(s3.W, {"qc": 7, "qc/a": 1})
    assert "--source-type object" in s3.refuses(s3.W + "qc", s3.R)
    publish(s3.W + "qc", s3.R + "o/", source_type="object")
    publish(s3.W + "qc", s3.R + "d/", source_type="directory")
    assert s3.keys(s3.R) == ["d/qc/a", "o/qc"]


def test_a_file_whose_parent_is_an_output_too_is_published_once(s3):
    s3.seed(s3.W, {"s1/species.txt": 1, "s1/other": 1})
    result = publish([s3.W + "s1", s3.W + "s1/species.txt"], s3.R, base=s3.W, pattern="s1/species.txt")
    assert counts(result) == (1, 0, 0)
    assert s3.writes(s3.R) == {"s1/species.txt": 1}


def test_a_pattern_that_matches_nothing_says_so(s3):
    s3.seed(s3.W, TASK)
    [warning] = publish(s3.W, s3.R, pattern="*.html").warnings
    assert "nothing was published" in warning and "*.html" in warning


def test_the_same_request_twice_is_no_collision(s3):
    s3.seed(s3.W, TASK)
    result = publish(manifest=manifest(*[(s3.W + "qc", s3.R), (s3.W + "x.bam", s3.R)] * 2))
    assert counts(result) == (3, 0, 0)
    assert set(s3.writes(s3.R).values()) == {1}


@pytest.mark.parametrize("mode", ["copyNoFollow", "link", "symlink", "rellink"])
def test_link_modes_copy_on_an_object_store_with_one_warning(s3, mode):
    s3.seed(s3.W, TASK)
    [warning] = publish([s3.W + "qc", s3.W + "qc2", s3.W + "x.bam"], s3.R, mode=mode).warnings
    assert mode in warning
    assert s3.compare(s3.W, s3.R).identical
