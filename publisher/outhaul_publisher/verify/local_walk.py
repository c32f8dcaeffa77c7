"""A recount's own walk of a local source."""

import contextlib
import os
import stat
from collections.abc import Callable, Iterator

from outhaul_core import urls
from outhaul_core.storage.local.drafts import DRAFT_NAME
from outhaul_publisher.ledger.recount import RecordedRequest
from outhaul_publisher.naming import with_bytes_escaped
from outhaul_publisher.planning.links import is_bookkeeping

LocalFile = tuple[str, str, bool]  # its path, where it lands, and whether it came after the run began
_Trail = tuple[str, ...]  # the real paths of the folders that led somewhere, each with its slash


def files_on_disk(
    request: RecordedRequest,
    is_excluded: Callable[[str], bool],
    has_under: Callable[[str], bool],
    uncounted: Callable[[str, str], None],
) -> Iterator[LocalFile]:
    """Given where a folder lands, `has_under` tells whether the run has files there."""
    folders: list[tuple[str, str, bool, _Trail]] = []
    follows_links = request.options.mode != "copyNoFollow"

    def visit(path: str, landing: str, is_newer: bool, trail: _Trail) -> Iterator[LocalFile]:
        """The file at `path`. A folder is kept for later instead."""
        status = os.lstat(path)
        if is_link := stat.S_ISLNK(status.st_mode) and follows_links:
            if not os.path.exists(path):
                return
            is_newer |= status.st_ctime > request.since_s
            status = os.stat(path)
        if not stat.S_ISDIR(status.st_mode):
            yield path, landing, is_newer or status.st_ctime > request.since_s
            return
        folder = urls.as_folder(os.path.realpath(path) if is_link else path)
        is_loop = is_link and any(each.startswith(folder) for each in (request.source, *trail))
        is_wanted = not is_excluded(landing) if trail else is_link or request.options.source_type != "object"
        if is_wanted and not is_loop:
            landing = urls.as_folder(landing)
            # Files keep their dates when their folder is moved in, so the folder's must tell.
            is_newer |= _was_renamed(status, request.since_s) or (
                bool(trail) and status.st_ctime > request.since_s and not has_under(landing)
            )
            folders.append((path, landing, is_newer, (*trail, folder)))

    @contextlib.contextmanager
    def reading(path: str) -> Iterator[None]:
        try:
            yield
        except (FileNotFoundError, NotADirectoryError):
            pass  # it has been moved or deleted
        except OSError as error:
            uncounted(with_bytes_escaped(path), error.strerror or str(error))

    source = urls.as_folder(request.source) if request.options.source_type == "directory" else request.source
    with reading(source):
        yield from visit(source, request.landing, _has_come_since(source, request.since_s), ())
    while folders:
        folder, landing, is_newer, trail = folders.pop()
        with reading(folder), os.scandir(folder) as children:
            for child in children:
                if not DRAFT_NAME.fullmatch(child.name) and not _is_fusions(child):
                    with reading(path := trail[-1] + child.name):
                        yield from visit(path, landing + child.name, is_newer, trail)


def _is_fusions(child: os.DirEntry[str]) -> bool:
    return ".fusion" in child.name and is_bookkeeping(f"/{child.name}{'/' * child.is_dir()}", 0)


def _has_come_since(source: str, since_s: float) -> bool:
    """Whether a folder above the source has been put in its place."""
    above = urls.with_parents(source.rstrip("/"))[1:]
    return any(os.path.exists(path) and _was_renamed(os.stat(path), since_s) for path in above)


def _was_renamed(folder: os.stat_result, since_s: float) -> bool:
    """A change to a folder's entries moves both of its dates, and a rename only one."""
    return folder.st_ctime > since_s and folder.st_ctime_ns != folder.st_mtime_ns
