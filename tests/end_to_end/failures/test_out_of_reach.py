"""What is not there is named in one line, with exit 3."""

import socket

import pytest

import outhaul
from outhaul.demo.servers import free_port


@pytest.fixture
def dead():
    """A port that is ours, and refuses connections."""
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", free_port()))
        yield f"127.0.0.1:{bound.getsockname()[1]}"


@pytest.mark.parametrize("missing", ["bucket", "endpoint", "broker", "worker's broker"])
def test_the_command_exits_3_and_names_it(site, command, dead, missing):
    site.s3.generate(site.work, 2)
    publish = "publish", site.work
    arguments, named = {
        "bucket": ((*publish, "s3://no-such-bucket/out/"), "no-such-bucket"),
        "endpoint": ((*publish, site.results, f"--endpoint-url=http://{dead}"), dead),
        "broker": ((*publish, site.results, f"--broker=redis://:hunter2@{dead}/0"), dead),
        "worker's broker": (("worker", f"--broker=redis://:hunter2@{dead}/0"), dead),
    }[missing]
    ran = command(*arguments)
    [error] = [line for line in ran.err.splitlines() if line.startswith("error:")]
    assert ran.code == 3 and named in error and "hunter2" not in ran.err
    assert site.s3.count("CopyObject") == 0


def test_a_broker_or_an_endpoint_that_accepts_and_never_answers_is_given_up_on(site, monkeypatch):
    monkeypatch.setattr("outhaul_workers.distributed.broker.TIMEOUT_S", 0.2)
    site.s3.generate(site.work, 2)
    with socket.create_server(("127.0.0.1", 0)) as mute:
        address = f"127.0.0.1:{mute.getsockname()[1]}"
        with pytest.raises(outhaul.UnreachableError, match="cannot reach the broker"):
            site.publish(broker=f"redis://{address}/0")
        monkeypatch.setattr("outhaul_core.storage.paced.FIRST_CONTACT_S", 0.2)
        with pytest.raises(outhaul.UnreachableError, match="gave no answer"):
            site.publish(endpoint_url=f"http://{address}")
