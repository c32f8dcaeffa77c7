"""What the parts of `S3Store` that live in other modules need of it."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Protocol, TypeVar

from outhaul_core import progress
from outhaul_core.storage.s3.errors import Call
from outhaul_core.storage.s3.http import Reply

T = TypeVar("T")
AT_ONCE = 16  # they share one place in the pacer


class Api(Protocol):
    server: str | None

    def call(self, operation: str, url: str, **params: Any) -> Call: ...

    async def send(self, call: Call, read: Callable[[Reply], T]) -> T: ...


async def several_at_once(work: Callable[[T], Awaitable[None]], items: Sequence[T]) -> None:
    """The first error is raised once all have stopped."""
    left = iter(items)

    async def take_turns() -> None:
        for item in left:
            await work(item)
            progress.note()

    turns = [take_turns() for _ in items[:AT_ONCE]]
    for error in filter(None, await asyncio.gather(*turns, return_exceptions=True)):
        raise error
