"""A model of what publisher/ledger/progress.py commits. It alone outlives a head."""

from dataclasses import dataclass, field

from outhaul_core.jobs import transfer_of
from outhaul_publisher.instructions import Dispatch, KeepParts, KeepUpload, Large, SavedUpload, Settle


@dataclass
class UploadRow:
    asks: int = 0
    id: str | None = None
    part_size: int = 0
    parts: dict = field(default_factory=dict)


class Ledger:
    def __init__(self, transfers):
        self.transfers = {transfer.id: transfer for transfer in transfers}
        self.outcomes, self.uploads = {}, {}
        self.last_job = 0

    @property
    def pending(self):
        return [transfer for transfer in self.transfers.values() if transfer.id not in self.outcomes]

    @property
    def has_succeeded(self):
        return any(outcome.status != "failed" for outcome in self.outcomes.values())

    def large(self, transfer):
        row = self.uploads.get(transfer.id, UploadRow())
        return Large(transfer, row.id and SavedUpload(row.id, row.part_size, [*row.parts.values()]))

    def record(self, instruction):
        match instruction:
            case Settle():
                for outcome in instruction.outcomes:
                    self.outcomes[outcome.id] = outcome
                    if instruction.in_parts:
                        self._close_upload(outcome)
            case KeepUpload(number, upload_id, part_size, extra_asks) if number in self.uploads:
                self.uploads[number] = UploadRow(self.uploads[number].asks + extra_asks, upload_id, part_size)
            case KeepParts(parts):
                for copied in parts:
                    self.uploads[copied.id].parts[copied.part.number] = copied.part
            case Dispatch(attempt, kind, steps):
                self.last_job = max(self.last_job, attempt.job)
                for step in steps if kind == "open" else ():
                    self.uploads.setdefault(transfer_of(step).id, UploadRow()).asks += 1

    def _close_upload(self, outcome):
        row = self.uploads.get(outcome.id)
        if row and outcome.status != "failed" and row.asks == 1 and None in (row.id, outcome.note):
            del self.uploads[outcome.id]
