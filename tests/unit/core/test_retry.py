import asyncio
import itertools
import time

import pytest

from outhaul_core.errors import Fault, StoreError
from outhaul_core.pacer import RetryPolicy
from tests.support.clock import run_in_virtual_time


def times_of_attempts(policy, fault, succeed_at=None):
    times = []

    async def attempt():
        times.append(time.monotonic())
        await asyncio.sleep(0)
        if len(times) != succeed_at:
            raise StoreError(fault, "Code", "it failed")

    async def work():
        try:
            await policy.run(attempt)
        except StoreError:
            return "failed"
        return "done"

    return run_in_virtual_time(work())[0], times


def test_a_transient_fault_is_tried_five_times_at_publishdirs_intervals():
    ending, times = times_of_attempts(RetryPolicy(), Fault.TRANSIENT)
    waits = [later - earlier for earlier, later in itertools.pairwise(times)]
    assert ending == "failed"
    assert waits == pytest.approx([0.35, 0.7, 1.4, 2.8], rel=0.25)


@pytest.mark.parametrize("fault", [fault for fault in Fault if fault is not Fault.TRANSIENT])
def test_any_other_fault_is_tried_once(fault):
    assert times_of_attempts(RetryPolicy(), fault) == ("failed", [0])


def test_one_attempt_means_no_retry():
    assert times_of_attempts(RetryPolicy(max_attempts=1), Fault.TRANSIENT) == ("failed", [0])


def test_minus_one_means_no_limit():
    ending, times = times_of_attempts(RetryPolicy(max_attempts=-1), Fault.TRANSIENT, succeed_at=1200)
    assert (ending, len(times)) == ("done", 1200)


def test_jitter_follows_the_cap():
    assert [RetryPolicy().wait_s(20, chance) for chance in (0, 0.5, 1)] == [67.5, 90, 112.5]
