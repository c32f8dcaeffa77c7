"""Counting files by folder, in a few groups however many folders there are."""

from collections import Counter
from itertools import combinations
from os.path import commonprefix
from typing import NamedTuple


class Folder(NamedTuple):
    """One folder, or if it has an `end`, all that start and end so: `results/*/bam/`."""

    start: str
    end: str | None = None

    @classmethod
    def of(cls, url: str) -> "Folder":
        return cls(url[: url.rfind("/") + 1])

    def __str__(self) -> str:
        return self.start if self.end is None else f"{self.start}*{self.end}"

    def covers(self, other: "Folder") -> bool:
        if self.end is None:
            return self == other
        return other.start.startswith(self.start) and (other.end or f"/{other.start}").endswith(self.end)

    def joined(self, other: "Folder") -> "Folder":
        """What covers both, and keeps the whole names that they share."""
        if self == other:
            return self
        start = Folder.of(commonprefix([self.start, other.start])).start
        ends = [(each.end or f"/{each.start[len(start) :]}")[::-1] for each in (self, other)]
        return Folder(start, Folder.of(commonprefix(ends)).start[::-1])


Route = tuple[Folder, ...]  # where files are, or where they came from and went


class Routes:
    """Beyond `limit` routes, the two that are most alike become one."""

    def __init__(self, limit: int) -> None:
        self.files: Counter[Route] = Counter()
        self.size_bytes: Counter[Route] = Counter()
        self._limit = limit

    def add(self, route: Route, size_bytes: int = 0) -> None:
        route = self.find(route)
        self.files[route] += 1
        self.size_bytes[route] += size_bytes
        if len(self.files) > self._limit:
            joins = (tuple(map(Folder.joined, *pair)) for pair in combinations(self.files, 2))
            wider = max(joins, key=_depth)
            covered = [each for each in self.files if _covers(wider, each)]
            for counts in self.files, self.size_bytes:
                counts[wider] = sum(map(counts.pop, covered))

    def find(self, route: Route) -> Route:
        """The route under which it is counted, or itself if it is new."""
        if route in self.files:
            return route
        return next((each for each in self.files if _covers(each, route)), route)


def _covers(wider: Route, route: Route) -> bool:
    return all(map(Folder.covers, wider, route))


def _depth(route: Route) -> tuple[int, int]:
    # On a tie a shared end wins, so that a/bam/ joins b/bam/ and not a/vcf/.
    return sum(str(each).count("/") for each in route), sum(len(each.end or "") for each in route)
