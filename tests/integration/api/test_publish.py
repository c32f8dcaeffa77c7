import asyncio
import pickle
from datetime import timedelta
from pathlib import Path

import pytest

import outhaul
from outhaul_core.errors import MOST_WARNINGS, Fault, StoreError, Warnings
from outhaul_publisher.scheduling.faults import EveryFileFails

RUN, OUT = "s3://work/run/", "s3://results/out/"


def test_a_result_has_counts_a_receipt_and_a_trace(s3):
    result = outhaul.publish(RUN, OUT, tags={"project": "atlas"}, run_name="nightly", labels="dna")

    assert (result.state, result.copied, result.skipped, result.failed) == ("succeeded", 3, 0, 0)
    assert (result.bytes, result.name, result.labels) == (600, "nightly", ("dna",))
    there = s3.objects(OUT)
    assert {row.target: row.target_etag for row in result.receipt()} == {
        OUT + key: each.etag for key, each in there.items()
    }
    assert all(each.tags == {"project": "atlas"} for each in there.values())
    records = list(result.trace())
    assert len(records) == result.jobs > 0 and isinstance(records[0], outhaul.TraceRecord)
    assert outhaul.publish(RUN, OUT, tags={"project": "atlas"}).skipped == 3


def test_several_sources_go_into_the_target_as_a_folder(s3):
    outhaul.publish((RUN + name for name in ("a.bam", "qc")), "s3://results/out", save_as=str.upper)
    assert s3.keys(OUT) == ["A.BAM", "QC/REPORT.HTML"]


def test_paths_and_times_may_be_pythons_own_types(s3):
    Path("task/qc").mkdir(parents=True)
    Path("task/qc/a.txt").write_text("a")
    outhaul.publish(
        Path("task/qc/a.txt"),
        Path("out"),
        base=Path("task"),
        shared_path=Path("task"),
        state_dir=Path("state"),
        stall_timeout=timedelta(minutes=1),
    )
    assert Path("out/qc/a.txt").read_text() == "a" and not Path(".outhaul").exists()


def test_failed_files_raise_with_the_result_and_resume_copies_only_them(s3):
    s3.fault("error", status=403, operation="CopyObject", key="out/b.bam")
    with pytest.raises(outhaul.PublishError, match=r"b\.bam.*outhaul\.resume") as caught:
        outhaul.publish(RUN, OUT)
    result = pickle.loads(pickle.dumps(caught.value)).result
    assert [row.source for row in result.receipt() if row.status == "failed"] == [RUN + "b.bam"]

    s3.clear_faults()
    s3.clear_counts()
    resumed = outhaul.resume()
    assert (resumed.run, resumed.copied, s3.count("CopyObject")) == (result.run, 3, 1)


def test_without_fail_on_error_the_state_is_still_failed(s3):
    result = outhaul.publish([RUN, "s3://work/absent"], OUT, fail_on_error=False)
    assert (result.state, result.copied, result.failed) == ("failed", 3, 1)


def test_a_missing_bucket_raises_even_without_fail_on_error(s3):
    with pytest.raises(outhaul.UnreachableError, match="nowhere"):
        outhaul.publish(RUN, "s3://nowhere/out/", fail_on_error=False)


def test_a_run_that_is_denied_everything_raises_with_the_policy_that_cures_it(s3):
    s3.fault("error", status=403, operation="CopyObject")
    with pytest.raises(outhaul.UnreachableError, match="every file fails") as caught:
        outhaul.publish(RUN, OUT)
    [cure] = caught.value.__notes__
    assert "s3:PutObject" in cure and "arn:aws:s3:::results/out/*" in cure


@pytest.mark.parametrize(
    "error",
    [
        outhaul.RequestError("cause", "cure"),
        StoreError(Fault.DENIED, "AccessDenied", "cause", "cure"),
        EveryFileFails("cause", "denied:AccessDenied"),
    ],
    ids=lambda error: type(error).__name__,
)
def test_an_error_comes_back_whole_from_a_process_pool(error):
    error.add_note("a note")
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), copy.args, vars(copy)) == (type(error), error.args, vars(error))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"batchsiz": 3}, "did you mean batch_size"),
        ({"batch_size": True}, "cannot be true"),
        ({"save_as": "b.bam"}, "not a function"),
        ({"to": OUT}, "--to goes with --manifest"),
        ({"manifest": "files.csv"}, "do not go together"),
    ],
)
def test_a_wrong_call_is_refused_and_leaves_nothing(s3, options, cause):
    with pytest.raises(outhaul.RequestError, match=cause):
        outhaul.publish(RUN, OUT, **options)
    assert not s3.count() and not list(Path().iterdir())


@pytest.mark.parametrize("options", [{"dry_run": True}, {"mode": "copy"}, {"manifest": "files.csv"}])
def test_resume_refuses_what_it_could_only_ignore(s3, options):
    outhaul.publish("s3://work/absent", OUT, fail_on_error=False)
    s3.clear_counts()
    with pytest.raises(outhaul.RequestError, match="resume"):
        outhaul.resume(**options)
    assert not s3.count()


def test_a_dry_run_has_a_receipt_and_writes_nothing(s3):
    result = outhaul.publish(RUN, OUT, dry_run=True)
    assert (result.state, result.copied, len(list(result.receipt()))) == ("dry-run", 3, 3)
    assert not s3.keys("results") and not list(Path().iterdir())


def test_what_is_not_enabled_is_not_published(s3):
    assert outhaul.publish(RUN, OUT, enabled="false").state == "succeeded"
    assert not s3.keys("results")


def test_warnings_are_kept_and_not_printed(s3, capfd):
    result = outhaul.publish(RUN, OUT, pattern="*.vcf")
    assert "*.vcf" in result.warnings[0] and capfd.readouterr() == ("", "")


def test_warnings_past_the_limit_are_not_dropped_in_silence():
    told = []
    warn = Warnings(told.append)
    for number in [*range(MOST_WARNINGS), 0]:
        warn(str(number))
    assert len(told) == MOST_WARNINGS
    warn("one more")
    warn("and another")
    assert told[MOST_WARNINGS:] == ["warnings past the first 100 are left out"] and list(warn.kept) == told


def test_it_works_inside_a_running_event_loop(s3):
    async def cell():
        assert outhaul.publish(RUN, OUT, dry_run=True).copied == outhaul.publish(RUN, OUT).copied == 3
        with outhaul.Publisher() as publisher:
            return await asyncio.wrap_future(publisher.submit(RUN, "s3://results/again/"))

    assert asyncio.run(cell()).copied == 3
