"""A released head with today's worker, and the reverse: they work together, or say that they cannot.

The release is the program that OUTHAUL_TEST_RELEASE names, or else the one that `make tools` installs.
"""

import os
import shutil
import subprocess

import pytest

from outhaul.demo.servers import ServerProcess
from tests.conftest import NAMED, fail_unprepared
from tests.support import installs
from tests.support.command import OUTHAUL


@pytest.fixture(scope="module")
def released(pytestconfig):
    if named := NAMED.get("OUTHAUL_TEST_RELEASE"):
        program = shutil.which(pytestconfig.invocation_params.dir / named)
        return program or pytest.fail(f"OUTHAUL_TEST_RELEASE names no program: {named}", pytrace=False)
    if not installs.has_release_commit():
        pytest.skip("the release's commit is not in this checkout: fetch it, or set OUTHAUL_TEST_RELEASE")
    return shutil.which(installs.OF_RELEASE / "bin" / "outhaul") or fail_unprepared("the release")


@pytest.mark.parametrize("older", ["head", "worker"])
def test_small_and_multipart_files_are_moved_or_refused(older, released, standin, redis_server, tmp_path):
    head, worker = (released, OUTHAUL) if older == "head" else (OUTHAUL, released)
    standin.configure_bucket("results")
    standin.generate("work/run/", 20)
    standin.seed("work/run/", {"é b+.bam": 6 << 30}, headers={"content-type": "application/x-bam"})
    standin.clone("work/run/", "work/kept/")
    env, log = standin.env | {"OUTHAUL_BROKER": redis_server.url}, tmp_path / "worker.log"
    serve = [worker, "worker", "--processes=1"]
    signed = env | {"AWS_ACCESS_KEY_ID": "worker"}
    move = [head, "publish", "s3://work/run/", "s3://results/out/", "--mode=move", "--tag=project=atlas"]

    with ServerProcess(
        "the worker", serve, log, lambda: b"worker ready" in log.read_bytes(), signed
    ).running():
        ran = subprocess.run(move, cwd=tmp_path, env=os.environ | env, capture_output=True, text=True)

    if ran.returncode == 3 and "message version" in ran.stderr:
        assert standin.compare("work/kept/", "work/run/").identical and not standin.keys("results")
        return
    assert ran.returncode == 0, ran.stderr + log.read_text()
    assert standin.compare("work/kept/", "results/out/", headers=True).identical
    assert all(each.tags == {"project": "atlas"} for each in standin.objects("results/").values())
    assert not standin.keys("work/run/") and not standin.uploads()
    assert standin.count("CopyObject", access_key="worker") >= 20
    assert standin.count("UploadPartCopy", access_key="worker") >= 2


def test_amazon_is_sent_no_more_requests_than_the_release_sent(released, standin, tmp_path):
    def requests_of(program, folder):
        standin.reset(latency_scale=0)
        standin.configure_bucket("results")
        standin.generate("work/run/", 300)
        standin.seed("work/run/", {"large.bam": 1 << 30, "one": 1})
        standin.seed("results/out/", {"large.bam": 1, "stale": 1})
        (folder / "here").mkdir(parents=True)
        (folder / "here" / "large").write_bytes(bytes(17 << 20))
        (folder / "here" / "small").write_bytes(b"data")
        for arguments in (
            ["s3://work/run/one", "s3://results/one/"],
            ["here/", "s3://results/up/"],
            ["s3://results/up/", "down/"],
            ["s3://work/run/", "s3://results/out/", "--prune", "--tag=project=atlas"],
            ["s3://work/run/", "s3://results/out/", "--tag=project=atlas"],
            ["s3://work/run/", "s3://results/moved/", "--mode=move"],
        ):
            standin.clear_counts()
            command = [program, "publish", "--processes=1", *arguments]
            subprocess.run(command, cwd=folder, env=os.environ | standin.env, capture_output=True, check=True)
            yield standin.stats().by_operation

    before = list(requests_of(released, tmp_path / "before"))
    now = list(requests_of(OUTHAUL, tmp_path / "now"))
    assert all(each.total() <= earlier.total() for each, earlier in zip(now, before, strict=True)), (
        now,
        before,
    )


@pytest.mark.parametrize("format", ["jsonl", "csv"])
def test_a_released_receipt_is_checked_without_its_ledger(released, standin, point_at, cli, format):
    point_at(standin).seed("work/run/", {"a": b"a", "line\nbreak": b"b"})
    standin.seed("results/out/", {"a": b"a"})
    receipt = f"s3://results/out/receipt.{format}"
    publishing = [released, "publish", "s3://work/run/", "s3://results/out/", "--receipt", receipt]
    subprocess.run([*publishing, "--state-dir", "theirs"], check=True, capture_output=True)

    ran = cli("verify", "--from", receipt, "--deep", "--json")
    assert (ran.code, ran.json["verified"], ran.json["unlisted"]) == (0, 2, 0)
