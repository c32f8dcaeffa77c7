"""A recount's own walk of a local source."""

import os
import stat
from collections.abc import Callable, Iterator
from typing import NamedTuple

from outhaul_core import urls
from outhaul_core.storage.local.drafts import DRAFT_NAME
from outhaul_publisher.ledger.recount import RecordedRequest
from outhaul_publisher.naming import with_bytes_escaped
from outhaul_publisher.planning.links import is_bookkeeping


class LocalFile(NamedTuple):
    path: str
    landing: str
    is_newer: bool  # it came to the source after the run began


class _Level(NamedTuple):
    folder: str  # its real path, with a slash
    landing: str
    is_newer: bool
    children: "os._ScandirIterator[str]"


def files_on_disk(
    request: RecordedRequest,
    is_excluded: Callable[[str], bool],
    has_under: Callable[[str], bool],
    uncounted: Callable[[str, str], None],
) -> Iterator[LocalFile]:
    """Given where a folder lands, `has_under` tells whether the run has files there."""
    levels: list[_Level] = []
    follows_links = request.options.mode != "copyNoFollow"

    def visit(path: str, landing: str, is_newer: bool) -> LocalFile | None:
        """The file at `path`. A folder is opened instead."""
        status = os.lstat(path)
        if is_link := stat.S_ISLNK(status.st_mode) and follows_links:
            if not os.path.exists(path):
                return None
            is_newer |= status.st_ctime > request.since_s
            status = os.stat(path)
        if not stat.S_ISDIR(status.st_mode):
            return LocalFile(path, landing, is_newer or status.st_ctime > request.since_s)
        folder = urls.as_folder(os.path.realpath(path) if is_link else path)
        trail = request.source, *(level.folder for level in levels if is_link)
        is_loop = is_link and any(each.startswith(folder) for each in trail)
        is_wanted = not is_excluded(landing) if levels else is_link or request.options.source_type != "object"
        if is_wanted and not is_loop:
            landing = urls.as_folder(landing)
            # Files keep their dates when their folder is moved in, so the folder's must tell.
            is_newer |= _was_renamed(status, request.since_s) or (
                bool(levels) and status.st_ctime > request.since_s and not has_under(landing)
            )
            levels.append(_Level(folder, landing, is_newer, os.scandir(path)))
        return None

    def next_file(path: str, landing: str, is_newer: bool) -> Iterator[LocalFile]:
        try:
            if found := visit(path, landing, is_newer):
                yield found
        except (FileNotFoundError, NotADirectoryError):
            pass  # it has been moved or deleted
        except OSError as error:
            uncounted(with_bytes_escaped(path), error.strerror or str(error))

    source = urls.as_folder(request.source) if request.options.source_type == "directory" else request.source
    try:
        yield from next_file(source, request.landing, _has_come_since(source, request.since_s))
        while levels:
            level = levels[-1]
            try:
                child = next(level.children, None)
            except OSError as error:
                uncounted(with_bytes_escaped(level.folder), error.strerror or str(error))
                child = None
            if child is None:
                levels.pop()
            elif not DRAFT_NAME.fullmatch(child.name) and not _is_fusions(child):
                yield from next_file(level.folder + child.name, level.landing + child.name, level.is_newer)
    finally:
        for level in levels:
            level.children.close()


def _is_fusions(child: os.DirEntry[str]) -> bool:
    return ".fusion" in child.name and is_bookkeeping(f"/{child.name}{'/' * child.is_dir()}", 0)


def _has_come_since(source: str, since_s: float) -> bool:
    """Whether a folder above the source has been put in its place."""
    above = urls.with_parents(source.rstrip("/"))[1:]
    return any(os.path.exists(path) and _was_renamed(os.stat(path), since_s) for path in above)


def _was_renamed(folder: os.stat_result, since_s: float) -> bool:
    """A change to a folder's entries moves both of its dates, and a rename only one."""
    return folder.st_ctime > since_s and folder.st_ctime_ns != folder.st_mtime_ns
