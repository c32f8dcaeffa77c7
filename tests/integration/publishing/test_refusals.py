"""What is refused before any write, and fails only that file in a stream."""

import json

import pytest

import outhaul
from tests.support.scene import counts, errors, manifest, plant, publish, stream, tree

WORK = {"t1/merged.rds": b"one", "t2/merged.rds": b"two", "t2/z": b"z", "fine": b"fine"}
MOVE, PRUNE = {"mode": "move"}, {"prune": True}
# The last request of each is at fault.
FAULTS = {
    "two objects": (
        [("W/t1/merged.rds", "R/"), ("W/t2/merged.rds", "R/")],
        "t1/merged.rds and .*t2/merged.rds",
    ),
    "two directories": ([("W/t1/", "R/"), ("W/t2/", "R/")], "t1/merged.rds"),
    "an object in a directory": ([("W/t1", "R/"), ("W/t2/z", "R/t1/merged.rds")], "would both be published"),
    "other options": ([("W/t2/z", "R/"), ("W/t2/z", "R/", {"tags": {"a": "b"}})], "different options"),
    "onto itself": ([("W/t2/z", "W/t2/", MOVE)], "onto itself"),
    "a directory onto itself": ([("W/t1/", "W/t1", MOVE)], "onto itself"),
    "into itself": ([("W/t1", "W/t1/sub/", MOVE)], "into itself"),
    "onto a source": ([("W/t2/z", "R/"), ("W/t1/merged.rds", "W/t2/z")], "both a source and a target"),
    "pruning its source": ([("W/t1/", "W/", PRUNE)], "would reach the source"),
    "pruning a bucket": ([("W/t1/", "B", PRUNE)], "would reach all of"),
    "a long key": ([("W/t1/merged.rds", "R/" + "k" * 1012 + "/")], "1,024 bytes"),
    "eleven tags": ([("W/t2/z", "R/", {"tags": dict.fromkeys("abcdefghijk", "v")})], "10 tags"),
    "a long tag": ([("W/t2/z", "R/", {"tags": {"k": "v" * 257}})], "limits"),
    "outside the base": ([("W/t2/z", "R/", {"base": "s3://other/"})], "not under the base"),
    "tags on a local file": ([("W/t2/z", "out/", {"tags": {"a": "b"}})], "cannot be honoured"),
}


def placed(s3, requests):
    def url(path):
        return {"W": s3.W + path[2:], "R": s3.R + path[2:], "B": f"s3://{s3.results}"}.get(path[0], path)

    return [(url(source), url(target), dict(*options)) for source, target, *options in requests]


@pytest.mark.parametrize(("requests", "message"), FAULTS.values(), ids=FAULTS)
def test_finite_input_with_a_fault_writes_nothing(s3, tmp_path, requests, message):
    s3.seed(s3.W, WORK)
    s3.clear_counts()
    with pytest.raises(outhaul.RequestError, match=message):
        publish(manifest=manifest(*placed(s3, requests)))
    assert not s3.writes(s3.results) and not s3.writes(s3.work) and s3.keys(s3.W) == sorted(WORK)
    assert not (tmp_path / "out").exists()


def test_in_a_stream_each_fault_fails_alone_and_harms_nothing(s3, command):
    s3.seed(s3.W, WORK)
    results, requests = s3.R, []
    for number, (faulty, _) in enumerate(FAULTS.values()):
        s3.R = f"s3://{s3.results}/{number:04}/"
        requests += placed(s3, faulty)
    lines = [
        {"source": s, "target": t, **options} for s, t, options in [*requests, (s3.W + "fine", results, {})]
    ]
    ran = command("publish", "--manifest", "-", "--json", input="".join(json.dumps(x) + "\n" for x in lines))
    assert (ran.code, ran.json["failed"]) == (1, len(FAULTS))
    assert s3.read(s3.W) == WORK
    assert s3.read(results) == {"fine": b"fine"}
    assert s3.read(f"s3://{s3.results}/0001/") == {"merged.rds": b"one", "z": b"z"}


def test_a_collision_across_batches_fails_the_later_file_and_names_both(s3):
    s3.seed(s3.W, WORK)
    with stream(overwrite=True) as publisher:
        publisher.submit(s3.W + "t1/merged.rds", s3.R).result()
        late = publisher.submit(s3.W + "t2/merged.rds", s3.R).result()
    assert counts(late) == (0, 0, 1)
    assert "t1/merged.rds" in errors(late) and "t2/merged.rds" in errors(late)
    assert s3.read(s3.R) == {"merged.rds": b"one"}


def test_a_collision_on_the_last_page_still_comes_before_the_first_write(s3):
    s3.configure(page_entries=5)
    s3.seed(s3.W, {f"t1/{n:02}": 1 for n in range(40)} | {"t2/39": 1})
    assert "t2/39" in s3.refuses([s3.W + "t1/", s3.W + "t2/"], s3.R)


@pytest.mark.parametrize(
    ("save_as", "options", "message"),
    [
        (lambda path: "same", {}, "would both be published"),
        (lambda path: "../" + path, {}, "climbs out"),
        (lambda path: "/tmp/" + path, {}, "another kind of store"),
        (lambda path: 1 / 0, {}, "ZeroDivisionError"),
        (str.lower, PRUNE, "use one or the other"),
    ],
)
def test_a_fault_of_save_as_writes_nothing(s3, save_as, options, message):
    s3.seed(s3.W, WORK)
    assert message in s3.refuses(s3.W + "t2/", s3.R, save_as=save_as, **options)


def test_a_move_that_swaps_two_names_is_refused(s3):
    s3.seed(s3.W, {"a": 1, "b": 2})
    s3.refuses(s3.W, s3.W, save_as={"a": "b", "b": "a"}.get, mode="move", overwrite=True)
    s3.refuses(s3.W, s3.W, save_as=str.lower, mode="move", overwrite=True)


def test_a_prune_that_would_reach_another_requests_source_is_refused(s3):
    s3.seed(s3.W, WORK)
    s3.seed(s3.R, {"input": 1})
    requests = (s3.W + "t1/", s3.R, PRUNE), (s3.R + "input", s3.W + "copy")
    assert "would reach the source" in s3.refuses(manifest=manifest(*requests))


def test_a_prune_that_would_reach_its_source_through_a_link_is_refused(tmp_path):
    work = plant(tmp_path / "work", {"task/a": b"a"})
    plant(tmp_path, {"out": "work"})
    with pytest.raises(outhaul.RequestError, match="would reach the source"):
        publish("work/task/", "out", prune=True)
    with pytest.raises(outhaul.RequestError, match="would reach the source"):
        publish("work/task", "out", prune=True)
    assert tree(work) == {"task/a": b"a"}


def test_a_copy_onto_itself_is_left_alone(s3):
    s3.seed(s3.W, WORK)
    assert counts(publish(s3.W + "t2/", s3.W + "t2/", overwrite=True)) == (0, 2, 0)


def test_a_directory_copied_into_itself_is_copied_once(s3):
    s3.configure(page_entries=2)
    s3.seed(s3.W, dict.fromkeys("abcde", 1))
    assert counts(publish(s3.W, s3.W + "z/")) == (5, 0, 0)


@pytest.mark.parametrize("point", ["work-abc-s3alias", "arn:aws:s3:us-east-1:111122223333:accesspoint/work"])
@pytest.mark.parametrize(("key", "options"), [("ab/12cd/", MOVE), ("ab/", PRUNE)])
def test_nothing_is_deleted_where_an_access_point_may_stand_for_the_source(s3, point, key, options):
    assert "through an access point" in s3.refuses(s3.W, f"s3://{point}/{key}", **options)


@pytest.mark.parametrize("first", ["t1/merged.rds", "t1/"])
def test_of_two_that_arrive_together_and_collide_the_earlier_wins(s3, first):
    s3.seed(s3.W, WORK)
    with stream() as publisher:
        futures = [publisher.submit(s3.W + key, s3.R, save_as=str.upper) for key in (first, "t2/merged.rds")]
    assert [future.result().failed for future in futures] == [0, 1]
    assert s3.read(s3.R) == {"MERGED.RDS": b"one"}
