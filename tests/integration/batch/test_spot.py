import pytest

from outhaul_batch.spot import annotate_copy_jobs, spot_lookup
from outhaul_core.errors import RequestError
from outhaul_core.fleet import History, Stint
from outhaul_core.storage.store import Connection
from outhaul_core.trace import TraceRecord
from tests.support.waiting import until

MINUTE_MS = 60_000
RECLAIMED_THEN_RUNNING = [Stint(MINUTE_MS, 30 * MINUTE_MS, True), Stint(33 * MINUTE_MS, None, None)]


@pytest.mark.parametrize(
    ("status", "minute", "failed_files", "count"),
    [
        ("ABORTED", 28, 0, 1),
        ("FAILED", 30, 0, 1),
        ("COMPLETED", 29, 0, 0),
        ("FAILED", 29, 2, 0),  # it ended by itself
        ("ABORTED", 5, 0, 0),  # long before any notice
        ("ABORTED", 34, 0, None),  # the service has yet to say how this stint ends
    ],
)
def test_an_interruption_counts_for_the_attempts_that_it_cut_short(status, minute, failed_files, count):
    at_ms = minute * MINUTE_MS
    record = TraceRecord(
        native_id="j", status=status, start=at_ms, complete=at_ms, features={"failed": failed_files}
    )
    [annotated] = annotate_copy_jobs([record], {"j": History(RECLAIMED_THEN_RUNNING, False)}, "aws-batch")
    assert annotated.num_spot_interruptions == count


def test_googles_older_native_id_is_understood_and_a_reused_job_id_is_not_mistaken(make_provider):
    provider = make_provider("google")
    provider.open(environment={"OUTHAUL_EXIT": "0"}).start(1)
    until(lambda: not provider.fake.alive())
    job, _, uid = provider.fake.tasks[0].native_id.split("/")
    look_up = spot_lookup("google", Connection(), "projects/atlas/locations/europe-west1")

    annotated = look_up([TraceRecord(native_id=f"{job}/{uid}"), TraceRecord(native_id=f"{job}/0/j-earlier")])

    assert [record.num_spot_interruptions for record in annotated] == [0, None]


def test_an_unknown_cloud_is_refused():
    with pytest.raises(RequestError, match="use aws, google or azure"):
        spot_lookup("slurm", Connection())
