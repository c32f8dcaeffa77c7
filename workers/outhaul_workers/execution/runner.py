"""Runs jobs, several at once, over connections that it keeps. Every executor ends in one of these."""

import contextlib
import os
import socket
from collections.abc import AsyncGenerator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from outhaul_core.errors import OuthaulError, RequestError
from outhaul_core.jobs import Job, Report, Terms
from outhaul_core.pacer import Pacers
from outhaul_core.storage.stores import Stores, store_identity
from outhaul_core.trace import TraceRecord, copy_job_gpu_metrics
from outhaul_workers.config import WorkerConfig
from outhaul_workers.execution.attempt import Attempt
from outhaul_workers.execution.context import AttemptContext, Memory
from outhaul_workers.execution.meter import Meter

if TYPE_CHECKING:
    from outhaul_workers.execution.s5cmd import S5cmd

MAX_STORE_VARIANTS = 64


class Runner:
    """Lives on one event loop."""

    def __init__(
        self,
        config: WorkerConfig,
        host: Mapping[str, str],
        stores: Stores | None = None,
    ) -> None:
        """`host` is for trace records. `stores` are the head's, where it runs its own jobs."""
        self.name = f"{socket.gethostname()}:{os.getpid()}"
        self._config = config
        self._host = {"executor": "local", "native_id": str(os.getpid()), **host, "worker": self.name}
        self._lent_stores = stores
        self._stores: dict[tuple[object, ...], Stores] = {}
        self._pacers = Pacers()
        self._memory = Memory()
        self._meter = Meter()
        self._attempts: set[Attempt] = set()
        self._leaving = False

    @property
    def is_idle(self) -> bool:
        return not self._attempts

    def accept(self, job: Job) -> Attempt:
        """Raises `OuthaulError` for a job that this worker cannot run."""
        stores = self._lent_stores or self._stores_for(job.terms)
        bench = AttemptContext(job, stores, self._pacers, self._memory)
        return Attempt(bench, self._config, self._s5cmd_for(job))

    async def run(self, attempt: Attempt) -> AsyncGenerator[Report]:
        """The attempt's reports, from the one that claims it to the one with its trace record."""
        yield Report.model_construct(attempt=attempt.bench.job.attempt, record=self._record(status="RUNNING"))
        self._attempts.add(attempt)
        if self._leaving:
            attempt.hand_back(0)
        measuring = self._meter.start()
        try:
            async with contextlib.aclosing(attempt.reports()) as reports:
                async for report in reports:
                    if report.final:
                        report.record = self._final_record(attempt, self._meter.stop(measuring))
                    yield report
        finally:
            self._meter.stop(measuring)
            self._attempts.discard(attempt)

    def hand_back(self, grace_s: float) -> None:
        """End every attempt within `grace_s`, and those that arrive later at once."""
        self._leaving = True
        for attempt in self._attempts:
            attempt.hand_back(grace_s)

    async def close(self) -> None:
        self._pacers.close()
        for stores in self._stores.values():
            await stores.close()

    def _record(self, **fields: object) -> TraceRecord:
        return TraceRecord.model_validate({**self._host, "hostname": socket.gethostname(), **fields})

    def _final_record(self, attempt: Attempt, measured: Mapping[str, object]) -> TraceRecord:
        status, exit_code = ("FAILED", 1) if attempt.failed else ("COMPLETED", 0)
        return self._record(
            **measured,
            status=status if attempt.is_whole else "ABORTED",
            exit=exit_code if attempt.is_whole else None,
            features=attempt.features(),
            gpu_metrics=copy_job_gpu_metrics(os.environ),
        )

    def _stores_for(self, terms: Terms) -> Stores:
        self._refuse_another_store(terms)
        config = self._config
        key = terms.engine, terms.request_payer, terms.expected_bucket_owner, terms.source_store
        if key not in self._stores:
            if len(self._stores) >= MAX_STORE_VARIANTS:
                raise OuthaulError("it has met too many engines and bucket owners", "restart it")
            payer, owner = terms.request_payer, terms.expected_bucket_owner
            source = config.source_connection if terms.source_store else None
            self._stores[key] = Stores(
                replace(config.connection, request_payer=payer, expected_bucket_owner=owner),
                terms.engine,
                source and replace(source, request_payer=payer),
                config.fusion_mount,
            )
        return self._stores[key]

    def _refuse_another_store(self, terms: Terms) -> None:
        store, source_store = self._config.identities
        if terms.store != store:
            raise RequestError(
                f"the run was planned against {terms.store}, but this worker uses {store}",
                "give both one --endpoint-url or, if they are one store, one --store-name",
            )
        if terms.source_store not in (None, source_store):
            raise _other_source(terms.source_store, source_store or store_identity(self._config.connection))

    def _s5cmd_for(self, job: Job) -> "S5cmd | None":
        if job.terms.engine != "s5cmd" or job.kind != "copy":
            return None
        from outhaul_workers.execution.s5cmd import S5cmd

        return S5cmd(replace(self._config.connection, request_payer=job.terms.request_payer))


def _other_source(of_run: str | None, of_worker: str) -> RequestError:
    if of_run == of_worker:
        return RequestError(
            "the run has a --source-profile or a --source-endpoint-url, and this worker has neither",
            "start it with --source-profile, naming a profile on its machine that can read the sources",
        )
    return RequestError(
        f"the run reads from {of_run}, but this worker from {of_worker}",
        "start it with the run's --source-endpoint-url and a --source-profile of its own",
    )
