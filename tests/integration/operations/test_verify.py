import os
import sqlite3

import pytest

import outhaul
from outhaul_publisher.ledger.database import FILE_NAME

ROUTE = "s3://work/run/", "s3://results/out/"
MIB = 1 << 20
IN_PARTS = {"multipart_threshold": "5MB", "part_size": "5MB"}


def verdicts(ran):
    return {problem["target"].rpartition("/")[2]: problem["verdict"] for problem in ran.json["problems"]}


def test_an_untouched_run_passes_by_listing_alone(s3, cli, monkeypatch):
    s3.generate("work/run/", 2500)
    outhaul.publish(*ROUTE)
    monkeypatch.setattr("outhaul_publisher.verify.targets.ROWS_AT_ONCE", 900)
    s3.clear_counts()
    ran = cli("verify", "--json")
    assert (ran.code, ran.json["state"], ran.json["verified"]) == (0, "passed", 2500)
    assert s3.count(["HeadObject", "GetObject"]) == 0
    assert s3.count("ListObjectsV2", bucket="results") <= 4 and s3.count("ListObjectsV2", bucket="work") == 3


@pytest.mark.parametrize("how", [[], ["--deep"]])
def test_missing_resized_and_rewritten_files_are_each_named(s3, cli, how):
    s3.seed("work/run/", dict.fromkeys(["fine", "gone", "longer", "other\nbytes"], b"abcd") | {"empty": b""})
    outhaul.publish(*ROUTE)
    s3.client.delete_object(Bucket="results", Key="out/gone")
    s3.seed("results/out/", {"longer": b"abcde", "other\nbytes": b"abce"})
    ran = cli("verify", "--json", *how)
    assert (ran.code, ran.json["verified"]) == (1, 2)
    assert verdicts(ran) == {"gone": "missing", "longer": "changed", "other\nbytes": "changed"}
    assert len(cli("verify", *how).out.splitlines()) == 3


@pytest.mark.parametrize("how", [[], ["--deep"]])
@pytest.mark.parametrize("overwrite", ["false", "lenient"])
def test_a_file_that_was_left_alone_is_not_called_verified(s3, cli, overwrite, how):
    s3.seed("work/run/", {"new": b"new", "old": b"ours"})
    s3.seed("results/out/", {"old": b"them"})
    outhaul.publish(*ROUTE, overwrite=overwrite)
    ran = cli("verify", "--json", *how)
    assert (ran.code, ran.json["verified"], ran.json["left_alone"]) == (0, 1, 1)
    s3.client.delete_object(Bucket="results", Key="out/old")
    assert verdicts(cli("verify", "--json", *how)) == {"old": "missing"}


def test_a_file_that_was_skipped_on_proof_is_verified(s3, cli):
    s3.seed("work/run/", {"a": b"a", "b": b"b"})
    outhaul.publish("s3://work/run/a", "s3://results/out/")
    s3.seed("results/out/", {"b": b"b"})
    assert outhaul.publish(*ROUTE).skipped == 2
    assert cli("verify", "--json").json["verified"] == 2


def test_a_failed_row_fails_even_if_something_is_at_its_target(s3, cli):
    s3.seed("work/run/", {"a": b"a", "denied": b"d"})
    s3.fault("error", status=403, operation="CopyObject", key="out/denied")
    outhaul.publish(*ROUTE, fail_on_error=False)
    s3.seed("results/out/", {"denied": b"d"})
    ran = cli("verify", "--json")
    assert (ran.code, verdicts(ran)) == (1, {"denied": "unpublished"})
    assert "outhaul resume" in ran.err


@pytest.mark.parametrize(
    "as_if_the_head_died",
    [
        "UPDATE transfers SET status = 'pending'",
        "UPDATE runs SET planning_ended = 0",
        "UPDATE runs SET input_closed = 0",
    ],
)
def test_an_unfinished_run_fails(s3, cli, as_if_the_head_died):
    s3.seed("work/run/", {"a": b"a"})
    outhaul.publish(*ROUTE)
    ledger = sqlite3.connect(f".outhaul/{FILE_NAME}", isolation_level=None)
    ledger.execute(as_if_the_head_died)
    ledger.close()
    assert cli("verify").code == 1


def test_deep_reads_to_the_last_byte_and_forgives_the_same_bytes_under_another_etag(s3, cli):
    content = os.urandom(9 * MIB)
    s3.seed("work/run/", {"same": content, "last": content})
    outhaul.publish(*ROUTE, **IN_PARTS)
    s3.seed("results/out/", {"same": content, "last": content[:-1] + bytes([content[-1] ^ 1])})
    assert verdicts(cli("verify", "--json")) == {"same": "changed", "last": "changed"}
    assert verdicts(cli("verify", "--json", "--deep")) == {"last": "changed"}


@pytest.mark.parametrize("checksum", [None, "SHA256", "CRC32"])
def test_deep_goes_by_the_md5_or_the_checksum_once_the_source_is_gone_or_changed(s3, cli, checksum):
    s3.seed("work/run/", {"moved": b"1111", "remade": b"2222", "spoilt": b"3333"})
    outhaul.publish(*ROUTE, mode="move", checksum_algorithm=checksum)
    s3.seed("work/run/", {"remade": b"9999"})
    s3.seed("results/out/", {"spoilt": b"3334"})
    ran = cli("verify", "--json", "--deep")
    assert (ran.json["verified"], verdicts(ran)) == (2, {"spoilt": "changed"})


@pytest.mark.parametrize("checksum", [None, "SHA256"])  # S3's own CRC64NVME, and a checksum of parts
def test_a_moved_multipart_object_goes_by_the_checksum_that_the_store_keeps(s3, cli, checksum):
    s3.seed("work/run/", {"kept": 11 * MIB, "swapped": 11 * MIB}, parts=2)
    outhaul.publish(*ROUTE, mode="move", checksum_algorithm=checksum, **IN_PARTS)
    s3.seed("results/out/", {"swapped": 11 * MIB}, parts=3, checksum=checksum or "CRC64NVME")
    ran = cli("verify", "--json", "--deep")
    assert (ran.json["verified"], verdicts(ran)) == (1, {"swapped": "changed"})


def test_a_moved_file_with_no_evidence_left_is_unverifiable(cli, tmp_path):
    (tmp_path / "a").write_text("bytes")
    outhaul.publish("a", "out/", mode="move")
    ran = cli("verify", "--json", "--deep")
    assert (ran.code, ran.json["state"], verdicts(ran)) == (3, "inconclusive", {"a": "unverifiable"})


@pytest.mark.parametrize(("sse", "expected"), [("aws:kms", "unverifiable"), ("AES256", "changed")])
def test_bytes_that_lack_their_etags_md5_are_damaged_unless_kms_made_the_etag(s3, cli, sse, expected):
    s3.seed("work/run/", {"a": 100})  # the stand-in's invented bytes do not have their ETag's MD5
    outhaul.publish(*ROUTE, mode="move", sse=sse)
    assert verdicts(cli("verify", "--json", "--deep")) == {"a": expected}


def test_a_target_that_cannot_be_read_is_never_passed(s3, cli):
    s3.seed("work/run/", {"a": b"a"})
    outhaul.publish(*ROUTE)
    s3.fault("error", status=403, bucket="results", operation="GetObject")
    ran = cli("verify", "--deep")
    assert ran.code == 3 and "unverifiable" in ran.out and "s3:GetObject" in ran.out
    s3.fault("error", status=403, bucket="results")
    assert cli("verify").code == 3
    s3.clear_faults()
    s3.remove_bucket("results")
    ran = cli("verify")
    assert ran.code == 3 and "NoSuchBucket" in ran.err


def test_the_runs_own_settings_are_used(s3, cli, monkeypatch):
    s3.seed("work/run/", {"a": b"a"})
    s3.configure_bucket("results", requester_pays=True)
    outhaul.publish(*ROUTE, request_payer=True, run_name="paid")
    outhaul.publish("s3://work/none", "s3://work/out/", fail_on_error=False)
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"{s3.url}/elsewhere")
    assert cli("verify", "paid", "--deep").code == 0
    assert cli("verify").code == 1
    assert cli("verify", "no-such-run").code == 2


def test_an_ingest_is_passed_over_and_refused_by_name(s3, cli, tmp_path):
    s3.seed("work/run/", {"a": b"a"})
    published = outhaul.publish(*ROUTE)
    (tmp_path / "trace.txt").write_text("task_id\thash\tname\tstatus\n1\tab/123456\tA\tCOMPLETED\n")
    ingested = cli("ingest", "trace.txt", "--json").json
    assert cli("verify", "--json").json["run"] == published.run
    assert cli("verify", ingested["run"]).code == 2


@pytest.mark.parametrize("mode", ["copy", "link", "symlink", "rellink", "copyNoFollow"])
def test_local_files_and_links_pass_until_their_bytes_are_gone(cli, tmp_path, mode):
    (tmp_path / "work/empty").mkdir(parents=True)
    (tmp_path / "work/a").write_text("some bytes")
    (tmp_path / "work/alias").symlink_to("a")
    outhaul.publish("work/", "out/", mode=mode)
    for how in [], ["--deep"]:
        ran = cli("verify", *how)
        assert ran.code == 0, ran.out
    (tmp_path / "out/a").resolve().unlink()
    assert verdicts(cli("verify", "--json"))["a"] == "missing"


def test_deep_finds_local_damage_that_keeps_the_size_and_the_date(cli, tmp_path):
    (tmp_path / "a").write_text("right")
    outhaul.publish("a", "out/")
    target = tmp_path / "out/a"
    before = target.stat()
    target.write_text("wrong")
    os.utime(target, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (cli("verify").code, cli("verify", "--deep").code) == (0, 1)


def test_a_reader_that_leaves_early_does_not_change_the_verdict(command, tmp_path):
    (tmp_path / "a").write_text("bytes")
    outhaul.publish("a", "out/")
    (tmp_path / "out/a").unlink()
    process = command.start("verify")
    process.stdout.close()
    assert process.wait() == 1 and "1 missing" in process.stderr.read()
