"""The 44 columns that a trace file can have, and the kind of value in each."""

from enum import Enum, auto


class Kind(Enum):
    TEXT = auto()
    LIST = auto()
    COUNT = auto()
    DATE = auto()
    TIME = auto()
    SIZE = auto()
    PERCENT = auto()


_NAMES = {
    Kind.TEXT: "hash native_id process tag name status error_action container queue scratch workdir script "
    "env hostname cpu_model accelerator_type",
    Kind.LIST: "module",
    Kind.COUNT: "task_id exit attempt cpus accelerator syscr syscw vol_ctxt inv_ctxt",
    Kind.DATE: "submit start complete",
    Kind.TIME: "duration realtime time",
    Kind.SIZE: "rss vmem peak_rss peak_vmem rchar wchar read_bytes write_bytes memory disk",
    Kind.PERCENT: "%cpu %mem",
}
COLUMNS = {name: kind for kind, names in _NAMES.items() for name in names.split()}
_DEFAULT = (
    "task_id hash native_id name status exit submit duration realtime %cpu peak_rss peak_vmem rchar wchar"
)
DEFAULT_COLUMNS = tuple(_DEFAULT.split())
KEYWORDS = {
    "status": ("NEW", "SUBMITTED", "RUNNING", "COMPLETED", "FAILED", "ABORTED", "CACHED"),
    "error_action": ("RETRY", "IGNORE", "FINISH", "TERMINATE"),
}
UNKNOWN_EXIT = 2**31 - 1


def attribute(column: str) -> str:
    """The column's name on a `TraceRecord`."""
    return column.replace("%", "p")
