"""Requests in the order of their tasks, whose sources and targets lie all over their buckets."""

import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from benchmarks.standin.seeding import shaped_keys
from outhaul_publisher.planning import lookahead, planner
from tests.support.fronts import Front
from tests.support.nextflow.plugin import Plugin
from tests.support.scene import counts, errors, manifest, publish, stream

FILES, PAGES = 1000, 20
LOOKS = ["ListObjectsV2", "HeadObject"]


@pytest.fixture
def pairs(s3, monkeypatch):
    """Sources and targets, in no order on either side. Rounds and pages are small, so there are many."""
    monkeypatch.setattr(planner, "REQUESTS_IN_A_ROUND", 100)
    monkeypatch.setattr(lookahead, "NAMES_IN_A_BATCH", 400)
    s3.configure(page_entries=FILES // PAGES)
    s3.generate(s3.W, FILES)
    names = random.Random(0).sample(range(FILES), FILES)
    return [(s3.W + key, f"{s3.R}{names.pop():03}") for key in shaped_keys("hashed", FILES)]


def test_each_side_is_listed_about_once_and_the_receipt_keeps_the_manifests_order(s3, pairs):
    for expected, sides in ((FILES, 0, 0), 1), ((0, FILES, 0), 2):
        s3.clear_counts()
        result = publish(manifest=manifest(*pairs))
        assert counts(result) == expected and s3.count(LOOKS) <= 2 * sides * PAGES
        receipt = [(row.source, row.target) for row in result.receipt()]
        rounds = [receipt[at : at + 100] for at in range(0, FILES, 100)]
        assert sorted(rounds) == sorted(pairs[at : at + 100] for at in range(0, FILES, 100))


def test_a_sorted_manifest_is_copied_while_its_last_rows_are_still_to_be_looked_up(s3, pairs):
    s3.seed(last := f"s3://{s3.work}x/", {"last": 1})
    rows = [*zip(*map(sorted, zip(*pairs, strict=True)), strict=True), (last + "last", s3.R + "last")]
    s3.fault("stall", operation="ListObjectsV2", bucket=last[5:-1])
    with ThreadPoolExecutor() as thread:
        result = thread.submit(publish, manifest=manifest(*rows))
        try:
            s3.wait_until(lambda: s3.stats().stalled and s3.count("CopyObject"))
        finally:
            s3.clear_faults()
            s3.release()
    assert counts(result.result()) == (FILES + 1, 0, 0)


def test_a_store_that_is_listed_only_by_prefix_is_listed_about_once_too(s3, pairs, point_at):
    with Front(s3).running() as front:
        point_at(front)
        assert publish(manifest=manifest(*pairs), dry_run=True).copied == FILES
    assert s3.count(LOOKS) <= 3 * PAGES


def test_an_upload_lists_its_targets_about_once(s3, pairs, tmp_path):
    (file := tmp_path / "file").write_text("a")
    s3.seed(s3.R, {target.removeprefix(s3.R): 1 for _, target in pairs})
    result = publish(manifest=manifest(*((file, target) for _, target in pairs)), overwrite=False)
    assert counts(result) == (0, FILES, 0) and s3.count(LOOKS) <= 2 * PAGES


def test_a_move_confirms_and_deletes_by_neighbours(s3, pairs, monkeypatch):
    monkeypatch.setattr("outhaul_publisher.finishing.move.DELETED_AT_ONCE", 200)
    assert counts(publish(manifest=manifest(*pairs), mode="move")) == (FILES, 0, 0)
    assert not s3.keys(s3.W) and s3.count(LOOKS) <= 5 * PAGES


def test_a_burst_in_a_stream_shares_its_looks_and_the_earlier_of_two_wins(s3, pairs, monkeypatch):
    monkeypatch.setattr(lookahead, "LULL_S", 0.3)  # so that a busy machine makes no lull
    late = min(pairs)[0], max(pairs)[1]  # the first to be looked up
    with stream() as publisher:
        futures = [publisher.submit(*pair) for pair in (*pairs, late)]
    assert [future.result().copied for future in futures[:-1]] == [1] * FILES
    [loser] = (row for row in publisher.result.receipt() if row.error)
    assert (loser.source, loser.target) == late and "would both be published" in loser.error
    assert s3.count(LOOKS) <= 10 * PAGES


def test_no_look_answers_for_a_request_that_came_after_it(s3, pairs):
    with stream() as publisher:
        futures = [publisher.submit(s3.W + "late", s3.R + "1", optional=True)]
        futures += [publisher.submit(*pair) for pair in pairs[:60]]
        assert [future.result().copied for future in futures] == [0] + [1] * 60
        s3.seed(s3.W, {"late": b"late"})
        assert publisher.submit(s3.W + "late", s3.R + "2").result().copied == 1


def test_links_directories_gaps_and_faults_are_planned_as_they_are_alone(s3, monkeypatch):
    s3.seed(s3.W, {"in/id": b"id", "out/link": b"../in/id", "out/.fusion.symlinks": b"link"})
    s3.seed(s3.W, {"both": 1, "both/a": 1, "dir/a": 1, "dir/b": 1})
    s3.seed(s3.R, {"in/id": 5})
    s3.seed(closed := f"s3://{s3.bucket()}/", {"a": 1})
    s3.fault("error", status=403, bucket=closed[5:-1], operation=LOOKS)
    rows = [(s3.W + name, s3.R + name) for name in ("out/link", "gone", "dir", "both", "in/id")]
    receipts = []
    monkeypatch.setattr(planner, "REQUESTS_IN_A_ROUND", 1)
    for many in 1, 100:
        monkeypatch.setattr(planner, "MANY", many)
        result = publish(manifest=manifest(*rows, (closed + "a", s3.R + "a")), dry_run=True)
        receipts.append(sorted(map(json.dumps, result.receipt())))
    assert receipts[0] == receipts[1] and counts(result) == (4, 0, 3), errors(result)


def test_nextflows_outputs_are_looked_up_together(command, standin):
    standin.generate("work/", 6000)
    keys = list(shaped_keys("hashed", 6000))
    standin.configure(page_entries=100)
    standin.clone("work/", "results/")
    standin.fault("stall", operation="HeadBucket")  # until the ledger has them all
    run = Plugin(command, standin.env).ready()
    for key in keys:
        run.copy(f"s3://work/{key}", f"s3://results/{key}", overwrite=False)
    run.answer(run.send("published", target="s3://results/other", source="s3://work/other"))
    standin.clear_faults()
    standin.release()
    assert set(run.end().outcomes) == {"done"} and standin.count(LOOKS) <= 1.5 * (60 + 60)
