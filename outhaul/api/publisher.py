"""One run that takes requests as they come, from threads or from coroutines."""

import asyncio
import contextlib
import os
import threading
from types import TracebackType
from typing import NoReturn, Self, Unpack

from outhaul.api.endings import see_through, tell_progress
from outhaul.api.futures import RequestFuture, Resolver
from outhaul.api.keywords import (
    FileKeywords,
    OnProgress,
    PathLike,
    PublisherKeywords,
    function,
    is_on,
    progress_in,
)
from outhaul.run.inputs import RunValidator, refuse_unsigned_moves
from outhaul.run.result import Result
from outhaul.run.start import Run
from outhaul.settings.fields import INPUT
from outhaul.settings.load import field_of, load_settings
from outhaul_core import urls
from outhaul_core.errors import OuthaulError, RequestError, Warnings, warnings_to
from outhaul_core.request import Request, SaveAs
from outhaul_publisher.inputs.inbox import Inbox
from outhaul_publisher.inputs.validation import OptionSets


class Publisher:
    """One run that takes requests as they come. Leaving the `with` block, or `close()`, waits for them.

    In a coroutine, use `async with`, and await what `submit()` returns.
    """

    def __init__(self, **options: Unpack[PublisherKeywords]) -> None:
        on_progress = progress_in(options)
        with warnings_to(warnings := Warnings()):
            settings = load_settings(options)
        if settings.dry_run or any(value and field_of(key) in INPUT for key, value in options.items()):
            raise RequestError(
                "a Publisher's input is submit(), and it has no dry run", "call outhaul.publish() instead"
            )
        if settings.detach:
            raise RequestError(
                "a Publisher takes requests while it runs, so it cannot be detached",
                "call outhaul.publish(detach=True), or give detach=False here",
            )
        refuse_unsigned_moves(settings, [settings])
        self._options = OptionSets(settings.file_options, "submit()")
        self._inbox, self._validator = Inbox(), RunValidator(settings)
        self._process = os.getpid()
        self._is_closed = self._is_cancelled = self._is_async = False
        with warnings_to(warnings):
            self._run = Run(settings, warnings).begin_stream(self._inbox)
        self._resolver = Resolver(self._run.folder, self.run, settings.fail_on_error)
        self._run.finished.add_done_callback(lambda _: self._abandon_futures())
        owners = threading.main_thread(), threading.current_thread()
        threading.Thread(target=self._outlive, args=owners, name="outhaul-exit", daemon=False).start()
        self._tellers_error: BaseException | None = None
        self._teller = threading.Thread(None, self._tell, "outhaul-progress", [on_progress], daemon=True)
        if on_progress:
            self._teller.start()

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
    ) -> RequestFuture:
        """Publish one source, with any per-file options. Returns at once, from any thread.

        The future resolves when the copies are committed. `task` is the hash of the task that made it.
        """
        self._refuse_forks()
        future = RequestFuture(self._resolver)
        if not is_on(enabled):
            future.resolve()
            return future
        values = {field_of(name) or name: value for name, value in options.items() if value is not None}
        request = Request(
            urls.parse(source),
            urls.parse_target(target),
            self._options.overridden(values) if values else self._options.defaults,
            task if task is None else str(task),
            function("save_as", save_as),
        )
        with warnings_to(self._run.warnings):
            validated = self._validator.validate(request)
        try:
            self._inbox.submit(*validated, future, may_wait=not (self._is_async and _is_in_a_loop()))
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

    async def __aenter__(self) -> Self:
        self._is_async = True
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        """As with Ctrl-C, a cancellation stops the run and waits for that, and a second waits no longer."""
        try:
            await asyncio.to_thread(self.__exit__, kind, error, trace)
        except asyncio.CancelledError:
            with contextlib.suppress(Exception):  # the cancellation is the one to hear of
                await asyncio.to_thread(self.cancel)
            raise

    def _tell(self, on_progress: OnProgress) -> None:
        try:
            tell_progress(self._run, on_progress)
        except BaseException as error:
            self._tellers_error = error
            self._run.interrupt()

    def _close(self, cleanly: bool) -> Result:
        self._refuse_forks()
        run, self._is_closed = self._run, True
        self._inbox.close(cleanly)
        try:
            return see_through(run)
        finally:
            if run.finished.done():  # as it is not after a second Ctrl-C
                self._resolver.join()
                if self._teller.is_alive() and self._teller is not threading.current_thread():
                    self._teller.join()
            if cleanly and self._tellers_error:
                raise self._tellers_error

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
        if not self._is_closed and (error := self._tellers_error or self._run.finished.result().error):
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


def _is_in_a_loop() -> bool:
    try:
        return bool(asyncio.get_running_loop())
    except RuntimeError:
        return False


def _means_stop(error: BaseException) -> bool:
    """As Ctrl-C, a cancelled task and a timeout do. A script that exits 0 must have its files there."""
    if isinstance(error, SystemExit):
        return error.code not in (None, 0)
    return isinstance(error, TimeoutError) or not isinstance(error, Exception | GeneratorExit)
