"""A dry run tells what a real one would do, and writes nothing."""

import pytest

from tests.support.scene import IN_PARTS, MIB, WRITES, counts, errors, plant, publish, tree


@pytest.mark.parametrize(("has_ledger", "mode"), [(False, "copy"), (True, "move")])
def test_a_dry_run_foretells_the_real_one_and_writes_nowhere(s3, tmp_path, has_ledger, mode):
    s3.seed(s3.W, {"same": b"s", "new": 10, "big": 11 * MIB})
    s3.seed(s3.R, {"same": b"s", "stale": 1}, age_s=60)
    if has_ledger:
        publish(s3.W + "same", s3.R)
    options = {"overwrite": "lenient", "mode": mode, "prune": True, "receipt": "receipt.csv", **IN_PARTS}
    options |= {"job_dir": s3.R + "jobs/", "state_url": f"s3://{s3.results}/state/"}
    before = tree(tmp_path), sorted(tmp_path.rglob("*"))
    s3.clear_counts()
    dry = publish(s3.W, s3.R, dry_run=True, **options)
    assert s3.count(WRITES) == 0 and (tree(tmp_path), sorted(tmp_path.rglob("*"))) == before
    real = publish(s3.W, s3.R, **options)
    assert (counts(dry), dry.bytes, dry.pruned) == (counts(real), real.bytes, real.pruned)
    assert real.pruned == (mode == "copy")
    assert dry.state == "dry-run" and dry.jobs >= 4


def test_a_dry_run_counts_and_prices_the_requests(s3):
    s3.generate(s3.W, 200)
    dry = publish(s3.W, s3.R, dry_run=True)
    s3.clear_counts()
    publish(s3.W, s3.R)
    assert dry.requests == s3.count() - s3.count("HeadBucket") == 202
    assert dry.price_usd == pytest.approx(202 * 0.005 / 1000)


def test_a_dry_run_shows_every_refusal(s3):
    s3.seed(s3.W, dict.fromkeys(("1/a", "1/b", "2/a", "2/b"), 1))
    dry = publish([s3.W + "1/", s3.W + "2/"], s3.R, dry_run=True)
    assert dry.refused == 2 and errors(dry).count("would both be published") == 2


@pytest.mark.parametrize("mode", ["move", "symlink"])
def test_a_dry_run_makes_no_local_folder(tmp_path, mode):
    plant(tmp_path, {"work/a": b"a"})
    assert publish("work", "out/deep/", mode=mode, dry_run=True).copied == 1
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["a", "work"]
