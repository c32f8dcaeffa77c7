"""Every error that outhaul raises on purpose, under one root, and the way that its warnings take."""

import contextlib
import logging
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from enum import StrEnum

MOST_WARNINGS = 100
INTERRUPTED = 130  # as a shell reports SIGINT


class OuthaulError(Exception):
    """Something went wrong. `message` names the cause and `hint` the fix."""

    exit_code = 1

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.message}; {self.hint}" if self.hint else self.message

    def __reduce__(self) -> tuple[object, ...]:
        """Process pools pickle errors, and Python's own way fails for those with more arguments."""
        return Exception.__new__, (type(self), self.message), vars(self)


class RequestError(OuthaulError):
    """What was asked for is wrong: usage, settings, a manifest or an unsafe path. Nothing was written."""

    exit_code = 2


class UnreachableError(OuthaulError):
    """Something needed is out of reach: credentials, a bucket, the broker, workers or the ledger."""

    exit_code = 3


def exit_code_of(state: str, error_code: int | None, fail_on_error: bool) -> int:
    """Of a run that has ended in `state`. `error_code` is that of the error that stopped it, if one did."""
    code = INTERRUPTED if state == "interrupted" else error_code or int(state == "failed")
    return 0 if code == 1 and not fail_on_error else code


_listener: ContextVar[Callable[[str], object]] = ContextVar(
    "warnings", default=logging.getLogger("outhaul").warning
)


def warn(message: str) -> None:
    """Tell the run, or the command, that this code is working for."""
    _listener.get()(message)


@contextlib.contextmanager
def warnings_to(listener: Callable[[str], object]) -> Iterator[None]:
    """For the block and the tasks that it starts. A new thread needs `contextvars.copy_context().run`."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


class Shortfall(str):
    """The text of a warning that something asked for was not done. Under `--strict` it is a failure."""


class Warnings:
    """Each is kept for the result, and told once."""

    def __init__(self, tell: Callable[[str], None] = lambda _: None) -> None:
        self.kept: dict[str, None] = {}
        self.shortfalls: list[str] = []
        self._tell = tell

    def __call__(self, message: str) -> None:
        is_new_shortfall = isinstance(message, Shortfall) and message not in self.shortfalls
        if is_new_shortfall and len(self.shortfalls) < MOST_WARNINGS:
            self.shortfalls.append(message)
        if len(self.kept) >= MOST_WARNINGS and message not in self.kept:
            message = f"warnings past the first {MOST_WARNINGS} are left out"
        if message not in self.kept:
            self.kept[str(message)] = None
            self._tell(message)


def under_strict(shortfalls: Sequence[str]) -> str:
    return f"under --strict, {shortfalls[0]}"


class Fault(StrEnum):
    """Why a store's request failed, sorted by what to do next."""

    THROTTLED = "throttled"  # slow down; costs no attempt
    TRANSIENT = "transient"  # try again; a write may have happened all the same
    MISSING = "missing"  # no such object
    PRECONDITION = "precondition"  # the source or the target is not the version that was named
    UPLOAD_GONE = "upload_gone"  # the upload cannot be completed: look at the target, else begin again
    DENIED = "denied"  # for this object, and perhaps for all
    UNREACHABLE = "unreachable"  # no such bucket, bad credentials or certificate: no object will do better
    PERMANENT = "permanent"  # for this object


class StoreError(OuthaulError):
    """One request to a store failed. The message names the operation, the object and the store's `code`."""

    def __init__(self, fault: Fault, code: str, message: str, hint: str = "") -> None:
        super().__init__(message, hint)
        self.fault = fault
        self.code = code


@contextlib.contextmanager
def passing_over(*faults: Fault) -> Iterator[None]:
    """Like `contextlib.suppress`, for a store's errors of these kinds."""
    try:
        yield
    except StoreError as error:
        if error.fault not in faults:
            raise
