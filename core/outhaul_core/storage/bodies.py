"""Bytes that are too many to hold. A request's own thread moves them, a chunk at a time."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

CHUNK_BYTES = 512 << 10

Chunk = bytes | memoryview  # good only until the next is asked for
# Takes all the bytes of one read, in order. A request that is sent again calls it again, perhaps at once.
Sink = Callable[[Iterable[Chunk]], None]


@dataclass(frozen=True, slots=True)
class Body:
    """Bytes to write, which can be read again and again: for their digest, and for each request."""

    size: int
    chunks: Callable[[], Iterator[Chunk]]  # withholds the last if they are not the right bytes

    def __len__(self) -> int:
        return self.size
