"""Real Flower, started as the manual says, watching real workers."""

import base64
import json
import re
import shlex
import signal
import sys
from pathlib import Path

import pytest
import trustme
import urllib3

from outhaul.demo.servers import HOST, SECRET_KEY, ServerProcess, free_port, run_redis
from outhaul.flower import main
from outhaul_core.errors import OuthaulError
from outhaul_workers.distributed import broker
from outhaul_workers.distributed.monitor import Monitor
from tests.support.brokers import Replicated
from tests.support.cluster import Workers, expire_leases, wait_until

GUIDE = Path(__file__).parents[3] / "docs/guide/workers.md"
COMMAND = re.search(r"^python (.*flower.*)", GUIDE.read_text(), re.MULTILINE)[1]
PASSWORD = "hunter2hunter2"


class Flower(ServerProcess):
    def __init__(self, broker_url, folder, *options):
        port, log = free_port(), folder / "flower.log"
        self.url = f"http://{HOST}:{port}"
        command = [sys.executable, *shlex.split(COMMAND.replace("5555", str(port))), *options]
        env = {"OUTHAUL_BROKER": broker_url, "FLOWER_UNAUTHENTICATED_API": "true", "APP": "someone.else"}
        super().__init__("Flower", command, log, lambda: f"Visit me at {self.url}" in log.read_text(), env)

    def ask(self, path, method="GET"):
        return urllib3.request(method, self.url + path, retries=False)

    @property
    def workers(self):
        """Whether each is online."""
        return {each["hostname"]: each["status"] for each in self.ask("/workers?json=1").json()["data"]}

    def wait_for_worker(self):
        [name] = wait_until(lambda: [name for name, is_online in self.workers.items() if is_online])
        return name

    def wait_for_jobs(self, state, count=1):
        def found():
            tasks = self.ask(f"/api/tasks?state={state}").json().values()
            return len(tasks) >= count and sorted(tasks, key=lambda task: task["uuid"])

        return wait_until(found)


@pytest.fixture
def watch(site, stack, tmp_path):
    """`watch(url)` is Flower and a worker that it shows as online."""

    def start(url, *options):
        stack.callback((workers := Workers(tmp_path, url, None)).teardown)
        worker = workers.add("--events", wait=False)
        stack.enter_context((flower := Flower(url, tmp_path, *options)).running())
        wait_until(workers.ready)
        flower.wait_for_worker()
        return flower, worker

    return start


def body_of(message):
    return json.loads(base64.b64decode(json.loads(message)["body"]))


def overhear(redis_server):
    """A function that gives all that has been published since."""
    listener, heard = redis_server.client.pubsub(), []
    listener.psubscribe("*")
    assert listener.get_message(timeout=30)["type"] == "psubscribe"

    def so_far():
        heard.extend(message["data"] for message in iter(lambda: listener.get_message(timeout=0.05), None))
        return heard

    return so_far


def test_flower_shows_each_jobs_fate_and_can_stop_nothing(site, redis_server, watch):
    heard = overhear(redis_server)
    flower, worker = watch(redis_server.url, "--read_only=false")
    site.s3.seed(site.work, {f"patient-{number:03}": b"four" for number in range(300)})
    site.s3.fault("error", operation="CopyObject", regex="patient-000", status=400, message="Very private")
    site.stall(regex="patient-299")
    run = site.start(broker=redis_server.url, batch_size=100, fail_on_error=False)

    # Celery's own task for the last job has returned by now, since only one step trails.
    [failed], [done] = flower.wait_for_jobs("FAILURE"), flower.wait_for_jobs("SUCCESS")
    [running] = flower.wait_for_jobs("STARTED")
    assert flower.ask(f"/api/task/revoke/{running['uuid']}?terminate=true", "POST").status == 200
    assert flower.ask(f"/api/worker/shutdown/{running['worker']}", "POST").status == 404
    Monitor(redis_server.url, "default").control.shutdown()  # what Flower would send to one that it knew
    assert {"revoke", "shutdown"} <= {body_of(message).get("method") for message in heard()}
    site.carry_on(drop=False)

    result = run.result()
    assert (result.copied, result.failed) == (299, 1) and worker.process.poll() is None
    assert [record.attempt for record in result.trace()] == [1, 1, 1]
    assert [task["result"] for task in flower.wait_for_jobs("SUCCESS", 2)] == ["100 copied"] * 2
    assert failed["result"] == "99 copied, 1 failed"
    assert (done["name"], done["args"]) == ("outhaul.copy", f"job 2: 100 files, 400 B, run {result.run}")
    assert done["args"] in flower.ask(f"/task/{done['uuid']}").data.decode()
    assert max(map(len, heard())) < 1500
    assert not re.search(f"patient|private|s3://|{SECRET_KEY}", json.dumps(list(map(body_of, heard()))))

    worker.process.send_signal(signal.SIGTERM)
    assert worker.process.wait(30) == 0
    assert body_of(heard()[-1])["type"] == "worker-offline"
    wait_until(lambda: flower.workers == {done["worker"]: False})


def test_jobs_that_are_refused_dropped_or_handed_back_over_tls(site, programs, stack, watch, tmp_path):
    authority, port = trustme.CA(), free_port()
    authority.cert_pem.write_to_path(ca := tmp_path / "ca.pem")
    authority.issue_cert(HOST).private_key_and_cert_chain_pem.write_to_path(pem := tmp_path / "r.pem")
    options = ["--tls-port", port, "--tls-cert-file", pem, "--tls-key-file", pem, "--tls-auth-clients", "no"]
    redis = stack.enter_context(run_redis(programs("redis-server"), list(map(str, options))))
    redis.client.execute_command(
        "ACL", "SETUSER", "team", "on", f">{PASSWORD}", "~outhaul:*", "&outhaul:/0.celeryev/*", "+@all"
    )
    flower, worker = watch(url := f"rediss://team:{PASSWORD}@{HOST}:{port}/0?ssl_ca_certs={ca}")
    site.s3.generate(site.work, 1)

    with pytest.raises(OuthaulError, match="another"):
        site.publish(broker=url, store_name="another")
    assert flower.wait_for_jobs("FAILURE")[0]["result"].startswith("refused")

    site.stall()
    run = site.start(broker=url)
    site.wait_for_stalled()
    expire_leases(redis)
    assert flower.wait_for_jobs("REVOKED")[0]["result"] == "dropped"
    [second] = flower.wait_for_jobs("STARTED")
    assert second["retries"] == 1
    assert flower.ask(f"/api/task/revoke/{second['uuid']}", "POST").status == 403

    site.s3.clear_faults()
    site.s3.fault("error", operation="CopyObject", status=503)
    worker.process.send_signal(signal.SIGTERM)
    wait_until(lambda: worker.events("worker leaving"))
    site.s3.release(drop=True)
    assert flower.wait_for_jobs("RETRY")[0]["result"] == "handed back"
    assert PASSWORD not in flower.log.read_text() + worker.logs() + flower.ask("/broker").data.decode()

    site.carry_on()
    stack.callback((heirs := Workers(tmp_path, url, None)).teardown)
    heir = heirs.add()
    assert run.result().copied == 1

    # A head queues jobs only while a worker is there to take them, so a queue that stands still is ours.
    heir.process.send_signal(signal.SIGTERM)
    assert worker.process.wait(30) == heir.process.wait(30) == 0
    waiting = redis.client.lpush(broker.queue_key("default"), "a job", "another")
    assert flower.ask("/api/queues/length").json()["active_queues"] == [
        {"name": "default", "messages": waiting}
    ]


def test_flower_and_the_events_follow_a_failover(site, programs, stack, watch):
    redis = Replicated(programs("redis-server"), stack, sentinels=1)
    flower, worker = watch(redis.url)
    redis.master.stop()
    wait_until(lambda: worker.events("broker failed over") and redis.new.pubsub_numpat())
    site.s3.generate(site.work, 2)
    assert site.publish(broker=redis.url).copied == 2
    assert flower.wait_for_jobs("SUCCESS")[0]["result"] == "2 copied"
    assert redis.PASSWORD not in flower.log.read_text() + worker.logs()


def test_only_the_option_sends_events_and_a_broker_that_forbids_them_costs_no_job(
    site, workers, redis_server
):
    site.s3.generate(site.work, 2)
    redis_server.client.execute_command("ACL", "SETUSER", "default", "resetchannels")
    plain = workers.add("--idle-exit=100ms")
    assert plain.process.wait(30) == 0 and redis_server.client.acl_log() == []

    worker = workers.add(env={"OUTHAUL_EVENTS": "true"}, wait=False)
    assert site.publish(broker=redis_server.url).copied == 2
    wait_until(lambda: sum(refusal["count"] for refusal in redis_server.client.acl_log()) > 1)
    [warning] = worker.events("events not sent")
    assert "permissions" in warning["why"]
    redis_server.client.execute_command("ACL", "SETUSER", "default", "allchannels")
    wait_until(overhear(redis_server))


def test_a_local_fleet_inherits_the_variable(site, redis_server, monkeypatch):
    monkeypatch.setenv("OUTHAUL_EVENTS", "true")
    heard = overhear(redis_server)
    site.s3.generate(site.work, 2)
    assert not site.publish(broker=redis_server.url, workers=1).warnings
    assert "2 copied" in [body_of(message).get("result") for message in heard()]


def test_flower_needs_a_broker_that_answers(monkeypatch, capsys, tmp_path, redis_server):
    monkeypatch.chdir(tmp_path)
    redis_server.stop()
    for url, code, said in ("", 2, "set OUTHAUL_BROKER"), (redis_server.url, 3, "cannot reach the broker"):
        monkeypatch.setenv("OUTHAUL_BROKER", url)
        with pytest.raises(SystemExit) as ending:
            main()
        assert ending.value.code == code and said in capsys.readouterr().err
