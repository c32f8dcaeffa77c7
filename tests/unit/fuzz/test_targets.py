"""A quick seeded pass over each fuzz target, with no fuzzer."""

import random

import pytest

from tests.support.fuzz import TARGETS, load, try_input


def mutated(target, rng):
    data = rng.choice(target.SEEDS)
    for _ in range(rng.randint(1, 3)):
        at = rng.randint(0, len(data))
        splice = rng.choice([b"", rng.randbytes(1), rng.choice(target.TOKENS), rng.choice(target.TOKENS)])
        data = data[:at] + splice + data[at + rng.choice([0, 0, 1, 5]) :]
    return data


@pytest.mark.parametrize("name", TARGETS)
def test_a_reader_meets_its_oracles_on_damaged_input(name):
    target, rng = load(name), random.Random(0)
    for data in [*target.SEEDS, *(mutated(target, rng) for _ in range(400))]:
        try_input(target, data)
