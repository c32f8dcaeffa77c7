"""Large jobs of small copies, which are sent from a form. They must fare as any other copy does."""

import gc
from urllib.parse import quote

import pytest
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from outhaul_core.executor import JOBS_PER_WORKER
from outhaul_core.storage.s3.forms import CopyForm
from outhaul_workers.execution.quick import FEWEST_FILES, QuickCopies
from tests.support.scene import counts, publish, rows

# The jobs of the first wave find no form, since no copy has succeeded yet.
FIRST_WAVE = (JOBS_PER_WORKER + 1) * FEWEST_FILES
LAST_JOB = {f"z/{number:03}": 10 for number in range(FEWEST_FILES - 3)} | {
    "z/é +%.txt": 1,
    "z/x": 5,
    "z/empty": 0,
}
FILES = FIRST_WAVE + len(LAST_JOB)
X = {"operation": "CopyObject", "key": "run1/z/x"}


@pytest.fixture
def s3(s3, monkeypatch):
    s3.configure_bucket(s3.results, versioned=True)
    s3.seed(s3.W, {f"a/{number}": 10 for number in range(FIRST_WAVE)} | LAST_JOB)
    sent, send = set(), CopyForm.send

    def watched(form, source, *rest):
        sent.add(source)
        return send(form, source, *rest)

    monkeypatch.setattr(CopyForm, "send", watched)
    yield s3
    s3.release(drop=True)
    assert {s3.W + "z/x", s3.W + "z/é +%.txt"} <= sent


def run(s3, **options):
    """No job leaves part-filled, however late a page of the listing is."""
    return publish(s3.W, s3.R, batch_size=FEWEST_FILES, batch_wait=600, processes=1, **options)


def is_whole(s3):
    return s3.compare(s3.W, s3.R, headers=True).identical and set(s3.writes(s3.R).values()) == {1}


@pytest.mark.parametrize(
    "options", [{}, {"overwrite": True, "tags": {"a b": "100%"}, "checksum_algorithm": "SHA256"}]
)
def test_a_form_sends_what_a_full_call_does_and_botocore_signs_it_alike(s3, monkeypatch, options):
    keys = {"AWS_ACCESS_KEY_ID": "AKID", "AWS_SECRET_ACCESS_KEY": "se/cr+et", "AWS_SESSION_TOKEN": "to/k%en="}
    for name, value in keys.items():
        monkeypatch.setenv(name, value)
    s3.configure(log=True)
    result = run(s3, **options)
    assert counts(result) == (FILES, 0, 0) and is_whole(s3)

    sent = {each.key: each.headers for each in s3.log("CopyObject")}
    own = "authorization", "x-amz-date", "x-amz-copy-source", "x-amz-copy-source-if-match"
    first, last = ({**sent[key], **dict.fromkeys(own)} for key in ("run1/a/0", "run1/z/é +%.txt"))
    assert first == last
    headers = sent["run1/z/é +%.txt"]
    assert headers["x-amz-copy-source-if-match"] == f'"{s3.objects(s3.W)["z/é +%.txt"].etag}"'
    signature = headers.pop("authorization").rpartition("=")[2]
    del headers["content-length"]
    request = AWSRequest("PUT", f"{s3.url}/{s3.results}/{quote('run1/z/é +%.txt')}", headers)
    request.context["timestamp"] = headers["x-amz-date"]
    theirs = S3SigV4Auth(Credentials(*keys.values()), "s3", "us-east-1")
    assert signature == theirs.signature(
        theirs.string_to_sign(request, theirs.canonical_request(request)), request
    )

    row, there = rows(result)["x"], s3.objects(s3.R)["z/x"]
    assert (row.target_etag, row.target_version, row.engine) == (there.etag, there.version, "native")
    assert (row.checksum or "").endswith(there.checksum["value"] if options else "")
    assert sum(each.features["requests"] for each in result.trace()) == FILES + 1  # and the empty one's HEAD


@pytest.mark.parametrize("landed", [False, True])
@pytest.mark.parametrize("kind", ["error", "error_in_200", "empty_200", "cut_200", "reset", "stall"])
def test_a_fault_is_met_as_in_any_other_copy(s3, kind, landed):
    s3.fault(kind, times=1, landed=landed, **X)
    assert counts(run(s3)) == (FILES, 0, 0)
    s3.release()
    s3.wait_until(lambda: not s3.stats().in_flight)
    assert is_whole(s3)


def test_a_job_that_has_ended_is_freed_without_the_collector(s3):
    gc.collect()
    gc.disable()
    try:
        run(s3)
        assert not [each for each in gc.get_objects() if type(each) is QuickCopies]
    finally:
        gc.enable()


def test_a_server_error_counts_as_an_attempt(s3):
    rule = s3.fault("error", status=500, **X)
    result = run(s3)
    assert counts(result) == (FILES - 1, 0, 1)
    assert s3.hits(rule) == rows(result)["x"].attempts == 5


def test_a_throttle_counts_as_none(s3):
    s3.fault("error", status=503, times=2, **X)
    result = run(s3, max_attempts=1)
    assert counts(result) == (FILES, 0, 0) and is_whole(s3)
    assert sum(each.features["throttles"] for each in result.trace()) == 2


def test_a_denied_file_fails_alone(s3):
    rule = s3.fault("error", status=403, **X)
    result = run(s3)
    assert counts(result) == (FILES - 1, 0, 1)
    assert "AccessDenied" in rows(result)["x"].error and s3.hits(rule) == 1


@pytest.mark.parametrize("code", ["ExpiredToken", "RequestTimeTooSkewed", "NotImplemented"])
def test_what_a_full_call_may_mend_is_sent_again_as_one(s3, code):
    s3.fault("error", code=code, times=1, **X)
    assert counts(run(s3, max_attempts=1)) == (FILES, 0, 0) and is_whole(s3)
