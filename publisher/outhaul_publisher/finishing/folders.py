"""Empty folders, which are published between local paths. They are no transfers, and are in no receipt."""

from collections.abc import Iterable

from outhaul_core.errors import StoreError
from outhaul_core.storage.local.drafts import make_folder
from outhaul_core.storage.local.errors import sorted_faults


def make_folders(targets: Iterable[str]) -> StoreError | None:
    """Returns the first fault, once all have been tried."""
    faults = []
    for target in targets:
        try:
            with sorted_faults(f"make the folder {target}"):
                make_folder(target)
        except StoreError as error:
            faults.append(error)
    return faults[0] if faults else None
