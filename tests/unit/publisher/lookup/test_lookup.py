import asyncio

from hypothesis import given
from hypothesis import strategies as st

from outhaul_core.errors import StoreError
from outhaul_publisher.lookup.objects import look_up
from tests.support.shelf import ROOT, Shelf, hashed

key = st.text("ab/!~é0 ", min_size=1, max_size=5)


def found_on(shelf, probes):
    async def find():
        return await look_up(shelf.stores().source, probes)

    return asyncio.run(find())


@given(keys=st.lists(key, max_size=60), others=st.lists(key, max_size=30), page_size=st.integers(1, 9))
def test_it_finds_what_asking_for_each_would(keys, others, page_size):
    shelf = Shelf(keys, page_size)
    probes = {ROOT + name for name in (*keys[::2], *others, *(name + "/" for name in keys[::3]))}
    expected = {}
    for probe in probes:
        matches = [url for url in shelf.urls if url == probe or (probe[-1] == "/" and url.startswith(probe))]
        expected |= {probe: matches[0]} if matches else {}

    assert {probe: entry.url for probe, entry in found_on(shelf, probes).items()} == expected


def test_neighbours_share_listings():
    shelf = Shelf(hashed(20_000))
    assert len(found_on(shelf, shelf.urls)) == 20_000
    assert shelf.listings + shelf.looks <= 40


def test_names_that_are_far_apart_are_looked_at_and_not_listed():
    shelf = Shelf(f"run/{index:06}" for index in range(100_000))
    assert len(found_on(shelf, shelf.urls[::5000])) == 20
    assert (shelf.listings, shelf.looks) == (1, 19)


def test_one_listing_tells_an_object_from_a_directory():
    shelf = Shelf(["qc", "qc-2", "qc/a.html"])
    assert len(found_on(shelf, [ROOT + "qc", ROOT + "qc/"])) == 2
    assert (shelf.listings, shelf.looks) == (1, 0)


def test_a_role_that_may_not_list_still_finds_objects_and_is_told_so_of_folders():
    shelf = Shelf([f"run/{index}" for index in range(20)], may_list=lambda prefix: False)
    found = found_on(shelf, [*shelf.urls, ROOT + "run/"])
    assert [found[url].url for url in shelf.urls] == shelf.urls
    assert isinstance(found[ROOT + "run/"], StoreError)
