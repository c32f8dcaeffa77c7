"""Leaving a Publisher without waiting for its copies."""

import asyncio
import contextlib

import pytest

import outhaul

RUN, OUT = "s3://work/run/", "s3://results/out/"


@pytest.fixture
def stuck(s3, monkeypatch):
    """`stuck(publisher)` gives the future of copies that S3 has, and does not answer."""
    monkeypatch.setattr("outhaul_workers.embedded.executor.GRACE_S", 0)
    s3.fault("stall", operation="CopyObject")

    def submit(publisher):
        future = publisher.submit(RUN, OUT)
        s3.wait_until(lambda: s3.stats().stalled == 3)
        return future

    return submit


def publisher_that_gives_up():
    """Were it to wait, it would end as failed, not as interrupted."""
    return outhaul.Publisher(mode="move", batch_wait=0, stall_timeout=10)


def test_cancel_stops_the_run_and_resume_copies_the_rest(s3, stuck):
    with publisher_that_gives_up() as publisher:
        future = stuck(publisher)
        result = publisher.cancel()
        with pytest.raises(outhaul.RequestError, match="closed"):
            publisher.submit(RUN, OUT)
    assert (result.state, result.pending) == ("interrupted", 3) and publisher.cancel() == result
    assert "interrupted" in str(future.exception(0))
    with pytest.raises(outhaul.PublishError, match="interrupted"):
        publisher.close()

    s3.clear_faults()
    s3.release(drop=True)
    assert outhaul.resume(result.run, fail_on_error=False).copied == 3
    assert s3.compare(RUN, OUT).identical


@pytest.mark.parametrize(
    "error", [SystemExit(143), SystemExit("why"), TimeoutError(), BaseException()], ids=repr
)
def test_an_exception_that_means_stop_waits_for_no_copy(stuck, error):
    with pytest.raises(type(error)), publisher_that_gives_up() as publisher:
        stuck(publisher)
        raise error
    assert publisher.result.state == "interrupted"


def test_a_task_that_times_out_waits_for_no_copy(stuck):
    publisher = publisher_that_gives_up()

    async def task():
        async with asyncio.timeout(0):
            with publisher:
                await asyncio.wrap_future(stuck(publisher))

    with pytest.raises(TimeoutError):
        asyncio.run(task())
    assert publisher.result.state == "interrupted"


@pytest.mark.parametrize("error", [SystemExit(0), GeneratorExit()], ids=repr)
def test_an_exit_that_is_no_failure_still_publishes(s3, error):
    with contextlib.suppress(type(error)), outhaul.Publisher(batch_size=50, batch_wait="1h") as publisher:
        publisher.submit(RUN, OUT)
        raise error
    assert s3.compare(RUN, OUT).identical
