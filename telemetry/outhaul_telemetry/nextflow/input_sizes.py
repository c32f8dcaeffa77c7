"""The sizes of a task's inputs, as its features. Each file is measured once, and only if nobody has told."""

import contextvars
import threading
from collections import OrderedDict
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from outhaul_core import urls
from outhaul_core.errors import OuthaulError, RequestError, warn
from outhaul_core.files import NoSuchFileError
from outhaul_core.storage.store import Connection
from outhaul_core.trace import (
    INPUT_BYTES,
    LARGEST_INPUT_BYTES,
    TaskInput,
    TraceRecord,
    folder_of,
    hash_in_path,
)
from outhaul_telemetry.nextflow.folders import FolderReader
from outhaul_telemetry.nextflow.measuring import Measurer, OutOfReachError

SIZES_REMEMBERED = 50_000
MAX_FILES_IN_AN_INPUT = 1_000_000
_AT_ONCE = 32


class InputSizes:
    """Safe from many threads. It measures on this machine, and in the stores of these `schemes`."""

    def __init__(self, connection: Connection | None = None, schemes: Collection[str] = ()) -> None:
        self._starts = ("/", *(f"{scheme}://" for scheme in schemes))
        self._folders = FolderReader(connection)
        self._measurer = Measurer(self._folders, self._known)
        self._pool = ThreadPoolExecutor(_AT_ONCE, "outhaul-sizes")
        self._lock = threading.Lock()
        self._sizes: OrderedDict[str, int | Future[int | None] | None] = OrderedDict()  # the latest used last
        self._has_warned = self._is_closed = False

    def close(self) -> None:
        """Whatever is being measured stays unknown, and nobody waits for it."""
        with self._lock:
            self._is_closed = True
        self._pool.shutdown(wait=False)
        self._folders.close()

    def note(self, sizes: Mapping[str, int]) -> None:
        """What is known already, by path. It costs no request, and outlives the file."""
        with self._lock:
            for path, size in sizes.items():
                self._keep(_key(path), size)

    def added_to(self, record: TraceRecord, inputs: Sequence[TaskInput]) -> TraceRecord:
        """It is unchanged if any input's size is unknown. Its own features win."""
        own = record.features or {}
        if INPUT_BYTES in own and LARGEST_INPUT_BYTES in own:
            return record
        total = largest = 0
        for start in range(0, len(inputs), _AT_ONCE):
            for asked in [self._ask(each.path) for each in inputs[start : start + _AT_ONCE]]:
                if (size := asked.result() if isinstance(asked, Future) else asked) is None:
                    return record
                total, largest = total + size, max(largest, size)
        features = {INPUT_BYTES: total, LARGEST_INPUT_BYTES: largest, **own}
        return record.model_copy(update={"features": features})

    def _ask(self, path: str) -> int | Future[int | None] | None:
        key = _key(path)
        with self._lock:
            if key in self._sizes:
                self._sizes.move_to_end(key)
            elif path.startswith(self._starts) and not self._is_closed:
                self._keep(key, self._pool.submit(contextvars.copy_context().run, self._settle, key, path))
            return self._sizes.get(key)

    def _known(self, path: str) -> int | None:
        size = self._sizes.get(_key(path))
        return size if isinstance(size, int) else None

    def _keep(self, key: str, size: int | Future[int | None] | None) -> None:
        self._sizes[key] = size
        self._sizes.move_to_end(key)
        if len(self._sizes) > SIZES_REMEMBERED:
            self._sizes.popitem(last=False)

    def _settle(self, key: str, path: str) -> int | None:
        size, may_pass = None, False
        try:
            size = self._measure(path)
        except Exception as error:  # a feature is worth no failure
            may_pass = isinstance(error, OutOfReachError)
            if not isinstance(error, NoSuchFileError):  # cleaning up is usual
                self._warn_once(str(error) if isinstance(error, OuthaulError) else f"{path}: {error!r}")
        with self._lock:
            if isinstance(self._sizes.get(key), Future):
                if may_pass:
                    del self._sizes[key]
                else:
                    self._sizes[key] = size
        return size

    def _measure(self, path: str) -> int | None:
        url = path if urls.is_local(path) else urls.parse(path)
        total = 0
        for count, size in enumerate(self._measurer.sizes(url if url == urls.root(url) else url.rstrip("/"))):
            if self._is_closed:
                return None
            if count >= MAX_FILES_IN_AN_INPUT:
                raise RequestError(f"{url} holds over {MAX_FILES_IN_AN_INPUT:,} files")
            total += size
        return total

    def _warn_once(self, cause: str) -> None:
        with self._lock:
            is_first, self._has_warned = not self._has_warned, True
        if is_first and not self._is_closed:
            warn(f"some tasks have no {INPUT_BYTES}: {cause}")


def _key(path: str) -> str:
    """What a task made is known from the hash on, since a work directory can be moved or linked to."""
    full_hash = hash_in_path(path)
    return path[path.rindex(folder_of("", full_hash)) + 1 :] if full_hash else path
