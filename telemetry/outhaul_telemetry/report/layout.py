"""Placing a graph's boxes in rows, from the top down, so that it grows longer and not wider than a page."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from itertools import accumulate, pairwise
from statistics import fmean
from typing import NamedTuple

from outhaul_telemetry.report.overview import Key

_GAP_PX, _LANE_PX = 14, 7
_BOXES_SHARE = 0.82  # of a row; the rest is for the links that pass through it
_SWEEPS = 8

Link = tuple[Key, Key]


class Lane(NamedTuple):
    """Where the links to one box, or those from one box, pass through a row together."""

    box: Key
    leaving: bool
    row: int


Slot = Key | Lane


class Layout:
    """`widths` are the boxes', in the order that the run met them."""

    def __init__(self, widths: Mapping[Key, int], links: Collection[Link], page_px: int) -> None:
        links = [(source, target) for source, target in links if source != target]
        self.row = _rows(widths, links, page_px * _BOXES_SHARE)
        self.ways = self._ways(links)  # each from its upper end
        rows: list[list[Slot]] = [[] for _ in range(max(self.row.values()) + 1)]
        for slot, row in self.row.items():
            rows[row].append(slot)
        self._room = {
            slot: _LANE_PX if isinstance(slot, Lane) else widths[slot] + _GAP_PX for slot in self.row
        }
        self._span_px = max(page_px, *(sum(map(self._room.__getitem__, row)) for row in rows))
        self.x = dict.fromkeys(self.row, self._span_px / 2)  # of the middle
        self._untangle(rows)
        left = min(x - self._room[slot] / 2 for slot, x in self.x.items())
        self.x = {slot: round(x - left) for slot, x in self.x.items()}
        self.width_px = round(max(x + self._room[slot] / 2 for slot, x in self.x.items()))

    def _ways(self, links: list[Link]) -> dict[Link, list[Slot]]:
        leaving, arriving = Counter(source for source, _ in links), Counter(target for _, target in links)
        ways: dict[Link, list[Slot]] = {}
        for source, target in links:
            upper, lower = sorted((source, target), key=self.row.__getitem__)
            shared = (source, True) if leaving[source] > arriving[target] else (target, False)
            lanes = [Lane(*shared, row) for row in range(self.row[upper] + 1, self.row[lower])]
            self.row |= {lane: lane.row for lane in lanes}
            ways[source, target] = [upper, *lanes, lower]
        return ways

    def _untangle(self, rows: list[list[Slot]]) -> None:
        """Move each slot towards its neighbours above, below and at last both, so that few links cross."""
        above, below = defaultdict(list), defaultdict(list)
        for upper, lower in dict.fromkeys(pair for way in self.ways.values() for pair in pairwise(way)):
            above[lower].append(upper)
            below[upper].append(lower)
        both = {slot: above[slot] + below[slot] for slot in self.row}
        for neighbours, sweep in [(above, rows), (below, rows[::-1])] * _SWEEPS + [(both, rows)] * _SWEEPS:
            for row in sweep:
                wanted = {slot: fmean(self.x[other] for other in neighbours[slot] or [slot]) for slot in row}
                row.sort(key=wanted.__getitem__)
                self._spread(row, wanted)

    def _spread(self, row: list[Slot], wanted: Mapping[Slot, float]) -> None:
        """Midway between pushing overlaps to the right and pushing them to the left."""
        ends = list(accumulate(self._room[slot] for slot in row))
        packed = [end - self._room[slot] / 2 for slot, end in zip(row, ends, strict=True)]
        shifts = [wanted[slot] - x for slot, x in zip(row, packed, strict=True)]
        rightwards, leftwards = accumulate(shifts, max), reversed(list(accumulate(reversed(shifts), min)))
        for slot, x, most, least in zip(row, packed, rightwards, leftwards, strict=True):
            self.x[slot] = x + min(max((most + least) / 2, 0), self._span_px - ends[-1])


def _rows(widths: Mapping[Key, int], links: list[Link], row_px: float) -> dict[Slot, int]:
    """Each box goes in the first row that has room, below all that feed it."""
    feeders, linked = defaultdict(list), defaultdict(list)
    for source, target in links:
        feeders[target].append(source)
        linked[source].append(target)
        linked[target].append(source)
    rows: dict[Slot, int] = {}
    taken_px: Counter[int] = Counter()

    def place(box: Key, row: int) -> None:
        # Two boxes of a cycle must not share a row, as no link runs along one.
        barred = {rows.get(other) for other in linked[box]}
        while row in barred or (taken_px[row] and taken_px[row] + widths[box] > row_px):
            row += 1
        rows[box] = row
        taken_px[row] += widths[box] + _GAP_PX

    def lowest_feeder(box: Key) -> int:
        return max((rows[feeder] for feeder in feeders[box] if feeder in rows), default=-1)

    # A folder goes as soon as it can, to stay near its process, and an input just above its first reader.
    waiting = sorted((box for box in widths if box.kind != "input"), key=lambda box: box.kind == "process")
    while waiting:
        ready = (box for box in waiting if all(each in rows or each.kind == "input" for each in feeders[box]))
        # Folding can make a cycle, which is cut at the process that ran first.
        box = next(ready, None) or next(box for box in waiting if box.kind == "process")
        waiting.remove(box)
        beside = max(lowest_feeder(box), 0)
        for feeder in feeders[box]:
            if feeder.kind == "input" and feeder not in rows:
                place(feeder, beside)
        place(box, lowest_feeder(box) + 1)
    return rows
