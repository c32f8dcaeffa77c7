"""What a run's globs took, so as to warn of those that cannot have been meant."""

from collections import Counter
from collections.abc import Iterator, Sequence

from outhaul_core.errors import Shortfall
from outhaul_publisher.naming import at_any_depth
from outhaul_publisher.planning.expansion import Expansion

_Globs = tuple[tuple[str, ...], tuple[str, ...]]  # patterns and excludes
_RULE = "a glob sees the path under the target, and only ** crosses a slash"


class GlobTally:
    def __init__(self) -> None:
        self._seen, self._selected = Counter[_Globs](), Counter[_Globs]()
        self._misread: dict[_Globs, str] = {}

    def count(self, expansion: Expansion) -> None:
        options = expansion.request.options
        if any(globs := (options.pattern, options.exclude)):
            self._seen[globs] += expansion.seen + expansion.closed_folders
            self._selected[globs] += expansion.selected
            if expansion.misread:
                self._misread.setdefault(globs, expansion.misread)

    def warnings(self) -> Iterator[str]:
        for globs, seen in self._seen.items():
            cure = f"; for any depth, write {_flags(*map(at_any_depth, globs))}" * (globs in self._misread)
            if seen and not self._selected[globs]:
                yield Shortfall(
                    f"nothing was published for {_flags(*globs)}: "
                    f"it takes none of the {seen:,} found; {_RULE}{cure}"
                )
            elif cure:
                yield f"{_flags(*globs)} {self._misread[globs]}, since {_RULE}{cure}"


def _flags(patterns: Sequence[str], excludes: Sequence[str]) -> str:
    return " ".join([*(f"--pattern {each!r}" for each in patterns), *(f"--exclude {e!r}" for e in excludes)])
