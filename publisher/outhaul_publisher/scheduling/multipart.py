"""Large objects: which travel in parts, and how each is opened, filled and completed. Pure."""

import heapq
from dataclasses import dataclass, field

from outhaul_core import urls
from outhaul_core.jobs import MAX_PARTS, Completion, Opened, Outcome, PartCopied, PartCopy, Step, Transfer
from outhaul_core.storage.store import Part, WrittenPart
from outhaul_publisher.instructions import Large, SavedUpload

MIB = 1 << 20
LEAST_PART = 5 * MIB
# One request copies under 100 MB/s, so speed comes from many parts; below this, latency and price dominate.
SMALL_PART, LARGE_PART = 32 * MIB, 128 * MIB
STREAMED_PART, HELD_PART = 16 * MIB, 8 * MIB  # through a worker, and through its memory as well
MOST_HELD = 64 * MIB  # of an object that is not cut into parts
PARTS_FOR_A_WORKER = 4096  # four rounds of its connections
MAX_RESTARTS = 3
# No more uploads are opened while this many parts are unfinished, which bounds memory and open uploads.
PARTS_AHEAD, PARTS_AHEAD_FOR_A_WORKER = 10_000, 1024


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
            is_held = {urls.scheme(source), urls.scheme(target)} != {"file", "s3"}
            chosen = min(HELD_PART if is_held else STREAMED_PART, self.threshold)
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


@dataclass(slots=True)
class _Multipart:
    transfer: Transfer
    part_size: int
    upload_id: str | None = None
    written: dict[int, WrittenPart] = field(default_factory=dict)
    retries: int = 0
    throttles: int = 0
    restarts: int = 0

    @property
    def parts_left(self) -> int:
        return -(-self.transfer.size // self.part_size) - len(self.written)


class Multiparts:
    def __init__(self, rule: PartRule) -> None:
        self._rule = rule
        self._unopened: list[tuple[int, Large]] = []
        self._active: dict[int, _Multipart] = {}
        self.parts_left = 0

    def __len__(self) -> int:
        return len(self._unopened) + len(self._active)

    @property
    def written_bytes(self) -> int:
        """Of the objects that are not yet complete."""
        return sum(
            min(len(each.written) * each.part_size, each.transfer.size) for each in self._active.values()
        )

    def add(self, large: Large) -> None:
        heapq.heappush(self._unopened, (-large.transfer.size, large))

    def begin(self, workers: int) -> list[Step]:
        """The first steps of as many as there is room for, the largest first."""
        steps: list[Step] = []
        while self._unopened and self.parts_left < max(PARTS_AHEAD, workers * PARTS_AHEAD_FOR_A_WORKER):
            transfer, saved = heapq.heappop(self._unopened)[1]
            part_size = self._rule.part_size(transfer.source, transfer.target, transfer.size, workers)
            self._active[transfer.id] = upload = _Multipart(transfer, saved.part_size if saved else part_size)
            self.parts_left += upload.parts_left
            steps += self._go_on(upload, saved) if saved else [transfer]
        return steps

    def is_current(self, step: Step) -> bool:
        """False for a part of an upload that has since failed, or been begun again."""
        if not isinstance(step, PartCopy):
            return True
        upload = self._active.get(step.transfer.id)
        return upload is not None and upload.upload_id == step.upload_id

    def part_size(self, transfer_id: int) -> int:
        return self._active[transfer_id].part_size

    def largest_first(self, opened: list[Opened]) -> list[Opened]:
        known = (each for each in opened if each.id in self._active)
        return sorted(known, key=lambda each: -self._active[each.id].transfer.size)

    def opened(self, opened: Opened) -> list[Step]:
        upload = self._active[opened.id]
        self._count(upload, opened)
        return self._go_on(upload, SavedUpload(opened.upload_id, upload.part_size, ()))

    def part_copied(self, copied: PartCopied) -> list[Step]:
        upload = self._active[copied.id]
        self._count(upload, copied)
        upload.written[copied.part.number] = copied.part
        self.parts_left -= 1
        return [] if upload.parts_left else [self._completion(upload)]

    def restart(self, transfer_id: int) -> Transfer | None:
        """Forget a lost upload. None if that has happened too often."""
        upload = self._active[transfer_id]
        self.parts_left += len(upload.written)
        upload.upload_id, upload.written = None, {}
        upload.restarts += 1
        return upload.transfer if upload.restarts <= MAX_RESTARTS else None

    def end(self, outcome: Outcome) -> Outcome:
        """The outcome, with the retries and throttles of every step counted in."""
        upload = self._active.pop(outcome.id)
        self.parts_left -= upload.parts_left
        return outcome._replace(
            attempts=outcome.attempts + upload.retries, throttles=outcome.throttles + upload.throttles
        )

    def _go_on(self, upload: _Multipart, saved: SavedUpload) -> list[Step]:
        upload.upload_id = saved.id
        upload.written = {part.number: part for part in saved.parts}
        self.parts_left -= len(upload.written)
        missing = [
            part for part in cut(upload.transfer.size, saved.part_size) if part.number not in upload.written
        ]
        steps: list[Step] = [PartCopy(upload.transfer, saved.id, part) for part in missing]
        return steps or [self._completion(upload)]

    def _completion(self, upload: _Multipart) -> Completion:
        return Completion(upload.transfer, upload.upload_id or "", sorted(upload.written.values()))

    def _count(self, upload: _Multipart, result: Opened | PartCopied) -> None:
        upload.retries += max(0, result.attempts - 1)
        upload.throttles += result.throttles
