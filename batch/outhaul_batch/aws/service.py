"""Calls to AWS Batch, paced, with its errors sorted into those that pass and those that stay."""

import time
from collections.abc import Collection, Iterator
from functools import cache
from typing import Any

import botocore.session
from botocore import exceptions
from botocore.config import Config

from outhaul_core.errors import RequestError, UnreachableError
from outhaul_core.fleet import FleetBusyError
from outhaul_core.storage.store import Connection

Json = dict[str, Any]
CALLS_A_SECOND = 20  # the account's allowance is shared with the pipeline itself
IDS_A_CALL = 100


class LostReplyError(FleetBusyError):
    """The call may have taken effect."""


class AwsService:
    def __init__(self, connection: Connection, region: str | None = None) -> None:
        # The connection's endpoint is S3's alone. AWS_ENDPOINT_URL_BATCH moves this one.
        self._session = botocore.session.Session(profile=connection.profile)
        self._region = region or connection.region
        self._client = cache(self._new_client)
        self._next_call_s = 0.0

    @property
    def region(self) -> str:
        return str(self._client("batch", repeatable=True).meta.region_name)

    def call(self, operation: str, service: str = "batch", /, **parameters: Any) -> Json:
        # SubmitJob has no idempotency token, so the SDK must never repeat it.
        client = self._client(service, repeatable=operation != "submit_job")
        time.sleep(max(0, self._next_call_s - time.monotonic()))
        self._next_call_s = time.monotonic() + 1 / CALLS_A_SECOND
        action = f"{service}:{operation.title().replace('_', '')}"
        try:
            return dict(getattr(client, operation)(**parameters))
        except exceptions.ClientError as error:
            raise _sorted(error, action) from error
        except exceptions.ConnectionError as error:
            raise FleetBusyError(f"{action} cannot connect: {error}") from error
        except exceptions.HTTPClientError as error:
            raise LostReplyError(f"{action} got no reply: {error}") from error
        except exceptions.BotoCoreError as error:
            cause = " ".join(str(error).split())
            raise UnreachableError(f"{action} failed: {cause}", "check the AWS credentials") from error

    def pages(self, operation: str, key: str, /, **parameters: Any) -> Iterator[Json]:
        while True:
            reply = self.call(operation, **parameters)
            yield from reply.get(key, [])
            if not reply.get("nextToken"):
                return
            parameters["nextToken"] = reply["nextToken"]

    def describe_jobs(self, ids: Collection[str]) -> dict[str, Json]:
        """By id. Those that the service does not know are left out."""
        replies = (self.call("describe_jobs", jobs=chunk) for chunk in chunks(ids))
        return {job["jobId"]: job for reply in replies for job in reply["jobs"]}

    def describe_queue(self, queue: str) -> tuple[Json, list[Json]]:
        """A job queue and its compute environments."""
        found = self.call("describe_job_queues", jobQueues=[queue])["jobQueues"]
        if not found:
            raise UnreachableError(
                f"there is no job queue {queue} in {self.region}", "check --job-queue and --batch-location"
            )
        names = [entry["computeEnvironment"] for entry in found[0].get("computeEnvironmentOrder", [])]
        if not names:
            return found[0], []
        reply = self.call("describe_compute_environments", computeEnvironments=names)
        return found[0], reply["computeEnvironments"]

    def _new_client(self, service: str, repeatable: bool) -> Any:
        retries: Any = {"mode": "standard", "total_max_attempts": 3 if repeatable else 1}
        config = Config(retries=retries, connect_timeout=10, read_timeout=20)
        try:
            return self._session.create_client(service, region_name=self._region, config=config)
        except exceptions.NoRegionError:
            raise RequestError("AWS Batch needs a region", "give --region or --batch-location") from None
        except (exceptions.BotoCoreError, ValueError) as error:
            raise RequestError(
                f"cannot set up AWS Batch: {error}", "check --profile, --region and --batch-location"
            ) from error


def chunks(ids: Collection[str]) -> list[list[str]]:
    ordered = sorted(ids)
    return [ordered[at : at + IDS_A_CALL] for at in range(0, len(ordered), IDS_A_CALL)]


def resource_type(environment: Json) -> str:
    """EC2, SPOT, FARGATE or FARGATE_SPOT; empty for an unmanaged compute environment."""
    return str(environment.get("computeResources", {}).get("type", ""))


def _sorted(error: exceptions.ClientError, action: str) -> UnreachableError:
    status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
    details = error.response.get("Error", {})
    message = f"{action} failed: {details.get('Message') or details.get('Code') or status}"
    if status == 429 or "Throttl" in details.get("Code", ""):
        return FleetBusyError(message)
    if status >= 500:
        return LostReplyError(message)
    if status in (401, 403):
        return UnreachableError(message, f"check the head node's credentials, and allow it {action}")
    return UnreachableError(message, "check the job queue and the job definition")
