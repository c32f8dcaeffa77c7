"""`make chaos`, small."""

from collections import Counter

from benchmarks.chaos.storm import Scale, Storm
from benchmarks.chaos.verdict import Verdict, audit

SMALL = Scale(
    files=1500, huge_objects=1, huge_gib=6, workers=2, worker_kills=1, head_kills=2, wipes=1, slots=32
)


def test_a_move_keeps_every_promise_through_kills_a_wipe_and_failing_requests(
    standin, redis_server, tmp_path
):
    standin.configure(latency_scale=1)
    verdict = Storm(standin, redis_server, tmp_path, SMALL, "move").run()
    assert verdict.faults == [], verdict
    assert verdict.found["files right"] == 1501 and verdict.failed_requests.total() > 50


def test_the_audit_sees_each_kind_of_damage(site, redis_server, tmp_path):
    s3, kept = site.s3, site.work.replace("run/", "kept/")
    s3.seed(site.work, {"lost": 1, "wrong": 1, "right": 1})
    s3.clone(site.work, kept)
    site.publish()
    bucket = site.results.split("/")[2]
    s3.client.delete_object(Bucket=bucket, Key="out/lost")
    s3.client.put_object(Bucket=bucket, Key="out/wrong", Body=b"x")
    s3.client.create_multipart_upload(Bucket=bucket, Key="out/open")
    redis_server.client.set("outhaul:run:x", 1)
    verdict = Verdict(0, Counter(), Counter(), 0)

    audit(verdict, s3, redis_server, tmp_path, "move", site.work, kept, site.results)

    assert verdict.faults == [
        "files lost: 1",
        "files wrong or unasked for: 1",
        "files written twice: 1",
        "files not receipted as moved: 3",
        "receipts with a wrong ETag: 2",
        "sources left: 3",
        "uploads left open: 1",
        "keys left in Redis: 1",
        "copies by a head: 3",
    ]
