"""From settings to the plain values that the head node works with."""

import asyncio
import os
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import uvloop

from outhaul.settings.fields import INPUT, Settings
from outhaul_core import urls
from outhaul_core.executor import Executor
from outhaul_core.jobs import Terms, Transfer
from outhaul_core.pacer import RetryPolicy
from outhaul_core.request import FileOptions
from outhaul_core.storage.paced import PacedStores
from outhaul_core.storage.stores import Stores, endpoint_url
from outhaul_publisher.ledger.plan import OptionTable
from outhaul_publisher.parts import PartRule
from outhaul_publisher.scheduling.batching import BatchRule
from outhaul_publisher.scheduling.coordinator import Rules
from outhaul_workers.execution.runner import WorkerConfig

T = TypeVar("T")
# What a resume does not inherit: the input, per-file options (which each request keeps), and this terminal's.
_NOT_STORED = {
    *FileOptions.model_fields.keys() - {"sse", "sse_kms_key_id", "acl"},
    *INPUT,
    *("dry_run", "allow", "idle_exit", "state_dir", "as_json", "quiet", "verbose"),
}


def retry_policy(settings: Settings) -> RetryPolicy:
    return RetryPolicy(
        max_attempts=settings.max_attempts,
        delay_s=settings.retry_delay,
        max_delay_s=settings.retry_max_delay,
        jitter=settings.retry_jitter,
    )


def open_stores(settings: Settings) -> PacedStores:
    # Workers elsewhere have the Fusion mount. The head needs none to list and delete.
    engine = "native" if settings.engine == "fusion" and settings.broker else settings.engine
    stores = Stores(settings.connection, engine, settings.source_connection, settings.fusion_mount)
    return PacedStores(stores, retry_policy(settings), settings.stall_timeout, settings.max_rate)


def rules_of(settings: Settings, stores: PacedStores) -> Rules:
    wait_s = settings.batch_wait if settings.batch_wait is not None else 1.0 if settings.batch_size else 0.1
    one_s3 = stores.stores.same_store("s3://source/", "s3://target/")
    return Rules(
        BatchRule(settings.batch_size, settings.batch_bytes, wait_s),
        PartRule(settings.multipart_threshold, settings.part_size, one_s3),
        settings.stall_timeout,
        settings.max_rate,
    )


def terms_of(settings: Settings, run: str) -> Terms:
    store, source_store = worker_config(settings).identities
    return Terms(
        run=run,
        store=store,
        source_store=source_store,
        engine=settings.engine,
        retry=retry_policy(settings),
        request_payer=settings.request_payer,
        expected_bucket_owner=settings.expected_bucket_owner,
    )


def option_table(settings: Settings) -> OptionTable:
    return OptionTable(" ".join(filter(None, worker_config(settings).identities)))


def own_files(settings: Settings, folder: Path) -> list[str]:
    """What a run writes besides its targets."""
    return [str(folder), *filter(None, (settings.receipt, settings.job_dir, settings.state_url))]


def with_broker(settings: Settings) -> Settings:
    """With the broker's URL filled in, if only a secret holds it."""
    if settings.broker or not settings.broker_secret:
        return settings
    from outhaul_batch.secrets import resolve_secret

    return settings.model_copy(update={"broker": resolve_secret(settings.broker_secret).strip()})


def stored_form(settings: Settings) -> dict[str, Any]:
    """What the ledger keeps of a run's settings. A broker's URL is kept only if it can hold no password."""
    stored = settings.model_dump(mode="json", exclude=_NOT_STORED, exclude_unset=True)
    stored["stores"] = worker_config(settings).identities
    if endpoint := endpoint_url(settings.connection):
        stored["endpoint_url"] = endpoint
    if settings.broker and ("@" in settings.broker or "password" in settings.broker):
        stored["broker_address"] = stored.pop("broker").rpartition("@")[2].partition("?")[0]
    elif not settings.broker_secret:
        stored["broker"] = settings.broker
    return stored


def run_apart(work: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine to its end, also where this thread has an event loop going, as in a notebook."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return uvloop.run(work)
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(lambda: uvloop.run(work)).result()


def worker_config(settings: Settings, is_fenced: bool = False) -> WorkerConfig:
    return WorkerConfig(
        settings.connection,
        settings.source_connection,
        settings.store_name,
        settings.fusion_mount,
        settings.allow if is_fenced else None,
    )


class Placement:
    """With a broker, jobs go to its workers, but for local paths that only the head can see."""

    def __init__(
        self,
        settings: Settings,
        run: str,
        stores: Stores,
        backlog: Callable[[], int],
    ) -> None:
        self.is_all_here = settings.broker is None
        self._settings, self._run, self._stores = settings, run, stores
        self._backlog = backlog

    def runs_here(self, transfer: Transfer) -> bool:
        source, target = transfer.source, transfer.target
        return (source[0] == "/" and not self._is_shared(source)) or (
            target[0] == "/" and not self._is_shared(target)
        )

    def shared_folders(self, transfers: list[Transfer]) -> dict[str, int]:
        """The inode of the nearest folder that exists above each shared target."""
        if self.is_all_here or not self._settings.shared_path:
            return {}
        inodes = {}
        for folder in {os.path.dirname(each.target) for each in transfers if each.target[0] == "/"}:
            while folder != "/" and folder not in inodes and self._is_shared(folder):
                try:
                    inodes[folder] = os.stat(folder).st_ino
                except OSError:
                    folder = os.path.dirname(folder)
        return inodes

    def executor(self, here: bool) -> Executor:
        settings = self._settings
        if settings.broker and not here:
            from outhaul_workers.distributed.executor import CeleryExecutor

            return CeleryExecutor(settings.broker, settings.queue, self._run)
        from outhaul_workers.embedded.executor import EmbeddedExecutor

        processes = settings.processes or (settings.workers if self.is_all_here else 1)
        return EmbeddedExecutor(worker_config(settings), self._stores, processes, self._backlog)

    def _is_shared(self, path: str) -> bool:
        return any(urls.is_within(path, folder) for folder in self._settings.shared_path)
