"""`--with-tower`: a run's copy jobs, reported to Seqera Platform."""

import os

from outhaul_core.threads import in_thread
from outhaul_publisher.head import Ending, Head, Hook
from outhaul_publisher.scheduling.dispatcher import EndedAttempt
from outhaul_telemetry.platform.client import PlatformClient
from outhaul_telemetry.platform.reporter import PlatformReporter


class PlatformHook(Hook):
    def __init__(self, run_name: str) -> None:
        self._reporter = PlatformReporter(PlatformClient(os.environ), run_name)

    async def accompany(self, head: Head) -> None:
        self._reporter.begin()

    def attempt_ended(self, ended: EndedAttempt) -> None:
        self._reporter.task(ended.record)

    async def run_ended(self, head: Head, ending: Ending) -> None:
        for _, record in head.progress.records():
            if record.num_spot_interruptions is not None:  # known only now, from the cloud
                self._reporter.task(record)
        error = str(ending.error) if ending.error else None
        await in_thread(self._reporter.complete, ending.state == "succeeded", error)
