"""Running several things at once on the head's event loop."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from typing import Any, TypeVar

T = TypeVar("T")
Work = Coroutine[Any, Any, T]


class TaskGroup:
    def __init__(self, group: asyncio.TaskGroup, size: int) -> None:
        self._group = group
        self._places = asyncio.Semaphore(size)

    async def start(self, work: Callable[..., Work[object]], *arguments: object) -> asyncio.Task[object]:
        """Wait for a free place, then begin `work(*arguments)`."""
        await self._places.acquire()
        task = self._group.create_task(work(*arguments))
        task.add_done_callback(lambda _: self._places.release())
        return task


@contextlib.asynccontextmanager
async def task_group(size: int) -> AsyncIterator[TaskGroup]:
    """A bounded task group. The first failure stops the rest, and is raised as itself."""
    try:
        async with asyncio.TaskGroup() as group:
            yield TaskGroup(group, size)
    except BaseExceptionGroup as failures:
        raise failures.exceptions[0] from failures.exceptions[0].__cause__


async def for_each(items: Iterable[T], work: Callable[[T], Work[object]], at_once: int) -> None:
    async with task_group(at_once) as tasks:
        for item in items:
            await tasks.start(work, item)
