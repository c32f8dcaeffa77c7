"""What each process should ask for."""

from collections.abc import Iterable, Sequence
from math import ceil
from typing import Any, NamedTuple

from outhaul_core.trace import COPY_PROCESS, TraceRecord
from outhaul_telemetry.predict.estimates import with_processes
from outhaul_telemetry.predict.expected import expected_needs, rows_to_come
from outhaul_telemetry.predict.model import Model, Need, by_process_and_target
from outhaul_telemetry.predict.needs import DISK, MEMORY, TIME, histories, pooled
from outhaul_telemetry.predict.rows import named, row_of
from outhaul_telemetry.predict.savings import Savings, held_out
from outhaul_telemetry.predict.sizes import Pipeline, Sizes, memory_sizes, time_limits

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
        self._predictors, targets = by_process_and_target(*model.predictors, *model.rough), model.targets
        self._own = {
            (process, history.target): history
            for process, tasks in self._tasks.items()
            for history in histories(tasks, targets, self._predictors)
        }
        self._histories = dict(self._own)
        for past in model.histories:
            key = past.process, past.target
            self._histories[key] = pooled(past, self._own[key]) if key in self._own else past
        self._memory, self._time = (
            Pipeline.of([each for each in self._histories.values() if each.target == target])
            for target in (MEMORY, TIME)
        )

    def advice(self) -> list[Advice]:
        return [each for each in map(self._advice_for, self._tasks) if each.attempts or each.disk]

    def savings(self) -> Savings | None:
        peaks = filter(None, (self._histories.get((process, MEMORY)) for process in self._tasks))
        return held_out(peaks, lambda history: memory_sizes(history.needs, history, self._memory))

    def caveats(self, advice: Sequence[Advice]) -> list[str]:
        peaks = {each.process: self._histories.get((each.process, MEMORY)) for each in advice if each.memory}
        found = {
            "no peak_rss is known": [process for process in self._tasks if peaks and process not in peaks],
            "only one task was seen": [name for name, past in peaks.items() if past and len(past.needs) == 1],
            "the last attempt may be below the author's request, as neither trace nor model has `memory`": [
                name for name, past in peaks.items() if not (past and past.requested)
            ],
            "a feature is missing, new or out of range": [*filter(self._is_doubted, peaks)],
        }
        return [f"{named(processes)}: {caveat}" for caveat, processes in found.items() if processes]

    def _is_doubted(self, process: str) -> bool:
        predictor = self._predictors.get((process, MEMORY))
        return bool(predictor and any(map(predictor.doubts, rows_to_come(self._tasks[process]))))

    def _advice_for(self, process: str) -> Advice:
        peaks, times = (self._histories.get((process, target)) for target in (MEMORY, TIME))
        memory = time = None
        if needs := self._needs(process, MEMORY):
            memory = memory_sizes(needs, peaks, self._memory)
        if needs := self._needs(process, TIME):
            time = time_limits(needs, times, self._time, len(memory.by_attempt) if memory else _TIME_ATTEMPTS)
        ignores_errors = any(each.ignores_errors for each in (peaks, times) if each)
        return Advice(process, memory, time, self._disk(process), ignores_errors)

    def _needs(self, process: str, target: str) -> list[Need]:
        """The past, unless a predictor can tell how tasks that are still to come will differ from it."""
        history, own = self._histories.get((process, target)), self._own.get((process, target))
        predictor = self._predictors.get((process, target))
        if predictor and (expected := expected_needs(predictor, self._tasks[process], history)):
            return [*expected, *(own.needs if own else ())]
        return history.needs if history else []

    def _disk(self, process: str) -> int | None:
        if not (predictor := self._predictors.get((process, DISK))):
            return None
        tasks = self._tasks[process]
        written = max(max(predictor.predict(row_of(task)).high, task.write_bytes or 0) for task in tasks)
        return max(ceil(written * _DISK_HEADROOM), 1, *(task.disk or 0 for task in tasks))
