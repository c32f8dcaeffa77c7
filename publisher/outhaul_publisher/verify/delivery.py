"""A recipient's check: where the files of a list are, what else is there, and whether they are right."""

import contextlib
import itertools
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from outhaul_core import urls
from outhaul_core.errors import Fault, RequestError, StoreError, UnreachableError, warn
from outhaul_core.storage.paced import PacedStores
from outhaul_core.storage.store import Entry
from outhaul_publisher.ledger.checklist import Checklist
from outhaul_publisher.lookup.listing import walk
from outhaul_publisher.lookup.objects import look_up
from outhaul_publisher.naming import with_bytes_escaped
from outhaul_publisher.verify.findings import Expected, Finding
from outhaul_publisher.verify.targets import Verification

FILES_SAMPLED = 100


@dataclass
class Delivery:
    url: str  # of its list
    _checklist: Checklist
    _stores: PacedStores
    _tell: Callable[[Expected, Finding], None]
    folder: str | None = None  # that holds the files, unless they are in several buckets or all over a disk
    origin: str | None = None  # where a receipt says that they were published, if that is elsewhere
    is_listed: bool = False  # whether all that the folder holds was seen

    async def verify(self, is_deep: bool) -> None:
        verification = Verification(self._stores, is_deep, self._tell, may_read_sources=False)
        if (first := next(self._rows(), None)) is None:
            raise RequestError(f"{self.url} lists no files", "ask its sender for a whole one")
        self.folder = await self._locate(is_receipt=bool(first.source or first.published_to))
        may_list = True
        if self.folder:
            await verification.make_contact([self.folder])
            try:
                await self._name_unlisted(self.folder)
            except StoreError as error:
                if error.fault is Fault.UNREACHABLE:
                    raise UnreachableError(error.message, error.hint) from None
                self._cannot_list(error.message)
                # The list was read in this bucket, so the keys are good. A disk always tells what is absent.
                is_known = urls.root(self.folder) == urls.root(self.url) != "/"
                may_list = not (is_known and error.fault is Fault.DENIED)
        else:
            self._cannot_list("the listed ones share no folder")
        await verification.run(self._files(), may_list)

    def _rows(self, step: int = 1) -> Iterator[Expected]:
        for url, digests, *rest in self._checklist.rows(step):
            yield Expected(url, tuple(map(tuple, digests)), *rest)

    def _files(self) -> Iterator[Expected]:
        """One for each file, however often it is listed."""
        for _, repeats in itertools.groupby(self._rows(), lambda row: row.target):
            files: dict[Expected, set[tuple[str, str]]] = {}
            for row in repeats:
                files.setdefault(row._replace(digests=()), set()).update(row.digests)
            yield from (row._replace(digests=tuple(sorted(digests))) for row, digests in files.items())

    async def _locate(self, is_receipt: bool) -> str | None:
        stem, beside = self._checklist.stem(), urls.folder(self.url)
        if not re.match(r"/|\w+://[^/]+/", stem):
            return None
        common = urls.folder(stem)
        if common.startswith(beside):
            return common if is_receipt else beside
        if is_receipt and (copy := await self._find_copy(common)):
            return copy
        return None if common == "/" else common

    async def _find_copy(self, common: str) -> str | None:
        """A receipt's files are where it says, unless copies lie in its own folder or in the one above."""
        sample = [row for row in self._rows(1 + len(self._checklist) // FILES_SAMPLED) if row.has_arrived]
        for here in _upwards(urls.folder(self.url))[:2]:
            if common.startswith(here):
                break
            counts = {there: await self._count(sample, there, here) for there in _upwards(common)}
            if counts[there := max(counts, key=counts.__getitem__)]:
                self.origin = common
                self._checklist.move(there, here)
                return here + common.removeprefix(there)
        return None

    async def _count(self, sample: list[Expected], there: str, here: str) -> int:
        """How many are found, if `here` is a copy of `there`."""
        is_beside = here == urls.folder(self.url)  # further off, a name alone may be chance
        namesake = f"{there}{urls.name(here[:-1])}/"  # if the delivery has such a folder, this may be it
        sizes = {
            here + path: row.size
            for row in sample
            if here + (path := row.target.removeprefix(there)) != row.source  # the run's sources are no copy
            and namesake + path not in self._checklist
        }
        found = await look_up(self._stores.target, sizes)
        return sum(
            isinstance(entry, Entry) and (is_beside or entry.size == sizes[url])
            for url, entry in found.items()
        )

    async def _name_unlisted(self, folder: str) -> None:
        self.is_listed = True
        async with contextlib.aclosing(walk(self._stores.target(folder), folder)) as stretches:
            async for stretch in stretches:
                for entry in stretch.entries:
                    url = with_bytes_escaped(entry.url)
                    if url.endswith("/") and not entry.size:
                        if entry.trouble:
                            self._cannot_list(entry.trouble)
                    elif url != self.url and url not in self._checklist:
                        self._tell(Expected(url), Finding("unlisted", "the list does not name it"))

    def _cannot_list(self, why: str) -> None:
        self.is_listed = False
        warn(f"files that are not listed could not be looked for: {why}")


def _upwards(folder: str) -> list[str]:
    """The folder, and each one above it."""
    root = urls.root(folder)
    return [f"{root}{path}/" for path in urls.with_parents(folder[len(root) : -1])] + [root]
