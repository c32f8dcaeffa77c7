"""Where AWS Batch ran its jobs, and which of their attempts lost their machine."""

import contextlib
import re
from collections import defaultdict
from collections.abc import Collection, Iterable

from outhaul_batch.aws.definition import RECLAIM_REASONS
from outhaul_batch.aws.service import AwsService, Json, chunks, resource_type
from outhaul_core.errors import OuthaulError
from outhaul_core.fleet import RECLAIMED_EXIT_CODE, History, Stint

ENDED = ("SUCCEEDED", "FAILED")
_JOB_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}(:\d+)?")
_CLUSTER = re.compile(r":(?:task|container-instance)/([^/]+)/")


def histories(
    service: AwsService, native_ids: Collection[str], *, of_workers: bool = False
) -> dict[str, History]:
    """Only a worker's exit code says that it was reclaimed. A pipeline's task may mean anything by it."""
    jobs = service.describe_jobs([native_id for native_id in native_ids if _JOB_ID.fullmatch(native_id)])
    attempts = {job_id: _attempts(job) for job_id, job in jobs.items()}
    prices = _price_models(service, {job["jobQueue"] for job in jobs.values()})
    machines = _machines(service, (attempt for each in attempts.values() for attempt in each))

    def stint(attempt: Json) -> Stint:
        container = attempt.get("container", {})
        reclaimed = None if attempt.get("running") else was_reclaimed(attempt, of_workers)
        machine = machines.get(container.get("containerInstanceArn", ""), {})
        return Stint(
            attempt.get("startedAt"),
            attempt.get("stoppedAt"),
            reclaimed,
            machine.get("ecs.instance-type"),
            machine.get("ecs.availability-zone"),
            prices.get(_cluster(container.get("containerInstanceArn") or container.get("taskArn") or "")),
        )

    return {
        job_id: History(
            [stint(attempt) for attempt in attempts[job_id]],
            finished=job["status"] in ENDED,
            queue=job["jobQueue"].rpartition("/")[2],
        )
        for job_id, job in jobs.items()
    }


def was_reclaimed(attempt: Json, of_worker: bool) -> bool:
    left_on_notice = of_worker and attempt.get("container", {}).get("exitCode") == RECLAIMED_EXIT_CODE
    return left_on_notice or str(attempt.get("statusReason")).startswith(RECLAIM_REASONS)


def _attempts(job: Json) -> list[Json]:
    """The service lists an attempt only once it has ended."""
    running = {"running": True, "startedAt": job.get("startedAt"), "container": job.get("container", {})}
    return [*job.get("attempts", []), *([running] if job["status"] == "RUNNING" else [])]


def _cluster(arn: str) -> str:
    return found[1] if (found := _CLUSTER.search(arn)) else ""


def _price_models(service: AwsService, queues: Collection[str]) -> dict[str, str]:
    """By ECS cluster, of which each compute environment has its own."""
    prices = {}
    for queue in queues:
        with contextlib.suppress(OuthaulError):  # the counts stand without it
            for environment in service.describe_queue(queue)[1]:
                if (kind := resource_type(environment)) and (arn := environment.get("ecsClusterArn")):
                    prices[arn.rpartition("/")[2]] = "spot" if "SPOT" in kind else "standard"
    return prices


def _machines(service: AwsService, attempts: Iterable[Json]) -> dict[str, dict[str, str]]:
    """The attributes of each container instance that ECS still remembers."""
    by_cluster = defaultdict(set)
    for attempt in attempts:
        if cluster := _cluster(arn := attempt.get("container", {}).get("containerInstanceArn", "")):
            by_cluster[cluster].add(arn)
    machines = {}
    with contextlib.suppress(OuthaulError):
        for cluster, arns in by_cluster.items():
            for chunk in chunks(arns):
                reply = service.call(
                    "describe_container_instances", "ecs", cluster=cluster, containerInstances=chunk
                )
                for instance in reply["containerInstances"]:
                    attributes = {each["name"]: each.get("value") for each in instance.get("attributes", [])}
                    machines[instance["containerInstanceArn"]] = attributes
    return machines
