"""One head's life around the real coordinator: a model of dispatcher.py, sweeping.py and moves.py."""

import itertools

from outhaul_core.jobs import Report
from outhaul_publisher.instructions import Cancel, Dispatch, SetAside, Stop, Supply


class Head:
    def __init__(self, history):
        self._history, self._world, self._ledger = history, history.world, history.ledger
        numbers = itertools.count(self._ledger.last_job + 1)
        self._coordinator = history.coordinator_type(history.rules, numbers, self._ledger.has_succeeded)
        self._unsupplied = self._ledger.pending
        self._events = [history.fleet.capacity]
        self._is_dispatching = self._is_woken = self.is_alive = True
        self.leases = set()  # the attempts that its executor watches
        history.promises.head_started()
        self._world.count("heads")
        self._world.soon(self._keep_time)

    def receive(self, event):
        if isinstance(event, Report) and event.final:
            self.leases.discard(event.attempt)
        self._events.append(event)
        if not self._is_woken:
            self._is_woken = True
            self._world.soon(self._turn)

    def lose(self, event):
        if event.attempt in self.leases:
            self.leases.remove(event.attempt)
            self.receive(event)

    def _keep_time(self):
        self._turn()
        if self._is_dispatching:
            self._world.after(0.1 if self._unsupplied else 3, self._keep_time)

    def _turn(self):
        self._is_woken = False
        if not self._is_dispatching:
            return
        self._supply()
        instructions = [*self._hear(), *self._coordinator.tick(self._world.now_s)]
        if self._dies():
            return
        self._commit(instructions)
        for instruction in instructions:
            if self._dies():
                return
            if isinstance(instruction, Dispatch):
                self.leases.add(instruction.attempt)
                self._history.fleet.submit(self, instruction)
            elif isinstance(instruction, Cancel):
                self._world.count("job stalled")
                self.leases.discard(instruction.attempt)
            elif isinstance(instruction, SetAside):
                self._world.count("worker set aside")
            elif isinstance(instruction, Stop):
                self._history.promises.stopped(instruction.error)
                self._world.count("run stopped")
                self._close()
                return
        if self._coordinator.is_idle and not self._ledger.pending:
            self._close()

    def _supply(self):
        if self._unsupplied:
            count = self._world.rng.randint(1, 6)
            given, self._unsupplied = self._unsupplied[:count], self._unsupplied[count:]
            threshold = self._history.rules.parts.threshold
            small = [transfer for transfer in given if transfer.size <= threshold]
            large = [self._ledger.large(transfer) for transfer in given if transfer.size > threshold]
            self._events.append(Supply(small, large, len(self._unsupplied)))

    def _hear(self):
        events, self._events = self._events, []
        for event in events:
            self._world.note("the head hears", event)
        return [each for event in events for each in self._coordinator.hear(event, self._world.now_s)]

    def _commit(self, instructions):
        for instruction in instructions:
            self._world.note("the head commits", instruction)
            self._history.promises.committing(instruction, self._ledger)
            self._ledger.record(instruction)

    def _dies(self, fault="head killed"):
        if self._world.suffers(fault):
            self.is_alive = self._is_dispatching = False
            self._world.after(self._world.rng.uniform(0, 30), self.leases.clear)  # its jobs go on a while
            self._world.after(self._world.rng.choice([0.05, 1, 20]), self._history.resume)
        return not self.is_alive

    def _close(self):
        self._is_dispatching = False
        self.leases.clear()
        self._commit([*self._hear(), *self._coordinator.abandon(self._world.now_s)])
        self._finish(itertools.chain(self._sweep(), self._move()))

    def _finish(self, work):
        """Do one piece of `work`, which yields wherever the head may die or the world may change."""
        self._history.meddle()
        if self._dies("head killed while finishing"):
            return
        if next(work, "done") != "done":
            self._world.soon(self._finish, work)
        elif self._ledger.pending:
            self._world.after(5, self._history.resume)

    def _sweep(self):
        s3 = self._history.s3
        s3.sweeps += 1
        for number, row in list(self._ledger.uploads.items()):
            if s3.uploads.pop(row.id, None):
                s3.promises.upload_spoilt(self._ledger.transfers[number].target, row.id)
            yield
            if row.asks > 1 or not row.id:
                url = self._ledger.transfers[number].target
                for upload_id in [name for name, upload in s3.uploads.items() if upload.url == url]:
                    yield
                    s3.uploads.pop(upload_id, None)
            del self._ledger.uploads[number]

    def _move(self):
        objects, outcomes, transfers = self._history.s3.objects, self._ledger.outcomes, self._ledger.transfers
        if self._history.options.mode != "move" or self._ledger.pending:
            return
        for number, outcome in outcomes.items():
            yield
            if outcome.status == "copied" and objects[transfers[number].target].etag != outcome.target_etag:
                outcomes[number] = outcome._replace(status="failed")
        needed = {transfers[number].source for number in outcomes if outcomes[number].status != "copied"}
        for transfer in transfers.values():
            yield
            there = objects.get(transfer.source)
            if transfer.source not in needed and there and there.etag == transfer.etag:
                self._history.promises.deleted(transfer.source, objects.pop(transfer.source))
                self._world.count("source deleted")
