"""Which files in a task's folder are its outputs, by Nextflow's rules for `output:` patterns."""

import posixpath
import re
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from outhaul_core.errors import RequestError
from outhaul_core.globs import compile_glob
from outhaul_core.telemetry.command_run import BOOKKEEPING
from outhaul_core.telemetry.folders import Entry
from outhaul_core.urls import with_parents

_WILDCARD = re.compile(r"[*?]|\{.*,.*\}|\[.+\]")
_ESCAPE = re.compile(r"\\(.)")


class Output(NamedTuple):
    name: str  # relative to the task's folder
    size: int | None  # a directory is one output, with the sum of its files
    is_directory: bool = False
    checksum: str | None = None


class OutputRules:
    """With no declared patterns to go by (None), all that the task left at the top of its folder counts."""

    def __init__(self, declared: Iterable[str] | None, staged: Iterable[str]) -> None:
        self._staged = set(staged)
        self._literals: set[str] = set()
        self._globs: list[tuple[str, Callable[[str], bool]]] = []
        for typed in ["*"] if declared is None else declared:
            pattern = posixpath.normpath(typed)
            for glob in ("*", ".*") if pattern == "." else (pattern,):
                self._add(glob)

    def passed_through(self) -> list[str]:
        """Staged inputs that a pattern names outright. Nextflow takes those as outputs too."""
        return sorted(self._literals & self._staged)

    def may_lie_in(self, directory: str) -> bool:
        if directory in self._staged or BOOKKEEPING.match(directory):
            return False
        return (
            any(self._takes(above, True) for above in with_parents(directory))
            or any(literal.startswith(directory + "/") for literal in self._literals)
            or any("**" in glob or glob.count("/") > directory.count("/") for glob, _ in self._globs)
        )

    def select(self, entries: Mapping[str, Entry]) -> list[Output]:
        outputs: dict[str, Output] = {}
        for name, entry in sorted(entries.items()):  # a directory sorts before what it holds
            chain = with_parents(name)
            if BOOKKEEPING.match(name) or not self._staged.isdisjoint(chain):
                continue
            if holder := next((outputs[above] for above in chain[1:] if above in outputs), None):
                outputs[holder.name] = holder._replace(size=(holder.size or 0) + (entry.size or 0))
            elif self._takes(name, entry.is_directory):
                outputs[name] = Output(name, *entry)
        # A directory made only to stage inputs in is no output.
        staging = {above for name in self._staged for above in with_parents(name)} - self._literals
        return [output for output in outputs.values() if output.size or output.name not in staging]

    def _add(self, pattern: str) -> None:
        if _WILDCARD.search(_ESCAPE.sub("_", pattern)):
            try:
                self._globs.append((pattern, compile_glob(pattern)))
                return
            except RequestError:
                pass  # then it can only be a name, declared with `glob: false`
        self._literals.add(_ESCAPE.sub(r"\1", pattern))

    def _takes(self, name: str, is_directory: bool) -> bool:
        hidden = posixpath.basename(name).startswith(".")
        return name in self._literals or any(
            # The name itself is for `glob: false`, which the launcher does not record.
            name == glob
            or (
                matches(name) and (not hidden or glob.startswith(".")) and not (is_directory and "**" in glob)
            )
            for glob, matches in self._globs
        )
