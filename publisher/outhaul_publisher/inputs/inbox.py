"""An open stream of input: filled from any thread, and emptied by the head."""

import threading
import weakref
from collections import deque
from collections.abc import Callable

from outhaul_core.errors import RequestError
from outhaul_core.request import Request
from outhaul_core.trace import Task
from outhaul_publisher.ledger.rows import Counts, PlannedRow, Problem

MOST_WAITING = 20_000  # the head moves these to the ledger within a second, however far behind workers are

Item = tuple[int, Request, str] | Problem | Task


class Watcher:
    """How one request is getting on."""

    def __init__(self) -> None:
        self.counts = Counts()
        self.is_planned = False
        self.first_error: str | None = None
        self.rows: list[list[int]] = []  # ranges of transfer numbers, ends included

    def note(self, status: str, note: str | None) -> None:
        if status == "failed" and not self.first_error:
            self.first_error = note

    def finish(self) -> None:
        """Every file of the request has been committed."""

    def abandon(self, error: BaseException) -> None:
        """The run ended first."""


class Inbox:
    def __init__(self) -> None:
        self._items: deque[Item] = deque()
        self._changed = threading.Condition()
        self._last_number = 0
        # Weak, so that a million futures that nobody kept cost nothing.
        self.watchers: weakref.WeakValueDictionary[int, Watcher] = weakref.WeakValueDictionary()
        self._repeats: dict[int, list[int]] = {}  # further requests that wait on a transfer
        self._entered_up_to = 0
        self.wake: Callable[[], None] = lambda: None
        self.is_closed = self.closed_cleanly = False

    def submit(
        self, request: Request, lands_at: str, watcher: Watcher | None = None, may_wait: bool = True
    ) -> None:
        with self._changed:
            self._wait_for_room(may_wait)
            self._last_number += 1
            if watcher:
                self.watchers[self._last_number] = watcher
            self._append((self._last_number, request, lands_at))

    def put(self, item: Problem | Task) -> None:
        with self._changed:
            self._wait_for_room()
            self._append(item)

    def close(self, cleanly: bool) -> None:
        """If not `cleanly`, more was meant to come: what came is published, and nothing is deleted."""
        with self._changed:
            if not self.is_closed:
                self.is_closed, self.closed_cleanly = True, cleanly
                self._changed.notify_all()
                self.wake()

    def take(self) -> list[Item]:
        with self._changed:
            items, self._items = list(self._items), deque()
            self._changed.notify_all()
        return items

    def entered(self, number: int, row: PlannedRow) -> None:
        is_repeat, self._entered_up_to = number <= self._entered_up_to, max(number, self._entered_up_to)
        if not (watcher := self.watchers.get(row.request)):
            return
        watcher.counts.add(row.status, row.size or 0)
        watcher.note(row.status, row.note)
        if watcher.rows and watcher.rows[-1][1] == number - 1:
            watcher.rows[-1][1] = number
        else:
            watcher.rows.append([number, number])
        if is_repeat and row.status == "pending":
            self._repeats.setdefault(number, []).append(row.request)

    def planned(self, request: int) -> None:
        if watcher := self.watchers.get(request):
            watcher.is_planned = True
            self._finish_if_done(request, watcher)

    def settled(self, number: int, owner: int, status: str, size: int, note: str | None) -> None:
        for request in {owner, *self._repeats.pop(number, ())}:  # rows entered out of order look repeated
            if watcher := self.watchers.get(request):
                watcher.counts.settle(status, size)
                watcher.note(status, note)
                self._finish_if_done(request, watcher)

    def _finish_if_done(self, request: int, watcher: Watcher) -> None:
        if watcher.is_planned and not watcher.counts.pending:
            with self._changed:
                del self.watchers[request]
            watcher.finish()

    def _wait_for_room(self, may_wait: bool = True) -> None:
        self._changed.wait_for(lambda: len(self._items) < MOST_WAITING or self.is_closed or not may_wait)
        if self.is_closed:
            raise RequestError("this run takes no more requests, since it has ended", "begin another")

    def _append(self, item: Item) -> None:
        self._items.append(item)
        if len(self._items) == 1:
            self.wake()
