"""The pacer against a model service, in virtual time."""

import asyncio
import random
import time
from collections import Counter

import pytest

from outhaul_core.errors import Fault, StoreError
from outhaul_core.pacer import FIRST_WINDOW, Pacer, RateLimit, Window
from tests.support.clock import run_in_virtual_time


class Service:
    """Answers in 50 ms. Under slow/ it takes `limit` writes a second, and refuses the rest at once."""

    max_requests = 1024

    def __init__(self, limit=1000, away_until_s=0):
        self.limit, self.away_until_s = limit, away_until_s
        self.tokens, self.filled_s = limit / 10, 0
        self.refused = self.in_flight = 0
        self.peaks, self.last_done_s = Counter(), {}
        random.seed(1)

    async def check(self, url):
        if time.monotonic() < self.away_until_s:
            raise StoreError(Fault.TRANSIENT, "ConnectionError", "no answer")

    async def write(self, url):
        await self.check(url)
        now_s = time.monotonic()
        if "/slow/" in url:
            self.tokens = min(max(1, self.limit / 10), self.tokens + (now_s - self.filled_s) * self.limit)
            self.filled_s = now_s
            if self.tokens < 1:
                self.refused += 1
                await asyncio.sleep(0.002)
                raise StoreError(Fault.THROTTLED, "SlowDown", "slow down")
            self.tokens -= 1
        self.in_flight += 1
        self.peaks[now_s > 0] = max(self.peaks[now_s > 0], self.in_flight)
        await asyncio.sleep(0.05)
        self.in_flight -= 1
        self.last_done_s[url.split("/")[4]] = time.monotonic()


def send_all(service, urls, workers=1, busy_share=0):
    async def work():
        pacers = [Pacer(service.max_requests, service.check) for _ in range(workers)]
        await asyncio.gather(
            *(
                pacers[index % workers].send(url, lambda url=url: service.write(url), lambda _: None, False)
                for index, url in enumerate(urls)
            )
        )

    return run_in_virtual_time(work(), busy_share)[1]


def under(folder, count):
    return [f"s3://results/run/{folder}/{index % 256:02x}/{index}" for index in range(count)]


def test_the_window_starts_wide_and_opens_to_the_stores_limit():
    service = Service()
    send_all(service, under("fast", 4000))
    assert (service.peaks[False], service.peaks[True]) == (FIRST_WINDOW, 1024)


def test_a_process_with_no_cpu_to_spare_opens_no_more_connections():
    service = Service()
    send_all(service, under("fast", 4000), busy_share=1)
    assert service.peaks[True] == FIRST_WINDOW


@pytest.mark.parametrize(("workers", "most_refused"), [(1, 0.1), (4, 0.2)])
def test_it_finds_a_limit_and_stays_there(workers, most_refused):
    service = Service(limit=1000)
    seconds = send_all(service, under("slow", 12_000), workers)
    assert 12_000 / seconds > 900
    assert service.refused / (12_000 + service.refused) < most_refused


def test_a_throttled_prefix_holds_no_other_up():
    service = Service(limit=100)
    send_all(service, under("slow", 1000) + under("fast", 3000))
    assert service.last_done_s["fast"] < 1 < 9 < service.last_done_s["slow"]


def test_an_outage_of_the_whole_endpoint_is_waited_out():
    assert 60 < send_all(Service(away_until_s=60), under("fast", 20)) < 63


def test_one_requests_own_fault_is_left_to_the_retry_policy():
    service = Service()

    async def fail():
        raise StoreError(Fault.TRANSIENT, "InternalError", "it failed")

    with pytest.raises(StoreError, match="it failed"):
        run_in_virtual_time(Pacer(1, service.check).send("s3://results/a", fail, lambda _: None, False))


def test_a_waiter_that_is_cancelled_takes_no_place_with_it():
    async def work():
        window = Window(1)
        await window.enter()
        early, admitted, last = (asyncio.create_task(window.enter()) for _ in range(3))
        await asyncio.sleep(0)
        early.cancel()
        window.leave()
        admitted.cancel()
        await last
        return window.holders

    assert run_in_virtual_time(work())[0] == 1


def test_an_urgent_waiter_goes_first():
    async def work():
        window = Window(1)
        await window.enter()
        waiters = [asyncio.create_task(window.enter(is_urgent)) for is_urgent in (False, True)]
        await asyncio.sleep(0)
        window.leave()
        await asyncio.sleep(0)
        return [waiter.done() for waiter in waiters]

    assert run_in_virtual_time(work())[0] == [False, True]


def test_a_rate_limit_spaces_requests_evenly():
    async def work():
        limit = RateLimit(50)
        await asyncio.gather(*(limit.wait() for _ in range(200)))

    assert run_in_virtual_time(work())[1] == pytest.approx(4)
