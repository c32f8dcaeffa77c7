"""What an undo makes of histories that MinIO cannot have: Amazon dates to the second, and KMS hides bytes."""

import pytest

from outhaul_core.storage.s3.versions import Version
from outhaul_publisher.ledger.changes import Change, OtherRuns
from outhaul_publisher.undo.decision import Key

URL, BEGAN_S = "s3://results/a", 100.5
UNHEARD = Change(URL, False, False, 700, "old", "", "new", "s3://work/a", 3, "")
HEARD = UNHEARD._replace(is_heard=True, until_s=103, versions="v9")
PRUNED = UNHEARD._replace(is_deletion=True, until_s=160)


def key(change, history, skew_s=0):
    """Each version is `id:etag@date`, the newest first. A delete marker has no ETag."""
    fields = (each.replace("@", ":").split(":") for each in history.split())
    versions = [Version(URL, id, etag, 3 * bool(etag), int(date)) for id, etag, date in fields]
    return Key(change, versions, OtherRuns(), BEGAN_S, skew_s)


def told(step):
    return step and (step.status, step.source_version)


@pytest.mark.parametrize(
    ("change", "history", "expected"),
    [
        # In the second in which the run began, what the plan saw tells the two apart.
        (UNHEARD, "v2:new@100 v1:old@100", ("pending", "v1")),
        (UNHEARD._replace(before="new"), "v1:new@100", None),
        (HEARD, "v9:new@101 v2:new@100 v1:old@100", ("pending", "v1")),
        (HEARD._replace(before=None), "v9:new@101 v2:new@50 v1:old@40", ("pending", "v2")),
        # The run's bytes, but long after it.
        (UNHEARD, "v2:new@701 v1:old@50", ("skipped", "")),
        # The store ignored a condition, so the run replaced what a stranger had just written.
        (HEARD._replace(before=""), "v9:new@102 v2:theirs@101", ("pending", "v2")),
        # What the run replaced has expired, and an older version is not it.
        (HEARD, "v9:new@101 v1:older@40", ("failed", "")),
        (HEARD._replace(before="*"), "v9:new@101 d:@50 v1:older@40", ("failed", "")),
        # s5cmd tells no version.
        (HEARD._replace(versions="", before=None), "v2:new@100 v1:new@100", ("pending", "v1")),
        (HEARD._replace(versions=""), "v3:new@104 v2:new@101 v1:old@50", ("skipped", "")),
        # A prune that was begun, and never heard of again.
        (PRUNED, "d:@101 v1:old@50", ("pending", "v1")),
        (PRUNED, "d:@900 v1:old@50", ("skipped", "")),
        (PRUNED, "v1:old@50", None),
    ],
)
def test_a_version_is_the_runs_own_only_on_evidence(change, history, expected):
    assert told(key(change, history).decide()) == expected


def test_under_kms_only_the_bytes_tell_an_unheard_write():
    under_kms = key(UNHEARD, "v3:k3@102 v2:k2@101 v1:old@50")
    assert [each.id for each in under_kms.suspects()] == ["v3", "v2"]
    assert told(under_kms.decide(under_kms.suspects())) == ("pending", "v1")
    assert told(under_kms.decide(under_kms.suspects()[:1])) == ("pending", "v2")
    assert told(under_kms.decide()) == ("skipped", "")


def test_dates_are_read_by_the_stores_clock():
    assert told(key(PRUNED, "d:@401 v1:old@350", skew_s=300).decide()) == ("pending", "v1")
