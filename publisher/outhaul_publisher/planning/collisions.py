"""Placing files in the plan: one owner for each target, and no target that is another file's source."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress

from outhaul_core import urls
from outhaul_core.errors import Fault, RequestError, StoreError, warn
from outhaul_core.request import FileOptions
from outhaul_core.storage.paced import PacedStores
from outhaul_core.storage.store import ANYTHING, ARCHIVED, Entry
from outhaul_publisher import overwrite
from outhaul_publisher.gate import Gate, both_ends
from outhaul_publisher.inputs.inbox import Inbox
from outhaul_publisher.ledger.plan import Plan
from outhaul_publisher.ledger.rows import PlannedRow, Proof, RequestRow, Role, Status
from outhaul_publisher.naming import Namer, landing_of, peers_selector, unfit, with_bytes_escaped
from outhaul_publisher.overwrite import Verdict
from outhaul_publisher.scheduling.multipart import MOST_HELD, PartRule

_UNSEEN = (
    "the role may not look at some targets, so they are written unseen, and copied again by the next run; "
    "s3:ListBucket and s3:GetObject on them let outhaul skip what is right, and guard against other writers"
)
# Stands for what a target holds, where nobody has looked since it is written with no condition.
NOT_LOOKED_AT = StoreError(Fault.PERMANENT, "NotLookedAt", "the target was not looked at")
_PENDING, _OWNER = Status.PENDING, Role.OWNER  # a member is slow to find in its class


@dataclass(slots=True)
class File:
    """A source object, and where it goes."""

    request: RequestRow
    source: Entry
    target: str
    link: str = ""


Placed = File | PlannedRow | None  # to be decided, decided already, or left out


def was_there(target: str, there: Entry | StoreError | None) -> int | None:
    return None if isinstance(there, StoreError) else int(there is not None and there.url == target)


@dataclass
class Collisions:
    plan: Plan
    stores: PacedStores
    parts: PartRule
    entered: Callable[[], None] = lambda: None  # for whenever files have been committed
    inbox: Inbox | None = None  # hears of each row, and again for each request that repeats it
    may_refuse: Callable[[], bool] = lambda: False  # while nothing is written, a refusal stops the whole run
    is_dry: bool = False
    _turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    _watches_sources: bool = False
    _named: dict[str, str] = field(default_factory=dict)  # by `rows_for`, for the `enter` that follows

    @cached_property
    def _gate(self) -> Gate:
        """Objects in buckets whose paths do not overlap have no need of it."""
        return Gate(self.plan, self.stores)

    @cached_property
    def own_files(self) -> dict[str, str]:
        """The settings that name a sums file or a marker, by URL. A copy there would pass for one."""
        return {url: name for name in ("sums", "marker") if (url := self.plan.run.settings.get(name))}

    @property
    def takes_bulk(self) -> bool:
        """Whether nothing needs to see each file as it is entered."""
        return not (self.inbox or self._watches_sources or self.plan.run.is_nextflow)

    def looks_at_targets(self, options: FileOptions) -> bool:
        """Whether they are worth a request. A dry run spends one on saying what would be replaced."""
        return options.overwrite != "true" or self.is_dry

    def watch_sources(self) -> None:
        """Have the gate test each file from now on. Only a stream, or requests that may meet, need it."""
        if not self._watches_sources:
            self._gate.claims.survey(with_sources=True)
            self._watches_sources = True

    def review_pending(self) -> None:
        """Before a resume writes: links may have changed, and sources come to light where a write waits."""
        if not self._watches_sources:
            return
        self._gate.claims.survey(with_sources=True)
        for batch in self.plan.pending():
            names = self._gate.claims.names(url for row in batch.values() for url in (row.source, row.target))
            read = self._gate.claims.read(row.target for row in batch.values())
            for number, row in batch.items():
                is_in_doubt = urls.is_local(row.target) or row.target in read
                if error := is_in_doubt and self._gate.objection(row, names[row.source], names[row.target]):
                    self.plan.refuse(number, row, f"refused: {error}")

    def refused(self, row: PlannedRow, error: RequestError, role: Role = Role.DUPLICATE) -> PlannedRow:
        if self.may_refuse():
            raise error
        row = row._replace(status=Status.FAILED, refused=1, note=f"refused: {error}")
        return row._replace(role=role, in_parts=0, proven=0, target_etag="")

    def rows_for(self, files: Sequence[File], existing: Mapping[str, Entry | StoreError]) -> list[PlannedRow]:
        """Decide each file, given what its target holds."""
        may_keep = (file.target for file in files if file.request.options.overwrite != "true")
        # A move deletes on the strength of proof, so it takes none from another machine's ledger.
        proofs = self.plan.proofs(
            [target for target in may_keep if target in existing], not self.plan.options.has_moves
        )
        local = [file for file in files if file.target[0] == "/"]
        paths = (path for file in local for path in (file.source.url, file.target, file.link))
        self._named = names = self._gate.claims.names(paths) if local else {}
        return [self._row_for(file, existing.get(file.target), proofs, names) for file in files]

    def enter(
        self, rows: Sequence[PlannedRow], planned: Sequence[int] = (), numbers: Sequence[int] = ()
    ) -> None:
        """Commit rows, and with them the news that these requests are wholly planned.

        Only where it `takes_bulk` may they come with their `numbers`.
        """
        with self.plan.db.transaction():
            for group in self._without_clashes(rows):
                for number, row in self.plan.add(group, numbers):
                    if not number:
                        self._meet_owner(row)
                    elif self.inbox:
                        self.inbox.entered(number, row)
            if planned:
                self.plan.mark_planned(planned)
        for request in planned if self.inbox else ():
            self.announce(request)

    @contextlib.asynccontextmanager
    async def turn_to_enter(self) -> AsyncIterator[None]:
        """Pages arrive together. Were all of them entered at one go, no request would leave meanwhile."""
        async with self._turn:
            await asyncio.sleep(0)
            yield
        self.entered()

    def announce(self, request: int) -> None:
        if self.inbox:
            self.inbox.planned(request)

    def _row_for(
        self,
        file: File,
        there: Entry | StoreError | None,
        proofs: Mapping[str, Proof],
        names: Mapping[str, str],
    ) -> PlannedRow:
        request, source, target, link = file.request, file.source, file.target, file.link
        options = request.options
        url, size, etag, modified, _, trouble = source
        target_etag = version = checksum = ""
        is_source = target in (url, link) or (target in names and names[target] in (names[url], names[link]))
        if is_source and options.mode == "move":
            error = RequestError(f"{link or url} would be moved onto itself, at {target}")
            return self.refused(request.row(url, target), error)
        if target in self.own_files:
            message = f"{url} would be published to {target}, which is the run's --{self.own_files[target]}"
            return self.refused(request.row(url, target), RequestError(message, "exclude it"))
        if is_source and (self.parts.one_s3 or urls.scheme(target) != "s3"):
            verdict = Verdict(Status.SKIPPED, "the target is the source")
        elif there is NOT_LOOKED_AT:
            verdict = overwrite.REPLACE
        elif isinstance(there, StoreError):
            verdict = Verdict(Status.FAILED, str(there))
            if there.fault is Fault.DENIED and not urls.is_local(target):
                verdict = overwrite.decide_unseen(options)
                warn(_UNSEEN)
        elif there is None or there.url != target:
            verdict = overwrite.REPLACE if options.overwrite == "true" else overwrite.CREATE
        elif options.overwrite == "false" and not source.is_link and self._is_no_file(there):
            why = f"{target} is no file, nor a link to one; remove it, then resume"
            verdict = Verdict(Status.FAILED, why)
        else:
            proof, fingerprint = proofs.get(target), self.plan.options.fingerprints[request.options_id]
            is_proven = overwrite.proves(proof, source, there, options, fingerprint)
            is_disproven = not is_proven and overwrite.disproves(proof, there, options)
            verdict = overwrite.decide(source, there, options, is_proven, is_disproven)
            target_etag = "" if verdict.status is _PENDING else there.etag
            if proof and verdict.proven:
                version, checksum = proof.target_version, proof.checksum
        if trouble and verdict.status is _PENDING and not (trouble == ARCHIVED and not self.is_dry):
            verdict = Verdict(Status.FAILED, trouble)
        status, note, expect, examine, proven = verdict
        is_large = status is _PENDING and self.parts.in_parts(url, target, size)
        if verdict is overwrite.CREATE_UNSEEN and size > MOST_HELD:
            is_large |= urls.scheme(target) == "s3"  # on MinIO it would pass through a worker's memory
        # An object's date is cut to the second, which is all that a HEAD tells.
        modified = modified if url[0] == "/" else modified[:19]
        # fmt: off
        return tuple.__new__(PlannedRow, (  # calling the class takes three times as long
            request.id, url, target, request.options_id, status, _OWNER, size, etag, modified, link,
            expect, examine, 1 if is_large else 0, target_etag, version, checksum, proven, 0, note,
            was_there(target, there) if expect == ANYTHING else None, "", "",
        ))
        # fmt: on

    def _is_no_file(self, there: Entry) -> bool:
        """To keep a broken link or a pipe would pass for a file that is there."""
        return urls.is_local(there.url) and not os.path.isfile(there.url)

    def _without_clashes(self, rows: Sequence[PlannedRow]) -> Iterable[Sequence[PlannedRow]]:
        """Groups of rows. Each must be entered before the next is taken, which is tested against it."""
        if not self._watches_sources:
            return [rows]
        files = [row for row in rows if row.role == Role.OWNER]
        names, self._named = self._named, {}
        ends = (url for row in files for url in (row.source, row.target))
        names |= self._gate.claims.names([url for url in ends if url not in names])
        sources = {names[row.source]: row.source_etag for row in files}
        targets = {row.target: names[row.target] for row in files}
        if not self._gate.are_in_the_clear(set(sources), targets):
            return (self._tested_alone(row, names) if row.role == Role.OWNER else [row] for row in rows)
        self._gate.claims.add(sources, targets)
        return [rows]

    def _tested_alone(self, row: PlannedRow, names: Mapping[str, str]) -> list[PlannedRow]:
        source, target = names[row.source], names[row.target]
        error = self._gate.objection(row, source, target)
        written_as = self._gate.claims.written([source] if source != target and not error else []).get(source)
        if found := written_as and self.plan.owner_of(written_as):
            _, writer = found
            if self._gate.replaces(writer, row.source_etag) and writer.source != row.source:
                if writer.request == row.request and not self.may_refuse() and written_as == row.source:
                    return []  # a directory that is being copied into itself
                # In a stream, a file that has been published may well be published onwards.
                moves = any(self.plan.options.by_id[each.options].mode == "move" for each in (row, writer))
                if self.may_refuse() or moves or writer.status == Status.PENDING:
                    error = both_ends(row.source)
        if error:
            return [self.refused(row, error)]
        self._gate.claims.add({source: row.source_etag}, {row.target: target})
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
        elif self.inbox and owner.request != row.request and owner.source_etag != row.source_etag:
            error = RequestError(
                f"{row.source} has changed since this run took it", "publish it in a new run"
            )
        else:  # the same request again
            if self.inbox and owner.request != row.request:
                self.inbox.entered(number, owner._replace(request=row.request))
            return
        [(number, duplicate)] = self.plan.add([self.refused(row, error)])
        if self.inbox:
            self.inbox.entered(number, duplicate)


class Placer:
    """Gives the files of one request their targets, and counts what its globs take."""

    def __init__(self, request: RequestRow, collisions: Collisions) -> None:
        self.request, self._collisions = request, collisions
        self.landing = landing_of(request.source, request.target, request.options.base)
        self.namer = Namer(request.target, request.options, request.save_as)
        self.seen = self.selected = self.closed_folders = 0
        self.misread: str | None = None  # the first file that the globs would treat otherwise in the AWS CLI
        self._peers_take = peers_selector(request.options.pattern, request.options.exclude)

    @property
    def follows_links(self) -> bool:
        return self.request.options.mode != "copyNoFollow"

    def whole_row(self, status: Status, note: str) -> PlannedRow:
        """One row for all of the request."""
        row = self.request.row(self.request.source, self.landing)
        return row._replace(status=status, role=Role.WHOLE_REQUEST, note=note)

    def place(self, entry: Entry, landing: str, link: str) -> Placed:
        self.seen += 1
        if self.namer.takes and not self._takes(self.namer.path_of(landing), self.namer.takes):
            return None
        self.selected += 1
        request, source = self.request, entry.url
        if source[0] == "/" and not urls.is_text(source + landing):
            why = f"the name of {source}, or of a link to it, is not UTF-8; exclude it, or rename it"
            return self._failed(source, landing, link, why, Role.DUPLICATE)
        try:
            target = self.namer.place(landing)
        except RequestError as error:
            return self._collisions.refused(request.row(source, landing), error)
        if target and (unfitness := unfit(target)):
            return self._failed(source, target, link, unfitness, Role.DUPLICATE)
        return File(request, entry, target, link) if target else None

    def select(self, entries: list[Entry], landings: list[str]) -> tuple[list[Entry], list[str]]:
        """In place of `place`, for files that can only go where they land."""
        self.seen += len(entries)
        if takes := self.namer.takes:
            taken = [self._takes(self.namer.path_of(landing), takes) for landing in landings]
            entries, landings = list(compress(entries, taken)), list(compress(landings, taken))
        self.selected += len(entries)
        return entries, landings

    def _takes(self, path: str, takes: Callable[[str], bool]) -> bool:
        is_taken = takes(path)
        if self._peers_take and not self.misread and "/" in path and self._peers_take(path) != is_taken:
            self.misread = f"{'takes' if is_taken else 'leaves out'} {with_bytes_escaped(path)}"
        return is_taken

    def _failed(self, source: str, target: str, via: str, why: str, role: Role) -> PlannedRow:
        source, target, via, why = map(with_bytes_escaped, (source, target, via, why))
        return self.request.row(source, target)._replace(role=role, note=why, link=via)
