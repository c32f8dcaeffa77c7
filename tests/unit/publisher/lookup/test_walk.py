import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st

from outhaul_publisher.lookup.listing import walk
from tests.support.shelf import ROOT, Shelf, hashed

awkward = st.sampled_from("09afzAZ/.- ~\x01\x7fé\ud7ff\ue000\uffff\U0001f600\U0010ffff")
keys = st.lists(st.text(awkward | st.characters(codec="utf-8"), max_size=6), max_size=80)


def stretches(shelf, prefix):
    async def take():
        return [stretch async for stretch in walk(shelf, prefix)]

    return asyncio.run(take())


@given(inside=keys, outside=keys, page_size=st.integers(1, 7))
def test_each_key_is_listed_exactly_once(inside, outside, page_size):
    shelf = Shelf([*("run/" + key for key in inside), *("run" + key for key in outside)], page_size)
    wanted = [url for url in shelf.urls if url.startswith(ROOT + "run/")]

    listed = stretches(shelf, ROOT + "run/")

    assert sorted(entry.url for stretch in listed for entry in stretch.entries) == wanted
    for url in wanted:
        [holder] = [stretch for stretch in listed if stretch.covers(url)]
        assert url in [entry.url for entry in holder.entries]


@pytest.mark.parametrize("count", [0, 1, 1000])
def test_a_small_prefix_costs_one_request(count):
    shelf = Shelf(f"run/{index}" for index in range(count))
    stretches(shelf, ROOT + "run/")
    assert shelf.listings == 1


@pytest.mark.parametrize(
    "names",
    [hashed(100_000), [f"run/part-{index:07}.parquet" for index in range(100_000)]],
    ids=["hashed", "flat"],
)
def test_a_large_prefix_is_listed_by_many_chains_with_little_waste(names):
    shelf = Shelf(names)
    listed = stretches(shelf, ROOT + "run/")
    known = set(shelf.urls)
    chains = sum(stretch.after not in known for stretch in listed if stretch.entries)
    assert chains >= 16
    assert shelf.listings <= 220


def test_a_long_run_of_digits_that_never_turn_does_not_take_every_cut():
    shelf = Shelf((f"run/{index % 256:02x}/{index:030x}/out" for index in range(50_000)), page_size=100)
    stretches(shelf, ROOT + "run/")
    assert shelf.listings <= 1200
