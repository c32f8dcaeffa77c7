"""What a publish gives back."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from outhaul_core.errors import OuthaulError
from outhaul_core.receipt import ReceiptRow, Summary
from outhaul_core.trace import TraceRecord
from outhaul_publisher.ledger.ledger import Ledger

Opener = Callable[[], AbstractContextManager[Ledger]]


@dataclass(frozen=True, kw_only=True)
class Result(Summary):
    """How a run ended."""

    state: Literal["succeeded", "failed", "interrupted", "dry-run", "queued"]
    warnings: tuple[str, ...] = ()
    _folder: Path = field(repr=False, compare=False)
    _scratch: object = field(default=None, repr=False, compare=False)  # keeps a dry run's ledger alive
    _opener: Opener | None = field(default=None, repr=False, compare=False)  # of a run that is elsewhere

    def receipt(self) -> Iterator[ReceiptRow]:
        """A row for each file, read from the ledger as it is taken."""
        with self._opened() as ledger:
            yield from ledger.receipt(ledger.find(self.run))

    def trace(self) -> Iterator[TraceRecord]:
        """A record for each attempt of each job."""
        with self._opened() as ledger:
            yield from ledger.trace(ledger.find(self.run))

    def _opened(self) -> AbstractContextManager[Ledger]:
        return self._opener() if self._opener else Ledger(self._folder)


@dataclass(frozen=True, kw_only=True)
class RequestResult:
    """What became of one `submit()`."""

    run: str
    copied: int
    skipped: int
    failed: int
    bytes: int
    _folder: Path = field(repr=False, compare=False)
    _rows: list[list[int]] = field(repr=False, compare=False)

    def receipt(self) -> Iterator[ReceiptRow]:
        """A row for each file of this request."""
        with Ledger(self._folder) as ledger:
            run = ledger.find(self.run)
            for first, last in self._rows:
                yield from ledger.receipt_between(run, first, last)


class PublishError(OuthaulError):
    """Some files failed. `result` has the counts and the receipt, which names each."""

    def __init__(self, message: str, hint: str, result: Result | RequestResult) -> None:
        super().__init__(message, hint)
        self.result = result


def source_and_cause(row: ReceiptRow) -> str:
    """A file that is not done, named once."""
    if not row.error:
        return row.source
    return row.error if row.source in row.error else f"{row.source}: {row.error}"
