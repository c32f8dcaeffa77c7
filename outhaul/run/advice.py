"""Where a run that has not succeeded stands, and so the one step that finishes it."""

import shlex
from dataclasses import dataclass

from outhaul.settings.fields import WHERE_RUNS_ARE, Settings
from outhaul.settings.load import flag_of
from outhaul_core.failures import PUBLISH_AGAIN, Remedy, remedy_for, remedy_for_error
from outhaul_core.receipt import Summary
from outhaul_publisher.ledger.history import LaterRun, LaterRuns, has_files, lacks_renamer
from outhaul_publisher.ledger.ledger import Ledger
from outhaul_publisher.ledger.rows import RunRow, Status
from outhaul_publisher.ledger.undoing import is_unfinished

WHOLE_INPUT_AGAIN = "publish the whole input again; what has arrived is not copied twice"


@dataclass(frozen=True)
class Standing:
    run: RunRow
    summary: Summary
    remedies: frozenset[Remedy]  # that its failures need
    has_begun: bool
    later_run: LaterRun | None
    undone_by: str = ""

    @classmethod
    def of(cls, ledger: Ledger, run: RunRow, later_runs: LaterRuns | None = None) -> "Standing":
        summary = ledger.summary(run)
        if run.undoes:
            remedy = Remedy.RESUME if is_unfinished(ledger, run) else Remedy.NEW_RUN
            return cls(run, summary, frozenset({remedy}), True, None)
        if undo := ledger.undo_of(run):
            return cls(run, summary, frozenset({Remedy.NEW_RUN}), False, None, undo.run)
        remedies = set(map(remedy_for, ledger.receipt(run, status=Status.FAILED) if summary.failed else ()))
        # A broker that is out of reach, or unfit, shows only once the first files have been planned.
        has_begun = has_files(ledger, run) and not (
            summary.jobs == 0 and " the broker at " in (run.error or "")
        )
        if not run.input_closed or ledger.overtaken_by(run) or lacks_renamer(ledger, run):
            remedies.add(Remedy.NEW_RUN)
        elif run.error and not summary.failed:
            remedies.add(remedy_for_error(run.error) if has_begun else Remedy.CORRECTION)
        later_run = (later_runs or LaterRuns(ledger, run)).of(run)
        return cls(run, summary, frozenset(remedies), has_begun, later_run)

    @property
    def remedy(self) -> Remedy:
        return max(self.remedies, default=Remedy.RESUME)

    @property
    def is_unfinished(self) -> bool:
        """Whether it has work that a resume can do, and that no later run has taken over."""
        has_work = self.summary.pending or not self.remedies or Remedy.RESUME in self.remedies
        return self.has_begun and bool(has_work) and not self.later_run

    @property
    def is_made_up_for(self) -> bool:
        return bool(self.later_run and self.later_run.has_done_all)

    def next_step(self, settings: Settings) -> str | None:
        """None where the run's own error has said it."""
        if self.undone_by:
            return f"nothing, since run {self.undone_by} undoes it"
        if self.run.undoes and self.remedy is not Remedy.RESUME:
            return "publish the right files again in place of those that failed"
        if self.later_run and not self.later_run.has_done_all:
            return f"publish only what is still wanted, since run {self.later_run.run} has newer files there"
        if self.later_run and self.remedy is not Remedy.NEW_RUN:
            return f"nothing, since run {self.later_run.run} has published what this one left"
        if self.run.is_nextflow and self.remedy is not Remedy.RESUME:
            return "run the pipeline again with -resume"
        if not self.run.input_closed and not self.summary.failed:
            return WHOLE_INPUT_AGAIN
        if self.remedy is not Remedy.RESUME:
            return PUBLISH_AGAIN
        has_said = any(
            words in (self.run.error or "") for words in ("; resume with ", "; let that one finish")
        )
        return None if has_said else resume_command(self.run.run, settings)


def resume_command(run: str, settings: Settings) -> str:
    return command(["resume", run], settings, {"--state-url": settings.state_url})


def stored_command(words: list[str], settings: Settings) -> str:
    """One that reaches the same state URL in the same way."""
    return command(words, settings, {flag_of(field): getattr(settings, field) for field in WHERE_RUNS_ARE})


def command(words: list[str], settings: Settings, flags: dict[str, str | None] | None = None) -> str:
    """A command to paste, which finds the same ledger."""
    given = {"--state-dir": settings.state_dir, **(flags or {})}
    used = [word for flag, value in given.items() if value for word in (flag, value)]
    return shlex.join(["outhaul", *words, *used])
