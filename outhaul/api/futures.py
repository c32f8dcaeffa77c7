"""The futures that `Publisher.submit()` returns."""

import asyncio
import contextlib
import queue
import threading
from collections.abc import Callable, Generator
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from outhaul.run.result import PublishError, RequestResult
from outhaul_publisher.inputs.inbox import Watcher


class Resolver:
    """Resolves futures on its own thread, so that a slow callback, or one that submits, holds no copy up."""

    def __init__(self, folder: Path, run: str, fail_on_error: bool) -> None:
        self.folder, self.run, self.fail_on_error = folder, run, fail_on_error
        # The head holds futures weakly. One with a callback is wanted even if nobody else holds it.
        self.with_callbacks: set[RequestFuture] = set()
        self._due: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._work, name="outhaul-futures", daemon=True)
        self._thread.start()

    def soon(self, resolve: Callable[[], None]) -> None:
        self._due.put(resolve)

    def stop(self) -> None:
        self._due.put(None)

    def join(self) -> None:
        if threading.current_thread() is not self._thread:
            self._thread.join()

    def _work(self) -> None:
        while resolve := self._due.get():
            with contextlib.suppress(BaseException):  # a callback that exits must not strand other futures
                resolve()


class RequestFuture(Future[RequestResult], Watcher):
    """A `concurrent.futures.Future` that a coroutine can also await."""

    def __init__(self, resolver: Resolver) -> None:
        Future.__init__(self)
        Watcher.__init__(self)
        self.set_running_or_notify_cancel()  # a request cannot be taken back
        self._resolver = resolver

    def __await__(self) -> Generator[Any, None, RequestResult]:
        return asyncio.wrap_future(self).__await__()

    def add_done_callback(self, fn: Callable[[Future[RequestResult]], object]) -> None:
        self._resolver.with_callbacks.add(self)
        super().add_done_callback(fn)
        if self.done():
            self._resolver.with_callbacks.discard(self)

    def finish(self) -> None:
        self._resolver.soon(self.resolve)

    def abandon(self, error: BaseException) -> None:
        self._resolver.soon(lambda: self.set_exception(error))

    def resolve(self) -> None:
        resolver, counts = self._resolver, self.counts
        result = RequestResult(
            copied=counts.copied,
            skipped=counts.skipped,
            failed=counts.failed,
            bytes=counts.bytes,
            _folder=resolver.folder,
            run=resolver.run,
            _rows=self.rows,
        )
        if counts.failed and resolver.fail_on_error:
            self.set_exception(PublishError(f"{counts.failed:,} failed: {self.first_error}", "", result))
        else:
            self.set_result(result)
        resolver.with_callbacks.discard(self)
