"""Task folders as they were before a move, so that a repeat asks for the same files and finds them done."""

from bisect import bisect_left
from collections.abc import Callable
from pathlib import Path

from outhaul_core import urls
from outhaul_core.files import NoSuchFileError
from outhaul_core.storage.store import Connection
from outhaul_core.trace import hash_in_path
from outhaul_publisher.ledger.database import FILE_NAME
from outhaul_publisher.ledger.ledger import Ledger
from outhaul_telemetry.nextflow.folders import FileInfo, FolderReader


class FoldersBeforeMoves(FolderReader):
    def __init__(self, connection: Connection | None, state_folder: Path) -> None:
        super().__init__(connection)
        self._moved: list[tuple[str, int]] = []  # out of tasks' folders by the ledger's runs, with its size
        if (state_folder / FILE_NAME).exists():
            with Ledger(state_folder) as ledger:
                self._moved = sorted(each for each in ledger.moved_sources() if hash_in_path(each[0]))

    def tree(self, folder: str, enter: Callable[[str], bool] = lambda _: True) -> dict[str, FileInfo]:
        gone = self._moved_from(folder) if self._moved and urls.is_text(folder) else {}
        try:
            return gone | super().tree(folder, enter)
        except NoSuchFileError:
            if not gone:
                raise
            return gone

    def _moved_from(self, folder: str) -> dict[str, FileInfo]:
        stem = urls.parse(folder + "/").removesuffix("/")
        first, after = (bisect_left(self._moved, (stem + end,)) for end in "/0")  # 0 follows the slash
        files = {source[len(stem) + 1 :]: FileInfo(size) for source, size in self._moved[first:after]}
        directories = {above: FileInfo(0, True) for name in files for above in urls.with_parents(name)[1:]}
        return files | directories
