"""What stands where a local target must go: a link or a file in a folder's place, or a folder in a file's.

Nextflow deletes an output's whole target before it copies, so it meets none of these.
"""

import os
import shutil

from outhaul_core import urls
from outhaul_core.errors import Fault, StoreError
from outhaul_core.storage.file_faults import sorted_faults
from publisher.ledger.plan import Plan


def obstacle_to(target: str, landing: str) -> str | None:
    """The outermost, from the output's own target `landing` down. A folder's `target` ends in a slash."""
    for folder in reversed(urls.with_parents(target)[1:]):
        if len(folder) >= len(landing) and not _is_folder(folder):
            return folder if os.path.lexists(folder) else None
    return target if target[-1] != "/" and _is_folder(target) else None


def remove(obstacle: str, plan: Plan, *sources: str) -> None:
    """Raises `StoreError` for one that must stay, or cannot go."""
    if plan.owned([obstacle]) or plan.owns_under(obstacle):
        message = f"this run publishes both a file and a folder at {obstacle}"
        raise StoreError(Fault.PERMANENT, "FileAndFolder", message, "give them different targets")
    if any(urls.is_within(needed, obstacle) for needed in (*sources, plan.state_folder)):
        message = f"{obstacle} is in the way, and holds the output itself or outhaul's ledger"
        raise StoreError(Fault.PERMANENT, "HoldsTheSource", message, "choose another target")
    with sorted_faults(f"replace {obstacle}"):
        shutil.rmtree(obstacle) if _is_folder(obstacle) else os.unlink(obstacle)


def _is_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)
