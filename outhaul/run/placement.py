"""From settings to where a run's jobs go."""

import os
from collections.abc import Callable

from outhaul.settings.fields import Settings
from outhaul_core import urls
from outhaul_core.executor import Executor
from outhaul_core.jobs import Transfer
from outhaul_core.storage.stores import Stores
from outhaul_workers.config import WorkerConfig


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
        warn: Callable[[str], None],
    ) -> None:
        self.is_all_here = settings.broker is None
        self._settings, self._run, self._stores = settings, run, stores
        self._backlog, self.warn = backlog, warn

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

            return CeleryExecutor(settings.broker, settings.queue, self._run, self.warn)
        from outhaul_workers.embedded.executor import EmbeddedExecutor

        processes = settings.processes or (settings.workers if self.is_all_here else 1)
        return EmbeddedExecutor(worker_config(settings), self.warn, self._stores, processes, self._backlog)

    def _is_shared(self, path: str) -> bool:
        return any(urls.is_within(path, folder) for folder in self._settings.shared_path)
