"""A few seconds of the simulation. `python -m tests.support.simulation --tell SEED` tells a history."""

from collections import Counter

import pytest

from tests.support.simulation.history import History
from tests.support.simulation.planted import BUGS, hunt
from tests.support.simulation.world import FAULTS


def test_the_promises_hold_under_every_fault():
    tally = Counter()
    for seed in range(1200):
        try:
            tally.update(History(seed).run())
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
    rare = {"job stalled", "run stopped", "worker killed by a file", "source deleted", "skipped", "failed"}
    assert tally.keys() >= FAULTS.keys() | rare | {"worker set aside", "loser landed"}


def test_a_seed_gives_one_history():
    def story():
        lines = []
        History(7, tell=lambda *words: lines.append(repr(words))).run()
        return lines

    assert story() == story() != []


@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_is_found(bug):
    assert hunt(bug, 2000)
