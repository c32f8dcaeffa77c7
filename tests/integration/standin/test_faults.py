from concurrent.futures import ThreadPoolExecutor

import pytest
from botocore.exceptions import BotoCoreError, ClientError

from benchmarks.standin.client import run_standin


@pytest.mark.parametrize("landed", [False, True])
@pytest.mark.parametrize("kind", ["error", "error_in_200", "cut_200", "reset"])
def test_a_fault_fails_the_request_before_or_after_its_write(standin, copy, kind, landed):
    rule = standin.fault(kind, operation="CopyObject", times=1, landed=landed)
    with pytest.raises((BotoCoreError, ClientError)):
        copy()
    assert standin.keys("results") == ["out"] * landed
    copy()
    assert (standin.hits(rule), standin.writes("results")) == (1, {"out": 1 + landed})


def test_an_empty_200_has_no_etag(standin, copy):
    standin.fault("empty_200")
    assert "ETag" not in copy().get("CopyObjectResult", {})
    assert not standin.keys("results")


def test_a_rule_strikes_only_what_it_names(standin, copy, refusal):
    standin.configure(log=True)
    standin.expire(access_key="another")
    standin.fault("error", status=409, regex=r"\.bam$", after=1)
    copy(target="a.bam")
    copy(target="a.txt")
    assert refusal(copy, target="b.bam") == "ConditionalRequestConflict"
    assert [(entry.key, entry.status) for entry in standin.log()] == [
        ("a.bam", 200),
        ("a.txt", 200),
        ("b.bam", 409),
    ]


def test_a_misspelt_control_is_refused(standin):
    for call in (
        lambda: standin.fault("eror"),
        lambda: standin.count("Copy"),
        lambda: standin.configure(slot=1),
    ):
        with pytest.raises(ValueError, match=r"eror|Copy|slot"):
            call()


def test_the_target_condition_is_decided_when_the_write_lands(standin, copy, refusal):
    standin.fault("delay", seconds=1)
    with ThreadPoolExecutor() as pool:
        late = pool.submit(refusal, copy, IfNoneMatch="*")
        standin.wait_until(lambda: standin.count("CopyObject"))
        standin.seed("results", {"out": 1})
        assert late.result() == "PreconditionFailed"


def test_requests_beyond_a_caller_s_slots_queue(standin, copy):
    standin.configure(slots=2)
    standin.fault("stall", times=2)
    with ThreadPoolExecutor(5) as pool:
        pool.map(lambda number: copy(target=str(number)), range(5))
        standin.wait_until(lambda: standin.stats().in_flight == 5)
        assert not standin.keys("results")
        assert standin.release() == 2
    assert len(standin.keys("results")) == 5
    assert list(standin.stats().peak_by_access_key.values()) == [2]


def test_writes_beyond_a_prefix_s_rate_are_told_to_slow_down(standin, copy, refusal):
    standin.limit_writes("results/hot/", 0.001, burst=1)
    copy(target="hot/1")
    copy(target="cold/1")
    assert refusal(copy, target="hot/2") == "SlowDown"


def test_each_top_folder_has_a_limit_of_its_own(standin, copy, refusal):
    standin.configure(prefix_writes_per_s=1)
    copy(target="cold/1")
    copy(target="hot/a/1")
    assert refusal(copy, target="hot/b/2") == "SlowDown"


def test_the_tail_holds_its_share_of_requests_and_loses_none(standin, copy):
    standin.configure(tail_share=0.25, tail_s=0.001)
    for number in range(100):
        copy(target=str(number))
    assert 10 < standin.stats().held < 40
    assert len(standin.keys("results")) == 100


def test_a_skewed_clock_refuses_requests(standin, copy, refusal):
    standin.configure(clock_skew_s=1000)
    assert refusal(copy) == "RequestTimeTooSkewed"


@pytest.mark.parametrize("status", [301, 400])
def test_boto3_follows_a_bucket_to_its_region(standin, status):
    bucket = standin.bucket(region="eu-west-2", redirect_status=status)
    standin.client.put_object(Bucket=bucket, Key="k")
    assert standin.stats().by_status == {status: 1, 200: 1}


def test_the_network_goes_away_and_comes_back(standin, copy):
    standin.go_away()
    with pytest.raises(BotoCoreError):
        copy()
    standin.come_back()
    copy()
    assert standin.count() == 1


def test_real_bytes_survive_tls_and_its_chunked_uploads():
    with run_standin(tls=True, latency_scale=0) as standin:
        place = {"Bucket": standin.bucket(), "Key": "k"}
        standin.client.put_object(**place, Body=b"one\r\ntwo")
        assert standin.client.get_object(**place)["Body"].read() == b"one\r\ntwo"
