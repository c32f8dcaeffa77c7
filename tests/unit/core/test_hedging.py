"""The hedger against requests of known lengths, in virtual time."""

import asyncio
import random
import time

import pytest

from outhaul_core.errors import Fault, StoreError
from outhaul_core.hedging import BUDGET, FIRST_CREDIT, MOST_HEDGES, Hedge, Hedger
from tests.support.clock import run_in_virtual_time

COPY, MIB = Hedge("copy"), 2**20
REFUSED, BROKEN = (
    StoreError(Fault.PRECONDITION, "412", "refused"),
    StoreError(Fault.TRANSIENT, "500", "broken"),
)


class Client:
    def __init__(self, may_hedge=True):
        self.hedger = Hedger(lambda *_: may_hedge)
        self.sent_at_s, self.hung_up_on = [], 0

    async def ask(self, *tries, hedge=COPY):
        """Each try is its seconds, or those and its error. The result is the number of the winner."""
        numbered = enumerate(tries)

        async def send():
            number, how = next(numbered, (None, tries[-1]))
            seconds, error = how if isinstance(how, tuple) else (how, None)
            self.sent_at_s.append(time.monotonic())
            try:
                await asyncio.sleep(seconds)
            except asyncio.CancelledError:
                self.hung_up_on += 1
                raise
            if error:
                raise error
            return number

        return await self.hedger.run("s3://results/a", hedge, send(), send)

    async def ask_many(self, count, draw, at_once=200, hedge=COPY):
        async def lane():
            for _ in range(count // at_once):
                await self.ask(*(draw() for _ in range(1 + MOST_HEDGES)), hedge=hedge)

        await asyncio.gather(*(lane() for _ in range(at_once)))


def test_a_long_tail_adds_little_time_and_few_requests():
    client, chance = Client(), random.Random(1)

    def draw():
        return 0.05 * chance.lognormvariate(0, 0.4) + 10 * (chance.random() < 1 / 200)

    _, seconds = run_in_virtual_time(client.ask_many(5000, draw))
    assert seconds < 3
    assert 5010 < len(client.sent_at_s) < 5050
    assert client.hung_up_on == len(client.sent_at_s) - 5000


def test_patience_follows_the_requests_of_that_kind_and_size():
    client, small, large = Client(), Hedge("copy", 4096), Hedge("copy", 60 * MIB)

    async def work():
        await client.ask_many(400, lambda: 0.05, hedge=small)
        await client.ask_many(400, lambda: 2, hedge=large)
        assert len(client.sent_at_s) == 800
        for hedge in small, large:
            began_s = time.monotonic()
            await client.ask(100, 0, hedge=hedge)
            waits.append(time.monotonic() - began_s)

    waits = []
    run_in_virtual_time(work())
    assert waits == [pytest.approx(0.3, abs=0.06), pytest.approx(4, abs=0.2)]


@pytest.mark.parametrize("share", [0.02, 0.1, 0.5])
def test_hedges_keep_to_their_budget_however_many_are_slow(share):
    client, chance = Client(), random.Random(2)
    run_in_virtual_time(client.ask_many(4000, lambda: 0.05 + 10 * (chance.random() < share)))
    assert len(client.sent_at_s) <= 4000 * (1 + BUDGET) + FIRST_CREDIT


def test_nothing_is_hedged_while_all_are_slow():
    client = Client()
    run_in_virtual_time(client.ask_many(400, lambda: 30, at_once=400))
    assert len(client.sent_at_s) == 400


def test_nothing_is_hedged_until_throttling_has_stopped():
    client = Client()

    async def work():
        asking = asyncio.create_task(client.ask(100, 0.05))
        for _ in range(50):
            client.hedger.rest()
            await asyncio.sleep(0.1)
        await asking

    run_in_virtual_time(work())
    assert client.sent_at_s == [0, pytest.approx(5.4, abs=0.11)]


def test_nothing_is_hedged_that_the_store_rules_out():
    assert run_in_virtual_time(Client(may_hedge=False).ask(100, 0))[0] == 0


@pytest.mark.parametrize(
    ("tries", "winner"),
    [
        ((100, 100, 0.05), 2),  # a hedge is hedged
        ((1.5, 100), 0),
        ((100, (0.05, BROKEN), 0.05), 2),
        ((100, (0.05, REFUSED)), 0),  # the first has landed
        (((1.5, REFUSED), 0.9), 1),  # the hedge has
    ],
)
def test_the_first_success_counts(tries, winner):
    assert run_in_virtual_time(Client().ask(*tries))[0] == winner


def test_where_all_fail_the_error_is_the_first_requests():
    with pytest.raises(StoreError, match="broken"):
        run_in_virtual_time(Client().ask((100, BROKEN), (0.05, REFUSED)))


def test_a_refused_hedge_may_recognise_that_the_first_has_landed():
    async def recognise(error):
        return error.code

    result, seconds = run_in_virtual_time(
        Client().ask(100, (0.05, REFUSED), hedge=Hedge("copy", 0, recognise))
    )
    assert result == "412"
    assert seconds < 2


@pytest.mark.parametrize("limit_s", [1.05, 1.1, 1.15, 1.2, 1.25, 1.3])
def test_a_callers_own_cancellation_is_never_swallowed(limit_s):
    client = Client()

    async def work():
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(limit_s):
                await client.ask(100, 0.1)
                await asyncio.sleep(100)
        await asyncio.sleep(1)
        assert len(asyncio.all_tasks()) == 1
        assert not asyncio.current_task().cancelling()

    run_in_virtual_time(work())
