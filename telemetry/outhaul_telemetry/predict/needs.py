"""What past tasks needed of memory and time, from all of their attempts, the killed ones too."""

from collections import Counter
from collections.abc import Container, Iterable, Iterator, Sequence
from math import ceil
from typing import TypeVar

from outhaul_core.trace import COPY_PROCESS, INPUT_BYTES, KILLED, TraceRecord
from outhaul_telemetry.predict.model import MAX_AMOUNT, History, Need, Predictor, Predictors
from outhaul_telemetry.predict.rows import by_process, has_run_whole, row_of

MEMORY, TIME, DISK = "peak_rss", "realtime", "write_bytes"
MAX_KEPT = 500  # tasks of a process, in a saved model
_TOLD_TO_END = (140, 143)  # by the signals that schedulers send when the time is up
_NEARLY = 0.95

_Item = TypeVar("_Item")


def histories(
    records: Iterable[TraceRecord], targets: Container[str], predictors: Predictors | None = None
) -> list[History]:
    """One for each process, and for each of memory and time that is among `targets` and was measured."""
    found = []
    for process, attempts in by_process(each for each in records if each.process != COPY_PROCESS).items():
        tasks = list(_tasks(attempts))
        for target, need_of, field in (MEMORY, _memory_need, "memory"), (TIME, _time_need, "time"):
            if target not in targets:
                continue
            predictor = predictors.get((process, target)) if predictors else None
            needs = [_estimated(need, predictor, task[-1]) for task in tasks if (need := need_of(task))]
            if needs:
                history = History(
                    process=process,
                    target=target,
                    needs=needs,
                    requested=max(_amount(getattr(attempt, field)) for attempt in attempts),
                    ignores_errors=any(attempt.error_action == "IGNORE" for attempt in attempts),
                )
                found.append(history)
    return found


def pooled(first: History, second: History) -> History:
    """A task that both know counts once."""
    return first.model_copy(
        update={
            "needs": list((Counter(first.needs) | Counter(second.needs)).elements()),
            "requested": max(first.requested, second.requested),
            "ignores_errors": first.ignores_errors or second.ignores_errors,
        }
    )


def thinned(history: History) -> History:
    if len(history.needs) <= MAX_KEPT:
        return history
    return history.model_copy(update={"needs": evenly(sorted(history.needs, key=lambda need: need.amount))})


def evenly(items: Sequence[_Item]) -> list[_Item]:
    """As many as a model keeps, the last among them."""
    count = min(MAX_KEPT, len(items))
    return [items[(at + 1) * len(items) // count - 1] for at in range(count)]


def whole(amount: float) -> int:
    """As an amount that a model can keep, divide by and double."""
    return min(max(ceil(amount), 1), MAX_AMOUNT)


def _tasks(attempts: Sequence[TraceRecord]) -> Iterator[list[TraceRecord]]:
    """A retry repeats its task's name. So may another task, which then is a first attempt."""
    failed: dict[str | None, list[list[TraceRecord]]] = {}
    for attempt in sorted(attempts, key=lambda each: each.submit or 0):
        earlier = failed.setdefault(attempt.name, [])
        task = [*earlier.pop(), attempt] if earlier and attempt.name and attempt.attempt != 1 else [attempt]
        if has_run_whole(attempt):
            yield task
        else:
            earlier.append(task)
    yield from (task for tasks in failed.values() for task in tasks)


def _estimated(need: Need, predictor: Predictor | None, record: TraceRecord) -> Need:
    if predictor and predictor.inputs:
        return need._replace(estimate=whole(predictor.predict(row_of(record)).value))
    return need


def _memory_need(task: Sequence[TraceRecord]) -> Need | None:
    last = task[-1]
    killed = [each for each in task if each.exit == KILLED and not _ran_out_of_time(each)]
    # A task that got through with no more than before was killed by something else, such as a lost machine.
    if has_run_whole(last) and last.memory:
        killed = [each for each in killed if _amount(each.memory) < last.memory]
    bound = max((max(_amount(each.memory), _amount(each.peak_rss)) for each in killed), default=0)
    measured = _amount(last.peak_rss) if has_run_whole(last) else 0
    if not (bound or measured):
        return None
    inputs = (last.features or {}).get(INPUT_BYTES)
    return Need(
        amount=max(bound, measured),
        was_more=bound >= measured,
        held_ms=_amount(last.realtime),
        requests=tuple(_amount(each.memory) for each in task if each in killed or each is last),
        input_bytes=int(inputs) if isinstance(inputs, int | float) and 0 <= inputs <= MAX_AMOUNT else None,
    )


def _time_need(task: Sequence[TraceRecord]) -> Need | None:
    last = task[-1]
    cut = [max(_amount(each.time), _elapsed_ms(each)) for each in task if _ran_out_of_time(each)]
    if has_run_whole(last) and last.realtime is not None:
        return Need(whole(max([_elapsed_ms(last), *cut])))
    return Need(whole(max(cut)), was_more=True) if cut else None


def _ran_out_of_time(attempt: TraceRecord) -> bool:
    """Executors end such a task with any code, or with none."""
    if has_run_whole(attempt):
        return False
    return _elapsed_ms(attempt) >= _NEARLY * attempt.time if attempt.time else attempt.exit in _TOLD_TO_END


def _elapsed_ms(attempt: TraceRecord) -> int:
    """A time limit also counts the staging of files, which `realtime` leaves out."""
    staged = attempt.complete - attempt.start if attempt.start and attempt.complete else 0
    return max(_amount(attempt.realtime), _amount(staged))


def _amount(value: int | None) -> int:
    return value if value and 0 < value <= MAX_AMOUNT else 0
