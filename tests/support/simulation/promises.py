"""The judge. It sees every write, delete and commit, and knows the truth that the head can only be told."""

from collections import defaultdict
from contextlib import contextmanager

from outhaul_core.jobs import Completion, PartCopy, transfer_of
from outhaul_core.storage.store import ANYTHING
from outhaul_publisher.instructions import Dispatch, EndAttempt, Settle
from outhaul_publisher.scheduling.faults import EveryFileFails
from outhaul_publisher.scheduling.multipart import MAX_RESTARTS
from tests.support.simulation.world import promise


class Promises:
    def __init__(self, world, max_rate):
        self._world, self._max_rate = world, max_rate
        self._planned = {}  # by target: the transfer, and the source as the plan saw it
        self._landed = set()  # targets that have held what was planned
        self._committed = {}  # by transfer: its status
        self._spoilt = defaultdict(set)  # by target: uploads that cannot be completed
        self._attempts, self._rates = set(), {}
        self._is_loser = False
        self.may_fail = set()  # transfers that were given a reason to
        self.may_be_blamed = set()  # transfers that kill workers, or whose worker died by chance

    def planned(self, transfer, source, target):
        self._planned[transfer.target] = transfer, source
        if target and target.content == source.content:
            self._landed.add(transfer.target)

    @contextmanager
    def from_a_loser(self):
        self._is_loser = True
        yield
        self._is_loser = False

    def written(self, url, old, new):
        promise(not self._is_loser, "a hedge's loser changes nothing")
        transfer, source = self._planned[url]
        promise(new[:2] == source[:2], "a target holds the version that was planned")
        promise(not (old and old.is_later) or transfer.expect == ANYTHING, "a later write is never undone")
        self._landed.add(url)

    def upload_spoilt(self, url, upload_id):
        promise(not self._is_loser, "a hedge's loser changes nothing")
        self._spoilt[url].add(upload_id)
        if len(self._spoilt[url]) > MAX_RESTARTS:
            self.may_fail.add(self._planned[url][0].id)

    def deleted(self, url, old):
        for transfer, source in self._planned.values():
            if transfer.source == url:
                is_done = self._committed.get(transfer.id) == "copied"
                promise(is_done, "a source goes only after all its transfers are committed")
                promise(old.content == source.content, "only the version that was copied is deleted")

    def head_started(self):
        self._rates.clear()

    def committing(self, instruction, ledger):
        match instruction:
            case Settle():
                for outcome, transfer in zip(instruction.outcomes, instruction.transfers, strict=True):
                    self._settling(outcome, transfer)
            case Dispatch(attempt, _, steps, requests_per_s):
                promise(attempt not in self._attempts, "no two attempts share a name")
                self._attempts.add(attempt)
                self._rates[attempt] = requests_per_s
                if self._max_rate:
                    promise(sum(self._rates.values()) < self._max_rate + 1e-6, "max-rate is kept to")
                for step in steps:
                    self._sending(step, ledger)
            case EndAttempt(attempt):
                promise(self._rates.pop(attempt, "ended") != "ended", "an attempt ends once")

    def stopped(self, error):
        if isinstance(error, EveryFileFails):
            promise("copied" not in self._committed.values(), "one denial does not stop the rest")
        else:
            promise(self._world.tally.keys() - {"heads"}, "a run with no faults is not given up")

    def ended(self, s3, ledger, is_move):
        promise(not ledger.pending, "every transfer is settled")
        for upload in s3.uploads.values():
            promise(upload.is_after_sweep, "no upload is left open")
            self._world.count("upload opened after the sweep")
        for url, (transfer, source) in self._planned.items():
            status, there = ledger.outcomes[transfer.id].status, s3.objects.get(url)
            self._world.tally[status] += 1
            if status != "failed":
                promise(there.is_later or there[:2] == source[:2], "what is done stays there")
            if transfer.source not in s3.objects:
                promise(is_move and url in self._landed, "no file is lost")

    def _settling(self, outcome, transfer):
        promise(outcome.id == transfer.id and outcome.id not in self._committed, "a transfer is settled once")
        self._committed[outcome.id] = outcome.status
        if outcome.status != "failed":
            promise(transfer.target in self._landed, "a transfer is done only if it is there")
        else:
            excused = self.may_be_blamed if "died" in outcome.note else self.may_fail
            promise(outcome.id in excused, "no innocent file fails")

    def _sending(self, step, ledger):
        number = transfer_of(step).id
        promise(number not in self._committed, "a finished file is not sent again")
        row = ledger.uploads.get(number)
        if isinstance(step, PartCopy | Completion):
            promise(row and row.id == step.upload_id, "only the upload in the ledger is filled")
            promise(
                isinstance(step, Completion) or step.part.number not in row.parts, "finished parts are kept"
            )
        else:
            promise(not (row and row.id), "finished parts are kept")
