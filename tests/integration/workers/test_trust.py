"""A worker acts with its own role for whoever can write to the broker. These are its guards."""

import base64
import json
import logging
import pickle
import subprocess
import sys

import pytest
import trustme

import outhaul
from outhaul.demo.servers import SECRET_KEY, free_port, run_redis
from outhaul_core.errors import RequestError
from outhaul_core.jobs import MAX_STEPS, MESSAGE_VERSION
from outhaul_workers.distributed import broker as wire
from outhaul_workers.distributed import service
from outhaul_workers.distributed.app import App
from outhaul_workers.distributed.link import BrokerLink
from outhaul_workers.execution.runner import WorkerConfig
from tests.support.cluster import wait_until


def message(body, content_type="application/json", **headers):
    encoded = body if isinstance(body, bytes) else json.dumps(body).encode()
    return json.dumps(
        {
            "body": base64.b64encode(encoded).decode(),
            "content-type": content_type,
            "content-encoding": "utf-8",
            "headers": {"task": wire.TASK, "id": "1", **headers},
            "properties": {"body_encoding": "base64", "delivery_tag": "1", "delivery_info": {}},
        }
    )


def job(**changes):
    transfer = [1, "s3://work/a", "s3://results/a", 1, "etag", "", 0, 0]
    fields = {"terms": {"run": "run", "store": "aws"}, "attempt": [1, 1], "kind": "copy"}
    return json.dumps(fields | {"options": {"0": {}}, "transfers": [transfer]} | changes)


def test_no_message_kills_a_worker_or_makes_it_run_anything_else(site, workers, broker, redis_server):
    worker, redis = workers.add(), redis_server.client
    follower = {
        "task": wire.TASK,
        "args": [1, "follower", "1.1", ""],
        "immutable": True,
        "options": {"queue": "next"},
    }
    workflow = {"callbacks": [follower], "errbacks": [follower], "chain": [follower], "chord": follower}
    garbage = [
        *(b"", b"\xff\x00", b"not JSON", b"null", b"[]", b"{}", b"[" * 100_000, b'{"headers": 1, "body": 2}'),
        b'{"__type__": "decimal", "__value__": "x"}',
        message(b"not JSON"),
        message([[1, 2], {}, {}]),
        message({"task": wire.TASK, "args": []}),
        message(pickle.dumps([[1, "run", "1.1", ""], {}, {}]), "application/x-python-serialize"),
        message([[], {}, {}], task="no.such.task"),
        message([[follower, [1], 2, 3], {}, {}], task="celery.map"),
    ]
    dressed_up = [
        message([[1, "run", "1.1", ""], {}, workflow]),
        message([[1, "run", "1.1", ""], {"surprise": 1}, workflow]),
        message([[1, "run", "1.1", ""], {}, {}], eta="2999-01-01T00:00:00", timelimit="x", compression="x"),
    ]
    redis.lpush("outhaul:default", *garbage, *dressed_up, message([[1, "a:*", ["1"], ""], {}, workflow]))
    site.s3.generate(site.work, 3)

    assert site.publish(broker=broker).copied == 3
    assert len(worker.events("message dropped: it is not a job")) == len(garbage)
    assert [line["run"] for line in worker.events("job refused")] == ["run"] * len(dressed_up)
    assert len(worker.events("message dropped: it names no attempt")) == 1
    assert redis.keys() == [b"outhaul:workers:default"] and "Traceback" not in worker.logs()


@pytest.mark.parametrize(
    ("body", "why"),
    [
        (job(endpoint_url="http://127.0.0.1:1"), "endpoint_url"),
        (job(terms={"run": "run", "store": "aws", "engine": "/bin/true"}), "terms.engine"),
        (job(transfers=[[1, "http://127.0.0.1:1/a", "s3://results/a", 1, "", "", 0, 0]]), "transfers.0"),
        (job(transfers=[[1, "s3://work/a", "s3://results/a", 1, "a\r\nb: c", "", 0, 0]]), "transfers.0"),
        (job(transfers=[[1, "s3://work/a", "s3://results/a", 1, "", "", 0, 0]] * (MAX_STEPS + 1)), "at most"),
        (job(options={}), "options that the job does not hold"),
        (job(attempt=[2, 1]), "not the attempt"),
        (" " * (4 << 20) + job(), "at most 4 MiB"),
    ],
    ids=lambda value: value[-24:],
)
def test_a_job_is_validated_and_bounded(body, why, monkeypatch):
    monkeypatch.setattr(service, "MAX_MESSAGE_BYTES", 4 << 20)
    assert service.read_job(MESSAGE_VERSION, "run", "1.1", job()).kind == "copy"
    with pytest.raises(RequestError, match=why):
        service.read_job(MESSAGE_VERSION, "run", "1.1", body)


def test_a_worker_keeps_to_its_fence_and_refuses_local_paths_other_stores_and_other_versions(
    site, workers, broker, tmp_path, monkeypatch
):
    workers.add("--allow", site.work, "--allow", site.results + "open/")
    site.s3.seed(site.work, {"open/a": 1, "opened/b": 1})
    fenced = site.publish(broker=broker, fail_on_error=False)
    [denied] = [row for row in fenced.receipt() if row.status == "failed"]
    assert f"may not touch {site.results}opened/b" in denied.error

    (private := tmp_path / "private.txt").write_text("the worker's own")
    with pytest.raises(outhaul.PublishError, match=f"may not touch {private}"):
        outhaul.publish(private, site.results + "open/", broker=broker, shared_path=str(tmp_path))

    monkeypatch.setattr("outhaul_publisher.scheduling.faults.REFUSED_FOR_S", 0)
    with pytest.raises(outhaul.UnreachableError, match="planned against other, but this worker uses"):
        site.publish(broker=broker, store_name="other", overwrite=True)
    monkeypatch.setattr("outhaul_workers.distributed.message.MESSAGE_VERSION", MESSAGE_VERSION + 1)
    with pytest.raises(outhaul.UnreachableError, match=f"sends message version {MESSAGE_VERSION + 1}"):
        site.publish(broker=broker, overwrite=True)
    assert site.s3.writes(site.results) == {"open/a": 1}


def test_neither_dots_nor_links_lead_out_of_a_fence(tmp_path):
    (inside := tmp_path / "inside").mkdir()
    (inside / "link").symlink_to(tmp_path)
    config = WorkerConfig(allow=("s3://results/out/", str(inside)))
    assert config.permits("s3://results/out/a..b") and config.permits(f"{inside}/new/a")
    outside = "s3://results/out/../a", "s3://results/out/..", "s3://results/outer", "s3://results2/out/a"
    assert not any(map(config.permits, (*outside, f"{inside}/../a", f"{inside}/link/a", f"{inside}2/a")))


def test_celerys_own_variables_and_config_modules_steer_neither_end(
    site, workers, broker, programs, tmp_path, monkeypatch
):
    with run_redis(programs("redis-server")) as decoy:
        connections = decoy.client.info("stats")["total_connections_received"]
        trap = f"open({str(tmp_path / 'imported')!r}, 'w')\nbroker_url = {decoy.url!r}\n"
        (tmp_path / "celeryconfig.py").write_text(trap)
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.setenv("PYTHONPATH", str(tmp_path))
        for name in "BROKER_URL", "BROKER_READ_URL", "BROKER_WRITE_URL", "RESULT_BACKEND":
            monkeypatch.setenv(f"CELERY_{name}", decoy.url)
        monkeypatch.setenv("CELERY_CONFIG_MODULE", "celeryconfig")
        monkeypatch.setenv("CELERY_LOADER", "default")
        workers.add()
        site.s3.generate(site.work, 3)

        assert site.publish(broker=broker).copied == 3
        assert decoy.client.info("stats")["total_connections_received"] == connections
        assert not (tmp_path / "imported").exists()


OWN_APP = """
import sys
from celery import Celery, current_app

own_broker, broker, source, target = sys.argv[1:]
app = Celery("own", broker=own_broker)
app.conf.update(task_default_queue="own", task_serializer="pickle", task_compression="gzip")

@app.task
def add(a, b):
    return a + b

add.delay(1, 2)
import outhaul
print(outhaul.publish(source, target, broker=broker).copied)
add.delay(3, 4)
current_app.send_task("another")
print(current_app.main, app.conf.task_serializer, [name for name in app.tasks if "outhaul" in name])
"""


def test_a_script_with_a_celery_app_of_its_own_publishes_and_goes_on_using_it(
    site, workers, broker, redis_server, programs
):
    workers.add()
    site.s3.generate(site.work, 3)
    with run_redis(programs("redis-server")) as own:
        command = [sys.executable, "-c", OWN_APP, own.url, broker, site.work, site.results]
        said = subprocess.check_output(command, text=True)
        sent = [json.loads(each) for each in own.client.lrange("own", 0, -1)]
        assert not own.client.keys("outhaul*")

    assert said.splitlines() == ["3", "own pickle []"] and site.is_published
    assert [each["headers"]["task"] for each in sent] == ["another", "own.add", "own.add"]
    assert {each["content-type"] for each in sent} == {"application/x-python-serialize"}
    assert redis_server.client.keys() == [b"outhaul:workers:default"]


def test_tls_is_verified_and_no_secret_is_written_anywhere(site, workers, programs, tmp_path, caplog):
    caplog.set_level(logging.INFO)
    authority, port, password = trustme.CA(), free_port(), "hunter2hunter2"
    authority.cert_pem.write_to_path(ca := tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem := tmp_path / "r.pem")
    options = ["--tls-port", port, "--tls-cert-file", pem, "--tls-key-file", pem, "--tls-auth-clients", "no"]
    url = f"rediss://:{password}@127.0.0.1:{port}/0"
    trusting = f"{url}?ssl_ca_certs={ca}"
    site.s3.generate(site.work, 3)
    said = []
    with run_redis(programs("redis-server"), [*map(str, options), "--requirepass", password]):
        for wrong, why in (
            (url, "CERTIFICATE_VERIFY_FAILED"),
            (trusting.replace("127.0.0.1", "localhost"), "CERTIFICATE_VERIFY_FAILED"),
            (trusting.replace(password, password + "x"), "give its password"),
        ):
            with pytest.raises(outhaul.UnreachableError, match=why) as refusal:
                site.publish(broker=wrong)
            said.append(str(refusal.value))
            # Celery connects apart from the head's own client, which has just stopped it from trying.
            with (
                App(lambda wrong=wrong: BrokerLink(wrong).server_url).connection_for_write() as connection,
                pytest.raises(Exception, match=r"CERT|invalid"),
            ):
                connection.connect()
        worker = workers.add(env={"OUTHAUL_BROKER": trusting})
        result = site.publish(broker=trusting, job_dir=str(tmp_path / "jobs"))
    wait_until(lambda: worker.events("broker away"))

    assert result.copied == 3
    files = [file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()]
    for written in *files, repr((said, caplog.text, result, list(result.trace()))).encode():
        assert password.encode() not in written and SECRET_KEY.encode() not in written
    with pytest.raises(outhaul.RequestError, match="whose password was not kept"):
        outhaul.resume(result.run)


@pytest.mark.parametrize("options", ["password=hunter2", "socket_timeout=1", "ssl_cert_reqs=CERT_REQUIRED"])
def test_a_brokers_url_takes_only_options_that_both_clients_read_alike(options):
    with pytest.raises(RequestError) as refusal:
        BrokerLink(f"rediss://127.0.0.1:1/0?{options}")
    assert "hunter2" not in str(refusal.value)
