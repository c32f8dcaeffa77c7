"""The real coordinator or steps with one bug each, to show that the simulation can fail."""

from contextlib import nullcontext
from unittest import mock

from outhaul_core.jobs import Outcome
from outhaul_core.storage.store import ANYTHING
from outhaul_publisher.instructions import KeepUpload
from outhaul_publisher.scheduling.coordinator import Coordinator
from outhaul_publisher.scheduling.multipart import Multiparts
from outhaul_workers.execution import steps
from tests.support.simulation.history import History
from tests.support.simulation.world import Broken


class TrustsTheLastReport(Coordinator):
    """Takes a job that has ended for a job that is done."""

    breaks = "a transfer is done only if it is there"

    def _on_report(self, job, report, now_s):
        if report.final and job.kind == "copy":
            assumed = [Outcome(number, "copied") for number in job.unfinished]
            report = report.model_copy(update={"outcomes": report.outcomes + assumed})
        return super()._on_report(job, report, now_s)


class RetriesWithNoCondition(Coordinator):
    """Lets a second attempt overwrite whatever the first may have left."""

    breaks = "a later write is never undone"

    def _dispatch(self, job, now_s):
        if job.attempts and job.kind == "copy":
            job.unfinished = {key: step._replace(expect=ANYTHING) for key, step in job.unfinished.items()}
        return super()._dispatch(job, now_s)


class ForgetsRepeatedAsks(Coordinator):
    """Does not record that a worker asked for an upload twice."""

    breaks = "no upload is left open"

    def _assemble(self, job, report, now_s):
        said = super()._assemble(job, report, now_s)
        return [each._replace(extra_asks=0) if isinstance(each, KeepUpload) else each for each in said]


class _CountsAnyPart(Multiparts):
    def is_current(self, step):
        return super().is_current(step) or step.transfer.id in self._active


class MixesUploads(Coordinator):
    """Goes on with the parts of an upload that has been begun again."""

    breaks = "only the upload in the ledger is filled"

    def __init__(self, rules, *rest):
        super().__init__(rules, *rest)
        self._multiparts = _CountsAnyPart(rules.parts)


class HedgesAnyCopy(Coordinator):
    """Its workers also hedge a copy whose condition would let it land twice."""

    breaks = "a hedge's loser changes nothing"
    patch = mock.patch.object(steps, "lands_once", lambda transfer: transfer.expect != ANYTHING)


BUGS = TrustsTheLastReport, RetriesWithNoCondition, ForgetsRepeatedAsks, MixesUploads, HedgesAnyCopy


def hunt(bug, most):
    """How many histories it takes to see the bug's promise broken, or None."""
    for seed in range(most):
        try:
            with getattr(bug, "patch", nullcontext()):
                History(seed, bug).run()
        except Broken as broken:
            if str(broken) == bug.breaks:
                return seed + 1
    return None
