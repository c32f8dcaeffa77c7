"""What every fleet does, and then what every cloud's does."""

import os
import time

import psutil
import pytest

from outhaul_batch.autoscaler import Autoscaler
from outhaul_batch.host import describe_host
from outhaul_batch.spot import spot_lookup
from outhaul_core.errors import RequestError, UnreachableError
from outhaul_core.fleet import Demand, FleetBusyError
from outhaul_core.storage.store import Connection
from outhaul_core.trace import TraceRecord
from tests.support.waiting import states, until


def test_workers_start_with_their_settings_and_are_counted_over_several_steps(provider, monkeypatch):
    fleet = provider.open(queue="night shift", environment={"OUTHAUL_LABEL": "$(x) 'y' Ref::z"})
    assert fleet.members() == []
    for count in (1, 3, 1):
        fleet.start(count)
    until(lambda: states(fleet) == ["running"] * 5 and len(provider.seen()) == 5)

    native_ids = set()
    for file, seen in zip(provider.folder.glob("*.seen"), provider.seen(), strict=True):
        assert seen["ARGUMENTS"] == "worker --idle-exit 60s"
        assert seen["OUTHAUL_BROKER"] == "redis://queue.internal:6379/0"
        assert (seen["OUTHAUL_QUEUE"], seen["OUTHAUL_FLEET"]) == ("night shift", fleet.kind)
        assert seen["OUTHAUL_LABEL"] == "$(x) 'y' Ref::z"
        with monkeypatch.context() as inside_worker:
            inside_worker.setattr(os, "getpid", lambda file=file: int(file.stem))
            native_ids.add(describe_host(seen)["native_id"])
    assert native_ids == {member.native_id for member in fleet.members()}


def test_a_fleet_opened_again_stops_its_own_workers_and_no_others(provider):
    first, other = provider.open("Run_1 é/'"), provider.open("run-1")
    first.start(2)
    other.start(1)
    until(lambda: len(provider.seen()) == 3)

    again = provider.open("Run_1 é/'")
    assert states(again) == ["running", "running"]
    again.stop()
    until(lambda: states(again) == ["done", "done"])
    again.stop()

    assert states(other) == ["running"]
    states(first)  # a parent must reap its children
    until(lambda: sum(psutil.pid_exists(int(file.stem)) for file in provider.folder.glob("*.seen")) == 1)


def test_a_worker_that_leaves_idle_is_done(provider):
    fleet = provider.open(environment={"OUTHAUL_EXIT": "0"})
    fleet.start(2)
    until(lambda: states(fleet) == ["done", "done"])


def test_workers_that_fail_at_start_end_the_run_with_the_reason(provider, warnings):
    fleet = provider.open(environment={"OUTHAUL_EXIT": "3"})
    scaler = Autoscaler(fleet, 1)
    clock = iter(range(0, 10**6, 100))
    with pytest.raises(UnreachableError, match=r"keep failing at start: .*(exit|exit code|ExitCode) 3"):
        until(lambda: scaler.tick(Demand(backlog=10), next(clock)))
    assert len(provider.seen()) == 3  # so the service did not retry them either
    assert any("failed" in message for message in warnings)


def test_a_reclaimed_worker_is_replaced_and_only_the_job_it_cut_short_is_counted(cloud):
    def record(status, native_id):
        time.sleep(0.005)
        now_ms = int(time.time() * 1000)
        time.sleep(0.005)
        return TraceRecord(status=status, native_id=native_id, start=now_ms, complete=now_ms)

    fleet = cloud.open()
    fleet.start(2)
    until(lambda: len(cloud.fake.running()) == 2)
    hit, spared = cloud.fake.tasks
    records = [record("COMPLETED", hit.native_id), record("FAILED", hit.native_id)]
    cloud.fake.reclaim(hit)
    until(lambda: states(fleet) == ["running", "running"])
    records += [
        record("ABORTED", hit.native_id),
        record("ABORTED", spared.native_id),
        record("FAILED", "other"),
    ]
    scaler = Autoscaler(fleet, 2)
    scaler.close()
    until(lambda: not cloud.fake.alive())

    annotated = scaler.annotate(records)

    assert [each.num_spot_interruptions for each in annotated] == [0, 1, 0, 0, None]
    found = annotated[1]
    assert (found.executor, found.queue, found.machine_type, found.cloud_zone, found.price_model) == {
        "aws-batch": ("awsbatch", "spot", "c7i.large", "us-east-1b", "spot"),
        "google-batch": ("google-batch", None, "e2-highcpu-4", "europe-west1", "spot"),
        "azure-batch": ("azurebatch", "spot", "standard_d2s_v5", None, None),
    }[fleet.kind]


def test_a_pipelines_task_counts_all_its_interruptions_once_it_has_ended(cloud):
    fleet = cloud.open()
    fleet.start(3)
    until(lambda: len(cloud.fake.running()) == 3)
    twice, never, unfinished = cloud.fake.tasks
    for _ in range(2):
        cloud.fake.reclaim(twice)
        until(lambda: twice.state == "running")
    for task in (twice, never):
        task.attempts[-1].process.terminate()
    until(lambda: cloud.fake.alive() == [unfinished])
    unknown = never.native_id.replace(never.native_id[:8], "aaaaaaaa")
    native_ids = [twice.native_id, never.native_id, unfinished.native_id, unknown, "4711", "../x", None]
    look_up = spot_lookup(fleet.kind, Connection(), cloud.fake.options["batch_location"])

    annotated = look_up([TraceRecord(native_id=native_id) for native_id in native_ids])

    assert [each.num_spot_interruptions for each in annotated] == [2, 0, None, None, None, None, None]


def test_a_lookup_that_is_refused_leaves_the_records_alone(cloud, warnings):
    fleet = cloud.open()
    fleet.start(1)
    records = [TraceRecord(native_id=cloud.fake.tasks[0].native_id, status="ABORTED")]
    cloud.fake.faults = {operation: [403] * 9 for operation in cloud.fake.routes.values()}

    assert Autoscaler(fleet, 1).annotate(records) == records
    assert spot_lookup(fleet.kind, Connection(), cloud.fake.options["batch_location"])(records) == records
    assert "told to answer 403" in warnings[0]


def test_a_long_wait_is_reported_once_in_the_services_words_and_stopping_empties_the_queue(cloud, shown):
    cloud.fake.has_capacity, cloud.fake.holdup = False, "quota of spot cores reached"
    fleet = cloud.open()
    scaler = Autoscaler(fleet, 4)
    for now_s in (0, 20, 200):
        scaler.tick(Demand(backlog=10**8), now_s)
    assert (states(fleet), shown) == (["queued"] * 4, [])

    for now_s in (400, 500):
        scaler.tick(Demand(backlog=10**8), now_s)
    scaler.close()

    assert len(shown) == 1 and "quota of spot cores reached" in shown[0]
    assert states(fleet) == ["done"] * 4


@pytest.mark.parametrize("fault", ["lose", 429, 503])
def test_a_submit_that_goes_wrong_starts_the_workers_once(cloud, fault, monkeypatch):
    monkeypatch.setattr("outhaul_batch.aws.fleet.LISTING_LAG_S", 0)
    cloud.fake.has_capacity = False
    cloud.fake.faults = {cloud.fake.submit: [fault]}
    scaler = Autoscaler(cloud.open(), 3)
    for now_s in range(60):
        scaler.tick(Demand(backlog=10**8), now_s)
    assert len(cloud.fake.alive()) == 3
    assert cloud.fake.calls.count(cloud.fake.listing) <= 6


def test_a_denial_is_not_taken_for_a_passing_fault(cloud):
    cloud.fake.faults = {cloud.fake.submit: [403]}
    with pytest.raises(UnreachableError, match=r"batch:SubmitJob|jobsEditor|az login") as raised:
        cloud.open().start(1)
    assert not isinstance(raised.value, FleetBusyError)


def test_a_large_fleet_keeps_within_the_limits_of_each_call(cloud, monkeypatch):
    monkeypatch.setattr("tests.support.fakes.base.PAGE", 100)
    cloud.fake.has_capacity = False
    fleet, count = cloud.open(), 1001 if cloud.fake.kind == "google-batch" else 130
    fleet.start(count)
    assert states(fleet) == ["queued"] * count


@pytest.mark.parametrize(
    "broker", ["rediss://:hunter2@queue.internal/0", "redis://queue.internal/0?password=hunter2"]
)
def test_the_brokers_password_travels_only_by_reference(cloud, broker):
    with pytest.raises(RequestError, match="--broker-secret") as raised:
        cloud.open(broker=broker)
    cloud.fake.has_capacity = False
    cloud.open(options={"broker_secret": cloud.fake.secret}, broker=broker).start(1)

    assert cloud.fake.tasks[0].variables["OUTHAUL_BROKER_SECRET"] == cloud.fake.secret
    assert "hunter2" not in "".join([*cloud.fake.bodies, str(raised.value)])
