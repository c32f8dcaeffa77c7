"""A task, or a copy job: its trace record, and the files that it read and wrote."""

import re
from typing import NamedTuple

from pydantic import BaseModel, ConfigDict

from outhaul_core.trace import TraceRecord

META_FILE = ".command.meta.json"
SHORT_HASH_DIGITS = 8
# Nextflow downloads outside files into folders of the same shape, under stage-<session id>.
_TASK_FOLDER = re.compile(r"(?<!/stage-[0-9a-f-]{36})/([0-9a-f]{2})/([0-9a-f]{30})(?=/|\Z)")


class _Model(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class TaskInput(_Model):
    name: str
    path: str
    predecessor: str | None = None  # the full hash of the task that made it; None for an outside file


class TaskOutput(_Model):
    name: str
    path: str
    size: int | None = None
    checksum: str | None = None


class TaskMeta(_Model):
    """The content of `.command.meta.json`."""

    hash: str  # all 32 hex digits
    inputs: list[TaskInput] = []
    outputs: list[TaskOutput] = []


class Task(_Model):
    record: TraceRecord
    meta: TaskMeta | None = None

    @property
    def full_hash(self) -> str | None:
        return self.meta.hash if self.meta else hash_in_path(self.record.workdir or "")


class PublishedFile(NamedTuple):
    """A file that is at its target."""

    source: str
    target: str
    size: int | None = None
    job: int | str | None = None  # the copy job; None where none was needed
    task: str | None = None  # the hash of the task that made it, full or short, where that was stated
    run: str | None = None  # which published it


def short_hash(full_hash: str) -> str:
    """As a trace shows it: `9c/41d07b`."""
    return f"{full_hash[:2]}/{full_hash[2:8]}"


def hash_digits(task_hash: str) -> str:
    """A hash as people paste it, such as `[9c/41d07b]`, as its digits alone."""
    return task_hash.strip(" []").replace("/", "").lower()


def folder_of(work_dir: str, full_hash: str) -> str:
    """A task's folder, with no final slash."""
    return f"{work_dir.rstrip('/')}/{full_hash[:2]}/{full_hash[2:]}"


def hash_in_path(path: str) -> str | None:
    """The full hash of the task whose folder is, or holds, `path`."""
    # The innermost: a pipeline can run inside another's task.
    found = _TASK_FOLDER.findall(path)
    return "".join(found[-1]) if found else None


def maker_of(source: str, stated: str | None) -> str | None:
    """The task that was stated to have made a file, or else its folder's. In full, where the path allows."""
    digits, holder = hash_digits(stated or ""), hash_in_path(source)
    return holder if holder and holder.startswith(digits) else digits or None
