"""How the gate deletes: in batches, each object only at the ETag that it was seen with."""

import itertools
from collections.abc import Callable, Iterable

from outhaul_core import urls
from outhaul_core.errors import Fault, StoreError
from outhaul_core.storage.paced import PacedStore
from outhaul_core.storage.store import Entry, Store

BATCH = 1000


async def delete(site_of: Callable[[str], PacedStore], entries: Iterable[Entry]) -> dict[str, StoreError]:
    """Returns those that stay, by URL. Keys that fail for a passing reason are sent again, together."""
    stay: dict[str, StoreError] = {}
    for root, group in itertools.groupby(sorted(entries), lambda entry: urls.root(entry.url)):
        while batch := list(itertools.islice(group, BATCH)):
            stay |= await _delete_batch(site_of(root), batch)
    return stay


async def _delete_batch(site: PacedStore, batch: list[Entry]) -> dict[str, StoreError]:
    stay: dict[str, StoreError] = {}

    async def attempt(store: Store) -> None:
        nonlocal batch
        errors = await store.delete(batch)
        # A key that is missing is gone, perhaps by an earlier try whose reply was lost.
        stay.update({url: error for url, error in errors.items() if error.fault is not Fault.MISSING})
        batch = [
            entry
            for entry in batch
            if entry.url in stay and stay[entry.url].fault in (Fault.TRANSIENT, Fault.THROTTLED)
        ]
        if again := [stay.pop(entry.url) for entry in batch]:
            raise again[0]

    try:
        await site.ask(batch[0].url, attempt)
    except StoreError as error:
        stay |= {entry.url: error for entry in batch}
    return stay
