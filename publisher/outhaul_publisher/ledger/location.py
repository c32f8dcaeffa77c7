"""Where the ledger lives, and the lock that gives a run one head."""

import fcntl
import hashlib
import os
import re
import time
from collections.abc import Callable
from pathlib import Path

from outhaul_core import urls
from outhaul_core.errors import RequestError
from outhaul_publisher.ledger.database import unusable

# SQLite's write-ahead log needs shared memory and sound locks, which these do not give.
_NETWORK_FILE_SYSTEMS = re.compile(r"nfs\d?|lustre|gpfs|beegfs|ceph|cifs|smb\d?|9p|panfs|wekafs|afs|fuse\..*")


def state_folder(
    named: str | None, warn: Callable[[str], None], mounts: str = "/proc/mounts", local: str = "/var/tmp"
) -> Path:
    folder = Path(named or ".outhaul").expanduser().resolve()
    kind = _file_system_of(folder, mounts)
    if not _NETWORK_FILE_SYSTEMS.fullmatch(kind):
        return folder
    if named:
        warn(f"{folder} is on {kind}; keep the ledger on a local disk if several machines use that folder")
        return folder
    digest = hashlib.sha256(os.fsencode(folder)).hexdigest()[:12]
    mine = Path(local, f"outhaul-{os.getuid()}")
    try:
        mine.mkdir(mode=0o700, exist_ok=True)
    except OSError as error:
        raise unusable(mine, error) from error
    if mine.lstat().st_uid != os.getuid():
        raise RequestError(
            f"{mine} belongs to someone else", "name a folder on a local disk with --state-dir"
        )
    warn(f"this folder is on {kind}, so its runs are kept on this machine, in {mine / digest}")
    return mine / digest


def _file_system_of(folder: Path, mounts: str) -> str:
    try:
        table = [line.split()[1:3] for line in Path(mounts).read_text(errors="replace").splitlines()]
    except OSError:
        return ""
    points = {
        re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), point): kind for point, kind in table
    }
    return points.get(max((point for point in points if urls.is_within(str(folder), point)), default=""), "")


class RunLock:
    """Held for as long as a head drives a run. The system lets go of it when that process dies."""

    def __init__(self, folder: Path, run: str) -> None:
        self._path = folder / "locks" / run
        self._run = run
        self._descriptor: int | None = None

    def __enter__(self) -> None:
        self.acquire()

    def __exit__(self, *_: object) -> None:
        self.release()

    def acquire(self) -> None:
        for _ in range(20):  # `is_held` takes it for an instant
            try:
                self._path.parent.mkdir(parents=True, exist_ok=True)
                descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o666)
            except OSError as error:
                raise unusable(self._path.parents[1], error) from error
            # A head that ends removes the file, and a lock on a removed file excludes nobody.
            if _locks(descriptor, fcntl.LOCK_EX) and os.fstat(descriptor).st_nlink:
                self._descriptor = descriptor
                return
            os.close(descriptor)
            time.sleep(0.02)
        raise RequestError(
            f"run {self._run} is being driven by another outhaul",
            f"watch it with `outhaul status {self._run}`",
        )

    def release(self) -> None:
        if self._descriptor is not None:
            self._path.unlink(missing_ok=True)
            os.close(self._descriptor)
            self._descriptor = None

    def is_held(self) -> bool:
        try:
            descriptor = os.open(self._path, os.O_RDONLY)
        except FileNotFoundError:
            return False
        try:
            return not _locks(descriptor, fcntl.LOCK_SH)
        finally:
            os.close(descriptor)


def _locks(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
