"""A run at a state URL: a record of format 1, a checkpoint and two increments. Never replace the files.

Its head was killed in a move. Only the increments know that one of the two files was copied.
"""

from pathlib import Path

import outhaul
from tests.support.scene import tree


def test_another_machine_reads_it_and_finishes_the_move(s3):
    s3.seed("state/runs/", tree(Path(__file__).with_name("record-1")), age_s=3600)
    s3.seed("work/moving/", {"done.txt": b"done", "late.txt": b"late"})
    s3.seed("results/moved/", {"done.txt": b"done"}, tags={"project": "atlas"})
    s3.clone("work/moving/", "work/kept/")
    where = {"state_url": "s3://state/runs/", "endpoint_url": s3.url}
    status = outhaul.status("nightly", **where)
    assert (status.state, status.copied, status.pending) == ("queued", 1, 1)

    result = outhaul.resume("nightly", **where, store_name="fixture")

    assert [row.status for row in result.receipt()] == ["moved"] * 2 and not s3.keys("work/moving/")
    assert s3.compare("work/kept/", "results/moved/").identical
    assert s3.count("CopyObject") == 1
