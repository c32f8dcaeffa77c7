"""A checkpoint that release 0.1.0 saved. Every later one must take it up: never replace the file.

Its head was killed in a move, with one file copied, one not, and two of a third's four parts done.
"""

from pathlib import Path

import pytest

import outhaul

RUN = "20261229-075618-xqec"
METADATA = {
    "head": "86a95f84b7f9608f",
    "interval": "2",
    "ledger": "20106ecd0beaeff0",
    "run": "2a3b62b53ddb9f16",
    "state": "running",
}


@pytest.mark.parametrize("wanted", [RUN, "nightly", None])
def test_another_machine_finishes_the_move(s3, wanted):
    saved = Path(__file__).with_name(f"{RUN}.ledger.gz")
    s3.seed("state/runs/", {saved.name: saved.read_bytes()}, metadata=METADATA, age_s=60)
    s3.seed("work/moving/", {"done.txt": b"done", "late.txt": b"late"})
    s3.seed("work/moving/", {"huge.bam": 4 << 30}, origin="huge")
    s3.seed("results/moved/", {"done.txt": b"done"}, tags={"project": "atlas"})
    s3.clone("work/moving/", "work/kept/")

    result = outhaul.resume(wanted, state_url="s3://state/runs/", endpoint_url=s3.url)

    assert (result.run, result.name, result.state) == (RUN, "nightly", "succeeded")
    assert [row.status for row in result.receipt()] == ["moved"] * 3
    assert s3.compare("work/kept/", "results/moved/").identical and not s3.keys("work/moving/")
    assert all(each.tags == {"project": "atlas"} for each in s3.objects("results/moved/").values())
    assert s3.count("CopyObject") == 1 and not s3.uploads()
