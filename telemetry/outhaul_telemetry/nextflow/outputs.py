"""Which files in a task's folder are its outputs, by Nextflow's rules for `output:` patterns."""

import posixpath
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from outhaul_core.errors import RequestError
from outhaul_core.globs import compile_glob
from outhaul_core.urls import with_parents
from outhaul_telemetry.nextflow.folders import FileInfo

# Fusion's files, which a task cannot see, and the one that ingest adds.
NEVER_AN_OUTPUT = re.compile(r"(?:\.command\.meta\.json|\.fusion(?:\.\w+)?)(?:/|\Z)|.*/\.fusion\.symlinks\Z")
_WILDCARD = re.compile(r"[*?]|\{.*,.*\}|\[.+\]")
_ESCAPE = re.compile(r"\\(.)")


class FolderOutput(NamedTuple):
    name: str  # relative to the task's folder
    size: int | None  # a directory is one output, with the sum of its files
    is_directory: bool = False
    checksum: str | None = None


class Declared(NamedTuple):
    """One pattern of a process's `output:` block."""

    text: str
    is_glob: bool

    @classmethod
    def of(cls, typed: str) -> "Declared":
        pattern = posixpath.normpath(typed)
        if _WILDCARD.search(_ESCAPE.sub("_", pattern)):
            try:
                compile_glob(pattern)
                return cls(pattern, True)
            except RequestError:
                pass  # then it can only be a name, declared with `glob: false`
        return cls(_ESCAPE.sub(r"\1", pattern), False)

    def takes(self, name: str, is_directory: bool, is_staged: bool) -> bool:
        # A glob's own text is a name too, under `glob: false`, which the launcher does not record.
        if name == self.text or (self.text == "." and "/" not in name):
            return True
        if not self.is_glob or is_staged or (is_directory and "**" in self.text):
            return False
        is_hidden = posixpath.basename(name).startswith(".") and not self.text.startswith(".")
        return not is_hidden and compile_glob(self.text)(name)

    def may_lie_in(self, directory: str) -> bool:
        if not self.is_glob:
            return self.text.startswith(directory + "/")
        return "**" in self.text or self.text.count("/") > directory.count("/")


class OutputRules:
    """With no declared patterns to go by (None), all that the task left at the top of its folder counts."""

    def __init__(self, declared: Iterable[str] | None, staged: Iterable[str]) -> None:
        self._staged = set(staged)
        self._declared = list(dict.fromkeys(map(Declared.of, ["*"] if declared is None else declared)))
        self._names = {each.text for each in self._declared}
        self._wide = [each for each in self._declared if each.is_glob or each.text == "."]

    def may_lie_in(self, directory: str) -> bool:
        return not NEVER_AN_OUTPUT.match(directory) and (
            any(self._takes(above, True) for above in with_parents(directory))
            or any(each.may_lie_in(directory) for each in self._declared)
        )

    def select(self, entries: Mapping[str, FileInfo]) -> list[FolderOutput]:
        outputs: dict[str, FolderOutput] = {}
        for name, entry in sorted(entries.items()):  # a directory sorts before what it holds
            if NEVER_AN_OUTPUT.match(name):
                continue
            if holder := next((outputs[above] for above in with_parents(name)[1:] if above in outputs), None):
                outputs[holder.name] = holder._replace(size=(holder.size or 0) + (entry.size or 0))
            elif self._takes(name, entry.is_directory):
                outputs[name] = FolderOutput(name, entry.size, entry.is_directory, entry.checksum)
        return list(outputs.values())

    def absent(self, entries: Mapping[str, FileInfo]) -> list[Declared]:
        """The patterns that nothing answers to. The launcher does not say which of them are optional."""
        return [
            each
            for each in self._declared
            if each.text not in entries
            and not any(
                each.takes(name, entry.is_directory, name in self._staged) for name, entry in entries.items()
            )
        ]

    def _takes(self, name: str, is_directory: bool) -> bool:
        return name in self._names or any(
            each.takes(name, is_directory, name in self._staged) for each in self._wide
        )
