"""Entering files in the plan: one owner for each target, and no target that is another file's source."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol

from outhaul_core import urls
from outhaul_core.errors import RequestError, StoreError
from outhaul_core.storage.store import ARCHIVED, Entry
from outhaul_publisher.gate import Gate, both_ends
from outhaul_publisher.ledger.plan import Plan
from outhaul_publisher.ledger.rows import DUPLICATE, OWNER, PlannedRow, Proof, RequestRow
from outhaul_publisher.parts import PartRule
from outhaul_publisher.planning import overwrite
from outhaul_publisher.planning.overwrite import Verdict


class File(NamedTuple):
    """A source object, and where it goes."""

    request: RequestRow
    source: Entry
    target: str
    link: str = ""


class Listener(Protocol):
    def entered(self, number: int, row: PlannedRow) -> None:
        """A row of `row.request`. The same transfer is entered again for each request that repeats it."""

    def planned(self, request: int) -> None: ...


class Collisions:
    def __init__(
        self,
        plan: Plan,
        gate: Gate,
        parts: PartRule,
        listener: Listener | None,
        may_refuse: Callable[[], bool],
    ) -> None:
        self.plan, self._db, self._parts, self._listener = plan, plan.db, parts, listener
        self._gate, self._claims = gate, gate.claims
        self._watches_sources = False
        self._may_refuse = may_refuse  # while nothing has been written, a refusal stops the whole run
        self.tries_archives = True

    def watch_sources(self) -> None:
        """Have the gate test each file from now on. Only a stream, or requests that may meet, need it."""
        if not self._watches_sources:
            self._claims.survey(with_sources=True)
            self._watches_sources = True

    def review_pending(self) -> None:
        """Before a resume writes: links may have changed, and sources come to light where a write waits."""
        if not self._watches_sources:
            return
        self._claims.survey(with_sources=True)
        for batch in self.plan.pending():
            names = self._claims.names(url for row in batch.values() for url in (row.source, row.target))
            read = self._claims.read(row.target for row in batch.values())
            for number, row in batch.items():
                is_in_doubt = urls.is_local(row.target) or row.target in read
                if error := is_in_doubt and self._gate.objection(row, names[row.source], names[row.target]):
                    self.plan.fail(number, row, f"refused: {error}")

    def refuse(
        self, request: RequestRow, source: str, target: str, error: RequestError, role: int = DUPLICATE
    ) -> PlannedRow:
        if self._may_refuse():
            raise error
        return PlannedRow(
            request.id, source, target, request.options_id, "failed", role, note=f"refused: {error}"
        )

    def rows_for(self, files: Sequence[File], existing: Mapping[str, Entry | StoreError]) -> list[PlannedRow]:
        """Decide each file, given what its target holds."""
        proofs = self.plan.proofs([file.target for file in files if file.target in existing])
        names = self._claims.names(
            url for _, source, target, link in files if target[0] == "/" for url in (source.url, target, link)
        )
        return [self._row_for(file, existing.get(file.target), proofs, names) for file in files]

    def enter(self, rows: Sequence[PlannedRow], planned: Sequence[int] = ()) -> None:
        """Commit rows, and with them the news that these requests are wholly planned."""
        with self._db.transaction():
            for group in self._without_clashes(rows):
                for number, row in self.plan.add(group):
                    if not number:
                        self._meet_owner(row)
                    elif self._listener:
                        self._listener.entered(number, row)
            if planned:
                self.plan.mark_planned(planned)
        for request in planned if self._listener else ():
            self.announce(request)

    def announce(self, request: int) -> None:
        if self._listener:
            self._listener.planned(request)

    def _row_for(
        self,
        file: File,
        there: Entry | StoreError | None,
        proofs: Mapping[str, Proof],
        names: Mapping[str, str],
    ) -> PlannedRow:
        request, source, target, link = file
        options = request.options
        target_etag = version = checksum = ""
        is_source = target in (source.url, link) or (
            target in names and names[target] in (names[source.url], names[link])
        )
        if is_source and options.mode == "move":
            error = RequestError(f"{link or source.url} would be moved onto itself, at {target}")
            return self.refuse(request, source.url, target, error)
        if is_source and (self._parts.one_s3 or urls.scheme(target) != "s3"):
            verdict = Verdict("skipped", "the target is the source")
        elif isinstance(there, StoreError):
            verdict = Verdict("failed", str(there))
        elif there is None or there.url != target:
            verdict = overwrite.REPLACE if options.overwrite == "true" else overwrite.CREATE
        elif options.overwrite == "false" and not source.is_link and self._is_no_file(there):
            verdict = Verdict("failed", f"{target} is no file, nor a link to one; remove it, then resume")
        else:
            proof, fingerprint = proofs.get(target), self.plan.options.fingerprints[request.options_id]
            is_proven = overwrite.proves(proof, source, there, options, fingerprint)
            verdict = overwrite.decide(source, there, options, is_proven)
            target_etag = "" if verdict.status == "pending" else there.etag
            if proof and verdict.proven:
                version, checksum = proof.target_version, proof.checksum
        if source.trouble and verdict.status == "pending":
            verdict = self._despite_trouble(source, verdict)
        status, note, expect, examine, proven = verdict
        in_parts = int(status == "pending" and self._parts.in_parts(source.url, target, source.size))
        return PlannedRow._make((
            request.id, source.url, target, request.options_id, status, OWNER,
            source.size, source.etag, overwrite.recorded_date(source), link, expect, examine, in_parts,
            target_etag, version, checksum, proven, note,
        ))  # fmt: skip

    def _is_no_file(self, there: Entry) -> bool:
        """To keep a broken link or a pipe would pass for a file that is there."""
        return urls.is_local(there.url) and not os.path.isfile(there.url)

    def _despite_trouble(self, source: Entry, verdict: Verdict) -> Verdict:
        if source.trouble != ARCHIVED:
            return Verdict("failed", source.trouble)
        return verdict if self.tries_archives else Verdict("failed", ARCHIVED)

    def _without_clashes(self, rows: Sequence[PlannedRow]) -> Iterable[Sequence[PlannedRow]]:
        """Groups of rows. Each must be entered before the next is taken, which is tested against it."""
        if not self._watches_sources:
            return [rows]
        files = [row for row in rows if row.role == OWNER]
        names = self._claims.names(url for row in files for url in (row.source, row.target))
        sources = {names[row.source]: row.source_etag for row in files}
        targets = {row.target: names[row.target] for row in files}
        if not self._gate.are_in_the_clear(set(sources), targets):
            return (self._tested_alone(row, names) if row.role == OWNER else [row] for row in rows)
        self._claims.add(sources, targets)
        return [rows]

    def _tested_alone(self, row: PlannedRow, names: Mapping[str, str]) -> list[PlannedRow]:
        source, target = names[row.source], names[row.target]
        error = self._gate.objection(row, source, target)
        written_as = self._claims.written([source] if source != target and not error else []).get(source)
        if found := written_as and self.plan.owner_of(written_as):
            _, writer = found
            if self._gate.replaces(writer, row.source_etag) and writer.source != row.source:
                if writer.request == row.request and not self._may_refuse() and written_as == row.source:
                    return []  # a directory that is being copied into itself
                # In a stream, a file that has been published may well be published onwards.
                moves = any(self.plan.options.by_id[each.options].mode == "move" for each in (row, writer))
                if self._may_refuse() or moves or writer.status == "pending":
                    error = both_ends(row.source)
        if error:
            return [self._as_duplicate(row, error)]
        self._claims.add({source: row.source_etag}, {row.target: target})
        return [row]

    def _meet_owner(self, row: PlannedRow) -> None:
        found = self.plan.owner_of(row.target)
        assert found
        number, owner = found
        if row.source not in (owner.source, owner.link):
            error = RequestError(
                f"{owner.link or owner.source} and {row.link or row.source} "
                f"would both be published to {row.target}",
                "give them different targets",
            )
        elif not self.plan.options.act_alike(owner.options, row.options):
            error = RequestError(
                f"{row.source} is asked for twice at {row.target}, with different options", "ask for it once"
            )
        elif self._listener and owner.request != row.request and owner.source_etag != row.source_etag:
            error = RequestError(
                f"{row.source} has changed since this run took it", "publish it in a new run"
            )
        else:  # the same request again
            if self._listener and owner.request != row.request:
                self._listener.entered(number, owner._replace(request=row.request))
            return
        [(number, rival)] = self.plan.add([self._as_duplicate(row, error)])
        if self._listener:
            self._listener.entered(number, rival)

    def _as_duplicate(self, row: PlannedRow, error: RequestError) -> PlannedRow:
        if self._may_refuse():
            raise error
        return row._replace(
            status="failed", role=DUPLICATE, in_parts=0, proven=0, target_etag="", note=f"refused: {error}"
        )
