"""Whole runs on Valkey, on what Redis 6.0 can do, and through failovers."""

import os
import signal

import pytest

from outhaul.demo.servers import HOST, run_redis
from tests.support.brokers import COMMANDS_SINCE_6_2, Front, Replicated, client_of, is_new_in_6_2
from tests.support.cluster import Workers, copied_so_far, expire_leases, wait_until

FILES = {f"{number:02}.txt": b"file %d" % number for number in range(30)}


@pytest.fixture
def pool(site, stack, tmp_path):
    """`pool(url)` is a cluster with no workers yet."""
    site.s3.seed(site.work, FILES)

    def make(url):
        stack.callback((workers := Workers(tmp_path, url, None)).teardown)
        return workers

    return make


def assert_each_file_arrived_once(site, result):
    s3, bucket = site.s3.client, site.results.split("/")[2]
    keys = [each["Key"] for each in s3.list_objects_v2(Bucket=bucket)["Contents"]]
    read = {key.removeprefix("out/"): s3.get_object(Bucket=bucket, Key=key)["Body"].read() for key in keys}
    assert read == FILES and site.s3.writes(site.results) == dict.fromkeys(FILES, 1)
    assert (result.copied, result.failed) == (len(FILES), 0)


def losses(result):
    return {record.features.get("lost") for record in result.trace()} - {None}


def publish_past_a_lost_worker(site, workers, url, server):
    doomed = workers.add()
    site.stall(after=20, access_key=doomed.name())
    run = site.start(broker=url)
    wait_until(lambda: run.done() or (site.s3.stats().stalled and copied_so_far() == 20))
    doomed.kill()
    expire_leases(server)
    heir = workers.add()
    assert_each_file_arrived_once(site, run.result())
    assert losses(run.result()) == {"its worker went silent"} and not run.result().warnings
    assert "Traceback" not in heir.logs() and not server.client.keys("outhaul:run:*")


def test_valkey(site, pool, stack, programs):
    valkey = stack.enter_context(run_redis(programs("valkey-server")))
    publish_past_a_lost_worker(site, pool(valkey.url), valkey.url, valkey)


def test_redis_6_2_without_what_it_added_to_6_0(site, pool, stack, programs):
    options = [word for command in COMMANDS_SINCE_6_2 for word in ("--rename-command", command, "")]
    redis = stack.enter_context(run_redis(programs("redis-server@6.2"), options))
    front = stack.enter_context(Front(redis.port, is_new_in_6_2))
    publish_past_a_lost_worker(site, pool(front.url), front.url, redis)
    assert front.refused == []
    client = client_of(redis).from_url(front.url)
    for ask in ("SET", "a", 1, "GET"), ("EVAL", "redis.call('SET', 'a', 1, 'GET')", 0):
        with pytest.raises(Exception, match="syntax error"):
            client.execute_command(*ask)


def start_with_jobs_queued(site, url, master):
    """Three jobs lie on the queue. A worker will finish one and a half."""
    master.zadd("outhaul:workers:default", {"nobody": 2**40})
    site.stall(regex=r"out/(1[5-9]|2)")
    run = site.start(broker=url, batch_size=10)
    wait_until(lambda: master.llen("outhaul:default") == 3)
    master.zrem("outhaul:workers:default", "nobody")
    return run


def test_the_master_is_killed_and_its_replica_brings_back_jobs_that_have_ended(
    site, pool, stack, programs, tmp_path, cli
):
    redis = Replicated(programs("redis-server"), stack, sentinels=3)
    run = start_with_jobs_queued(site, redis.url, redis.old)
    wait_until(lambda: redis.new.llen("outhaul:default") == 3)
    os.kill(redis.replica.pid, signal.SIGSTOP)
    redis.old.client_kill_filter(_type="replica")
    worker = pool(redis.url).add()
    wait_until(lambda: copied_so_far() == 15)

    redis.master.stop()
    os.kill(redis.replica.pid, signal.SIGCONT)
    assert redis.new.llen("outhaul:default") == 3
    wait_until(lambda: worker.events("broker failed over"))
    site.carry_on(drop=False)

    result = run.result()
    assert_each_file_arrived_once(site, result)
    assert losses(result) == {"the broker lost it"} and not redis.new.keys("outhaul:run:*")
    assert any(f"failed over to {HOST}:{redis.replica.port}" in warning for warning in result.warnings)
    doctor = cli("doctor", "--broker", redis.url)
    assert doctor.code == 0 and f"master {HOST}:{redis.replica.port}" in doctor.out
    assert worker.process.poll() is None and "Traceback" not in worker.logs()
    files = [file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()]
    for written in *files, repr((result, result.warnings, list(result.trace()), doctor)).encode():
        assert redis.PASSWORD.encode() not in written


def test_the_master_stays_up_and_is_demoted(site, pool, stack, programs):
    redis = Replicated(programs("redis-server"), stack, sentinels=1)
    url, sentinel = f"{redis.url}?master_name=jobs", client_of(redis.sentinels[0])
    run = start_with_jobs_queued(site, url, redis.old)
    worker = pool(url).add()
    wait_until(lambda: copied_so_far() == 15)
    claims = len(worker.events("job claimed"))

    # The sentinel waits four of these before it demotes, and all that time there are two masters.
    sentinel.execute_command("SENTINEL DEBUG publish-period 600000")
    sentinel.execute_command("SENTINEL", "FAILOVER", "jobs")
    wait_until(lambda: len(worker.events("job claimed")) > claims)
    assert redis.old.role()[0] == redis.new.role()[0] == "master"
    sentinel.execute_command("SENTINEL DEBUG publish-period 10")
    wait_until(lambda: b"REPLICAOF" in redis.master.log.read_bytes())
    site.carry_on(drop=False)

    assert_each_file_arrived_once(site, run.result())
    assert losses(run.result()) == {"the broker lost it"} and not redis.new.keys("outhaul:run:*")
    assert worker.process.poll() is None and "Traceback" not in worker.logs()


def test_a_failover_behind_one_address_leaves_old_connections_on_a_replica(
    site, pool, stack, programs, caplog
):
    """As a hosted Redis does it, with a change of DNS."""
    old = stack.enter_context(run_redis(programs("redis-server"), ["--repl-diskless-sync-delay", "0"]))
    new = stack.enter_context(run_redis(programs("redis-server"), ["--replicaof", HOST, str(old.port)]))
    front = stack.enter_context(Front(old.port))
    run = start_with_jobs_queued(site, front.url, old.client)
    wait_until(lambda: new.client.llen("outhaul:default") == 3)
    new.client.replicaof("NO", "ONE")
    [mark] = new.client.keys("outhaul:run:*:head")
    worker = pool(front.url).add()
    wait_until(lambda: copied_so_far() == 15 and int(old.client.get(mark)) > int(new.client.get(mark)) + 1)

    front.port = new.port
    old.client.replicaof(HOST, new.port)
    wait_until(lambda: "the broker lost writes" in caplog.text and "the broker was wiped" in caplog.text)
    site.carry_on(drop=False)

    assert_each_file_arrived_once(site, run.result())
    assert losses(run.result()) == {"the broker lost it"} and "Traceback" not in worker.logs()
