"""The head killed or interrupted at each stage, and `resume` after it."""

import json
import signal

import pytest

import outhaul
from outhaul.state import lease
from tests.support.cluster import copied_so_far, in_ledger, wait_until


def kill(process):
    process.kill()
    process.wait()


def test_a_head_killed_while_planning_is_resumed_and_no_second_head_joins_it_before(site, command):
    site.s3.generate(site.work, 200)
    site.s3.configure(page_entries=20)
    site.stall("ListObjectsV2", bucket=site.work.split("/")[2], after=4)
    head = command.start("publish", site.work, site.results)
    wait_until(lambda: site.s3.stats().stalled and copied_so_far())
    with pytest.raises(outhaul.RequestError, match="is being driven by another outhaul"):
        outhaul.resume()

    kill(head)
    assert not in_ledger("SELECT planning_ended FROM runs")
    site.carry_on()
    result = outhaul.resume()

    assert result.copied == len(list(result.receipt())) == 200
    assert site.is_published and not site.s3.writes(site.results, at_least=2)


def test_a_head_killed_while_reading_a_stream_publishes_what_it_had_and_deletes_nothing(site, command):
    site.s3.seed(site.work, {"a": 1, "b": 1, "never-sent": 1})
    site.stall(key="out/b")
    head = command.start("publish", "--manifest=-", "--mode=move", f"--to={site.results}")
    head.stdin.writelines(json.dumps({"source": site.work + name}) + "\n" for name in "ab")
    head.stdin.flush()
    site.wait_for_stalled()

    kill(head)
    site.carry_on()

    with pytest.raises(outhaul.PublishError, match="the input is incomplete"):
        outhaul.resume()
    assert site.s3.keys(site.results) == ["a", "b"] and len(site.s3.keys(site.work)) == 3


def test_the_finished_parts_of_a_huge_object_outlive_a_killed_head(site, command):
    site.s3.seed(site.work, {"huge.bam": 20 << 30})
    site.stall("UploadPartCopy", after=12)
    head = command.start("publish", site.work, site.results, "--part-size=1GiB")
    site.wait_for_stalled(8)
    wait_until(lambda: in_ledger("SELECT count(*) FROM parts") == 12)

    kill(head)
    site.carry_on()
    site.s3.clear_counts()

    assert outhaul.resume().copied == 1 and site.is_published
    assert (site.s3.count("CreateMultipartUpload"), site.s3.count("UploadPartCopy")) == (0, 8)


def test_a_move_killed_while_deleting_ends_by_deleting_only_what_is_still_published(site, command):
    site.s3.seed(site.work, {"a": 1, "b": 1, "since-lost": 1})
    site.stall(["DeleteObjects", "DeleteObject"])
    head = command.start("publish", site.work, site.results, "--mode=move")
    site.wait_for_stalled()

    kill(head)
    site.carry_on()
    site.s3.client.delete_object(Bucket=site.work.split("/")[2], Key="run/a")  # as if that one had landed
    site.s3.client.delete_object(Bucket=site.results.split("/")[2], Key="out/since-lost")
    result = outhaul.resume(fail_on_error=False)

    statuses = {row.source.rpartition("/")[2]: row.status for row in result.receipt()}
    assert statuses == {"a": "moved", "b": "moved", "since-lost": "failed"}
    assert site.s3.keys(site.work) == ["since-lost"]
    assert outhaul.resume().state == "succeeded"
    assert (site.s3.keys(site.work), len(site.s3.keys(site.results))) == ([], 3)


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_an_interrupted_head_keeps_what_is_done_and_says_how_to_go_on(site, command, number, code):
    site.s3.generate(site.work, 10)
    site.s3.fault("error", operation="CopyObject", after=6)
    head = command.start("publish", site.work, site.results, "--retry-delay=80s", "--json")
    wait_until(lambda: site.s3.count("CopyObject") == 10)

    head.send_signal(number)
    out, err = head.communicate(timeout=60)

    summary = json.loads(out)
    assert (head.returncode, summary["state"], summary["copied"]) == (code, "interrupted", 6)
    assert f"outhaul resume {summary['run']}" in err and "Traceback" not in err
    site.carry_on()
    assert outhaul.resume(summary["run"]).copied == 10 and site.s3.count("CopyObject") == 14


def test_with_a_state_url_another_folder_takes_over_once_the_first_head_is_gone(
    site, command, tmp_path, monkeypatch
):
    state = f"s3://{site.s3.bucket()}/state/"
    elsewhere = {"state_url": state, "state_dir": str(tmp_path / "elsewhere")}
    kept = site.work.replace("run/", "kept/")
    site.s3.generate(site.work, 10)
    site.s3.seed(site.work, {"huge.bam": 6 << 30})
    site.s3.clone(site.work, kept)
    site.stall("UploadPartCopy", after=2)
    head = command.start(
        *("publish", site.work, site.results, "--mode=move", "--part-size=1GiB"),
        *("--run-name=nightly", f"--state-url={state}"),
    )
    wait_until(lambda: site.s3.stats().stalled)
    with pytest.raises(outhaul.RequestError, match="driven by an outhaul on another machine"):
        outhaul.resume("nightly", **elsewhere)

    kill(head)
    site.carry_on()
    monkeypatch.setattr(lease, "FREE_AFTER_S", 0)
    result = outhaul.resume("nightly", **elsewhere)

    assert result.copied == 11 and site.s3.compare(kept, site.results).identical
    assert not site.s3.uploads() and not site.s3.keys(site.work)
    # The first folder's ledger is now stale, and must learn of the rest from the checkpoint.
    assert outhaul.resume("nightly").copied == 11 and not site.s3.writes(site.results, at_least=2)


def test_a_head_whose_run_has_been_taken_over_stops_and_deletes_nothing(site):
    bucket = site.s3.bucket()
    site.s3.generate(site.work, 2)
    site.stall()
    run = site.start(mode="move", state_url=f"s3://{bucket}/")
    wait_until(lambda: site.s3.stats().stalled)
    [key] = [key for key in site.s3.keys(bucket) if key.endswith(".json")]
    record = json.load(site.s3.client.get_object(Bucket=bucket, Key=key)["Body"])

    site.s3.seed(bucket, {key: json.dumps(record | {"head": "another"}).encode()})
    site.carry_on(drop=False)

    with pytest.raises(outhaul.UnreachableError, match="another head has taken run"):
        run.result()
    assert len(site.s3.keys(site.work)) == 2
