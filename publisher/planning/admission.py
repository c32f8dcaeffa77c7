"""Entering files in the plan: one owner for each target, and no target that is another file's source."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol

from outhaul_core import urls
from outhaul_core.errors import RequestError, StoreError
from outhaul_core.storage.store import Entry
from publisher.ledger.plan import Plan
from publisher.ledger.rows import OWNER, RIVAL, PlannedRow, Proof, RequestRow
from publisher.parts import PartRule
from publisher.planning import overwrite
from publisher.planning.overwrite import Verdict


class File(NamedTuple):
    """A source object, and where it goes."""

    request: RequestRow
    source: Entry
    target: str
    link: str = ""


class Onlooker(Protocol):
    def entered(self, number: int, row: PlannedRow) -> None:
        """A row of `row.request`. The same transfer is entered again for each request that repeats it."""

    def planned(self, request: int) -> None: ...


class Admission:
    def __init__(self, plan: Plan, parts: PartRule, onlooker: Onlooker | None) -> None:
        self._plan, self._db, self._parts, self._onlooker = plan, plan.db, parts, onlooker
        self._watches_sources = False
        self.is_strict = False  # while nothing has been written, a refusal stops the whole run

    def watch_sources(self) -> None:
        """Keep track of sources from now on. Only requests that overlap, or a stream's, need it."""
        self._db.run("CREATE TEMP TABLE sources (url TEXT PRIMARY KEY) WITHOUT ROWID")
        self._db.run(
            "INSERT OR IGNORE INTO sources SELECT source FROM transfers WHERE run = ? AND role = ?",
            *(self._plan.run.id, OWNER),
        )
        self._watches_sources = True

    def refuse(
        self, request: RequestRow, source: str, target: str, error: RequestError, role: int = RIVAL
    ) -> PlannedRow:
        if self.is_strict:
            raise error
        return PlannedRow(
            request.id, source, target, request.options_id, "failed", role, note=f"refused: {error}"
        )

    def rows_for(self, files: Sequence[File], existing: Mapping[str, Entry | StoreError]) -> list[PlannedRow]:
        """Decide each file, given what its target holds."""
        proofs = self._plan.proofs([file.target for file in files if file.target in existing])
        return [self._row_for(file, existing.get(file.target), proofs) for file in files]

    def enter(self, rows: Sequence[PlannedRow], planned: Sequence[int] = ()) -> None:
        """Commit rows, and with them the news that these requests are wholly planned."""
        with self._db.transaction():
            for group in self._without_clashes(rows):
                for number, row in self._plan.add(group):
                    if not number:
                        self._meet_owner(row)
                    elif self._onlooker:
                        self._onlooker.entered(number, row)
            if planned:
                self._plan.mark_planned(planned)
        for request in planned if self._onlooker else ():
            self.announce(request)

    def announce(self, request: int) -> None:
        if self._onlooker:
            self._onlooker.planned(request)

    def _row_for(
        self, file: File, there: Entry | StoreError | None, proofs: Mapping[str, Proof]
    ) -> PlannedRow:
        request, source, target, link = file
        options = request.options
        target_etag = version = checksum = ""
        if target in (source.url, link) and options.mode == "move":
            error = RequestError(f"{target} would be moved onto itself")
            return self.refuse(request, source.url, target, error)
        if target in (source.url, link) and (self._parts.one_s3 or urls.scheme(target) != "s3"):
            verdict = Verdict("skipped", "the target is the source")
        elif isinstance(there, StoreError):
            verdict = Verdict("failed", str(there))
        elif there is None or there.url != target:
            verdict = overwrite.REPLACE if options.overwrite == "true" else overwrite.CREATE
        else:
            proof, fingerprint = proofs.get(target), self._plan.options.fingerprints[request.options_id]
            is_proven = overwrite.proves(proof, source, there, options, fingerprint)
            verdict = overwrite.decide(source, there, options, is_proven)
            target_etag = "" if verdict.status == "pending" else there.etag
            if proof and verdict.proven:
                version, checksum = proof.target_version, proof.checksum
        status, note, expect, examine, proven = verdict
        in_parts = int(status == "pending" and self._parts.in_parts(source.url, target, source.size))
        return PlannedRow._make((
            request.id, source.url, target, request.options_id, status, OWNER,
            source.size, source.etag, source.modified[:19], link, expect, examine, in_parts,
            target_etag, version, checksum, proven, note,
        ))  # fmt: skip

    def _without_clashes(self, rows: Sequence[PlannedRow]) -> Iterable[Sequence[PlannedRow]]:
        """Groups of rows. Each must be entered before the next is taken, which is tested against it."""
        if not self._watches_sources:
            return [rows]
        sources = {row.source for row in rows if row.role == OWNER}
        targets = [row.target for row in rows if row.role == OWNER]
        query = "SELECT 1 FROM json_each(?) wanted CROSS JOIN sources ON url = wanted.value LIMIT 1"
        if (
            sources.intersection(targets)
            or self._db.value(query, json.dumps(targets))
            or self._plan.owned(sources)
        ):
            return map(self._tested_alone, rows)
        self._db.run(
            "INSERT OR IGNORE INTO sources SELECT value FROM json_each(?)", json.dumps(list(sources))
        )
        return [rows]

    def _tested_alone(self, row: PlannedRow) -> list[PlannedRow]:
        if row.role != OWNER or row.source == row.target:
            return [row]
        clash = None
        if self._db.value("SELECT 1 FROM sources WHERE url = ?", row.target):
            clash = row.target
        elif owner := self._plan.owner_of(row.source):
            is_own_output = owner[1].request == row.request and not self.is_strict
            if is_own_output:  # a directory that is being copied into itself
                return []
            # In a stream, a file that has been published may well be published onwards.
            moves = any(self._plan.options.by_id[each.options].mode == "move" for each in (row, owner[1]))
            if owner[1].source != row.source and (self.is_strict or moves or owner[1].status == "pending"):
                clash = row.source
        if clash and (self._parts.one_s3 or urls.scheme(clash) != "s3"):
            error = RequestError(
                f"{clash} is both a source and a target", "publish them in two runs, in order"
            )
            return [self._as_rival(row, error)]
        self._db.run("INSERT OR IGNORE INTO sources VALUES (?)", row.source)
        return [row]

    def _meet_owner(self, row: PlannedRow) -> None:
        found = self._plan.owner_of(row.target)
        assert found
        number, owner = found
        if owner.source != row.source:
            error = RequestError(
                f"{owner.link or owner.source} and {row.link or row.source} "
                f"would both be published to {row.target}",
                "give them different targets",
            )
        elif not self._plan.options.act_alike(owner.options, row.options):
            error = RequestError(
                f"{row.source} is asked for twice at {row.target}, with different options", "ask for it once"
            )
        elif self._onlooker and owner.request != row.request and owner.source_etag != row.source_etag:
            error = RequestError(
                f"{row.source} has changed since this run took it", "publish it in a new run"
            )
        else:  # the same request again
            if self._onlooker and owner.request != row.request:
                self._onlooker.entered(number, owner._replace(request=row.request))
            return
        [(number, rival)] = self._plan.add([self._as_rival(row, error)])
        if self._onlooker:
            self._onlooker.entered(number, rival)

    def _as_rival(self, row: PlannedRow, error: RequestError) -> PlannedRow:
        if self.is_strict:
            raise error
        return row._replace(
            status="failed", role=RIVAL, in_parts=0, proven=0, target_etag="", note=f"refused: {error}"
        )
