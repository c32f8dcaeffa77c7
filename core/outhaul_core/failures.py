"""Any number of failures in a few lines, by cause and folder, and what mends them. Memory is flat."""

import os
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import IntEnum

from outhaul_core import urls
from outhaul_core.receipt import ReceiptRow

# The next step where a resume is not.
PUBLISH_AGAIN = "put that right, and publish again; what has arrived is not copied twice"
_MAX_FOLDERS = 2000
_MAX_CAUSES = 500
_EXAMPLES = 5
_FOLDERS_OF_A_CAUSE = 6
_OTHER_CAUSES = "other causes"
_PARTICULARS = re.compile(
    r"""(?:\b[a-z][a-z0-9]{1,5}:/|(?<!\S))/[^\s'"]*[^\s'":;,.)]"""  # an address or a path
    r"|\b(?=[A-Za-z]*\d)[0-9A-Za-z+/=-]{16,}"  # a request id or an ETag
    r"|\b\d{4,}\b"  # a size; an HTTP status is shorter, and is part of the cause
    r"|(?<=\bline )[\d,]*\d"
)
# A ledger keeps a failure as its message, so these go by the words of ours in it.
_REFUSED = "refused: "
_FAULTS_OF_THE_REQUEST = re.compile(
    r"^… (does not exist|holds no files|is gone)|^there is no file |\bNoSuch(Bucket|Key|AccessPoint)\b"
    r"|\bInvalid(BucketName|Tag|StorageClass)\b|--(overwrite|mode|acl|storage-class|checksum-algorithm)\b"
    r"|; (exclude it|shorten it|choose another target|delete by hand)|holds the source|"
    r"^the input is incomplete"
)


@dataclass(slots=True)
class FolderSum:
    """Files, and the deepest folder that holds them all, which is empty where they span stores."""

    folder: str
    example: str
    counts: Counter[str] = field(default_factory=Counter)
    size: int = 0
    is_rest: bool = False  # of those that have no line of their own

    @property
    def files(self) -> int:
        return self.counts.total()

    @property
    def where(self) -> str:
        if self.is_rest:
            return f"elsewhere in {self.folder}" if self.folder else "elsewhere"
        return f"in {self.folder}"


class Folders:
    """Sums for each folder that lies just inside the one that holds everything."""

    def __init__(self) -> None:
        self._top: str | None = None
        self._groups: dict[str | None, FolderSum] = {}  # None has those for which there was no room

    def __len__(self) -> int:
        return len(self._groups)

    def add(self, url: str, what: str = "", size: int = 0) -> None:
        if "/" not in url:  # such as standard input
            return
        folder = urls.folder(url)
        if self._top is None:
            self._top = folder
        elif not folder.startswith(self._top):
            self._top = _common(self._top, folder)
            merged = _merged(self._groups.values())
            self._groups = {self._child(merged.folder): merged}
        child = self._child(folder)
        key = child if child in self._groups or len(self._groups) < _MAX_FOLDERS else None
        group = self._groups.get(key) or self._groups.setdefault(
            key, FolderSum(folder, url, is_rest=key is None)
        )
        if not folder.startswith(group.folder):
            group.folder = _common(group.folder, folder)
        group.counts[what] += 1
        group.size += size

    def fullest(self, most: int) -> list[FolderSum]:
        """At most so many, of which the last may stand for the rest. Together they hold every file."""
        groups = sorted(self._groups.values(), key=lambda group: (group.is_rest, -group.files, group.folder))
        if len(groups) <= most:
            return groups
        rest = _merged(groups[most - 1 :])
        rest.folder, rest.is_rest = self._top or "", True
        return [*groups[: most - 1], rest]

    def _child(self, folder: str) -> str:
        start = len(self._top) if self._top else len("s3://")
        return folder[: folder.find("/", start) + 1] or folder


def _common(one: str, other: str) -> str:
    shared = os.path.commonprefix([one, other])
    shared = shared[: shared.rfind("/") + 1]
    return "" if shared.endswith("://") and shared.count("/") == 2 else shared


def _merged(groups: Iterable[FolderSum]) -> FolderSum:
    merged, *others = groups
    merged = FolderSum(merged.folder, merged.example, merged.counts.copy(), merged.size)
    for group in others:
        merged.folder = _common(merged.folder, group.folder)
        merged.counts.update(group.counts)
        merged.size += group.size
    return merged


class Cause:
    def __init__(self, text: str) -> None:
        self.text = text
        self.files = 0
        self.examples: list[ReceiptRow] = []
        self._sources, self._targets = Folders(), Folders()

    def add(self, failure: ReceiptRow) -> None:
        self.files += 1
        self._sources.add(failure.source)
        self._targets.add(failure.target)
        if len(self.examples) < _EXAMPLES:
            self.examples.append(failure)

    @property
    def folders(self) -> list[FolderSum]:
        """The sources', unless they are scattered, as over tasks' folders, and the targets are not."""
        are_targets_clearer = 0 < len(self._targets) <= _FOLDERS_OF_A_CAUSE < len(self._sources)
        return (self._targets if are_targets_clearer else self._sources).fullest(_FOLDERS_OF_A_CAUSE)


class Causes:
    """Failures, by what their messages say once the names in them are taken out."""

    def __init__(self) -> None:
        self._causes: dict[str, Cause] = {}

    def add(self, failure: ReceiptRow) -> None:
        text = without_names(failure) or "no reason was recorded"
        if text not in self._causes:
            text = _PARTICULARS.sub("…", text)
            if text not in self._causes and len(self._causes) >= _MAX_CAUSES:
                text = _OTHER_CAUSES
        (self._causes.get(text) or self._causes.setdefault(text, Cause(text))).add(failure)

    def commonest(self) -> list[Cause]:
        return sorted(self._causes.values(), key=lambda cause: (cause.text == _OTHER_CAUSES, -cause.files))


def without_names(failure: ReceiptRow) -> str:
    """Its message, with … for its own source and target, which may hold spaces."""
    text = failure.error or ""
    for name in sorted((failure.source, failure.target), key=len, reverse=True):  # one may begin the other
        if "/" in name:
            text = text.replace(name, "…")
    return text


class Remedy(IntEnum):
    """Each mends what those before it do. A resume keeps the run's input and options, so cannot mend all."""

    RESUME = 0  # once the cause, such as a denial or an outage, has been put right
    CORRECTION = 1  # most likely a slip, though a resume would find a source or a bucket that came later
    NEW_RUN = 2  # a resume does not even try it again


def remedy_for(failure: ReceiptRow) -> Remedy:
    # Only a fault in the input has no target.
    return remedy_for_cause(without_names(failure)) if failure.target else Remedy.NEW_RUN


def remedy_for_cause(text: str) -> Remedy:
    return Remedy.NEW_RUN if text.startswith(_REFUSED) else remedy_for_error(text)


def remedy_for_error(message: str | None) -> Remedy:
    return Remedy.CORRECTION if _FAULTS_OF_THE_REQUEST.search(message or "") else Remedy.RESUME
