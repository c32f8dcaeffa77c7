"""The doctor's checks, in order. One that cannot be made is reported as skipped, never as passed."""

import contextlib
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, NamedTuple

from outhaul.doctor.probe import Probe
from outhaul.run.iam_hints import IamHint, policy_can_help, policy_for
from outhaul.run.start import placement_of, terms_of, with_stores
from outhaul.settings.fields import Settings
from outhaul.settings.load import with_broker
from outhaul_core import permissions, urls
from outhaul_core.errors import OuthaulError, StoreError, UnreachableError, warnings_to
from outhaul_core.jobs import Outcome, Transfer
from outhaul_core.permissions import Role
from outhaul_core.request import WriteOptions
from outhaul_core.storage.paced import PacedStores
from outhaul_core.storage.s3.config import Credentials
from outhaul_core.storage.s3.errors import NoReply
from outhaul_core.storage.s3.http import MAX_CONNECTIONS, connection_limit
from outhaul_core.storage.s3.store import S3Store
from outhaul_core.storage.store import ABSENT, Connection, Entry, Store
from outhaul_core.storage.stores import endpoint_url, refuse_unsupported
from outhaul_core.units import format_size
from outhaul_publisher.ledger.database import FILE_NAME, state_folder
from outhaul_publisher.ledger.ledger import Ledger, new_run_id
from outhaul_publisher.lookup.objects import exactly, look_up
from outhaul_publisher.naming import landing_of

STALL_TIMEOUT_S = 30
LITTLE_ROOM_BYTES = 1 << 30


class Check(NamedTuple):
    name: str
    status: Literal["ok", "warning", "failed", "skipped"]
    message: str
    iam_hint: IamHint | None = None

    def as_json(self) -> dict[str, Any]:
        policy = permissions.policy(self.iam_hint.statements) if self.iam_hint else None
        return {"name": self.name, "status": self.status, "message": self.message, "policy": policy}


def examine(settings: Settings, paths: tuple[str, str] | None, tell: Callable[[Check], None]) -> list[Check]:
    """`paths` are a source and a target, as canonical URLs. `tell` hears each check as it is made."""
    checks: list[Check] = []

    def note(check: Check) -> bool:
        checks.append(check)
        tell(check)
        return check.status != "failed"

    if paths:
        refuse_unsupported(settings, paths[1])
    settings = with_broker(settings)
    timeout_s = settings.stall_timeout if "stall_timeout" in settings.model_fields_set else STALL_TIMEOUT_S
    settings = settings.model_copy(update={"stall_timeout": timeout_s, "processes": 1})

    async def check_all(paced: PacedStores) -> None:
        if not paths or "s3" in map(urls.scheme, paths):
            note(await _check_credentials(settings.connection))
        if settings.source_profile and settings.source_connection:
            note(await _check_credentials(settings.source_connection, "source credentials"))
        note(_check_ledger(settings.state_dir))
        note(_check_open_files())
        for check in await _check_broker(settings):
            note(check)
        if paths:
            has_workers = any(check[:2] == ("workers", "ok") for check in checks)
            await _RouteChecks(settings, paced, *paths, note).check(has_workers)
        else:
            note(Check("copy", "skipped", "give a SOURCE and a TARGET to try the buckets and the role"))

    with_stores(settings, check_all)
    return checks


async def _check_credentials(connection: Connection, name: str = "credentials") -> Check:
    """Only that there are some. Whether the store takes them shows at the buckets."""
    credentials = Credentials(connection.profile)
    try:
        keys = await credentials.replace(None)
    except NoReply as error:
        return Check(name, "failed", f"{error}; set AWS_ACCESS_KEY_ID and its secret, or give --profile")
    finally:
        credentials.close()
    kind = "temporary keys" if keys.token else "keys"
    whose = f" in the profile {connection.profile}" if connection.profile else ""
    return Check(name, "ok", f"found {kind}{whose}, to use with {endpoint_url(connection) or 'AWS'}")


def _check_ledger(state_dir: str | None) -> Check:
    warnings: list[str] = []
    try:
        with warnings_to(warnings.append):
            folder = state_folder(state_dir)
        holder = _nearest_existing(folder)
        if not (holder.is_dir() and os.access(holder, os.W_OK | os.X_OK)):
            return Check("ledger", "failed", f"cannot write to {holder}; name a folder with --state-dir")
        if (folder / FILE_NAME).exists():
            with Ledger(folder) as ledger:
                ledger.runs()
        free = shutil.disk_usage(holder).free
    except (OuthaulError, OSError) as error:
        return Check("ledger", "failed", str(error))
    if free < LITTLE_ROOM_BYTES:
        warnings.append(f"only {format_size(free)} is free for {folder}; make room, or use --state-dir")
    if warnings:
        return Check("ledger", "warning", "; ".join(warnings))
    return Check("ledger", "ok", f"runs are kept in {folder}, with {format_size(free)} free")


def _check_open_files() -> Check:
    connections = connection_limit()
    allows = f"the limit allows {connections:,} connections"
    if connections < MAX_CONNECTIONS:
        slower = f"{allows} of {MAX_CONNECTIONS:,}, which may be slower"
        return Check("open files", "warning", f"{slower}; raise `ulimit -Hn` to {2 * MAX_CONNECTIONS}")
    return Check("open files", "ok", allows)


async def _check_broker(settings: Settings) -> list[Check]:
    """The broker's check and, if it answers, the workers'."""
    if not (url := settings.broker):
        return [Check("broker", "skipped", "none is set, so jobs run on this machine")]
    from redis import ResponseError

    from outhaul_workers.distributed import broker, leases

    try:
        async with contextlib.aclosing(broker.connect(url)) as client:
            workers = len(await leases.present(client, settings.queue))
            memory = {}
            with contextlib.suppress(ResponseError):  # a hosted Redis may forbid INFO
                memory = await client.info("memory")
    except (*broker.AWAY, ValueError) as error:
        return [Check("broker", "failed", str(broker.unreachable(url, error)))]
    return [_check_eviction(broker.shown(url), memory), _check_workers(workers, settings)]


def _check_eviction(shown: str, memory: dict[str, Any]) -> Check:
    if (policy := memory.get("maxmemory_policy")) is None:
        return Check("broker", "warning", f"{shown} hides its maxmemory-policy; see that it is noeviction")
    if policy != "noeviction" and memory.get("maxmemory"):
        message = f"{shown} has the maxmemory-policy {policy}, which drops leases; set noeviction"
        return Check("broker", "warning", message)
    return Check("broker", "ok", f"{shown} answers, and evicts nothing")


def _check_workers(workers: int, settings: Settings) -> Check:
    if workers:
        return Check("workers", "ok", f"{workers:,} listening on the queue {settings.queue}")
    nobody = f"none is listening on the queue {settings.queue}"
    if settings.fleet or settings.workers:
        return Check("workers", "warning", f"{nobody}; a publish starts its own, or use `outhaul fleet up`")
    return Check("workers", "failed", f"{nobody}; start `outhaul worker` on this broker and queue")


class _RouteChecks:
    """From one source to one target: as the head sees them, and then as whoever copies does."""

    def __init__(
        self, settings: Settings, paced: PacedStores, source: str, target: str, note: Callable[[Check], bool]
    ) -> None:
        self._settings, self._paced, self._note = settings, paced, note
        self._source, self._target = source, landing_of(source, target, settings.base)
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
        placement = placement_of(self._settings, self._terms.run, self._paced, lambda: 0)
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
            self._note(self._copy_check(probe, failure, is_here))
        except UnreachableError as error:
            self._note(Check("copy", "failed", str(error)))
        finally:
            await self._abort_probe(probe)

    async def _check_source(self) -> Entry | None:
        source = self._source
        try:
            await self._paced.make_contact([urls.root(source)], ())
            sample = await self._sample()
        except OuthaulError as error:
            self._note(Check("source", "failed", str(error), self._head_hint(error)))
            return None
        if sample:
            where = await self._located(source, self._paced.stores.source(source))
            self._note(Check("source", "ok", f"found {where}"))
        else:
            self._note(Check("source", "failed", f"there is no file at {source}; name one that exists now"))
        return sample

    async def _check_target(self) -> bool:
        store, url = self._paced.target(self._target), self._probe_url
        try:
            await self._paced.make_contact((), [urls.root(url)])
            if not urls.is_local(url):
                await store.list(self._folder)
        except OuthaulError as error:
            return self._note(Check("target", "failed", str(error), self._head_hint(error)))
        try:
            await store.open_uploads(url, 0)
        except OuthaulError as error:
            message = f"a publish could leave uploads open: {error}"
            return self._note(Check("target", "warning", message, self._head_hint(error)))
        where = await self._located(self._target, store.store)
        return self._note(Check("target", "ok", f"can list {where}"))

    async def _sample(self) -> Entry | None:
        """One file of the source: the largest at hand, since S3 copies a range only of a large one."""
        source = self._source
        entry = None if source.endswith("/") else exactly(await look_up(self._paced.source, [source]), source)
        if entry and entry.size:  # an empty one may be a folder's marker
            return entry
        page = await self._paced.source(source).list(urls.as_folder(source))
        files = [each for each in page.entries if not each.is_link and not each.url.endswith("/")]
        return max(files, key=lambda each: each.size, default=entry)

    async def _located(self, url: str, store: Store) -> str:
        region = await store.region_of(url) if isinstance(store, S3Store) else None
        return f"{url}, in {region}" if region else url

    def _copy_check(self, probe: Probe, failure: Outcome | None, is_here: bool) -> Check:
        who = "this machine" if is_here else probe.worker
        if not failure:
            return Check("copy", "ok", f"{who} can read {probe.transfer.source} and write to {self._folder}")
        hint = self._hint("embedded" if is_here else "worker") if policy_can_help(failure.cause) else None
        return Check("copy", "failed", f"on {who}: {failure.note}", hint)

    async def _abort_probe(self, probe: Probe) -> None:
        try:
            await probe.abort(self._paced.target(self._probe_url))
        except OuthaulError as error:
            message = f"the probe's upload is still open: {error}"
            self._note(Check("abort", "failed", message, self._head_hint(error)))

    def _head_hint(self, error: OuthaulError) -> IamHint | None:
        is_denial = isinstance(error, StoreError) and policy_can_help(f"{error.fault}:{error.code}")
        return self._hint(self._head) if is_denial else None

    def _hint(self, role: Role) -> IamHint | None:
        options, terms = [self._settings.file_options], self._terms
        return policy_for(role, [self._source], [self._target], options, terms.store, terms.engine)


def _probe_folder(target: str) -> str:
    """On a file system, one that exists: the doctor makes none."""
    if not urls.is_local(target):
        return urls.as_folder(target)
    holder = _nearest_existing(Path(target))
    return urls.as_folder(str(holder.parent if str(holder) == target and holder.is_file() else holder))


def _nearest_existing(path: Path) -> Path:
    return next(each for each in (path, *path.parents) if os.path.exists(each))
