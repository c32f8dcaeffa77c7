"""Publish, move and prune on each store that is not Amazon's, with each engine."""

import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import outhaul
from outhaul_core.storage.lacks import Lack
from tests.support import fronts
from tests.support.cluster import Workers
from tests.support.repeats import repeat

MIB = 1 << 20
SMALL = {"a b+c%.txt": b"odd", "é/样本": b"text", "empty": b"", **{f"qc/{n}": b"%d" % n for n in range(12)}}
FILES = SMALL | {"large.bam": random.Random(0).randbytes(11 * MIB)}
IN_PARTS = {"multipart_threshold": "5MiB", "part_size": "5MiB"}
LACKS = {
    "minio": set(),
    "moto": set(),
    "seaweedfs": set(),
    "rclone_s3": {Lack.CONDITIONS, Lack.PART_COPY},
    "r2": set(),
    "b2": {Lack.CONDITIONS},
    "storj": {Lack.PART_COPY},
    "google": {Lack.CONDITIONS, Lack.PART_COPY},
    "old-ceph": {Lack.CONDITIONS},
    "barest": {Lack.CONDITIONS, Lack.COPY, Lack.UPLOADS},
}


def counts(result):
    return result.state, result.copied, result.skipped, result.failed


@pytest.mark.parametrize(
    ("store", "engine"),
    [(store, "native") for store in LACKS]
    + [(store, "boto3") if store == "google" else repeat(store, "boto3") for store in LACKS],
)
def test_files_are_uploaded_copied_pruned_moved_and_downloaded(place_on, store, engine):
    place, warned, number = place_on(store), [], len(FILES)
    for name, body in FILES.items():
        Path("here", name).parent.mkdir(parents=True, exist_ok=True)
        Path("here", name).write_bytes(body)

    def publish(source, target, **options):
        result = outhaul.publish(source, target, engine=engine, **IN_PARTS, **options)
        assert len(set(result.warnings)) == len(result.warnings)
        warned.extend(result.warnings)
        return counts(result)

    assert publish("here/", place.W) == ("succeeded", number, 0, 0)
    assert publish(place.W, place.R) == ("succeeded", number, 0, 0)
    assert place.read(place.R) == FILES
    assert place.ask("head_object", place.R + "a b+c%.txt")["ContentType"] == "text/plain"
    assert publish(place.W, place.R) == ("succeeded", 0, number, 0)

    changed = {"qc/1": b"longer", "large.bam": FILES["large.bam"][1:]}
    place.put(place.W, changed)
    place.put(place.R, {"qc/stale": b"stale", "stale": b"stale"})
    assert publish(place.W, place.R, prune=True) == ("succeeded", 2, number - 2, 0)
    assert place.read(place.R) == FILES | changed

    moved = f"s3://{place.results}/moved/"
    assert publish(place.W, moved, mode="move") == ("succeeded", number, 0, 0)
    assert (place.read(moved), place.names(place.W)) == (FILES | changed, [])
    assert publish(moved, "back/") == ("succeeded", number, 0, 0)
    assert {name: Path("back", name).read_bytes() for name in FILES} == FILES | changed
    assert set(warned) == LACKS[store]


@pytest.mark.parametrize("store", ["seaweedfs", repeat("rclone_s3"), repeat("storj"), "old-ceph"])
def test_a_listing_of_many_pages_is_whole(place_on, store, cli):
    """The folders' names sort one way as keys, and another as paths."""
    place = place_on(store)
    folders = ("qc", "qc-raw", "qc.1/x", "s1", "s10")
    names = [f"{folder}/{n}" for n in range(230) for folder in folders]
    # rclone may fail a write that races another to make their folder.
    place.put(place.W, dict.fromkeys(names[: len(folders)], b""))
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda name: place.put(place.W, {name: b""}), names[len(folders) :]))
    ran = cli("publish", place.W, place.R, "--dry-run", "--json")
    assert ran.json["copied"] == len(names), ran.err


@pytest.mark.parametrize("store", [*map(repeat, ["r2", "b2", "storj", "google"]), "barest"])
@pytest.mark.parametrize("where", ["head", "worker"])
def test_a_refusal_is_learnt_once_and_told_once(place_on, store, where, request, tmp_path):
    place = place_on(store)
    files = {f"{n}": b"x" for n in range(120)} | {"large": bytes(5 * MIB + 1)}
    place.put(place.W, files)
    options = IN_PARTS | {"mode": "move", "batch_size": 20}
    if where == "worker":
        options["broker"] = request.getfixturevalue("redis_server").url
        workers = Workers(tmp_path, options["broker"], None)
        request.addfinalizer(workers.teardown)
        workers.add()

    result = outhaul.publish(place.W, place.R, **options)

    assert (place.read(place.R), place.names(place.W)) == (files, [])
    assert sorted(result.warnings) == sorted(LACKS[store])
    # A search tries each choice of the extras of a copy, of which there are four at most.
    assert 0 < max(place.server.refused.values()) <= 16


@pytest.mark.parametrize("store", [fronts.B2, fronts.Google])
def test_without_conditions_a_look_still_keeps_a_file_that_came_after_the_plan(place_on, store):
    class Raced(store):
        def vet(self, request):
            if request.operation == "CopyObject":
                place.put(place.R, {"a": b"theirs"})
            super().vet(request)

    place = place_on(Raced)
    place.put(place.W, {"a": b"ours"})
    [row] = outhaul.publish(place.W, place.R, mode="move", fail_on_error=False).receipt()
    assert (place.read(place.W), place.read(place.R)) == ({"a": b"ours"}, {"a": b"theirs"})
    assert "written by someone else" in row.error
