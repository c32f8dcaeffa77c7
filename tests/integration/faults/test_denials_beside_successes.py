""" "Every file fails" is said only when every file does."""

import pytest

import outhaul
from tests.support.scene import Scene, counts, publish


@pytest.fixture
def s3(standin, point_at, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scene = Scene(point_at(standin))
    scene.generate(scene.W + "old/", 10)
    publish(scene.W, scene.R)
    scene.fault("error", status=403, operation="CopyObject")
    return scene


def test_two_denied_beside_ten_skipped_is_exit_1(s3, cli):
    s3.generate(s3.W + "new/", 2)
    ran = cli("publish", s3.W, s3.R, "--json")
    assert (ran.code, ran.json["skipped"], ran.json["failed"]) == (1, 10, 2)
    assert "every file fails" not in ran.err


def test_skips_count_though_they_are_planned_after_many_denials(s3):
    s3.generate(s3.W + "new/", 150)
    s3.fault("stall", operation="ListObjectsV2", regex="/old/")
    with outhaul.Publisher(fail_on_error=False, batch_wait=0) as publisher:
        denied = publisher.submit(s3.W + "new/", s3.R + "new/")
        publisher.submit(s3.W + "old/", s3.R + "old/")
        assert denied.result(60).failed == 150
        s3.clear_faults()
        s3.release()
    assert counts(publisher.result) == (0, 10, 150)
