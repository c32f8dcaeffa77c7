"""Whole runs through Celery workers."""

import hashlib
import json
import logging
from collections import Counter

import psutil
import pytest

import outhaul
from tests.support.cluster import COPIES, has_ended, in_background, wait_until


def test_two_workers_publish_3000_files_and_12_gib_and_the_head_copies_nothing(
    site, workers, broker, redis_server, caplog
):
    caplog.set_level(logging.INFO, "outhaul")
    workers.add(wait=False)
    workers.add()
    site.s3.generate(site.work, 3000)
    site.s3.seed(site.work, {"huge.bam": 12 << 30, "denied": 1})
    site.s3.fault("error", status=403, operation="CopyObject", key="out/denied", times=2)  # once on each

    first = site.publish(broker=broker, fail_on_error=False)
    result = outhaul.resume()

    assert (first.copied, first.failed, result.copied, result.state) == (3001, 1, 3002, "succeeded")
    assert site.is_published and not site.s3.writes(site.results, at_least=2)
    assert site.s3.count(COPIES, access_key="head") == 0
    assert all(site.s3.count(COPIES, access_key=worker.name()) for worker in workers)
    rows, trace = list(result.receipt()), list(result.trace())
    assert sorted(row.target for row in rows) == [site.results + key for key in site.s3.keys(site.work)]
    assert {row.job for row in rows} <= {record.features["job"] for record in trace}
    assert len(trace) == result.jobs + 1
    assert Counter(record.status for record in trace) == {"COMPLETED": result.jobs - 1, "FAILED": 2}
    for record in trace:
        assert record.submit <= record.start <= record.complete and record.peak_rss > 10 << 20
        assert record.features["requests"] >= record.features["files"]
    assert {int(record.native_id) for record in trace} == {worker.process.pid for worker in workers}
    assert redis_server.client.keys() == [b"outhaul:workers:default"]

    attempts = {(result.run, record.features["job"], record.attempt) for record in trace}
    sent = {(line.run, line.job, line.attempt) for line in caplog.records if line.msg == "job sent"}
    claimed = [line for worker in workers for line in worker.events("job claimed")]
    assert sent == {(line["run"], line["job"], line["attempt"]) for line in claimed} == attempts


def test_digests_are_jobs_that_workers_share_and_that_outlive_a_worker(site, workers, broker):
    doomed = workers.add()
    files = {f"{number:02}": bytes([number]) * 1000 for number in range(40)} | {"large": bytes(9 << 20)}
    site.s3.seed(site.work, files)
    site.stall("GetObject", access_key=doomed.name(), after=5)
    run = site.start(broker=broker, sums=site.results + "SHA256SUMS", batch_size=4)
    site.wait_for_stalled()
    doomed.process.terminate()
    heirs = workers.add(wait=False), workers.add()
    doomed.kill()

    digests = {row.target.removeprefix(site.results): row.sha256 for row in run.result().receipt()}
    assert digests == {name: hashlib.sha256(data).hexdigest() for name, data in files.items()}
    assert site.s3.count("GetObject", access_key="head") == 0
    assert sum(site.s3.count("GetObject", access_key=each.name()) for each in heirs) >= 30
    hashing = [each for each in run.result().trace() if each.features["step"] == "digest"]
    assert len({each.features["job"] for each in hashing}) == 11


def test_a_small_run_is_not_kept_waiting_behind_a_large_one(site, workers, broker):
    workers.add()
    site.s3.generate(site.work, 200)
    site.s3.seed(site.work.replace("run/", "small/"), {"a": 1, "b": 1})
    site.s3.fault("delay", seconds=0.5, operation="CopyObject", prefix="out/")
    large = site.start(broker=broker, batch_size=1)
    wait_until(lambda: site.s3.count("CopyObject"))

    small = outhaul.publish(site.work.replace("run/", "small/"), site.results[:-4] + "small/", broker=broker)

    assert small.copied == 2 and not large.done()
    site.carry_on()
    assert large.result().copied == 200


def test_with_no_worker_on_its_queue_a_run_says_so_and_gives_up(site, broker, redis_server, command):
    site.s3.generate(site.work, 3)
    head = command.start("publish", site.work, site.results, f"--broker={broker}")
    assert any("no worker is listening on queue default" in line for line in head.stderr)
    head.terminate()
    head.wait()

    with pytest.raises(outhaul.UnreachableError, match="no worker has listened for"):
        outhaul.resume(stall_timeout=0.5)
    assert redis_server.client.keys() == []
    assert outhaul.resume(broker="none").copied == 3


def test_an_idle_worker_exits_and_only_once_its_job_has_ended(site, workers, broker):
    site.s3.generate(site.work, 1)
    site.s3.fault("delay", seconds=2.5, operation="CopyObject")
    run = site.start(broker=broker)
    wait_until(lambda: site.s3.count("ListObjectsV2"))
    worker = workers.add("--idle-exit=2s")
    assert worker.process.wait(60) == 0
    assert worker.events("worker leaving")[0]["why"] == "it was idle"
    assert [record.status for record in run.result(10).trace()] == ["COMPLETED"]


def test_processes_are_replaced_when_killed_and_never_see_the_password_as_an_argument(
    site, workers, redis_server
):
    redis_server.client.config_set("requirepass", "s3cr/t")
    url = redis_server.url.replace("//", "//:s3cr%2Ft@")
    worker = workers.add("--processes=2", f"--broker={url}", env={"OUTHAUL_BROKER": ""})
    wait_until(lambda: len(worker.events("worker ready")) == 2)
    parent = psutil.Process(worker.process.pid)
    parent.children()[0].kill()
    wait_until(lambda: len(worker.events("worker ready")) == 3)
    children = parent.children()
    assert len(children) == 2 and "s3cr" not in json.dumps([child.cmdline() for child in children])

    site.s3.generate(site.work, 20)
    assert site.publish(broker=url).copied == 20
    worker.kill("SIGTERM")
    assert worker.process.wait(30) == 0 and all(has_ended(child.pid) for child in children)


def test_local_files_are_copied_by_the_head_and_their_failures_do_not_stop_the_workers(
    site, workers, broker, tmp_path
):
    site.s3.seed(site.work, {"remote": 1})
    local = [tmp_path / name for name in ("denied-1", "denied-2")]
    for file in local:
        file.write_text("x")
    site.s3.fault("error", status=403, prefix="out/denied", operation="PutObject", access_key="head")
    run = in_background(
        outhaul.publish, [*local, site.work], site.results, broker=broker, fail_on_error=False
    )
    wait_until(lambda: site.s3.count("PutObject", status=403) == 2)
    workers.add()
    assert (run.result().copied, run.result().failed) == (1, 2)
