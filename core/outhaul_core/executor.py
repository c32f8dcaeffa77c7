"""Where jobs run: on this machine, or on Celery's workers."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from outhaul_core.jobs import AttemptId, Job, Report

# A worker overlaps this many jobs, so that its connections stay busy across their borders.
JOBS_PER_WORKER = 8


def is_trailing(unfinished: int, steps: int) -> bool:
    """Whether so little is left of a job that another should have its place."""
    return 8 * unfinished <= steps


class Capacity(NamedTuple):
    workers: int
    jobs: int  # how many attempts to keep out at once
    names: frozenset[str] = frozenset()  # of the workers that can be sent a job by name


class Lost(NamedTuple):
    """No more will be heard of an attempt."""

    attempt: AttemptId
    why: str
    worker_died: bool  # if so, the job may have killed it


class Refused(NamedTuple):
    """A worker will not run this run's jobs. Another might."""

    attempt: AttemptId
    why: str
    worker: str | None = None


Event = Capacity | Report | Lost | Refused
Listener = Callable[[Event], None]


class Executor(Protocol):
    """Takes jobs and yields events, on the head's event loop.

    A job may run twice or never, and an event may come twice, late or never; but while an attempt has not
    ended, the executor watches it and says when it is `Lost`.
    """

    async def start(self, listener: Listener) -> None:
        """Raises `UnreachableError` if there is no way to reach workers."""

    def submit(self, job: Job, worker: str | None = None) -> None:
        """To any worker, or to one of `Capacity.names`."""

    def cancel(self, attempt: AttemptId) -> None: ...

    async def close(self) -> None:
        """Stop every attempt, pass on what they have to report, and leave nothing behind."""
