"""S3's faults, met by a whole run."""

import itertools
import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.scene import IN_PARTS, MIB, counts, errors, publish, resume, rows

COPIES = ["CopyObject", "UploadPartCopy"]
STEPS = ["CopyObject", "CreateMultipartUpload", "UploadPartCopy", "CompleteMultipartUpload", "DeleteObjects"]
FILES = {"small": 5000, "big": 11 * MIB}
FAULTS = {
    "500": ("error", {"status": 500}),
    "503": ("error", {"status": 503}),
    "409": ("error", {"status": 409}),
    "reset": ("reset", {}),
    "error in a 200": ("error_in_200", {}),
    "empty 200": ("empty_200", {}),
    "cut 200": ("cut_200", {}),
    "lost reply": ("lost_reply", {}),
    "500 after landing": ("error", {"landed": True}),
    "empty 200 after landing": ("empty_200", {"landed": True}),
}


@pytest.fixture
def s3(s3):
    s3.seed(s3.W, FILES)
    s3.clone(s3.W, f"{s3.work}/kept/")
    yield s3
    s3.release(drop=True)
    assert not s3.uploads()


@pytest.fixture(params=["native", "boto3", "s5cmd"])
def engine(request, programs):
    if request.param == "s5cmd":
        programs("s5cmd")
    return request.param


def arrived(s3):
    return s3.compare(f"{s3.work}/kept/", s3.R).identical


def meanwhile(s3, condition, act, **options):
    """Publish, and `act` once the condition holds."""
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(publish, s3.W, s3.R, **IN_PARTS | options)
        s3.wait_until(lambda: running.done() or condition())
        act()
        return running.result()


def test_the_command_tries_a_500_five_times_and_a_denial_once_and_resume_copies_only_those(s3, command):
    s3.seed(s3.W, {f"fine{n}": 1 for n in range(46)} | {"broken": 1, "denied": 1})
    broken = s3.fault("error", status=500, operation="CopyObject", key="run1/broken")
    denied = s3.fault("error", status=403, operation="CopyObject", key="run1/denied")
    ran = command("publish", s3.W, s3.R, "--retry-delay", "1ms", "--batch-size", 50)
    assert (ran.code, s3.hits(broken), s3.hits(denied), len(s3.keys(s3.R))) == (1, 5, 1, 48)
    assert all(word in ran.out + ran.err for word in (s3.W + "broken", s3.W + "denied", "outhaul resume"))
    assert set(s3.writes(s3.R).values()) == {1}
    s3.clear_faults()
    s3.clear_counts()
    ran = command("resume", "--json")
    assert (ran.code, ran.json["copied"], s3.count("CopyObject")) == (0, 50, 2)
    assert s3.compare(s3.W, s3.R).identical


def test_no_engine_retries_under_the_policy(s3, engine):
    s3.seed(s3.W, {"denied": 1})
    broken = s3.fault("error", operation="CopyObject", key="run1/small")
    denied = s3.fault("error", status=403, operation="CopyObject", key="run1/denied")
    receipt = rows(publish(s3.W, s3.R, engine=engine))
    assert (s3.hits(broken), s3.hits(denied)) == (5, 1)
    told = {name: (row.status, row.attempts, row.engine) for name, row in receipt.items() if name != "big"}
    assert told == {"small": ("failed", 5, engine), "denied": ("failed", 1, engine)}


def test_the_waits_begin_at_350_ms_and_double(s3, monkeypatch):
    import tenacity

    waits = []

    async def note(seconds):
        waits.append(seconds)

    real = tenacity.AsyncRetrying
    monkeypatch.setattr(tenacity, "AsyncRetrying", lambda **policy: real(sleep=note, **policy))
    s3.fault("error", operation="CopyObject")
    publish(s3.W + "small", s3.R, retry_delay=None)
    assert waits == pytest.approx([0.35, 0.7, 1.4, 2.8], rel=0.25) and waits[1] != 2 * waits[0]


def test_the_waits_are_really_waited(s3):
    s3.configure(log=True)
    s3.fault("error", operation="CopyObject")
    publish(s3.W + "small", s3.R, retry_delay="20ms", retry_jitter=0)
    gaps = [b.time - a.time for a, b in itertools.pairwise(s3.log("CopyObject"))]
    assert all(gap > 0.9 * least for gap, least in zip(gaps, [0.02, 0.04, 0.08, 0.16], strict=True))


@pytest.mark.parametrize(("kind", "details"), FAULTS.values(), ids=FAULTS)
def test_a_move_outlasts_a_fault_at_every_step(s3, engine, kind, details):
    steps = [*STEPS, "ListObjectsV2"]
    rules = [s3.fault(kind, operation=step, times=1, **details) for step in steps]
    result = publish(s3.W, s3.R, mode="move", engine=engine, **IN_PARTS)
    assert (counts(result), errors(result)) == ((2, 0, 0), "")
    assert arrived(s3) and not s3.keys(s3.W)
    assert all(map(s3.hits, rules))


@pytest.mark.parametrize("overwrite", [None, "true", "false"])
@pytest.mark.parametrize("encryption", [{}, {"sse_kms_key_id": "alias/results"}])
def test_a_write_whose_reply_was_lost_reads_as_copied(s3, overwrite, encryption):
    if overwrite != "false":
        s3.seed(s3.R, FILES)
    for step in "CopyObject", "CompleteMultipartUpload":
        s3.fault("lost_reply", operation=step, times=1)
    result = publish(s3.W, s3.R, overwrite=overwrite, tags={"a": "b"}, **encryption, **IN_PARTS)
    assert counts(result) == (2, 0, 0) and arrived(s3)
    assert {name: row.target_etag for name, row in rows(result).items()} == {
        name: there.etag for name, there in s3.objects(s3.R).items()
    }


@pytest.mark.parametrize("overwrite", [None, "true"])
def test_an_older_copy_is_not_taken_for_an_upload_that_vanished(s3, overwrite):
    publish(s3.W, s3.R, **IN_PARTS)
    s3.fault("error", code="NoSuchUpload", status=404, operation="CompleteMultipartUpload", times=1)
    assert publish(s3.W, s3.R, overwrite=overwrite, acl="bucket-owner-full-control", **IN_PARTS).copied == 2
    assert s3.objects(s3.R)["big"].acl == "bucket-owner-full-control"


@pytest.mark.parametrize("step", STEPS[1:4])
@pytest.mark.parametrize("kind", ["error", "empty_200"])
def test_an_upload_that_gives_up_fails_and_is_aborted(s3, step, kind):
    s3.fault(kind, operation=step, landed=step != "CompleteMultipartUpload")
    result = publish(s3.W, s3.R, mode="move", **IN_PARTS)
    assert counts(result) == (1, 0, 1) and step in errors(result)
    assert (s3.keys(s3.W), s3.keys(s3.R)) == (["big"], ["small"])


def test_a_stalled_request_is_sent_again(s3, engine):
    stall = s3.fault("stall", operation="CopyObject", times=1)
    result = publish(s3.W, s3.R, engine=engine, request_timeout=0.4, max_attempts=-1, **IN_PARTS)
    assert counts(result) == (2, 0, 0) and arrived(s3) and s3.hits(stall) == 1


def test_slow_down_counts_as_throttles_and_costs_no_attempt(s3, engine):
    s3.fault("error", code="SlowDown", operation="CopyObject", key="run1/small", times=2)
    row = rows(publish(s3.W, s3.R, engine=engine, max_attempts=1))["small"]
    assert (row.status, row.attempts, row.throttles) == ("copied", 1, 2)


def test_the_network_being_away_costs_no_attempt(s3, engine):
    s3.fault("stall", operation=COPIES, times=4)
    result = meanwhile(
        s3, lambda: s3.stats().stalled == 4, lambda: s3.go_away(1), engine=engine, max_attempts=1
    )
    assert (counts(result), errors(result)) == ((2, 0, 0), "") and arrived(s3)


@pytest.mark.parametrize("renews", [True, False])
def test_credentials_that_expire_between_parts_are_renewed_or_named(s3, tmp_path, monkeypatch, renews):
    def issue(token):
        expiry = (datetime.now(UTC) + timedelta(hours=1)).isoformat()
        keys = {"Version": 1, "AccessKeyId": "role", "SecretAccessKey": "secret", "SessionToken": token}
        (tmp_path / "keys").write_text(json.dumps(keys | {"Expiration": expiry}))

    def expire():
        issue("second" if renews else "first")
        s3.fault("error", code="ExpiredToken", token="first", operation=STEPS)
        s3.release()

    issue("first")
    (tmp_path / "config").write_text(f"[profile role]\ncredential_process = cat {tmp_path}/keys\n")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    s3.fault("stall", operation="UploadPartCopy", times=1)
    result = meanwhile(s3, lambda: s3.stats().stalled and s3.keys(s3.R), expire, profile="role")
    assert arrived(s3) if renews else "ExpiredToken" in rows(result)["big"].error


def test_a_skewed_clock_is_corrected(s3, engine):
    s3.configure(clock_skew_s=3600)
    assert counts(publish(s3.W, s3.R, engine=engine, **IN_PARTS)) == (2, 0, 0) and arrived(s3)


@pytest.mark.parametrize("status", [301, 307, 400])
def test_each_bucket_is_found_in_its_own_region(s3, engine, status):
    s3.configure_bucket(s3.work, region="eu-west-1", redirect_status=status)
    s3.configure_bucket(s3.results, region="ap-south-1", redirect_status=status)
    result = publish(s3.W, s3.R, mode="move", engine=engine, max_attempts=1, **IN_PARTS)
    assert counts(result) == (2, 0, 0) and arrived(s3) and not s3.keys(s3.W)


@pytest.mark.parametrize("after", [1, 3])
def test_a_source_replaced_between_parts_never_gives_a_mix(s3, after):
    s3.replace_source("ab/12cd/big", after=after)
    result = publish(s3.W, s3.R, mode="move", **IN_PARTS)
    assert "changed after it was planned" in rows(result)["big"].error
    assert s3.keys(s3.R) == ["small"]
    newer = s3.objects(s3.W)["big"].content
    assert resume().state == "succeeded" and s3.objects(s3.R)["big"].content == newer


def test_a_source_replaced_after_planning_is_not_published_as_the_planned_one(s3, engine):
    def replace():
        s3.seed(s3.W, {"small": 5000})
        s3.release()

    s3.fault("stall", operation="CopyObject", times=1)
    result = meanwhile(s3, lambda: s3.stats().stalled, replace, mode="move", engine=engine)
    assert "changed after it was planned" in rows(result)["small"].error
    assert s3.keys(s3.W) == ["small"]


@pytest.mark.parametrize(
    ("overwrite", "outcome"), [(None, (0, 0, 2)), ("false", (0, 2, 0)), ("true", (2, 0, 0))]
)
def test_a_target_that_someone_wrote_after_planning_stays_unless_overwrite_is_true(s3, overwrite, outcome):
    def write():
        s3.seed(s3.R, dict.fromkeys(FILES, b"theirs"))
        s3.release()

    s3.fault("stall", operation=COPIES, times=4)
    result = meanwhile(s3, lambda: s3.stats().stalled == 4, write, overwrite=overwrite)
    assert counts(result) == outcome
    assert arrived(s3) if overwrite == "true" else s3.read(s3.R) == dict.fromkeys(FILES, b"theirs")
