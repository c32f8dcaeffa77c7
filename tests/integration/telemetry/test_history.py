from pathlib import Path

import pytest

import outhaul
from outhaul_publisher.ledger.ledger import Ledger


@pytest.fixture
def s3(standin, point_at):
    standin.generate("work", 20)
    standin.seed("results", {})
    return point_at(standin)


def publish_three(**options):
    for number in range(3):
        outhaul.publish("s3://work/", f"s3://results/{number}/", **options)
    with Ledger(Path(".outhaul")) as ledger:
        ledger.db.run("UPDATE runs SET seconds = 2")  # on a busy machine, real times would disagree


def dry_run(cli, *options, source="s3://work/", target="s3://results/next/"):
    return cli("publish", source, target, "--dry-run", "--json", *options).json


def test_a_dry_run_has_a_time_once_there_is_history(cli, s3):
    before = dry_run(cli)
    assert (before["estimated_seconds"], "too little history" in before["estimate_note"]) == (None, True)
    publish_three()
    assert dry_run(cli)["estimated_seconds"] == pytest.approx(2)
    assert dry_run(cli, "--max-rate", "5")["estimated_seconds"] == pytest.approx(4)


def test_runs_on_another_store_or_engine_are_no_guide(cli, s3):
    publish_three()
    Path("here").write_text("x")
    for unlike in (
        dry_run(cli, "--store-name", "another"),
        dry_run(cli, "--engine", "boto3"),
        dry_run(cli, source="here", target="there/"),
    ):
        assert "0 of 3" in unlike["estimate_note"]


def test_a_resumed_run_is_no_guide(cli, s3):
    publish_three()
    s3.fault("error", operation="CopyObject", code="AccessDenied", times=1)
    failed = outhaul.publish("s3://work/", "s3://results/failed/", fail_on_error=False)
    assert (failed.failed, outhaul.resume(failed.run).state) == (1, "succeeded")
    assert "from 3 earlier runs" in dry_run(cli)["estimate_note"]
