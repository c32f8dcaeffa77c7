"""Drafts take their targets' places in batches, which share their syncs.

The bytes are synced before the names are given, so a power cut leaves each target old or new, and whole. The
names are synced before any caller hears, since a move deletes the source next.
"""

import asyncio
import errno
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from operator import attrgetter
from typing import Any, TypeVar

from outhaul_core.errors import Fault, StoreError
from outhaul_core.storage.local import syncs
from outhaul_core.storage.local.drafts import Draft
from outhaul_core.storage.store import Written
from outhaul_core.threads import Threads, checkpoint, wait_a_while

T = TypeVar("T")
_Batch = dict[Draft, asyncio.Future[str]]

THREADS = 32
GATHER_S = 0.1  # the longest that a batch waits for drafts which are being made


class DraftPlacer:
    def __init__(self, filling: Threads) -> None:
        """It has threads of its own too, so that a finished draft does not queue behind long copies."""
        self._filling, self._threads = filling, Threads(THREADS, "placer", 1)
        self._being_filled = 0
        self._all_filled = asyncio.Event()
        # By device, so that a slow mount holds no other up. A batch gathers while the one before is placed.
        self._next: dict[int, _Batch] = {}
        self._placing: dict[int, asyncio.Task[None]] = {}

    async def publish(self, draft: Draft, fill: Callable[..., str | None], *arguments: Any) -> Written:
        """`fill` makes the draft on a thread, and returns its checksum. The draft is gone afterwards."""
        self._being_filled += 1
        try:
            checksum = await self._filling.run(_fill, draft, fill, arguments)
        except asyncio.CancelledError:
            if draft.is_whole:
                await wait_a_while(self._threads.start(draft.discard))
            raise
        finally:
            self._being_filled -= 1
            if not self._being_filled:
                self._all_filled.set()
        device, etag = draft.device, asyncio.Future[str]()
        if (batch := self._next.get(device)) is None:
            self._next[device] = batch = {}
            self._placing[device] = asyncio.create_task(self._place_next(device, self._placing.get(device)))
        batch[draft], placing = etag, self._placing[device]
        try:
            return Written(await etag, None, None, checksum)
        except asyncio.CancelledError:
            await wait_a_while(placing)
            raise

    def close(self) -> None:
        self._threads.close()

    async def _place_next(self, device: int, earlier: asyncio.Task[None] | None) -> None:
        if earlier and not earlier.done():
            await asyncio.wait([earlier])
        if self._being_filled:
            self._all_filled.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(GATHER_S):
                    await self._all_filled.wait()
        batch = self._next.pop(device)
        try:
            results = await self._place_all(batch)
        except Exception as error:  # no thread could be had, and the callers must not wait for ever
            results = dict.fromkeys(batch, error)
        for draft, result in results.items():
            if not (etag := batch[draft]).cancelled():
                etag.set_exception(result) if isinstance(result, BaseException) else etag.set_result(result)

    async def _place_all(self, batch: _Batch) -> dict[Draft, str | BaseException]:
        # The first that was opened hears of every write that failed since.
        files = sorted((draft for draft in batch if draft.descriptor is not None), key=attrgetter("number"))
        unsynced = await self._sync(files, Draft.sync, len(files))

        def place(draft: Draft) -> str:
            if error := unsynced.get(draft) or (batch[draft].cancelled() and asyncio.CancelledError()):
                draft.discard()
                raise error
            return draft.take_place()

        results: dict[Draft, str | BaseException] = await self._each(place, [*batch])
        placed = {draft: draft.target for draft in batch if isinstance(results[draft], str)}
        folders = syncs.folders_above(placed.values())
        if failed := await self._sync(folders, syncs.sync_folder, len(placed)):
            for draft, target in placed.items():
                if causes := [failed[each] for each in syncs.folders_above([target]) if each in failed]:
                    results[draft] = _name_not_synced(target, causes[0])
        return results

    async def _sync(self, items: Sequence[T], sync: Callable[..., Any], files: int) -> dict[T, BaseException]:
        """The error of each that is not surely on the disk."""
        if not items:
            return {}
        first, may_be_whole = items[0], min(files, len(items)) >= syncs.LEAST_FOR_WHOLE_SYNC
        try:
            is_synced = may_be_whole and await self._threads.start(sync, first, syncs.sync_whole)
            results = {} if is_synced else await self._each(sync, items, os.fsync)
            errors = {item: error for item, error in results.items() if isinstance(error, BaseException)}
            for sound in (item for item in items if item not in errors):
                if await self._threads.start(sync, sound, syncs.flush) is not False:
                    break
        except OSError as error:
            return dict.fromkeys(items, error)
        return errors

    async def _each(self, call: Callable[..., Any], items: Sequence[T], *arguments: Any) -> dict[T, Any]:
        """The result or the error for each."""
        results: dict[T, Any] = {}

        def call_each(share: Sequence[T]) -> None:
            for item in share:
                try:
                    results[item] = call(item, *arguments)
                except (Exception, asyncio.CancelledError) as error:
                    results[item] = error

        shares = (items[first::THREADS] for first in range(min(THREADS, len(items))))
        await asyncio.gather(*(self._threads.start(call_each, share) for share in shares))
        return results


def _fill(draft: Draft, fill: Callable[..., T], arguments: Sequence[Any]) -> T:
    try:
        result = fill(draft, *arguments)
        checkpoint()
    except BaseException:
        draft.discard()
        raise
    draft.is_whole = True
    return result


def _name_not_synced(target: str, cause: BaseException) -> BaseException:
    """A sync that has failed is not tried again, since the next may succeed with nothing written."""
    if isinstance(cause, OSError) and cause.errno in (errno.EMFILE, errno.ENFILE):
        return cause  # it was never begun
    message = f"{target} was written, but its folder could not be synced: {cause}"
    return StoreError(Fault.PERMANENT, "NotSynced", message, "check the disk or the mount, then resume")
