"""Model workers and their wire. Each step is the real one from workers/steps.py, resumed by hand."""

import contextlib
import itertools
import types
from types import SimpleNamespace

from outhaul_core.errors import Fault, StoreError
from outhaul_core.executor import Capacity, Lost, Refused
from outhaul_core.jobs import Opened, Outcome, PartCopied, Report, UploadGone, transfer_of
from outhaul_core.trace import TraceRecord
from outhaul_workers.execution import steps
from outhaul_workers.execution.context import AttemptContext, HandedBack, StepContext
from tests.support.simulation.hedges import Hedges
from tests.support.simulation.s3 import Client

LEASE_S, TRIES = 10, 3
_FIELDS = {"outcomes": Outcome, "opened": Opened, "parts": PartCopied, "gone": UploadGone}


@types.coroutine
def _pause():
    yield 0


class Worker:
    def __init__(self, name, is_denied):
        self.name, self.is_denied = name, is_denied
        self.record = TraceRecord(worker=name)
        self.attempts = []
        self.is_alive = True
        self.wakes_s = 0.0


class Fleet:
    def __init__(self, history):
        self._history, self._world = history, history.world
        self._jobs_each = self._world.rng.choice([1, 2, 8])
        self._numbers = itertools.count(1)
        self._workers = [self._new_worker() for _ in range(self._world.rng.randint(1, 3))]

    @property
    def capacity(self):
        if self._workers and all(worker.is_denied for worker in self._workers):
            self._history.promises.may_fail |= self._history.ledger.transfers.keys()
        names = frozenset(worker.name for worker in self._workers)
        return Capacity(len(names), len(names) * self._jobs_each, names)

    def submit(self, head, dispatch):
        client = Client(self._world, self._history.s3)
        if self._world.suffers("job lost"):
            self._world.after(LEASE_S, head.lose, Lost(dispatch.attempt, "its message vanished", False))
            return
        # A lease lets one worker claim an attempt. Only opening an upload relies on that.
        for _ in range(1 + (dispatch.kind != "open" and self._world.suffers("job repeated"))):
            self._world.soon(self._claim, head, dispatch, client)

    def shake(self, worker, attempt):
        """What may befall a worker between any two things that it does."""
        if self._world.suffers("worker killed"):
            self.kill(worker, by_chance=True)
        elif self._world.suffers("worker frozen"):
            worker.wakes_s = self._world.now_s + self._world.rng.uniform(LEASE_S, 4 * LEASE_S)
            self._lose_attempts(worker, by_chance=True)
        elif self._world.suffers("worker leaves"):
            attempt.bench.leaving = True

    def kill(self, worker, by_chance):
        worker.is_alive = False
        self._workers.remove(worker)
        self._lose_attempts(worker, by_chance)
        self._world.after(self._world.rng.uniform(0, LEASE_S), self._announce)
        self._world.after(self._world.rng.uniform(0, 2 * LEASE_S), self._replace)

    def _lose_attempts(self, worker, by_chance):
        for attempt in worker.attempts:
            lost = Lost(attempt.dispatch.attempt, "its worker went silent", True)
            self._world.after(self._world.rng.uniform(LEASE_S / 2, LEASE_S), attempt.head.lose, lost)
            if by_chance:
                self._history.promises.may_be_blamed |= attempt.transfer_ids

    def _new_worker(self):
        return Worker(f"worker-{next(self._numbers)}", self._world.suffers("worker denied"))

    def _replace(self):
        self._workers.append(self._new_worker())
        self._announce()

    def _announce(self):
        self._history.head.receive(self.capacity)

    def _claim(self, head, dispatch, client):
        asked = [worker for worker in self._workers if dispatch.worker in (None, worker.name)]
        awake = [worker for worker in asked if worker.wakes_s <= self._world.now_s]
        if dispatch.attempt not in head.leases:
            return
        if dispatch.worker and not asked:
            self._world.after(4, head.lose, Lost(dispatch.attempt, "its message vanished", False))
        elif not awake:
            self._world.after(2, self._claim, head, dispatch, client)
        elif self._world.suffers("job refused"):
            head.lose(Refused(dispatch.attempt, "it uses another store"))
        else:
            Attempt(self._history, self._world.rng.choice(awake), head, dispatch, client)


class Attempt:
    """Stands in for workers/attempt.py, and for the stores, pacers and memory of a workbench."""

    tenure = None

    def __init__(self, history, worker, head, dispatch, client):
        self._history, self._world, self._worker, self._client = history, history.world, worker, client
        self.head, self.dispatch = head, dispatch
        terms = SimpleNamespace(retry=SimpleNamespace(run=self._retry))
        options = {0: history.options}
        job = SimpleNamespace(kind=dispatch.kind, options=options, requests_per_s=None, terms=terms)
        self.hedger = Hedges(history.world, history.s3)
        self.bench = AttemptContext(job, self, {client: self}, self)
        self._results, self._running = [], len(dispatch.steps)
        self.transfer_ids = {transfer_of(step).id for step in dispatch.steps}
        worker.attempts.append(self)
        self._report()
        for step in dispatch.steps:
            self._world.soon(self._begin, step)

    def source(self, url):
        return self._client

    target = source

    def same_store(self, source, target):
        return True

    def holding(self, size):
        return contextlib.nullcontext()

    async def send(self, url, request, held_up, is_urgent):
        self.bench.leaving |= self.dispatch.attempt not in self.head.leases
        return await request()

    def _begin(self, step):
        is_leased = self.dispatch.attempt in self.head.leases
        if transfer_of(step).id in self._history.deadly and self._worker.is_alive and is_leased:
            self._world.count("worker killed by a file")
            # A job of a head that has died is one that no coordinator can know of.
            self._history.fleet.kill(self._worker, by_chance=not self.head.is_alive)
        else:
            task = self._run(step)
            task.send(None)
            self._resume(task)

    def _resume(self, task):
        world, worker = self._world, self._worker
        if worker.is_alive and worker.wakes_s <= world.now_s:
            self._history.fleet.shake(worker, self)
            self._history.meddle()
        if not worker.is_alive:
            task.close()
        elif worker.wakes_s > world.now_s:
            world.after(worker.wakes_s - world.now_s + world.rng.random(), self._resume, task)
        else:
            with contextlib.suppress(StopIteration):
                world.after(task.send(None) + world.rng.random() * 0.1, self._resume, task)

    async def _run(self, step):
        await _pause()  # so that it has begun, even if its worker never wakes
        errand = StepContext(self.bench, transfer_of(step))
        try:
            result = await self._retry(lambda: self._try(errand, step))
        except StoreError as error:
            if Fault.TRANSIENT.name in (error.fault.name, error.code):  # its tries are used up
                self._history.promises.may_fail.add(errand.transfer.id)
            result = errand.failed(error)
        except HandedBack:
            result = None
        self._results.append(result)
        self._running -= 1
        if not self._running or self._world.rng.random() < 0.5:
            self._report()

    async def _retry(self, attempt):
        for _ in range(TRIES - 1):
            try:
                return await attempt()
            except StoreError as error:
                if error.fault is not Fault.TRANSIENT:
                    raise
        return await attempt()

    def _try(self, errand, step):
        errand.attempts += 1
        if self._worker.is_denied:
            raise StoreError(Fault.DENIED, "AccessDenied", "this worker's role is denied")
        match self.dispatch.kind:
            case "copy":
                return steps.copy(errand)
            case "open":
                return steps.open_upload(errand)
            case "parts":
                return steps.copy_part(errand, step)
        return steps.complete_upload(errand, step)

    def _report(self):
        world, attempt, is_final = self._world, self.dispatch.attempt, not self._running
        news = {
            name: [each for each in self._results if type(each) is kind] for name, kind in _FIELDS.items()
        }
        answered, record = self.bench.answered, self._worker.record
        report = Report(attempt=attempt, answered=answered, record=record, final=is_final, **news)
        self._results = []
        for _ in range(0 if world.suffers("report lost") else 1 + world.suffers("report repeated")):
            longest_s = 2 * LEASE_S if world.suffers("report late") else 0.05
            world.after(world.rng.random() * longest_s, self.head.receive, report)
        if is_final:
            self._worker.attempts.remove(self)
            world.after(LEASE_S, self._expire)

    def _expire(self):
        """To the head, a last report that does not come looks like a death."""
        if self.dispatch.attempt in self.head.leases:
            self._history.promises.may_be_blamed |= self.transfer_ids
            self.head.lose(Lost(self.dispatch.attempt, "its worker went silent", True))
