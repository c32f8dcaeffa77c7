"""The options that choose a fleet and shape its workers."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

FleetKind = Literal["local", "aws-batch", "google-batch", "azure-batch"]
MAX_WORKERS = 10_000  # the largest array job on AWS Batch


class FleetOptions(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    workers: int | None = Field(
        None, ge=1, le=MAX_WORKERS, description="Start workers for this run, this many at most."
    )
    fleet: FleetKind | None = Field(
        None, description="Where workers start: local (the default), aws-batch, google-batch or azure-batch."
    )
    job_queue: str | None = Field(None, description="The AWS Batch job queue, or the Azure Batch pool.")
    job_definition: str | None = Field(None, description="An AWS Batch job definition that has outhaul.")
    image: str | None = Field(None, description="A container image that has outhaul, for cloud workers.")
    batch_location: str | None = Field(
        None,
        description="The Batch service: an AWS region, Google's PROJECT/REGION, or an Azure account URL.",
    )
    broker_secret: str | None = Field(
        None, description="A reference to a cloud secret that holds the broker's URL, password and all."
    )
    aws_secret: str | None = Field(
        None, description="A reference to a cloud secret that holds AWS keys for Google or Azure workers."
    )
    worker_identity: str | None = Field(
        None, description="Who workers started from --image are: an IAM role, or a Google service account."
    )
    execution_role: str | None = Field(
        None, description="The role with which Fargate pulls --image and logs."
    )
    machine_type: str | None = Field(None, description="The machine type of Google workers.")
    subnet: str | None = Field(None, description="The subnet of Google workers, by its full name.")
    spot: bool = Field(True, description="Use spot machines on Google. Elsewhere the queue or pool decides.")

    @property
    def fleet_kind(self) -> FleetKind | None:
        """None when no fleet was asked for."""
        return self.fleet or ("local" if self.workers else None)

    @property
    def names_a_cloud(self) -> bool:
        """Whether it has an option that means nothing without a cloud's `fleet`."""
        return bool(self.job_queue or self.job_definition or self.image)

    @property
    def max_workers(self) -> int:
        return self.workers or 1
