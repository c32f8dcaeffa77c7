import gc
import queue
import sys
import weakref
from concurrent.futures import Future, ThreadPoolExecutor, as_completed

import pytest

import outhaul
from outhaul_publisher.inputs import inbox

RUN, OUT = "s3://work/run/", "s3://results/out/"
PATIENCE_S = 60


def test_a_request_leaves_without_waiting_for_a_full_batch(s3):
    with outhaul.Publisher(batch_size=500, batch_wait="50ms") as publisher:
        future = publisher.submit(RUN + "a.bam", OUT, save_as=str.upper)
        assert isinstance(future, Future) and not future.cancel()
        done = future.result(PATIENCE_S)
        assert s3.keys(OUT) == ["A.BAM"]
        assert [(row.target, row.status) for row in done.receipt()] == [(OUT + "A.BAM", "copied")]
        with pytest.raises(outhaul.RequestError, match="has not ended"):
            _ = publisher.result
    assert publisher.close() == publisher.result and done.run == publisher.run


def test_closing_sends_a_part_filled_batch_at_once(s3):
    s3.generate("work/seven/", 7, shape="flat")
    with outhaul.Publisher(batch_size=50, batch_wait="1h") as publisher:
        for key in s3.keys("work/seven/"):
            publisher.submit(f"s3://work/seven/{key}", OUT)
    assert s3.compare("work/seven/", OUT).identical and publisher.result.jobs == 1


def test_each_future_from_many_threads_tells_of_its_own_file(s3, monkeypatch):
    monkeypatch.setattr(inbox, "MOST_WAITING", 50)  # so that they also wait for room
    s3.seed("work/many/", {f"{size}.bin": size for size in range(1, 401)})
    with outhaul.Publisher() as publisher, ThreadPoolExecutor(8) as threads:
        futures = list(threads.map(lambda n: publisher.submit(f"s3://work/many/{n}.bin", OUT), range(1, 401)))
    assert [future.result(0).bytes for future in futures] == list(range(1, 401))
    assert s3.compare("work/many/", OUT).identical


def test_repeats_of_a_request_share_one_copy_and_all_wait_for_it(s3):
    s3.fault("stall", operation="CopyObject", key="out/a.bam", times=1)
    with outhaul.Publisher() as publisher:
        futures = [publisher.submit(RUN + "a.bam", OUT) for _ in range(2)]
        s3.wait_until(lambda: s3.stats().stalled)
        futures.append(publisher.submit(RUN, OUT))
        publisher.submit(RUN + "b.bam", OUT).result(PATIENCE_S)
        assert not any(future.done() for future in futures)
        s3.release()
        assert [future.result(PATIENCE_S).copied for future in futures] == [1, 1, 3]
        assert publisher.submit(RUN + "a.bam", OUT).result(PATIENCE_S).copied == 1
    assert set(s3.writes(OUT).values()) == {1} and publisher.result.copied == 3


def test_a_failure_belongs_to_its_own_future_and_to_the_run(s3):
    s3.fault("error", status=403, operation="CopyObject", key="out/b.bam")
    with pytest.raises(outhaul.PublishError, match="4 failed"), outhaul.Publisher() as publisher:
        good = publisher.submit(RUN + "a.bam", OUT)
        bad = {
            "AccessDenied": publisher.submit(RUN + "b.bam", OUT),
            "does not exist": publisher.submit(RUN + "absent", OUT),
            "both be published": publisher.submit(RUN + "qc/report.html", OUT + "a.bam"),
            "ZeroDivisionError": publisher.submit(RUN + "qc", OUT, save_as=lambda _: 1 / 0),
        }
    assert good.result(0).copied == 1 and publisher.result.state == "failed"
    for cause, future in bad.items():
        assert cause in str(future.exception(0)) and future.exception().result.failed == 1


def test_a_refusal_among_requests_planned_together_miscounts_no_other(s3):
    with outhaul.Publisher(fail_on_error=False) as publisher:
        pairs = [("a.bam", "x"), ("b.bam", "x"), ("b.bam", "y"), ("a.bam", "z")]
        futures = [publisher.submit(RUN + source, OUT + target) for source, target in pairs]
    assert [future.result(0).bytes for future in futures] == [100, 0, 200, 100]


def test_without_fail_on_error_a_future_counts_its_failures(s3):
    with outhaul.Publisher(fail_on_error=False) as publisher:
        future = publisher.submit(RUN + "absent", OUT)
    assert future.result(0).failed == 1


def test_requests_with_nothing_to_copy_resolve(s3):
    with outhaul.Publisher() as publisher:
        futures = [
            publisher.submit(RUN, OUT, enabled=False),
            publisher.submit(RUN, OUT, pattern="*.vcf"),
            publisher.submit(RUN + "a.bam", OUT, save_as=lambda _: None),
            publisher.submit(RUN + "absent", OUT, optional=True),
        ]
        assert [future.result().copied for future in as_completed(futures, PATIENCE_S)] == [0] * 4


def test_a_wrong_request_is_refused_at_once_and_harms_no_other(s3):
    with outhaul.Publisher(tags={"project": "atlas"}) as publisher:
        for target, options in ("s4://x/", {}), (OUT, {"batch_size": 3}), (OUT, {"mode": "mv"}):
            with pytest.raises(outhaul.RequestError):
                publisher.submit(RUN, target, **options)
        publisher.submit(RUN + "a.bam", OUT, tags={"sample": 1}, mode=None)
    assert s3.objects(OUT)["a.bam"].tags == {"project": "atlas", "sample": "1"}
    with pytest.raises(outhaul.RequestError, match="closed"):
        publisher.submit(RUN, OUT)


def test_a_callback_may_submit_or_exit_and_needs_nobody_to_hold_its_future(s3):
    onwards = queue.SimpleQueue()
    s3.fault("stall", operation="CopyObject", times=1)
    with outhaul.Publisher() as publisher:

        def publish_onwards(_):
            onwards.put(publisher.submit(OUT + "a.bam", "s3://results/mirror/"))
            sys.exit()

        publisher.submit(RUN + "a.bam", OUT).add_done_callback(publish_onwards)
        s3.wait_until(lambda: s3.stats().stalled)
        gc.collect()
        s3.release()
        assert onwards.get(timeout=PATIENCE_S).result(PATIENCE_S).copied == 1


def test_a_future_that_nobody_keeps_takes_no_memory(s3):
    with outhaul.Publisher(batch_size=50, batch_wait="1h") as publisher:
        future = weakref.ref(publisher.submit(RUN, OUT))
        s3.wait_until(lambda: future() is None)
    assert publisher.result.copied == 3


def test_a_run_that_stops_early_gives_its_cause_to_every_future_and_later_call(s3):
    publisher = outhaul.Publisher()
    future = publisher.submit(RUN, "s3://nowhere/out/")
    assert isinstance(future.exception(PATIENCE_S), outhaul.UnreachableError)
    for call in lambda: publisher.submit(RUN, OUT), publisher.close:
        with pytest.raises(outhaul.UnreachableError, match="nowhere"):
            call()


def test_a_move_deletes_only_once_the_input_has_closed(s3):
    with outhaul.Publisher(mode="move") as publisher:
        publisher.submit(RUN, OUT).result(PATIENCE_S)
        assert len(s3.keys(RUN)) == 3
    assert not s3.keys(RUN)


@pytest.mark.parametrize("error", [ValueError, SystemExit])
def test_an_exception_in_the_block_publishes_what_came_and_deletes_nothing(s3, error):
    s3.seed(OUT, {"stale": 1}, age_s=3600)
    with pytest.raises(error), outhaul.Publisher(mode="move", prune=True) as publisher:
        future = publisher.submit(RUN, OUT)
        raise error
    assert future.result(0).copied == 3 and publisher.result.state == "failed"
    with pytest.raises(outhaul.PublishError, match="input is incomplete"):
        outhaul.resume()
    assert s3.compare(RUN, OUT).matched == 3 and "stale" in s3.keys(OUT)


def test_ctrl_c_in_the_block_stops_the_run_and_no_future_hangs(s3):
    with (
        pytest.raises(KeyboardInterrupt),
        outhaul.Publisher(mode="move", batch_size=50, batch_wait="1h") as publisher,
    ):
        future = publisher.submit(RUN, OUT)
        raise KeyboardInterrupt
    assert "interrupted" in str(future.exception(0)) and len(s3.keys(RUN)) == 3
