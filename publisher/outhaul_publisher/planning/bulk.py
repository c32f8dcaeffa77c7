"""Entering a stretch of objects between buckets. Most are new or unchanged, which is recorded by column.

Building a row for each costs more than listing it. Whatever is in doubt is left to `Collisions`.
"""

from collections.abc import Sequence
from typing import NamedTuple

from outhaul_core.storage.store import Entry
from outhaul_publisher import overwrite
from outhaul_publisher.ledger.earlier import Shifts
from outhaul_publisher.ledger.rows import RequestRow
from outhaul_publisher.lookup.objects import Found
from outhaul_publisher.planning.collisions import Collisions, File, was_there
from outhaul_publisher.scheduling.multipart import LEAST_PART


class Bulk(NamedTuple):
    """Neighbours in one request's listing, to which no link has led. A file is known by its index."""

    collisions: Collisions
    request: RequestRow
    sources: Sequence[Entry]
    targets: Sequence[str]

    def enter(self, existing: Found) -> None:
        collisions, plan = self.collisions, self.collisions.plan
        with plan.db.transaction():
            numbers = plan.next_numbers(len(self.targets))
            others: Sequence[int] = range(len(numbers))
            if plan.ground.take(self.targets) and collisions.own_files.keys().isdisjoint(self.targets):
                may_skip = existing and self.request.options.overwrite != "true"
                others = (self._add_unchanged if may_skip else self._add_copies)(numbers, existing)
            rows = collisions.rows_for(list(map(self._file, others)), existing)
            collisions.enter(rows, numbers=[numbers[index] for index in others])

    def _file(self, index: int) -> File:
        return File(self.request, self.sources[index], self.targets[index])

    def _add_copies(self, numbers: range, existing: Found) -> Sequence[int]:
        """Small objects with nothing to keep at their targets are all decided alike. Gives the others."""
        others = [index for index, each in enumerate(self.sources) if each.size > LEAST_PART or each.trouble]
        alike = sorted(set(range(len(numbers))).difference(others)) if others else range(len(numbers))
        if alike:
            [row] = self.collisions.rows_for([self._file(alike[0])], {})
            urls, sizes, etags, dates, _, _ = zip(*map(self.sources.__getitem__, alike), strict=True)
            targets = [self.targets[index] for index in alike]
            seen = [was_there(url, existing.get(url)) for url in targets] if existing else [row.was_there]
            self.collisions.plan.add_alike(
                row,
                id=[numbers[index] for index in alike],
                source=urls,
                target=targets,
                was_there=seen,
                size=sizes,
                source_etag=etags,
                source_modified=[date[:19] for date in dates],
            )
        return others

    def _add_unchanged(self, numbers: range, existing: Found) -> Sequence[int]:
        """Those that match their proofs repeat them. Gives the others."""
        plan, request, options = self.collisions.plan, self.request.id, self.request.options_id
        if not (plan.may_repeat and overwrite.skips_what_is_proven(self.request.options)):
            return range(len(numbers))
        proven = plan.earlier.proven_near(self.targets, plan.options.fingerprints[options])
        shifts: list[Shifts | None] = []
        for number, source, target in zip(numbers, self.sources, self.targets, strict=True):
            there, shift = existing.get(target), None
            if isinstance(there, Entry) and there.url == target:
                row = proven.get(overwrite.identity(source, there))
                if row and overwrite.is_as_written(there, there.etag, row[1]):
                    _, _, run, its_number, its_request, its_options = row
                    shift = run, number - its_number, request - its_request, options - its_options
            shifts.append(shift)
        return plan.add_repeats(numbers, shifts)
