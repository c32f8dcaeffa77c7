"""Planning outputs as publishDir treats them: targets may be shared, and a directory may be empty."""

import asyncio
import itertools
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from outhaul_core import urls
from outhaul_core.errors import StoreError
from outhaul_core.receipt import ALREADY_PUBLISHED
from outhaul_core.request import FileOptions
from outhaul_core.storage.local.drafts import make_folder
from outhaul_core.storage.local.errors import sorted_faults
from outhaul_core.storage.local.versions import content_date
from outhaul_core.storage.store import ANYTHING, Entry, Properties
from outhaul_publisher import overwrite
from outhaul_publisher.ledger.outputs import Outputs
from outhaul_publisher.ledger.rows import PlannedRow, Proof, RequestRow, Role, Status
from outhaul_publisher.lookup.listing import Stretch
from outhaul_publisher.lookup.objects import Found
from outhaul_publisher.planning.collisions import Collisions, File
from outhaul_publisher.planning.expansion import Expansion
from outhaul_publisher.planning.links import BROKEN_LINK
from outhaul_publisher.planning.planner import Planner, Sides
from outhaul_publisher.publishdir.succession import Succession
from outhaul_publisher.task_group import for_each

FOLDERS_AT_ONCE = 32


@dataclass
class OutputCollisions(Collisions):
    def __post_init__(self) -> None:
        self.outputs, self.succession = Outputs(self.plan), Succession(self.plan, self.parts, self.inbox)
        self.cached: set[int] = set()  # the requests that keep a target only because their task was cached
        self.doubtful: set[str] = set()  # targets that those kept, and that seem out of date
        self._removed: set[str] = set()

    def watch_sources(self) -> None:
        """publishDir refuses nothing for being both a source and a target."""

    def rows_for(self, files: Sequence[File], existing: Mapping[str, Entry | StoreError]) -> list[PlannedRow]:
        there = dict(existing)
        for file in files:
            if not urls.is_local(target := file.target):
                continue
            try:
                if not self.make_way(file.request, target, file.source.url):
                    there[target] = Entry(target, 0, "", "", is_link=True)
                elif self._removed and not self._removed.isdisjoint(urls.with_parents(target)):
                    there.pop(target, None)  # it was seen through a link that has gone
            except StoreError as error:
                there[target] = error
        return super().rows_for(files, there)

    def make_way(self, request: RequestRow, target: str, *sources: str) -> bool:
        """Remove what is in the way of a local target. False if it is to be kept instead."""
        if not (obstacle := _obstacle_to(target, request.target)):
            return True
        if request.options.overwrite == "false":
            return False
        self._gate.clear_way(obstacle, (request.source, *sources))
        self._removed.add(obstacle)
        return True

    def for_contents(self, request: RequestRow) -> RequestRow:
        """What a rule says of an object does not reach the files in a directory, but for an upload's tags."""
        is_upload = urls.is_local(request.source) and not urls.is_local(request.target)
        kept = request.options.model_dump(exclude={"content_type", "storage_class", "tags"})
        of_upload = {"content_type": "auto", "tags": request.options.tags}
        options = FileOptions.model_validate(kept | of_upload if is_upload else kept)
        return request._replace(options=options, options_id=self.plan.add_options(options))

    def _row_for(
        self,
        file: File,
        there: Entry | StoreError | None,
        proofs: Mapping[str, Proof],
        names: Mapping[str, str],
    ) -> PlannedRow:
        row = super()._row_for(file, there, proofs, names)
        request, source, target = file.request, file.source, file.target
        if request.options.overwrite != "false" or not isinstance(there, Entry) or there.is_link:
            return row
        proof, fingerprint = proofs.get(target), self.plan.options.fingerprints[request.options_id]
        is_proven = overwrite.proves(proof, source, there, request.options, fingerprint)
        if proof and is_proven and not request.options.keep_source_tags:
            return row._replace(
                proven=1,
                note=ALREADY_PUBLISHED,
                target_version=proof.target_version,
                checksum=proof.checksum,
            )
        if request.id in self.cached and (
            there.size != source.size or content_date(there)[:19] < content_date(source)[:19]
        ):
            self.doubtful.add(target)
        return row

    def _is_no_file(self, there: Entry) -> bool:
        return False  # Nextflow keeps whatever has the name

    def _meet_owner(self, row: PlannedRow) -> None:
        self.succession.meet_owner(row)


class OutputExpansion(Expansion):
    _collisions: OutputCollisions
    _defers_folders = False  # they are made before the output is answered

    @property
    def landing_folder(self) -> str | None:
        return urls.as_folder(self.landing) if self.saw_folder else None

    @property
    def may_hold_stale_files(self) -> bool:
        """From S3 to S3, Nextflow replaces a directory only if a key collides, and otherwise merges it."""
        if not (self.saw_folder and self.target_folder) or self.landing == urls.root(self.landing):
            return False
        if urls.is_local(self.landing):
            return True  # a stale folder may be empty, and then no listing shows a file in it
        folder = self.target_folder
        return folder.holds_others if urls.is_local(self.request.source) else folder.may_hold_stale_files

    def failure(self, source: str, landing: str, via: str, error: StoreError) -> PlannedRow | None:
        """Nextflow uploads a directory without its dangling links."""
        row = super().failure(source, landing, via, error)
        is_upload = urls.is_local(source) and not urls.is_local(landing)
        if row and is_upload and error.code == BROKEN_LINK and landing != self.landing:
            return row._replace(status=Status.SKIPPED, role=Role.WHOLE_REQUEST, note=error.message)
        return row

    async def expand(self, folder: str, via: str = "", trail: tuple[str, ...] = ()) -> None:
        self.request = self._collisions.for_contents(self.request)
        await super().expand(folder, via, trail)

    async def _plan_stretch(
        self, stretch: Stretch, folder: str, landing: str, via: str, trail: tuple[str, ...]
    ) -> None:
        await super()._plan_stretch(stretch, folder, landing, via, trail)
        entries = [entry for entry in stretch.entries if not (entry.trouble and entry.url[-1] == "/")]
        pairs = itertools.pairwise([*(entry.url for entry in entries), ""])
        markers = [url for url, following in pairs if url[-1] == "/" and not following.startswith(url)]
        await self._make_folders(markers, folder, landing, via)

    async def _make_folders(self, empty: Sequence[str], folder: str, landing: str, via: str) -> None:
        sources = {
            landing + each[len(folder) :]: None if via else each for each in empty if urls.is_text(each)
        }
        await for_each(sources, self._make_folder, FOLDERS_AT_ONCE)
        if sources:
            self._plan.add_folders(sources.items())

    async def _make_folder(self, target: str) -> None:
        options = self.request.options
        if not urls.is_local(target):
            sse = options.sse or ("aws:kms" if options.sse_kms_key_id else None)
            marker = Properties(sse=sse, sse_kms_key_id=options.sse_kms_key_id, acl=options.acl)
            await self._stores.target(target).ask(target, lambda s3: s3.write(target, b"", ANYTHING, marker))
        elif ".." not in target.split("/") and self._collisions.make_way(self.request, target):
            with sorted_faults(f"make the folder {target}"):
                make_folder(target)


class OutputPlanner(Planner):
    collisions: OutputCollisions
    _expansion_kind = OutputExpansion

    async def _look_up(self, requests: Sequence[RequestRow], sides: Sides) -> Found:
        """On S3, a file and a folder can share a name. Nextflow deletes the one that it replaces."""
        probes = (probe for request in requests for probe in _namesakes(request))
        found, there = await asyncio.gather(super()._look_up(requests, sides), sides.targets.look_up(probes))
        for request in filter(_namesakes, requests):
            source = request.source
            is_file = os.path.isfile(source) if urls.is_local(source) else source + "/" not in found
            if isinstance(there.get(request.target + "/" * is_file), Entry):
                self.collisions.outputs.note_namesake(request.id)
        return found

    def _target_probes(self, request: RequestRow, file: str | None) -> list[str]:
        return _namesakes(request) or super()._target_probes(request, file)

    async def _rows_for_nothing(self, expansion: Expansion) -> list[PlannedRow]:
        if expansion.closed_folders:
            return []  # each has failed
        if expansion.saw_folder:
            return [expansion.whole_row(Status.SKIPPED, "the folder was made, and holds no files")]
        return [expansion.whole_row(Status.FAILED, f"{expansion.request.source} is gone; run its task again")]


def _namesakes(request: RequestRow) -> list[str]:
    """The object and the folder that an output would replace on S3."""
    replaces = not urls.is_local(request.target) and request.options.overwrite != "false"
    return [request.target, request.target + "/"] if replaces else []


def _obstacle_to(target: str, landing: str) -> str | None:
    """A link or a file in a folder's place, or a folder in a file's: the outermost, from `landing` down.

    Nextflow deletes an output's whole target before it copies, so it meets none of these.
    """
    for folder in reversed(urls.with_parents(target)[1:]):
        if len(folder) >= len(landing) and not _is_folder(folder):
            return folder if os.path.lexists(folder) else None
    return target if target[-1] != "/" and _is_folder(target) else None


def _is_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)
