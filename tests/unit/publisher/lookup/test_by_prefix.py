"""Listing, looking up and comparing on a store that cannot be trusted to start after a key."""

import asyncio
import random

import pytest

from outhaul_core.errors import Fault, StoreError
from outhaul_publisher.lookup.listing import walk
from outhaul_publisher.planning.targets import TargetFolder
from tests.support.shelf import ROOT, AwkwardShelf, Shelf, hashed
from tests.unit.publisher.lookup.test_lookup import found_on
from tests.unit.publisher.lookup.test_walk import stretches

RUN = ROOT + "run/"
NAMES = ["qc", "qc-raw", "qc.x", "qc0", "q", ".a", ".b", "..c", ". d", "", " ", "é", "\U0010ffff", "%2F+"]
SHAPES = {
    "hashed": hashed(40_000),
    "flat": [f"run/part-{index:07}" for index in range(40_000)],
    "a file a folder": [f"run/s{index:05}/a" for index in range(40_000)],
    "samples": [f"run/s{index // 20}/f{index % 20}" for index in range(40_000)],
    "small, then huge": [
        *(f"run/a{index}/a" for index in range(200)),
        *(f"run/w{key}" for key in hashed(39_800)),
    ],
    "one deep folder": ["run/a", *(f"run/b/c/d/{index // 2000}/{index}" for index in range(40_000))],
}


def awkward_keys(chance):
    def key():
        path = "/".join(chance.choices(NAMES, k=chance.randint(1, 4)))
        return chance.choice(["run/"] * 9 + ["run"]) + path + chance.choice(["", "", "/"])

    return [key() for _ in range(chance.randrange(120))]


def awkward_shelf(keys, chance):
    return AwkwardShelf(keys, chance.randint(1, 12), seed=chance.choice([None, chance.random()]))


def compared(source, target):
    async def compare():
        folder, found = TargetFolder(target.stores(), RUN, RUN), {}
        async for stretch in walk(source, RUN):
            found |= await folder.existing([entry.url for entry in stretch.entries], stretch)
        folder.close()
        return found, folder

    return asyncio.run(compare())


def test_each_key_is_listed_once_and_an_exact_stretch_lacks_none():
    for seed in range(150):
        shelf = awkward_shelf(awkward_keys(chance := random.Random(seed)), chance)
        wanted = [url for url in shelf.urls if url.startswith(RUN)]

        listed = stretches(shelf, RUN)

        assert sorted(entry.url for stretch in listed for entry in stretch.entries) == wanted, seed
        for stretch in listed:
            assert set(filter(stretch.covers, wanted)) <= {entry.url for entry in stretch.entries}, seed


def test_a_lookup_finds_what_asking_for_each_would():
    for seed in range(50):
        keys = awkward_keys(chance := random.Random(seed))
        shelf, probes = awkward_shelf(keys, chance), {ROOT + key for key in keys[::2] + awkward_keys(chance)}

        found = found_on(shelf, probes)

        for probe in probes:
            answers = [
                url for url in shelf.urls if url == probe or (probe[-1] == "/" and url.startswith(probe))
            ]
            assert found[probe].url in answers if answers else probe not in found, seed


@pytest.mark.parametrize("orderly", ["neither", "source", "target"])
def test_a_comparison_finds_every_file_that_both_sides_hold(orderly):
    for seed in range(40):
        chance = random.Random(seed)
        keys = [key for key in awkward_keys(chance) if key[-1] != "/"]
        others = [key for key in keys[::2] + awkward_keys(chance)[: seed % 3 * 20] if key[-1] != "/"]
        source = Shelf(keys, 5) if orderly == "source" else awkward_shelf(keys, chance)
        target = Shelf(others, 5) if orderly == "target" else awkward_shelf(others, chance)

        found, folder = compared(source, target)

        there = {url for url in target.urls if url.startswith(RUN)}
        assert found.keys() == there & {*source.urls}, seed
        assert folder.holds_others or there <= {*source.urls}, seed


def test_a_small_prefix_costs_one_request():
    shelf = AwkwardShelf(f"run/{index}/a" for index in range(1000))
    stretches(shelf, RUN)
    assert shelf.listings == 1


@pytest.mark.parametrize(
    ("shape", "least_at_once", "most_requests"),
    [
        ("hashed", 15, 120),
        ("samples", 15, 120),
        ("one deep folder", 15, 120),
        ("small, then huge", 15, 120),
        ("flat", 1, 42),
        ("a file a folder", 1, 42),
    ],
)
def test_forty_pages_are_shared_among_folders_where_that_pays(shape, least_at_once, most_requests):
    shelf = AwkwardShelf(SHAPES[shape])
    assert sum(len(stretch.entries) for stretch in stretches(shelf, RUN)) == len(shelf.urls)
    assert shelf.most_in_flight >= least_at_once and shelf.listings <= most_requests


@pytest.mark.parametrize("shape", SHAPES)
def test_a_large_target_is_compared_by_listings(shape):
    target = AwkwardShelf(SHAPES[shape])
    assert len(compared(AwkwardShelf(SHAPES[shape]), target)[0]) == len(target.urls)
    assert target.listings + target.looks <= 300


def test_names_that_are_far_apart_are_looked_at_and_not_listed():
    shelf = AwkwardShelf(SHAPES["flat"])
    assert len(found_on(shelf, shelf.urls[::400])) == 100
    assert shelf.listings == 1


def test_names_with_no_start_in_common_are_found_by_following_tokens():
    shelf = AwkwardShelf(f"run/{chr(0x4E00 + index)}" for index in range(3000))
    assert len(found_on(shelf, shelf.urls[1500:])) == 1500
    assert (shelf.listings, shelf.looks) == (3, 0)


def test_a_store_that_refuses_a_delimiter_is_listed_by_one_chain():
    class Refusing(AwkwardShelf):
        async def list_level(self, prefix, token=None):
            raise StoreError(Fault.DENIED, "AccessDenied", "no delimiter")

    shelf = Refusing(hashed(3000))
    assert sorted(entry.url for each in stretches(shelf, RUN) for entry in each.entries) == shelf.urls
