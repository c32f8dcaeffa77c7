"""What goes along with a run when it is asked for. Each is imported only then."""

from pathlib import Path

from outhaul.settings.fields import Settings
from outhaul_core.errors import RequestError, warn
from outhaul_publisher.head import Hook


def hooks_for(settings: Settings, run: str, folder: Path) -> list[Hook]:
    """Raises `RequestError` for one that cannot be had, before anything is written."""
    hooks: list[Hook] = []
    if settings.broker:
        from outhaul.run.hooks.fleet import FleetHook, ListenerWatch

        hooks.append(FleetHook(settings, run, folder) if settings.fleet_kind else ListenerWatch(settings))
    elif settings.fleet not in (None, "local"):
        raise RequestError(
            f"the {settings.fleet} fleet needs a broker", "give --broker, at an address that it can reach"
        )
    elif settings.engine == "s5cmd":
        from outhaul_workers.execution.s5cmd import find_s5cmd

        find_s5cmd()
    if settings.names_a_cloud and not (settings.broker or settings.fleet):
        warn("the copies run on this machine: cloud workers need --fleet and a broker")
    if settings.job_dir:
        from outhaul.run.hooks.records import JobFolders

        hooks.append(JobFolders(settings, settings.job_dir))
    if settings.receipt:
        from outhaul.run.hooks.records import StoredReceipt

        hooks.append(StoredReceipt(settings, settings.receipt, run))
    if settings.state_url:
        from outhaul.run.hooks.checkpoints import Checkpoints

        hooks.append(Checkpoints(settings, settings.state_url, run, folder))
    if settings.with_tower:
        from outhaul.run.hooks.platform import PlatformHook

        hooks.append(PlatformHook(settings.run_name or run))
    return hooks
