"""What each process should ask for."""

from collections.abc import Iterable, Sequence
from math import ceil
from typing import Any, NamedTuple

from outhaul_core.trace import COPY_PROCESS, TraceRecord
from outhaul_telemetry.predict.estimates import with_processes
from outhaul_telemetry.predict.expected import expected_needs, rows_to_come
from outhaul_telemetry.predict.model import History, Model, Need
from outhaul_telemetry.predict.needs import DISK, MEMORY, TIME, histories, pooled
from outhaul_telemetry.predict.rows import named, row_of
from outhaul_telemetry.predict.savings import Savings, held_out
from outhaul_telemetry.predict.sizes import SPARE, Sizes, least_memory, memory_sizes, time_limits

_TIME_ATTEMPTS = 3  # where memory does not set their number
_DISK_HEADROOM = 1.2


class Advice(NamedTuple):
    process: str
    memory: Sizes | None
    time: list[int] | None
    disk: int | None
    ignores_errors: bool

    @property
    def attempts(self) -> int:
        return len(self.memory.by_attempt if self.memory else self.time or ())

    def as_dict(self) -> dict[str, Any]:
        line = self.memory and self.memory.by_input
        found = {
            "memory": self.memory and self.memory.by_attempt,
            "time": self.time,
            "memory_by_input": line and line._asdict(),
        }
        return {name: value for name, value in found.items() if value}


class Adviser:
    """For the processes of `records`: from what those have used, and what a model remembers and expects."""

    def __init__(self, model: Model, records: Iterable[TraceRecord]) -> None:
        self._tasks: dict[str, list[TraceRecord]] = {}
        for process, record in with_processes(model, records):
            if process != COPY_PROCESS:
                self._tasks.setdefault(process, []).append(record)
        self._predictors = {(each.process, each.target): each for each in (*model.predictors, *model.rough)}
        targets = model.targets
        self._own = {
            (process, history.target): history
            for process, tasks in self._tasks.items()
            for history in histories(tasks, targets, self._predictors.values())
        }
        self._histories = dict(self._own)
        for past in model.histories:
            if (key := (past.process, past.target))[0] in self._tasks:
                self._histories[key] = pooled(past, self._own.get(key, past))
        self._peaks = {key[0]: history for key, history in self._histories.items() if key[1] == MEMORY}
        needs = [need for history in self._peaks.values() for need in history.needs]
        self._largest, self._least = max((need.amount for need in needs), default=0), least_memory(needs)

    def advice(self) -> list[Advice]:
        return [each for each in map(self._advice_for, self._tasks) if each.attempts or each.disk]

    def savings(self) -> Savings | None:
        return held_out(self._peaks.values(), lambda history: self._memory(history.needs, history))

    def caveats(self, advice: Sequence[Advice]) -> list[str]:
        sized, peaks = {each.process for each in advice if each.memory}, self._peaks.items()
        found = {
            "no peak_rss is known": [process for process in self._tasks if sized and process not in sized],
            "only one task was seen": [process for process, each in peaks if len(each.needs) == 1],
            "the trace has no `memory` field, so the last attempt may be below the request": [
                process for process, each in peaks if not each.requested
            ],
        }
        return [f"{caveat} for {named(processes)}" for caveat, processes in found.items() if processes]

    def _advice_for(self, process: str) -> Advice:
        peaks, times = self._peaks.get(process), self._histories.get((process, TIME))
        memory = time = None
        if needs := self._needs(process, MEMORY):
            memory = self._memory(needs, peaks)
        if needs := self._needs(process, TIME):
            attempts = len(memory.by_attempt) if memory else _TIME_ATTEMPTS
            time = time_limits(needs, times, attempts)
        ignores_errors = any(each.ignores_errors for each in (peaks, times) if each)
        return Advice(process, memory, time, self._disk(process), ignores_errors)

    def _memory(self, needs: Sequence[Need], past: History | None) -> Sizes:
        # An unknown request may have been as high as any that this pipeline's machines are known to meet.
        last = max(past.requested or self._largest, SPARE * past.largest) if past else 0
        return memory_sizes(needs, self._least, last)

    def _needs(self, process: str, target: str) -> list[Need]:
        """The past, unless a predictor can tell how tasks that are still to come will differ from it."""
        history, own = self._histories.get((process, target)), self._own.get((process, target))
        predictor, rows = self._predictors.get((process, target)), rows_to_come(self._tasks[process])
        if predictor and (expected := expected_needs(predictor, rows, history)):
            return [*expected, *(own.needs if own else ())]
        return history.needs if history else []

    def _disk(self, process: str) -> int | None:
        if not (predictor := self._predictors.get((process, DISK))):
            return None
        tasks = self._tasks[process]
        written = max(max(predictor.predict(row_of(task)).high, task.write_bytes or 0) for task in tasks)
        return max(ceil(written * _DISK_HEADROOM), 1, *(task.disk or 0 for task in tasks))
