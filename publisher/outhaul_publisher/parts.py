"""Which objects travel in parts, and how large those are."""

from dataclasses import dataclass

from outhaul_core import urls
from outhaul_core.jobs import MAX_PARTS
from outhaul_core.storage.store import Part

MIB = 1 << 20
LEAST_PART = 5 * MIB
# One request copies under 100 MB/s, so speed comes from many parts; below this, latency and price dominate.
SMALL_PART, LARGE_PART = 32 * MIB, 128 * MIB
STREAMED_PART = 16 * MIB  # these pass through a worker's memory
PARTS_FOR_A_WORKER = 4096  # four rounds of its connections


@dataclass(frozen=True, slots=True)
class PartRule:
    threshold: int = 64 * MIB
    fixed_size: int | None = None
    one_s3: bool = True  # false where sources are on another endpoint or profile

    def in_parts(self, source: str, target: str, size: int) -> bool:
        if size <= LEAST_PART:
            return False
        if self._is_streamed(source, target):
            return size > min(self.threshold, STREAMED_PART)
        return size > self.threshold and urls.scheme(target) == "s3"

    def part_size(self, source: str, target: str, size: int, workers: int) -> int:
        if self.fixed_size:
            chosen = self.fixed_size
        elif self._is_streamed(source, target):
            chosen = min(STREAMED_PART, self.threshold)
        else:
            to_fill_workers = size // (max(1, workers) * PARTS_FOR_A_WORKER)
            chosen = min(max(to_fill_workers, min(SMALL_PART, self.threshold)), LARGE_PART)
        return max(chosen, LEAST_PART, -(-size // MAX_PARTS))

    def _is_streamed(self, source: str, target: str) -> bool:
        scheme = urls.scheme(source)
        return scheme != urls.scheme(target) or (scheme == "s3" and not self.one_s3)


def cut(size: int, part_size: int) -> list[Part]:
    offsets = range(0, size, part_size)
    return [Part(number, offset, min(part_size, size - offset)) for number, offset in enumerate(offsets, 1)]
