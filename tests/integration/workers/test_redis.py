"""Redis wiped, restarted, away and full, in the middle of a run."""

import os
import time
from pathlib import Path

import pytest

import outhaul
from outhaul.demo.servers import HOST, run_redis
from outhaul_core.executor import JOBS_PER_WORKER
from outhaul_workers.distributed.leases import LEASE_S
from tests.support.cluster import copied_so_far, wait_until


def test_a_run_outlives_a_wipe_an_outage_and_a_full_redis_and_blames_no_job(
    site, workers, broker, redis_server, celery_setup
):
    worker, redis = workers.add(), redis_server.client
    site.s3.generate(site.work, 20)
    site.stall(after=10)
    run = site.start(broker=broker)

    def taken_up_again():
        claims = len(worker.events("job claimed"))
        return lambda: len(worker.events("job claimed")) > claims

    wait_until(lambda: copied_so_far() == 10)
    recovered = taken_up_again()
    redis.flushall()
    wait_until(recovered)

    recovered = taken_up_again()
    celery_setup.broker.kill()
    wait_until(
        lambda: worker.events("broker away") and worker.events("job dropped: the lease is not this worker's")
    )
    celery_setup.broker.restart()
    wait_until(recovered)
    wait_until(lambda: worker.events("broker back"))

    redis.config_set("maxmemory", 1)
    wait_until(lambda: len(worker.events("broker away")) == 2)
    site.carry_on()
    redis.client_kill_filter(_type="normal")  # so that both ends also connect to a full Redis
    wait_until(lambda: redis.info("errorstats").get("errorstat_OOM", {}).get("count", 0) > 10)
    redis.config_set("maxmemory", 0)

    result = run.result()
    assert result.copied == 20 and site.is_published and not site.s3.writes(site.results, at_least=2)
    assert {record.features.get("lost") for record in result.trace()} == {None, "the broker lost it"}
    assert any("cannot reach the broker" in warning for warning in result.warnings)
    assert worker.process.poll() is None and "Traceback" not in worker.logs()
    assert redis.keys("outhaul:run:*") == []


def test_a_message_that_vanishes_unclaimed_is_sent_again_though_the_queue_is_never_empty(
    site, workers, broker, redis_server, monkeypatch
):
    monkeypatch.setattr("outhaul_workers.distributed.executor.VANISHED_AFTER_S", 0.1)
    redis = redis_server.client
    redis.zadd("outhaul:workers:default", {"dying": 2**40})
    site.s3.generate(site.work, 3)
    run = site.start(broker=broker)
    wait_until(lambda: redis.llen("outhaul:default"))

    redis.lpush("outhaul:default", f'{{"headers": {{"id": "another-run", "offered_s": {2**40}}}}}')
    redis.rpop("outhaul:default")
    wait_until(lambda: redis.llen("outhaul:default") == 2)
    workers.add()

    assert next(run.result().trace()).features["lost"] == "its message vanished" and site.is_published


def test_a_redis_that_is_full_from_the_start_is_named(site, broker, redis_server):
    redis_server.client.config_set("maxmemory", 1)
    site.s3.generate(site.work, 1)
    with pytest.raises(outhaul.UnreachableError, match="raise its maxmemory"):
        site.publish(broker=broker)


def test_a_redis_that_would_evict_leases_is_warned_of(site, broker, redis_server):
    redis_server.client.config_set("maxmemory", "1gb")
    redis_server.client.config_set("maxmemory-policy", "volatile-lru")
    site.s3.generate(site.work, 1)
    site.publish()
    assert any("set noeviction" in warning for warning in site.publish(broker=broker).warnings)


def test_a_run_that_gives_up_takes_back_its_own_messages_and_no_others(site, broker, redis_server):
    redis = redis_server.client
    redis.zadd("outhaul:workers:default", {"busy": 2**40})
    redis.lpush("outhaul:default", "another run's")
    site.s3.generate(site.work, 3)
    with pytest.raises(outhaul.UnreachableError, match="no progress"):
        site.publish(broker=broker, stall_timeout=1)
    assert redis.info("commandstats")["cmdstat_lpush"]["calls"] == 3  # with the trial at the start
    assert redis.lrange("outhaul:default", 0, -1) == [b"another run's"] and not redis.keys("outhaul:run:*")


def test_a_busy_worker_leaves_the_next_job_on_the_queue(site, workers, broker, redis_server):
    workers.add()
    site.s3.generate(site.work, 2 * JOBS_PER_WORKER)
    site.stall()
    run = site.start(broker=broker, batch_size=1)
    site.wait_for_stalled(JOBS_PER_WORKER)
    wait_until(lambda: redis_server.client.llen("outhaul:default"))
    time.sleep(1)  # long enough for it to take what it should not
    assert redis_server.client.llen("outhaul:default") == 1
    site.carry_on(drop=False)
    assert run.result().copied == 2 * JOBS_PER_WORKER


def test_a_worker_whose_jobs_each_trail_by_one_file_takes_more(site, workers, broker):
    workers.add()
    jobs = 3 * JOBS_PER_WORKER
    site.s3.seed(site.work, {f"{job:02}/{file}": 1 for job in range(jobs) for file in range(10)})
    site.stall(regex="/0$")
    run = site.start(broker=broker, batch_size=10, overwrite=True)
    site.wait_for_stalled(jobs)
    site.carry_on(drop=False)
    assert run.result().copied == 10 * jobs and site.is_published


def test_a_worker_leaves_when_told_to_though_redis_is_away(workers, celery_setup):
    worker = workers.add()
    celery_setup.broker.kill()
    wait_until(lambda: worker.events("broker away"))
    worker.kill("SIGTERM")
    assert worker.process.wait(15) == 0 and "Traceback" not in worker.logs()


def test_a_worker_waits_calmly_while_its_redis_is_a_replica(site, workers, broker, redis_server):
    worker, redis = workers.add(), redis_server.client
    with run_redis() as master:
        redis.replicaof(HOST, master.port)
        wait_until(lambda: redis.info("commandstats").get("cmdstat_brpop", {}).get("rejected_calls", 0) > 1)
        wait_until(lambda: worker.events("broker away"))
        redis.replicaof("NO", "ONE")
    site.s3.generate(site.work, 1)
    assert site.publish(broker=broker).copied == 1 and "Traceback" not in worker.logs()


@pytest.mark.skipif(not os.path.exists("/proc/net/tcp"), reason="it reads Linux's table of sockets")
def test_the_kernel_probes_a_workers_quiet_connections_within_a_lease(workers, redis_server):
    workers.add()

    def next_probe_s():
        """Of the one that waits for jobs. Half open, it would never be heard from again."""
        waiting = [each["addr"] for each in redis_server.client.client_list() if "b" in each["flags"]]
        ends = [
            [f"0100007F:{int(port):04X}" for port in (a.split(":")[1], redis_server.port)] for a in waiting
        ]
        rows = map(str.split, Path("/proc/net/tcp").read_text().splitlines())
        timers = [row[5] for row in rows if row[1:3] in ends and row[5].startswith("02:")]
        return timers and int(timers[0][3:], 16) / os.sysconf("SC_CLK_TCK")

    assert wait_until(next_probe_s) < LEASE_S
