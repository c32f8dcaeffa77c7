"""How a store tells, in the middle of one long request, that bytes are still moving."""

from collections.abc import Callable
from contextvars import ContextVar

# Set by whoever watches the requests of the current task. A store's threads inherit it.
listener: ContextVar[Callable[[], None]] = ContextVar("listener", default=lambda: None)


def note() -> None:
    listener.get()()
