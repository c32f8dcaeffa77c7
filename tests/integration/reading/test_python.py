import asyncio
import json
import pickle
from pathlib import Path

import pytest

import outhaul
from outhaul_publisher.inputs import inbox
from tests.integration.reading.conftest import OUT, RUN, STATE


def detach(target=OUT, source=RUN, **options):
    return outhaul.publish(source, target, state_url=STATE, detach=True, **options)


def hold_up(s3):
    s3.fault("error", code="SlowDown", operation="CopyObject", key="out/b.bam")


def test_a_detached_run_is_waited_for_and_its_results_tell_the_truth(s3, serving, elsewhere):
    queued, seen = detach(labels=["x"]), []
    assert json.loads(json.dumps(queued.to_dict())) == queued.to_dict()
    elsewhere()
    with pytest.raises(TimeoutError, match="still queued"):
        outhaul.wait(queued.run, state_url=STATE, timeout="300ms", on_progress=seen.append)
    assert outhaul.status(state_url=STATE).exit_code is None
    with serving():
        ended = outhaul.wait(queued.run, state_url=STATE, on_progress=seen.append)

    assert (seen[0].state, seen[-1].state, seen[-1].copied) == ("queued", "succeeded", 3)
    for result in queued, ended, pickle.loads(pickle.dumps(ended)):
        assert {row.target: row.status for row in result.receipt()} == {
            OUT + key: "copied" for key in s3.keys(OUT)
        }
        assert [record.status for record in result.trace()] == ["COMPLETED"]
    assert outhaul.cancel(queued.run, state_url=STATE).state == "succeeded"


def test_wait_raises_as_publish_does(s3, serving):
    s3.seed("work/other/", {"a.bam": 1})
    s3.fault("error", status=403, operation="CopyObject", key="out/a.bam")
    failing, cancelled = detach(), detach()
    refused, unreachable = detach(source=[RUN, "s3://work/other/"]), detach("s3://absent/")
    assert outhaul.cancel(cancelled.run).exit_code == 130
    with serving():
        with pytest.raises(outhaul.PublishError, match=r"1 failed, such as .*a\.bam.*state_url=") as failure:
            outhaul.wait(failing.run)
        with pytest.raises(outhaul.RequestError, match=r"a\.bam"):
            outhaul.wait(refused.run)
        with pytest.raises(outhaul.UnreachableError, match="absent"):
            outhaul.wait(unreachable.run)
    assert failure.value.result == outhaul.wait(failing.run, fail_on_error=False)
    with pytest.raises(outhaul.PublishError, match="interrupted"):
        outhaul.wait(cancelled.run)


def test_verify_gives_what_it_found(s3):
    result = outhaul.publish(RUN, OUT, receipt="s3://results/receipt.csv")
    assert outhaul.verify(result.run, deep=True).state == "passed"
    s3.client.delete_object(Bucket="results", Key="out/a.bam")
    for audit in outhaul.verify(), outhaul.verify(from_="s3://results/receipt.csv"):
        assert [(each.verdict, each.target) for each in audit.problems] == [("missing", OUT + "a.bam")]
        assert json.loads(json.dumps(audit.to_dict()))["state"] == audit.state == "failed"


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: outhaul.cancel(None), "no run is named"),
        (lambda: outhaul.status(3), "named by text"),
        (lambda: outhaul.wait(timeout=-1), "timeout cannot be"),
        (lambda: outhaul.publish(RUN, OUT, on_progress="yes"), "not a function"),
        (lambda: outhaul.Publisher(state_url=STATE, detach=True), "cannot be detached"),
    ],
)
def test_a_slip_is_refused_and_leaves_nothing(s3, call, words):
    with pytest.raises(outhaul.RequestError, match=words):
        call()
    assert not list(Path().iterdir())


def test_on_progress_hears_of_the_run_and_of_its_end_and_its_error_stops_it(s3):
    def give_up(status):
        if status.pending:
            raise LookupError

    hold_up(s3)
    with pytest.raises(LookupError):
        outhaul.publish(RUN, OUT, on_progress=give_up)
    assert outhaul.status().state == "interrupted"

    def let_go(status):
        seen.append(status)
        s3.clear_faults()

    seen = []
    outhaul.resume(on_progress=let_go)
    assert (seen[0].state, seen[0].exit_code) == ("running", None)
    assert (seen[-1].state, seen[-1].copied, seen[-1].exit_code) == ("succeeded", 3, 0)

    with outhaul.Publisher(on_progress=seen.append) as publisher:
        publisher.submit(RUN, "s3://results/stream/")
    assert (seen[-1].run, seen[-1].state) == (publisher.run, "succeeded")

    s3.fault("error", code="SlowDown", operation="CopyObject")
    with pytest.raises(LookupError), outhaul.Publisher(on_progress=give_up) as publisher:
        publisher.submit(RUN, "s3://results/never/")
    assert publisher.result.state == "interrupted"


def test_an_async_publisher_leaves_the_loop_free_while_its_copies_are_held_up(s3, monkeypatch):
    """Only the loop lets them go, so a call that blocked it would never end."""
    monkeypatch.setattr(inbox, "MOST_WAITING", 0)
    hold_up(s3)

    async def main():
        async with outhaul.Publisher() as publisher:
            first, second = (publisher.submit(RUN + name, OUT) for name in ("a.bam", "qc"))
            assert (await first).copied == (await asyncio.gather(second))[0].copied == 1
            publisher.submit(RUN + "b.bam", OUT)
            asyncio.get_running_loop().call_later(0.2, s3.clear_faults)
        return publisher.result

    assert asyncio.run(main()).copied == 3 and s3.compare(RUN, OUT).identical


@pytest.mark.parametrize("is_in_the_block", [True, False])
def test_a_cancelled_task_stops_the_run_before_it_ends_and_nothing_is_deleted(s3, is_in_the_block):
    hold_up(s3)

    async def work(publisher):
        async with publisher:
            future = publisher.submit(RUN, OUT, mode="move")
            if is_in_the_block:
                await future

    async def main():
        task = asyncio.create_task(work(publisher := outhaul.Publisher()))
        await asyncio.to_thread(s3.wait_until, lambda: len(s3.keys(OUT)) == 2)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        return publisher.result

    assert asyncio.run(main()).state == "interrupted" and len(s3.keys(RUN)) == 3
