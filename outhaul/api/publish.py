"""The Python API. It prints nothing, installs no signal handler and configures no logging."""

import concurrent.futures
import contextlib
import os
import threading
from collections.abc import Iterable
from concurrent.futures import Future
from types import TracebackType
from typing import NoReturn, Self, Unpack

from outhaul.api.futures import RequestFuture, Resolver
from outhaul.api.keywords import FileKeywords, PathLike, PublisherKeywords, PublishKeywords, RunKeywords
from outhaul.run.advice import Standing
from outhaul.run.inputs import Input, RunValidator, input_of, refuse_unsigned_moves
from outhaul.run.result import PublishError, RequestResult, Result, source_and_cause
from outhaul.run.resume import start_again
from outhaul.run.start import Run, start
from outhaul.settings.fields import INPUT
from outhaul.settings.load import field_of, load_settings
from outhaul_core import urls
from outhaul_core.errors import OuthaulError, RequestError, Warnings, warnings_to
from outhaul_core.failures import PUBLISH_AGAIN, Remedy
from outhaul_core.request import Request, SaveAs
from outhaul_core.storage.s3.config import sharing_keys
from outhaul_publisher.inputs.inbox import Inbox
from outhaul_publisher.inputs.validation import OptionSets
from outhaul_publisher.ledger.ledger import Ledger


def publish(
    source: PathLike | Iterable[PathLike] | None = None,
    target: PathLike | None = None,
    *,
    save_as: SaveAs | None = None,
    enabled: bool = True,
    **options: Unpack[PublishKeywords],
) -> Result:
    """Publish `source` (one or several) to `target`, and wait. Keywords are the command's options.

    `save_as` maps a file's path under the target to another, or to None to leave the file out. Raises
    `RequestError` for what is refused, `UnreachableError`, and `PublishError` unless `fail_on_error=False`.
    """
    with warnings_to(warnings := Warnings()), sharing_keys():
        settings = load_settings(options)
        sources = [source] if isinstance(source, str | os.PathLike) else list(source or ())
        given = Input((), is_stream=False)
        if settings.detach:
            from outhaul.run.detach import check_detachable

            check_detachable(settings)
        if _is_on(enabled):
            given = input_of(sources, target, settings, options, _callable(save_as))
        if settings.dry_run:
            from outhaul.run.dry_run import run_dry

            return run_dry(settings, given.requests(), warnings)
        if settings.detach:
            from outhaul.run.detach import detach

            return detach(settings, given, warnings)
        return _wait_for(start(settings, given, warnings))


def resume(run: str | None = None, **options: Unpack[RunKeywords]) -> Result:
    """Finish an interrupted run, and try its failed files again. Keywords override the run's own settings."""
    with warnings_to(warnings := Warnings()), sharing_keys():
        return _wait_for(start_again(run, options, warnings))


class Publisher:
    """One run that takes requests as they come. Leaving the `with` block, or `close()`, waits for them."""

    def __init__(self, **options: Unpack[PublisherKeywords]) -> None:
        with warnings_to(warnings := Warnings()):
            settings = load_settings(options)
        if settings.dry_run or any(value and field_of(key) in INPUT for key, value in options.items()):
            raise RequestError(
                "a Publisher's input is submit(), and it has no dry run", "call outhaul.publish() instead"
            )
        refuse_unsigned_moves(settings, [settings])
        self._options = OptionSets(settings.file_options, "submit()")
        self._inbox, self._validator = Inbox(), RunValidator(settings)
        self._process = os.getpid()
        self._is_closed = self._is_cancelled = False
        with warnings_to(warnings):
            self._run = Run(settings, warnings).begin_stream(self._inbox)
        self._resolver = Resolver(self._run.folder, self.run, settings.fail_on_error)
        self._run.finished.add_done_callback(lambda _: self._abandon_futures())
        owners = threading.main_thread(), threading.current_thread()
        threading.Thread(target=self._outlive, args=owners, name="outhaul-exit", daemon=False).start()

    @property
    def run(self) -> str:
        """The run's id."""
        return self._run.id

    @property
    def result(self) -> Result:
        """How the run ended, whether or not closing it raised."""
        if not self._run.finished.done():
            raise RequestError("the run has not ended", "leave the with block, or call close(), first")
        return self._run.result()

    def submit(
        self,
        source: PathLike,
        target: PathLike,
        *,
        save_as: SaveAs | None = None,
        enabled: bool = True,
        task: str | None = None,
        **options: Unpack[FileKeywords],
    ) -> Future[RequestResult]:
        """Publish one source, with any per-file options. Returns at once, from any thread.

        The future resolves when the copies are committed. `task` is the hash of the task that made it.
        """
        self._refuse_forks()
        future = RequestFuture(self._resolver)
        if not _is_on(enabled):
            future.resolve()
            return future
        values = {field_of(name) or name: value for name, value in options.items() if value is not None}
        request = Request(
            urls.parse(source),
            urls.parse_target(target),
            self._options.overridden(values) if values else self._options.defaults,
            task if task is None else str(task),
            _callable(save_as),
        )
        with warnings_to(self._run.warnings):
            validated = self._validator.validate(request)
        try:
            self._inbox.submit(*validated, future)
        except RequestError:
            self._raise_why_closed()
        return future

    def close(self) -> Result:
        """End the input, wait for every copy, and then delete the sources of moves."""
        return self._close(cleanly=True)

    def cancel(self) -> Result:
        """Stop now, from any thread. Nothing is deleted, and `resume` copies what is left."""
        self._refuse_forks()
        self._is_cancelled = True
        self._run.interrupt()
        self._close_quietly()
        return self.result

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        if error is None and not self._is_cancelled:
            self.close()
            return
        if error is not None and _means_stop(error):
            self._run.interrupt()
        self._close_quietly()

    def _close(self, cleanly: bool) -> Result:
        self._refuse_forks()
        self._is_closed = True
        self._inbox.close(cleanly)
        try:
            return _wait_for(self._run)
        finally:
            if self._run.finished.done():  # as it is not after a second Ctrl-C
                self._resolver.join()

    def _close_quietly(self) -> None:
        """What was submitted is published, but more may have been meant, so nothing is deleted."""
        with contextlib.suppress(OuthaulError):  # the caller's own exception is the one to hear of
            self._close(cleanly=False)

    def _outlive(self, *owners: threading.Thread) -> None:
        """Hold the process up for a script that ends without closing this.

        Not `atexit`, which multiprocessing's children skip, and where no thread can be started.
        """
        while self._run.goes_on(0.1):
            if not any(each.is_alive() and not each.daemon for each in owners):
                self._close_quietly()

    def _refuse_forks(self) -> None:
        if os.getpid() != self._process:  # a fork has the object, and none of its threads
            raise RequestError("this Publisher belongs to another process", "make one in each process")

    def _raise_why_closed(self) -> NoReturn:
        if not self._is_closed and (error := self._run.finished.result().error):
            raise error.with_traceback(None) from None
        raise RequestError("this Publisher is closed", "make another") from None

    def _abandon_futures(self) -> None:
        finished, inbox = self._run.finished, self._inbox
        inbox.close(cleanly=False)
        error = finished.exception() or finished.result().error
        error = error or OuthaulError("the run was interrupted", f"outhaul.resume({self.run!r}) goes on")
        for future in list(inbox.watchers.values()):
            future.abandon(error)
        self._resolver.stop()


def _means_stop(error: BaseException) -> bool:
    """As Ctrl-C, a cancelled task and a timeout do. A script that exits 0 must have its files there."""
    if isinstance(error, SystemExit):
        return error.code not in (None, 0)
    return isinstance(error, TimeoutError) or not isinstance(error, Exception | GeneratorExit)


def _wait_for(run: Run) -> Result:
    try:
        ending = run.finished.result()
    except BaseException:  # Ctrl-C, or whatever the caller's own signal handler raises
        run.interrupt()
        concurrent.futures.wait([run.finished])
        raise
    result = run.result()
    if ending.error and ending.error.exit_code != 1:
        raise ending.error
    if result.state == "succeeded" or not run.settings.fail_on_error:
        return result
    with Ledger(run.folder) as ledger:
        remedy = Standing.of(ledger, ledger.find(result.run)).remedy
    hint = f"outhaul.resume({result.run!r}) tries again" if remedy is Remedy.RESUME else PUBLISH_AGAIN
    if first := next((row for row in result.receipt() if row.status == "failed"), None):
        raise PublishError(f"{result.failed:,} failed, such as {source_and_cause(first)}", hint, result)
    if ending.error:
        raise PublishError(ending.error.message, ending.error.hint or hint, result)
    raise PublishError("the run was interrupted", hint, result)


def _callable(save_as: SaveAs | None) -> SaveAs | None:
    if save_as is not None and not callable(save_as):
        raise RequestError("save_as is not a function", "to rename one object, name its key as the target")
    return save_as


def _is_on(enabled: object) -> bool:
    """As publishDir reads it: any text but `true` is off."""
    return enabled.strip().lower() == "true" if isinstance(enabled, str) else bool(enabled)
