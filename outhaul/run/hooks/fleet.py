"""Workers for a run: starting and scaling its own, or saying that nobody else's are listening."""

import asyncio
import time
from collections import deque
from pathlib import Path

from outhaul.settings.fields import Settings
from outhaul_batch.spec import WorkerSpec
from outhaul_core.errors import warn
from outhaul_core.fleet import Demand
from outhaul_core.storage.stores import endpoint_url
from outhaul_core.threads import in_thread
from outhaul_core.units import format_duration
from outhaul_publisher.head import Head, Hook, Phase
from outhaul_publisher.scheduling.batching import FULL_JOB
from outhaul_publisher.scheduling.multipart import SMALL_PART

SILENCE_S = 5
IDLE_EXIT_S = 60
RATE_OVER_TICKS = 10


class ListenerWatch(Hook):
    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    async def accompany(self, head: Head) -> None:
        alone_s = 0
        while alone_s < SILENCE_S:
            await asyncio.sleep(1)
            now = head.snapshot()
            is_alone = now.activity.needs_workers and now.files_left and not now.activity.workers
            alone_s = alone_s + 1 if is_alone else 0
        fix = "give --fleet too" if self._settings.names_a_cloud else "start one with `outhaul worker`"
        warn(
            f"no worker is listening on queue {self._settings.queue}; {fix}, "
            f"or this gives up after {format_duration(self._settings.stall_timeout * 1000)}"
        )


class FleetHook(Hook):
    def __init__(self, settings: Settings, run: str, folder: Path) -> None:
        from outhaul_batch.autoscaler import Autoscaler
        from outhaul_batch.fleets import open_fleet

        worker = worker_spec(settings, folder, IDLE_EXIT_S)
        # Named after the run, so that a resume adopts the workers that are still there.
        self._fleet = open_fleet(settings, run, worker, settings.connection)
        self._autoscaler = Autoscaler(self._fleet, settings.max_workers)

    async def accompany(self, head: Head) -> None:
        from outhaul.run.estimates import worker_files_per_s

        prior = worker_files_per_s(head.plan) if self._fleet.kind != "local" else None
        done = deque[tuple[float, int]](maxlen=RATE_OVER_TICKS)
        while not head.snapshot().activity.needs_workers:
            await asyncio.sleep(0.02)  # a run that is refused, or has nothing for them, starts no machine
        head.note_holdup(self._autoscaler.holdup)
        while True:
            now_s, (phase, counts, activity) = time.monotonic(), head.snapshot()
            done.append((now_s, activity.steps_done))
            (then_s, steps_then), has_begun = done[0], activity.steps_done > 0 and len(done) > 1
            parts = (counts.pending_bytes - activity.bytes_in_parts) // SMALL_PART
            # One file is hashed by one worker, however large it is.
            parts += min(activity.bytes_to_hash // SMALL_PART, activity.to_hash * FULL_JOB)
            demand = Demand(
                backlog=counts.pending + activity.to_hash + parts,
                more_may_come=phase < Phase.COPYING,
                rate=(activity.steps_done - steps_then) / (now_s - then_s) if has_begun else None,
                live_workers=activity.workers,
                throttled=now_s - activity.throttled_at_s < 5,
                prior_worker_rate=prior,
            )
            await in_thread(self._autoscaler.tick, demand, now_s)
            head.note_holdup(self._autoscaler.holdup)
            await asyncio.sleep(1)

    async def jobs_ended(self, head: Head) -> None:
        await in_thread(self._autoscaler.close)
        progress = head.progress
        if self._fleet.kind == "local" or not (kept := progress.records()):
            return
        annotated = await in_thread(self._autoscaler.annotate, [record for _, record in kept])
        with head.plan.db.transaction():
            for (attempt, _), record in zip(kept, annotated, strict=True):
                progress.keep_record(attempt, record)


def worker_spec(settings: Settings, folder: Path, usual_idle_exit_s: float) -> WorkerSpec:
    """`folder` is the state folder."""
    return WorkerSpec(
        broker=settings.broker or "",
        queue=settings.queue,
        environment=_worker_environment(settings),
        folder=folder / "fleets",
        idle_exit_s=settings.idle_exit or usual_idle_exit_s,
        fusion=settings.engine == "fusion",
    )


def _worker_environment(settings: Settings) -> dict[str, str]:
    """The head's settings that a worker which it starts must share."""
    fields = "profile", "region", "source_endpoint_url", "source_profile", "store_name", "fusion_mount"
    values = settings.model_dump(include=set(fields), exclude_defaults=True)
    values["endpoint_url"] = endpoint_url(settings.connection)
    values["request_timeout"] = f"{round(settings.request_timeout * 1000)}ms"
    values["events"] = settings.events and "true"
    values["allow"] = ",".join(filter(None, (*settings.allow, *settings.shared_path, settings.role_arn)))
    return {f"OUTHAUL_{field.upper()}": value for field, value in values.items() if value}
