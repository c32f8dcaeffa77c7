"""Setting a run going, for the command and the Python API alike."""

import contextlib
import contextvars
import itertools
import threading
from collections.abc import Iterable

from outhaul.run.driver import Driver, Warnings
from outhaul.run.inputs import Arrival, Input
from outhaul.settings.fields import Settings
from outhaul_core.errors import OuthaulError, RequestError
from outhaul_core.request import Request
from outhaul_publisher.inputs.inbox import Inbox
from outhaul_publisher.inputs.validation import Validator
from outhaul_publisher.ledger.rows import Problem

VALIDATED_FIRST = 1000


def start(settings: Settings, given: Input, warnings: Warnings) -> Driver:
    """The input's start is read before the ledger is opened, so that a mistake leaves no folder behind."""
    if not given.is_stream:
        requests, validator = given.requests(), Validator()
        validated = [
            validator.validate(request)[0] for request in itertools.islice(requests, VALIDATED_FIRST)
        ]
        return Driver.whole(settings, itertools.chain(validated, requests), warnings)
    arrivals = iter(given.arrivals)
    first = list(itertools.islice(arrivals, 1))
    driver = Driver.stream(settings, warnings)
    feeding = _feed, driver.inbox, itertools.chain(first, arrivals), Validator()
    threading.Thread(
        target=contextvars.copy_context().run, args=feeding, name="outhaul-input", daemon=True
    ).start()
    return driver


def _feed(inbox: Inbox, arrivals: Iterable[Arrival], validator: Validator) -> None:
    """A fault in a row fails that row. A fault in the stream itself ends the input uncleanly."""
    try:
        for arrival in arrivals:
            _pass_on(inbox, arrival, validator)
        inbox.close(cleanly=True)
    except Exception as error:
        with contextlib.suppress(RequestError):  # the run has ended first
            inbox.put(Problem("the input", str(error) if isinstance(error, OuthaulError) else repr(error)))
    finally:
        inbox.close(cleanly=False)


def _pass_on(inbox: Inbox, arrival: Arrival, validator: Validator) -> None:
    if not isinstance(arrival, Request):
        return inbox.put(arrival)
    try:
        validated = validator.validate(arrival)
    except RequestError as error:
        return inbox.put(Problem(arrival.source, f"refused: {error}"))
    return inbox.submit(*validated)
