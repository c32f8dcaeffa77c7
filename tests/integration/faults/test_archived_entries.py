"""A listing and a look tell which objects must be restored before they can be read."""

import pytest

from outhaul_core.storage.store import ARCHIVED
from tests.integration.faults.test_whole_listings import reaching
from tests.support.fuzz.xml_target import read_page

OBJECTS = {
    "deep": ({"storage_class": "DEEP_ARCHIVE"}, ARCHIVED),
    "glacier": ({"storage_class": "GLACIER"}, ARCHIVED),
    "instant": ({"storage_class": "GLACIER_IR"}, ""),
    "plain": ({}, ""),
    "restored": ({"storage_class": "GLACIER", "restored": True}, ""),
}


def test_a_listing_and_a_look_agree_on_what_is_archived(standin, point_at):
    root = f"s3://{point_at(standin).bucket()}/"
    for name, (traits, _) in OBJECTS.items():
        standin.seed(root, {name: 1}, **traits)

    async def seen(reach):
        site = reach.source(root)
        looks = [(await site.stat(root + name)).entry for name in OBJECTS]
        return (await site.list(root)).entries, (await site.list_level(root)).entries, looks

    for entries in reaching(seen):
        assert [entry.trouble for entry in entries] == [trouble for _, trouble in OBJECTS.values()]


def test_only_a_look_shows_an_archive_tier_of_intelligent_tiering(standin, point_at):
    root = f"s3://{point_at(standin).bucket()}/"
    standin.seed(root, {"a": 1}, storage_class="INTELLIGENT_TIERING", archive_status="ARCHIVE_ACCESS")
    assert reaching(lambda reach: reach.source(root).stat(root + "a")).entry.trouble == ARCHIVED


@pytest.mark.parametrize("space", ["", "\n"], ids=["scanned", "parsed"])
def test_an_object_that_is_being_restored_is_still_archived(space):
    entries = "".join(
        f"<Contents>{space}<Key>{busy}</Key><LastModified>2026-01-02T03:04:05Z</LastModified><ETag>&quot;e&quot;"
        f"</ETag><Size>1</Size><StorageClass>GLACIER</StorageClass><RestoreStatus><IsRestoreInProgress>{busy}"
        "</IsRestoreInProgress></RestoreStatus></Contents>"
        for busy in ("false", "true")
    )
    body = f"<ListBucketResult><IsTruncated>false</IsTruncated>{entries}</ListBucketResult>".encode()
    assert [entry.trouble for entry in read_page(body).entries] == ["", ARCHIVED]
