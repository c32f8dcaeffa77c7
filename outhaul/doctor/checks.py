"""The doctor's checks, in order. One that cannot be made is reported as skipped, never as passed."""

import contextlib
from collections.abc import Callable
from pathlib import Path

from outhaul.doctor.buckets import region_of, sample_of
from outhaul.doctor.check import Check
from outhaul.doctor.machine import check_credentials, check_ledger, check_open_files, nearest_existing
from outhaul.doctor.probe import Probe
from outhaul.run.iam_hints import IamHint, cure_for, is_curable
from outhaul.run.wiring import Placement, open_stores, terms_of, with_broker
from outhaul.settings.fields import Settings
from outhaul_core import urls
from outhaul_core.errors import OuthaulError, StoreError, UnreachableError
from outhaul_core.jobs import Outcome, Transfer
from outhaul_core.permissions import Role
from outhaul_core.request import WriteOptions
from outhaul_core.storage.paced import PacedStores
from outhaul_core.storage.store import ABSENT, Connection, Entry
from outhaul_core.storage.stores import refuse_unsupported
from outhaul_publisher.ledger.ledger import new_run_id
from outhaul_publisher.naming import reach_of

PATIENCE_S = 30


async def examine(
    settings: Settings,
    paths: tuple[str, str] | None,
    tell: Callable[[Check], None],
) -> list[Check]:
    """`paths` are a source and a target, as canonical URLs. `tell` hears each check as it is made."""
    checks: list[Check] = []

    def note(check: Check) -> bool:
        checks.append(check)
        tell(check)
        return check.status != "failed"

    if paths:
        refuse_unsupported(settings, paths[1])
    settings = with_broker(settings)
    patience_s = settings.stall_timeout if "stall_timeout" in settings.model_fields_set else PATIENCE_S
    settings = settings.model_copy(update={"stall_timeout": patience_s, "processes": 1})
    async with contextlib.aclosing(open_stores(settings)) as reach:
        if not paths or "s3" in map(urls.scheme, paths):
            note(await check_credentials(settings.connection))
        if settings.source_profile and settings.source_connection:
            note(await check_credentials(settings.source_connection, "source credentials"))
        note(check_ledger(settings.state_dir))
        note(check_open_files())
        for check in await _check_broker(settings):
            note(check)
        if paths:
            has_workers = any(check[:2] == ("workers", "ok") for check in checks)
            await _Route(settings, reach, *paths, note).check(has_workers)
        else:
            note(Check("copy", "skipped", "give a SOURCE and a TARGET to try the buckets and the role"))
    return checks


async def _check_broker(settings: Settings) -> list[Check]:
    if not settings.broker:
        return [Check("broker", "skipped", "none is set, so jobs run on this machine")]
    from outhaul.doctor.broker import check_broker

    return await check_broker(settings.broker, settings.queue, bool(settings.fleet or settings.workers))


class _Route:
    """From one source to one target: as the head sees them, and then as whoever copies does."""

    def __init__(
        self, settings: Settings, reach: PacedStores, source: str, target: str, note: Callable[[Check], bool]
    ) -> None:
        self._settings, self._reach, self._note = settings, reach, note
        self._source, self._target = source, reach_of(source, target, settings.base)
        self._terms = terms_of(settings, f"doctor-{new_run_id()}")
        self._head: Role = "head" if settings.broker else "embedded"
        self._folder = _probe_folder(self._target)
        self._probe_url = f"{self._folder}.outhaul-{self._terms.run}"

    async def check(self, has_workers: bool) -> None:
        sample, is_target_there = await self._check_source(), await self._check_target()
        if not (sample and is_target_there):
            self._note(Check("copy", "skipped", "it needs a source file and the target"))
            return
        transfer = Transfer(0, sample.url, self._probe_url, sample.size, sample.etag, ABSENT, 0, 0)
        placement = Placement(self._settings, self._terms.run, self._reach.stores, lambda: 0)
        is_here = placement.is_all_here or placement.runs_here(transfer)
        if not (is_here or has_workers):
            self._note(Check("copy", "skipped", "there is no worker to ask"))
            return
        options = WriteOptions.model_validate(
            self._settings.model_dump(include=set(WriteOptions.model_fields))
        )
        probe = Probe(transfer, options, self._terms, self._settings.stall_timeout)
        try:
            failure = await probe.run(placement.executor(is_here))
            self._note(self._verdict(probe, failure, is_here))
        except UnreachableError as error:
            self._note(Check("copy", "failed", str(error)))
        finally:
            await self._clear_up(probe)

    async def _check_source(self) -> Entry | None:
        source, settings = self._source, self._settings
        try:
            await self._reach.make_contact([urls.root(source)], ())
            sample = await sample_of(self._reach, source)
        except OuthaulError as error:
            self._note(Check("source", "failed", str(error), self._head_cure(error)))
            return None
        if sample:
            where = await _located(source, settings.source_connection or settings.connection)
            self._note(Check("source", "ok", f"found {where}"))
        else:
            self._note(Check("source", "failed", f"there is no file at {source}; name one that exists now"))
        return sample

    async def _check_target(self) -> bool:
        site, url = self._reach.target(self._target), self._probe_url
        try:
            await self._reach.make_contact((), [urls.root(url)])
            if not urls.is_local(url):
                await site.list(self._folder)
        except OuthaulError as error:
            return self._note(Check("target", "failed", str(error), self._head_cure(error)))
        try:
            await site.open_uploads(url, 0)
        except OuthaulError as error:
            message = f"a publish could leave uploads open: {error}"
            return self._note(Check("target", "warning", message, self._head_cure(error)))
        where = await _located(self._target, self._settings.connection)
        return self._note(Check("target", "ok", f"can list {where}"))

    def _verdict(self, probe: Probe, failure: Outcome | None, is_here: bool) -> Check:
        who = "this machine" if is_here else probe.worker
        if not failure:
            return Check("copy", "ok", f"{who} can read {probe.transfer.source} and write to {self._folder}")
        cure = self._cure("embedded" if is_here else "worker") if is_curable(failure.cause) else None
        return Check("copy", "failed", f"on {who}: {failure.note}", cure)

    async def _clear_up(self, probe: Probe) -> None:
        try:
            await probe.abort(self._reach.target(self._probe_url))
        except OuthaulError as error:
            message = f"the probe's upload is still open: {error}"
            self._note(Check("abort", "failed", message, self._head_cure(error)))

    def _head_cure(self, error: OuthaulError) -> IamHint | None:
        is_denial = isinstance(error, StoreError) and is_curable(f"{error.fault}:{error.code}")
        return self._cure(self._head) if is_denial else None

    def _cure(self, role: Role) -> IamHint | None:
        options, terms = [self._settings.file_options], self._terms
        return cure_for(role, [self._source], [self._target], options, terms.store, terms.engine)


def _probe_folder(target: str) -> str:
    """On a file system, one that exists: the doctor makes none."""
    if not urls.is_local(target):
        return urls.as_folder(target)
    holder = nearest_existing(Path(target))
    return urls.as_folder(str(holder.parent if str(holder) == target and holder.is_file() else holder))


async def _located(url: str, connection: Connection) -> str:
    region = await region_of(url, connection)
    return f"{url}, in {region}" if region else url
