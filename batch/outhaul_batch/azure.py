"""Workers as tasks on an Azure Batch pool: a job for each step up.

The pool is the user's, because only Azure's management API can give a pool the identity that workers need.
"""

import os
import re
import shlex
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from functools import cache, cached_property

from azure.batch import BatchClient, models
from azure.core import exceptions
from azure.core.credentials import AzureNamedKeyCredential

from outhaul_batch.settings import FleetOptions
from outhaul_batch.spec import MAX_LIFE_S, WorkerSpec, cloud_variables, job_prefix, new_job_name
from outhaul_core.errors import RequestError, UnreachableError
from outhaul_core.fleet import FleetBusyError, History, Member, MemberState, Stint

SETUP_TIME = timedelta(minutes=15)  # the life of a job whose head died while adding its tasks
_ENDED_JOB_STATES = ("terminating", "completed", "deleting")
_NATIVE_ID = re.compile(r"([\w-]{1,64})/([\w-]{1,64})", re.ASCII)


class AzureService:
    def __init__(self, location: str | None) -> None:
        if not (endpoint := (location or os.environ.get("AZURE_BATCH_ENDPOINT", "")).strip().rstrip("/")):
            raise RequestError(
                "Azure Batch needs an account", "give --batch-location https://ACCOUNT.REGION.batch.azure.com"
            )
        self._endpoint = endpoint if "://" in endpoint else f"https://{endpoint}"

    @cached_property
    def client(self) -> BatchClient:
        from azure.identity import DefaultAzureCredential

        account, key = os.environ.get("AZURE_BATCH_ACCOUNT"), os.environ.get("AZURE_BATCH_ACCESS_KEY")
        credential = AzureNamedKeyCredential(account, key) if account and key else DefaultAzureCredential()
        # Whoever calls a fleet owns the retries.
        return BatchClient(self._endpoint, credential, retry_total=0, connection_timeout=10, read_timeout=40)

    def histories(self, native_ids: Collection[str]) -> dict[str, History]:
        by_job = defaultdict(set)
        for found in filter(None, map(_NATIVE_ID.fullmatch, native_ids)):
            by_job[found[1]].add(found[2])
        histories, size_in = {}, cache(self._machine_type)
        for job_id, task_ids in by_job.items():
            with _translated("look up a job"), suppress(exceptions.ResourceNotFoundError):
                for task in self.client.list_tasks(job_id):
                    if task.id in task_ids:
                        pool_id = task.node_info.pool_id if task.node_info else None
                        stints = _stints(task, pool_id and size_in(pool_id))
                        histories[f"{job_id}/{task.id}"] = History(stints, task.state == "completed", pool_id)
        return histories

    def _machine_type(self, pool_id: str) -> str | None:
        with suppress(exceptions.AzureError):  # the counts stand without it
            return self.client.get_pool(pool_id).vm_size
        return None


class AzureFleet(AzureService):
    kind = "azure-batch"
    startup_s = 360.0  # a pool looks at its queue every five minutes at best
    poll_s = 10.0
    warnings: Sequence[str] = ()

    def __init__(self, options: FleetOptions, name: str, worker: WorkerSpec) -> None:
        super().__init__(options.batch_location)
        self.name = name
        self._options, self._worker = options, worker
        self._ended: dict[str, list[Member]] = {}  # by job

    def start(self, count: int) -> None:
        client, job_id = self.client, new_job_name(self.name)
        variables = cloud_variables(self._worker, self._options)
        environment = [models.EnvironmentSetting(name=name, value=value) for name, value in variables.items()]
        with _translated("create a job"):
            job = models.BatchJobCreateOptions(
                id=job_id,
                pool_info=models.BatchPoolInfo(pool_id=self._pool_id),
                constraints=models.BatchJobConstraints(max_wall_clock_time=SETUP_TIME),
                common_environment_settings=environment,
            )
            client.create_job(job)
            client.create_tasks(job_id, [self._task(index) for index in range(count)])
            # An empty job counts as complete, so this could not be set at first.
            ending = models.BatchJobUpdateOptions(
                all_tasks_complete_mode="terminatejob",
                constraints=models.BatchJobConstraints(max_wall_clock_time=timedelta(seconds=MAX_LIFE_S)),
            )
            client.update_job(job_id, ending)

    def members(self) -> list[Member]:
        members = []
        with _translated("list jobs"):
            for job in self._jobs():
                found = self._ended.get(job.id) or self._members_of(job)
                if not any(member.is_alive for member in found):
                    self._ended[job.id] = found
                members += found
        return members

    def stop(self) -> None:
        with _translated("terminate a job"):
            for job in self._jobs():
                if job.state not in _ENDED_JOB_STATES:
                    with suppress(exceptions.ResourceNotFoundError, exceptions.ResourceExistsError):
                        self.client.begin_terminate_job(job.id)  # unless it ended meanwhile

    @cached_property
    def _pool_id(self) -> str:
        try:
            pool = self.client.get_pool(str(self._options.job_queue))
        except exceptions.ResourceNotFoundError:
            raise UnreachableError(
                f"the Batch account has no pool {self._options.job_queue}",
                "check --job-queue and --batch-location",
            ) from None
        if not pool.enable_auto_scale:
            doubt = (
                f"the pool {pool.id} does not scale by itself, so its machines are billed after the run too"
            )
            self.warnings = [*self.warnings, doubt]
        return pool.id

    def _task(self, index: int) -> models.BatchTaskCreateOptions:
        return models.BatchTaskCreateOptions(
            id=f"worker-{index}",
            command_line=shlex.join(self._worker.arguments),
            container_settings=models.BatchTaskContainerSettings(
                image_name=str(self._options.image), container_run_options="--rm --entrypoint outhaul"
            ),
        )

    def _jobs(self) -> list[models.BatchJob]:
        return list(self.client.list_jobs(filter=f"startswith(id, '{job_prefix(self.name)}')"))

    def _members_of(self, job: models.BatchJob) -> list[Member]:
        tasks = list(self.client.list_tasks(job.id))
        waits = job.state == "active" and any(task.state == "active" for task in tasks)
        holdup = self._holdup(str(job.pool_info.pool_id)) if waits else ""
        return [_member(job, task, holdup) for task in tasks]

    def _holdup(self, pool_id: str) -> str:
        """A waiting task has no reason of its own; its pool may."""
        try:
            pool = self.client.get_pool(pool_id)
        except exceptions.ResourceNotFoundError:
            return f"the pool {pool_id} is gone"
        errors = [*(pool.resize_errors or ()), pool.auto_scale_run.error if pool.auto_scale_run else None]
        return "; ".join(f"{error.code}: {error.message}" for error in errors if error)


def _member(job: models.BatchJob, task: models.BatchTask, holdup: str) -> Member:
    native_id = f"{job.id}/{task.id}"
    failure = task.execution_info.failure_info if task.execution_info else None
    if task.state == "completed" and failure and failure.code != "TaskEnded":
        details = "".join(f", {detail.name} {detail.value}" for detail in failure.details or ())
        return Member(native_id, MemberState.FAILED, f"{failure.code}: {failure.message}{details}")
    # A terminated job's waiting tasks stay "active" for good.
    if task.state == "completed" or job.state in _ENDED_JOB_STATES:
        return Member(native_id, MemberState.DONE)
    if task.state == "running":
        return Member(native_id, MemberState.RUNNING)
    return Member(native_id, MemberState.QUEUED, holdup)


def _stints(task: models.BatchTask, machine_type: str | None) -> list[Stint]:
    """Azure counts a task's requeues, and keeps the times of the last only."""
    if not (info := task.execution_info):
        return []
    requeued_ms, began_ms = _ms(info.last_requeue_time), _ms(info.start_time)
    stints = [Stint(None, requeued_ms, True, machine_type)] * (info.requeue_count or 0)
    if began_ms and began_ms >= (requeued_ms or 0):
        stints.append(Stint(began_ms, _ms(info.end_time), False if info.end_time else None, machine_type))
    return stints


def _ms(moment: datetime | None) -> int | None:
    return round(moment.timestamp() * 1000) if moment else None


@contextmanager
def _translated(doing: str) -> Iterator[None]:
    try:
        yield
    except (exceptions.AzureError, ValueError) as error:  # a key that is not base64 gives a ValueError
        cause = error.errors[0] if isinstance(error, models.CreateTasksError) and error.errors else error
        message = f"Azure Batch could not {doing}: {' '.join(str(cause).split())[:400]}"
        status = getattr(cause, "status_code", None) or 0
        unanswered = isinstance(cause, exceptions.ServiceRequestError | exceptions.ServiceResponseError)
        if unanswered or status in (408, 429) or status >= 500:
            raise FleetBusyError(message) from error
        if status in (401, 403) or isinstance(cause, exceptions.ClientAuthenticationError | ValueError):
            hint = "run `az login`, or set AZURE_BATCH_ACCOUNT and AZURE_BATCH_ACCESS_KEY"
            raise UnreachableError(message, hint) from error
        raise UnreachableError(message, "check --batch-location, --job-queue and --image") from error
