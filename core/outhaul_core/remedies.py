"""What mends a failure. A resume keeps the run's input and its per-file options, so it cannot mend all."""

import re
from enum import IntEnum

from outhaul_core.tallies import Failure, without_names

# A ledger keeps a failure as its message, so these go by the words of ours in it.
_REFUSED = "refused: "
_UNLISTABLE_TARGET = "needs no look at the target"
_FAULTS_OF_THE_REQUEST = re.compile(
    r"^… (does not exist|holds no files|is gone)|^there is no file |\bNoSuch(Bucket|Key|AccessPoint)\b"
    r"|\bInvalid(BucketName|Tag|StorageClass)\b|--(overwrite|mode|acl|storage-class|checksum-algorithm)\b"
    r"|; (exclude it|shorten it|choose another target|delete by hand)|holds the source|"
    r"^the input is incomplete"
)


class Remedy(IntEnum):
    """Each mends what those before it do."""

    RESUME = 0  # once the cause, such as a denial or an outage, has been put right
    OVERWRITE = 1  # a target cannot be listed
    CORRECTION = 2  # most likely a slip, though a resume would find a source or a bucket that came later
    NEW_RUN = 3  # a resume does not even try it again


def remedy_for(failure: Failure) -> Remedy:
    message = without_names(failure)
    if not failure.target or message.startswith(_REFUSED):  # only a fault in the input has no target
        return Remedy.NEW_RUN
    return Remedy.OVERWRITE if _UNLISTABLE_TARGET in message else remedy_for_error(message)


def remedy_for_error(message: str | None) -> Remedy:
    return Remedy.CORRECTION if _FAULTS_OF_THE_REQUEST.search(message or "") else Remedy.RESUME


def publishing_again(remedy: Remedy) -> str:
    """The next step where a resume is not."""
    if remedy is Remedy.OVERWRITE:
        return "publish again with --overwrite true"
    return "put that right, and publish again; what has arrived is not copied twice"
