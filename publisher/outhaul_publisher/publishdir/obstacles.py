"""What stands where a local target must go: a link or a file in a folder's place, or a folder in a file's.

Nextflow deletes an output's whole target before it copies, so it meets none of these.
"""

import os

from outhaul_core import urls


def obstacle_to(target: str, landing: str) -> str | None:
    """The outermost, from the output's own target `landing` down. A folder's `target` ends in a slash."""
    for folder in reversed(urls.with_parents(target)[1:]):
        if len(folder) >= len(landing) and not _is_folder(folder):
            return folder if os.path.lexists(folder) else None
    return target if target[-1] != "/" and _is_folder(target) else None


def _is_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)
