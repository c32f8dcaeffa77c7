"""The page of all runs."""

import functools
import shlex
import time
from collections.abc import Sequence
from datetime import UTC, datetime

from markupsafe import Markup

from outhaul.console.terminal import printable
from outhaul.operations.stored import StoredRun
from outhaul.serve.service import Service
from outhaul.serve.web.kept import Kept
from outhaul.serve.web.metrics import idle_s
from outhaul.serve.web.recent import Recent
from outhaul.settings.fields import Settings
from outhaul.state.record import Failure, Record
from outhaul_core.units import format_duration
from outhaul_telemetry.report import look
from outhaul_telemetry.report.formatting import clip

KEPT_S, LATE_AFTER_S = 1, 10
LONGEST_TEXT = 2000
SCRIPT = look.asset("page.js", __package__)


class Page:
    def __init__(self, service: Service, settings: Settings, workers: Kept[list[str]] | None) -> None:
        self._service, self._workers = service, workers
        self._readers = Settings(state_url=service.state.url)  # a command to paste has none of serve's own
        self._recent = Kept(Recent(service).read, KEPT_S / 2)
        environment = look.environment()
        environment.finalize = _as_text
        environment.filters.update(roughly=_roughly, moment=_moment, idle_s=idle_s, particulars=_particulars)
        environment.globals.update(
            script=SCRIPT,
            own_style=look.asset("page.css", __package__),
            state_url=service.state.url,
            most_runs=service.most_runs,
            queue=settings.queue,
            command=lambda *words: shlex.join(["outhaul", *words, "--state-url", service.state.url]),
            next_step=self._next_step,
        )
        self._template = environment.from_string(look.asset("page.html", __package__))
        self._html_at = functools.lru_cache(maxsize=1)(lambda _: self._render())

    def html(self) -> str:
        """All who ask at about one time get the same."""
        return self._html_at(time.monotonic() // KEPT_S)

    def _next_step(self, record: Record, ended: Sequence[Record]) -> str | None:
        for later in ended:
            is_repeat = record.requests and later.requests == record.requests
            if is_repeat and later.started_s > record.started_s and later.status.state == "succeeded":
                return f"nothing, since run {later.run} has published the same"
        return StoredRun(self._readers, self._service.state, record).next_step()

    def _render(self) -> str:
        service, workers = self._service, self._workers and self._workers.get()
        history, history_trouble = self._recent.get()
        records, now_s = service.open_runs, time.time()
        are_open = {record.run for record in records}
        unread_s = now_s - (service.polled_s or now_s)
        return self._template.render(
            now_s=now_s,
            trouble=service.trouble or history_trouble,
            has_polled=service.polled_s is not None,
            unread_s=unread_s if unread_s > LATE_AFTER_S else 0,
            running=[record for record in records if record.shown.state == "running"],
            queued=[record for record in records if record.shown.state != "running"],
            driving=service.driving,
            history=history,
            ended=[record for record in history.runs if record.run not in are_open] if history else [],
            workers=workers,
        )


def _particulars(failure: Failure) -> str:
    """Its example, less the words at each end that its cause has already said."""
    said = failure.cause.split("…")
    return failure.example.removeprefix(said[0]).removesuffix(said[-1]).removesuffix(": ") or failure.example


def _as_text(value: object) -> object:
    """Escaping leaves passwords, and the characters that reorder or hide the text around them."""
    if isinstance(value, str) and not isinstance(value, Markup):
        return printable(clip(value, LONGEST_TEXT))
    return value


def _roughly(seconds: float) -> str:
    """In its two largest units."""
    return " ".join(format_duration(1000 * int(seconds)).split()[:2]) if seconds >= 1 else "0s"


def _moment(epoch_s: float) -> str:
    return f"{datetime.fromtimestamp(epoch_s, UTC):%Y-%m-%d %H:%M:%S} UTC"
