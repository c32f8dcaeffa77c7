"""The Python API. It prints nothing, installs no signal handler and configures no logging."""

import atexit
import concurrent.futures
import contextlib
import itertools
import os
from collections.abc import Sequence
from concurrent.futures import Future
from types import TracebackType
from typing import Any, Self

from pydantic import ValidationError

from outhaul.configuration import load_settings
from outhaul.driver import Driver, Warnings
from outhaul.futures import RequestFuture, Resolver
from outhaul.inputs import Input, PathLike, feed, input_of
from outhaul.result import PublishError, RequestResult, Result
from outhaul.settings import Settings
from outhaul_core import urls
from outhaul_core.errors import OuthaulError, RequestError
from outhaul_core.request import FileOptions, Request, SaveAs
from outhaul_core.validation import explain
from publisher.planning.intake import Vetter

OPTION_SETS_REMEMBERED = 256


def publish(
    source: PathLike | Sequence[PathLike] | None = None,
    target: PathLike | None = None,
    *,
    save_as: SaveAs | None = None,
    enabled: bool = True,
    **options: Any,
) -> Result:
    """Publish `source` (one or several) to `target`, and wait. Keywords are the command's options.

    `save_as` maps a file's path under the target to another, or to None to leave the file out. Raises
    `RequestError` for what is refused, `UnreachableError`, and `PublishError` unless `fail_on_error=False`.
    """
    warn = Warnings()
    settings = load_settings(options, warn)
    sources = [source] if isinstance(source, str | os.PathLike) else list(source or ())
    given = (
        input_of(sources, target, settings, warn, save_as) if _is_on(enabled) else Input((), is_stream=False)
    )
    if settings.dry_run:
        from outhaul.rehearsal import rehearse

        return rehearse(settings, given.requests(warn), warn)
    return _wait_for(start(settings, given, warn))


def resume(run: str | None = None, **options: Any) -> Result:
    """Finish an interrupted run, and try its failed files again. Keywords override the run's own settings."""
    return _wait_for(Driver.resumed(run, options, Warnings()))


class Publisher:
    """One run that takes requests as they come. Leaving the `with` block, or `close()`, waits for them all."""

    def __init__(self, **options: Any) -> None:
        self.result: Result | None = None
        warn = Warnings()
        settings = load_settings(options, warn)
        if settings.dry_run or settings.manifest or settings.from_trace or settings.from_lineage:
            raise RequestError(
                "a Publisher's input is submit(), and it has no dry run", "call outhaul.publish() instead"
            )
        self._defaults = settings.file_options
        self._option_sets: dict[str, FileOptions] = {}
        self._vetter = Vetter(warn)
        self._driver = Driver.stream(settings, warn)
        self._resolver = Resolver(self._driver.folder, self.run, settings.fail_on_error)
        self._driver.finished.add_done_callback(lambda _: self._abandon_futures())
        atexit.register(self._close_quietly)

    @property
    def run(self) -> str:
        """The run's id."""
        return self._driver.run

    def submit(
        self,
        source: PathLike,
        target: PathLike,
        *,
        save_as: SaveAs | None = None,
        enabled: bool = True,
        task: str | None = None,
        **options: Any,
    ) -> Future[RequestResult]:
        """Publish one source, with any per-file options. Returns at once, from any thread.

        The future resolves when the copies are committed. `task` is the hash of the task that made the source.
        """
        driver = self._driver
        request = Request(
            urls.parse(source), urls.parse_target(target), self._options(options), task, save_as
        )
        future = RequestFuture(self._resolver)
        if not _is_on(enabled):
            future.resolve()
            return future
        if driver.finished.done() and (error := driver.finished.result().error):
            raise error
        driver.inbox.submit(*self._vetter.vet(request), future)
        return future

    def close(self) -> Result:
        """End the input, wait for every copy, and then delete the sources of moves."""
        return self._close(cleanly=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        if error is None:
            self.close()
            return
        if not isinstance(error, Exception):
            self._driver.interrupt()
        self._close_quietly()

    def _close(self, cleanly: bool) -> Result:
        atexit.unregister(self._close_quietly)
        self._driver.inbox.close(cleanly)
        try:
            return _wait_for(self._driver)
        finally:
            self._resolver.join()
            if not self._driver.finished.exception():
                self.result = self._driver.result()

    def _close_quietly(self) -> None:
        """What was submitted is published, but more may have been meant, so nothing is deleted."""
        with contextlib.suppress(OuthaulError):  # the caller's own exception is the one to hear of
            self._close(cleanly=False)

    def _options(self, given: dict[str, Any]) -> FileOptions:
        if not given:
            return self._defaults
        if (options := self._option_sets.get(key := repr(given))) is None:
            try:
                options = FileOptions.model_validate(self._defaults.model_dump() | given)
            except ValidationError as error:
                raise explain(error, FileOptions.model_fields, "submit()") from None
            if len(self._option_sets) >= OPTION_SETS_REMEMBERED:
                self._option_sets.clear()
            self._option_sets[key] = options
        return options

    def _abandon_futures(self) -> None:
        finished, inbox = self._driver.finished, self._driver.inbox
        inbox.close(cleanly=False)
        error = finished.exception() or finished.result().error
        for future in list(inbox.watchers.values()):
            future.abandon(error or OuthaulError("the run was interrupted", f"outhaul resume {self.run}"))
        self._resolver.stop()


def start(settings: Settings, given: Input, warn: Warnings) -> Driver:
    if not given.is_stream:
        return Driver.whole(settings, given.requests(warn), warn)
    # The first arrival is awaited here, so that input that cannot be read at all is refused like any other.
    arrivals = iter(given.arrivals)
    first = list(itertools.islice(arrivals, 1))
    driver = Driver.stream(settings, warn)
    feed(driver.inbox, itertools.chain(first, arrivals), warn)
    return driver


def _wait_for(driver: Driver) -> Result:
    try:
        ending = driver.finished.result()
    except KeyboardInterrupt:
        driver.interrupt()
        concurrent.futures.wait([driver.finished])
        raise
    result = driver.result()
    if ending.error and ending.error.exit_code != 1:
        raise ending.error
    if result.state == "failed" and driver.settings.fail_on_error:
        first = next((row for row in result.receipt() if row.status == "failed"), None)
        message = (
            f"{result.failed:,} failed, such as {first.source}: {first.error}"
            if first
            else result.error or ""
        )
        raise PublishError(message, f"outhaul.resume({result.run!r}) tries again", result)
    return result


def _is_on(enabled: object) -> bool:
    """As publishDir reads it: any text but `true` is off."""
    return enabled.strip().lower() == "true" if isinstance(enabled, str) else bool(enabled)
