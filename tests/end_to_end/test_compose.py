"""There may be no Docker engine, so the services' own commands run here as local processes."""

import contextlib
import json
import os
import re
import shlex
import subprocess
import tomllib
from pathlib import Path

import pytest
import urllib3

import outhaul
from outhaul.demo.servers import HOST, S3Server, ServerProcess, free_port
from tests.end_to_end.test_docs import blocks

CHECKOUT = Path(__file__).parents[2]
NEXTFLOW_NEEDS = "bash", "awk", "date", "grep", "ps", "sed", "tail", "tee"


@pytest.fixture(scope="module")
def services(programs):
    command = [
        programs("docker-compose"),
        "--file",
        CHECKOUT / "docker-compose.yml",
        "config",
        "--format=json",
    ]
    ran = subprocess.run(command, capture_output=True, text=True, check=True)
    assert not ran.stderr
    return json.loads(ran.stdout.replace("$$", "$"))["services"]


def test_ports_are_on_loopback_and_workers_can_be_scaled(services):
    assert {port["host_ip"] for each in services.values() for port in each.get("ports", ())} == {HOST}
    assert not {"ports", "container_name"} & services["worker"].keys()


def test_the_image_has_its_targets_and_sources_and_runs_the_worker_unprivileged(services):
    dockerfile = (CHECKOUT / "Dockerfile").read_text()
    stages = re.findall(r"^FROM \S+ AS (\w+)", dockerfile, re.MULTILINE)
    assert (
        {each["build"].get("target", stages[-1]) for each in services.values() if "build" in each}
        == {
            "s3",
            "worker",
        }
        <= set(stages)
    )
    last = dict(re.findall(r"^([A-Z]+) (.*)", dockerfile, re.MULTILINE))
    assert "ENTRYPOINT" not in last and int(last["USER"]) > 0
    assert json.loads(last["CMD"]) == services["worker"]["command"][:2]
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())
    assert services["serve"]["build"]["args"]["EXTRAS"] in project["project"]["optional-dependencies"]
    packages = project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    needed = [package.partition("/")[0] for package in packages]
    needed += [project["project"]["readme"], *project["project"]["license-files"], "requirements.lock"]
    assert {f"!{name}" for name in needed} <= set((CHECKOUT / ".dockerignore").read_text().split())


def test_a_head_on_the_host_publishes_through_the_services(services, programs, cli, tmp_path, monkeypatch):
    for name in "redis-server", "minio", "s5cmd":
        programs(name)
    redis_port, s3_port, serve_port = free_port(), free_port(), free_port()

    def local(text):
        text = text.replace("redis:6379", f"{HOST}:{redis_port}")
        text = re.sub(r"[\d.]+:8765", f"{HOST}:{serve_port}", text)
        return re.sub(r"(s3|0\.0\.0\.0):9000", f"{HOST}:{s3_port}", text)

    def environment(name):
        given = {key: local(value) for key, value in services[name].get("environment", {}).items()}
        return given | {"HOME": str(tmp_path)}

    def succeeds(name, command):
        return (
            subprocess.run(command, env=os.environ | environment(name), capture_output=True).returncode == 0
        )

    def process(name, is_ready, *more):
        command = [*map(local, services[name]["command"]), *more]
        return ServerProcess(name, command, tmp_path / f"{name}.log", is_ready, environment(name)).running()

    def is_healthy(name):
        return lambda: succeeds(name, list(map(local, services[name]["healthcheck"]["test"][1:])))

    def has_said(name, words):
        return lambda: words in (tmp_path / f"{name}.log").read_text()

    with contextlib.ExitStack() as up:
        loopback = "--bind", HOST, "--port", str(redis_port)
        up.enter_context(process("redis", has_said("redis", "Ready to accept"), *loopback))
        up.enter_context(process("s3", is_healthy("s3")))
        for _ in "first `up`", "second `up`":
            assert succeeds("buckets", services["buckets"]["command"])
        up.enter_context(process("worker", has_said("worker", "worker ready")))

        # As docs/guide/docker.md has it, and by another URL than the worker's.
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://localhost:{s3_port}")
        monkeypatch.setenv("OUTHAUL_BROKER", f"redis://{HOST}:{redis_port}/0")
        (tmp_path / "docs").mkdir()
        (tmp_path / "docs/a b.md").write_text("words")
        monkeypatch.setenv("OUTHAUL_STORE_NAME", "compose")
        outhaul.publish("docs/", "s3://work/docs/")
        result = outhaul.publish("s3://work/docs/", "s3://results/docs/")
        assert result.copied == 1 and all(
            str(record.native_id) != str(os.getpid()) for record in result.trace()
        )
        client = S3Server(f"http://{HOST}:{s3_port}").client
        assert client.get_object(Bucket="results", Key="docs/a b.md")["Body"].read() == b"words"
        assert cli("verify", "--deep").code == 0
        ran = cli("doctor", "s3://work/docs/", "s3://results/docs/")
        assert ran.code == 0 and "evicts nothing" in ran.out, ran.out

        detach, wait = (
            shlex.split(line)[1:] for line in blocks("docs/guide/docker.md", "sh")[-1].splitlines()
        )
        assert cli(*detach).code == 0 and not is_healthy("serve")()
        (tmp_path / "serve").mkdir()  # for a ledger that is not the host's
        with process("serve", is_healthy("serve"), "--state-dir", tmp_path / "serve"):
            assert cli(*wait).code == 0
            assert "later" in urllib3.request("GET", f"http://{HOST}:{serve_port}/").data.decode()
        assert client.get_object(Bucket="results", Key="later/a b.md")["Body"].read() == b"words"
        assert cli("status", "later", "--json").json["run"] in (tmp_path / "worker.log").read_text()

        monkeypatch.delenv("OUTHAUL_STORE_NAME")
        assert "--store-name" in cli("doctor", "s3://work/docs/", "s3://results/docs/").out


@pytest.mark.parametrize(("extras", "wanted"), [("", "."), ("s3fs,azure", ".[s3fs,azure]")])
def test_the_image_installs_with_or_without_extras(extras, wanted):
    """pip rejects `.[]`."""
    requirement = re.search(r'requirements\.lock (".*")', (CHECKOUT / "Dockerfile").read_text())[1]
    expanded = subprocess.check_output(f"printf %s {requirement}", shell=True, env={"EXTRAS": extras})
    assert expanded.decode() == wanted


@pytest.mark.parametrize("absent", [None, *NEXTFLOW_NEEDS])
def test_the_image_is_not_built_without_the_tools_that_nextflows_wrapper_needs(absent, tmp_path):
    runtime = re.search(r"AS runtime\n(.*?)\nFROM", (CHECKOUT / "Dockerfile").read_text(), re.DOTALL)[1]
    install, check = re.findall(r"^RUN (.*)", runtime, re.MULTILINE)[:2]
    for tool in set(NEXTFLOW_NEEDS) - {absent}:
        (tmp_path / tool).touch(0o755)
    checked = subprocess.run(check, shell=True, env={"PATH": str(tmp_path)}, capture_output=True)
    assert re.search(r"apt-get install [^&]*\bprocps\b", install)
    assert checked.returncode == (1 if absent else 0)
