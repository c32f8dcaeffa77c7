"""`outhaul fleet`: workers that stand between runs, and the stack that they run in."""

import json
from collections import Counter
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from outhaul_core.errors import RequestError

if TYPE_CHECKING:
    from batch.settings import FleetOptions
    from outhaul_core.fleet import Fleet
    from outhaul_core.storage.store import Connection

app = typer.Typer(help="Start, watch and stop a standing fleet, or print its template.", no_args_is_help=True)


class Cloud(StrEnum):
    AWS = "aws"


def _setting(name: str, description: str) -> Any:
    return typer.Option(envvar=f"OUTHAUL_{name.upper()}", help=description, show_envvar=False)


Name = Annotated[str, typer.Argument(help="The fleet's name. A run's own fleet has the run's id.")]
Kind = Annotated[str, _setting("fleet", "local, aws-batch, google-batch or azure-batch.")]
JobQueue = Annotated[str | None, _setting("job_queue", "The AWS Batch job queue, or the Azure Batch pool.")]
Location = Annotated[
    str | None, _setting("batch_location", "An AWS region, PROJECT/REGION, or an account URL.")
]
Profile = Annotated[str | None, _setting("profile", "The AWS profile.")]
Region = Annotated[str | None, _setting("region", "The AWS region.")]
StateDir = Annotated[Path, _setting("state_dir", "Where a local fleet keeps its logs.")]
Places = list[str] | None


@app.command()
def up(
    context: typer.Context,
    name: Name = "standing",
    workers: Annotated[int, _setting("workers", "How many workers there should be.")] = 1,
    broker: Annotated[str | None, _setting("broker", "The broker's URL.")] = None,
    queue: Annotated[str | None, _setting("queue", "The broker's queue to serve.")] = None,
    idle_exit: Annotated[str, typer.Option(help="A worker leaves after this long without a job.")] = "30m",
    fleet: Kind = "local",
    job_queue: JobQueue = None,
    job_definition: Annotated[str | None, _setting("job_definition", "An AWS Batch job definition.")] = None,
    image: Annotated[str | None, _setting("image", "A container image that has outhaul.")] = None,
    batch_location: Location = None,
    broker_secret: Annotated[str | None, _setting("broker_secret", "A secret with the broker's URL.")] = None,
    aws_secret: Annotated[str | None, _setting("aws_secret", "A secret with AWS keys for workers.")] = None,
    worker_identity: Annotated[str | None, _setting("worker_identity", "A role or service account.")] = None,
    execution_role: Annotated[str | None, _setting("execution_role", "Fargate's role for --image.")] = None,
    machine_type: Annotated[str | None, _setting("machine_type", "Google workers' machine type.")] = None,
    subnet: Annotated[str | None, _setting("subnet", "Google workers' subnet.")] = None,
    spot: Annotated[bool, _setting("spot", "Use spot machines on Google.")] = True,
    fusion: Annotated[bool, typer.Option("--fusion", help="Mount Fusion around AWS workers.")] = False,
    endpoint_url: Annotated[str | None, _setting("endpoint_url", "The S3 endpoint for workers.")] = None,
    profile: Profile = None,
    region: Region = None,
    state_dir: StateDir = Path(".outhaul"),
) -> None:
    """Start workers until the fleet has --workers. Publish to them with --broker alone."""
    from batch.fleets import WorkerSpec, open_fleet
    from batch.references import resolve_secret
    from outhaul_core.units import parse_duration

    options, connection = _settings(context.params)
    if not (broker or broker_secret):
        raise RequestError("a fleet's workers need a broker", "give --broker or --broker-secret")
    if not broker and fleet == "local":
        broker = resolve_secret(str(broker_secret))
    passed_on = {"OUTHAUL_ENDPOINT_URL": endpoint_url, "OUTHAUL_PROFILE": profile, "OUTHAUL_REGION": region}
    environment = {variable: value for variable, value in passed_on.items() if value}
    worker = WorkerSpec(
        broker or "", queue, environment, state_dir / "fleets", parse_duration(idle_exit), fusion
    )
    opened = open_fleet(options, name, worker, connection)
    alive = sum(member.is_alive for member in opened.members())
    if workers > alive:
        opened.start(workers - alive)
    for warning in opened.warnings:
        typer.echo(f"warning: {warning}", err=True)
    typer.echo(
        f"{name}: started {max(0, workers - alive)}, found {alive}; each leaves after {idle_exit} idle"
    )


@app.command()
def status(
    context: typer.Context,
    name: Name = "standing",
    fleet: Kind = "local",
    job_queue: JobQueue = None,
    batch_location: Location = None,
    profile: Profile = None,
    region: Region = None,
    state_dir: StateDir = Path(".outhaul"),
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Count a fleet's workers by state, with the service's reasons."""
    members = _find(context.params).members()
    if as_json:
        typer.echo(
            json.dumps({"name": name, "fleet": fleet, "workers": [each._asdict() for each in members]})
        )
        return
    for (state, reason), count in sorted(Counter((each.state, each.reason) for each in members).items()):
        typer.echo(f"{name}: {count} {state}" + (f": {reason}" if reason else ""))
    if not members:
        typer.echo(f"{name}: no workers on the {fleet} fleet")


@app.command()
def down(
    context: typer.Context,
    name: Name = "standing",
    fleet: Kind = "local",
    job_queue: JobQueue = None,
    batch_location: Location = None,
    profile: Profile = None,
    region: Region = None,
    state_dir: StateDir = Path(".outhaul"),
) -> None:
    """Stop a fleet's workers, queued or running."""
    found = _find(context.params)
    alive = sum(member.is_alive for member in found.members())
    found.stop()
    typer.echo(f"{name}: stopped {alive} on the {fleet} fleet")


@app.command()
def template(
    cloud: Annotated[Cloud, typer.Argument(help="The cloud to deploy on.")],
    source: Annotated[list[str], typer.Option(help="A bucket or folder to publish from. Repeatable.")],
    target: Annotated[list[str], typer.Option(help="A bucket or folder to publish to. Repeatable.")],
    image: Annotated[str | None, typer.Option(help="The default for the stack's Image parameter.")] = None,
    fargate: Annotated[bool, typer.Option("--fargate", help="Use Fargate Spot instead of EC2 spot.")] = False,
    fusion: Annotated[bool, typer.Option("--fusion", help="Let workers mount Fusion.")] = False,
    allow_move: Annotated[
        bool, typer.Option("--allow-move", help="Let the head node delete sources.")
    ] = False,
    allow_prune: Annotated[
        bool, typer.Option("--allow-prune", help="Let the head node delete targets.")
    ] = False,
    allow_acl: Annotated[bool, typer.Option("--allow-acl", help="Let workers set ACLs on targets.")] = False,
    kms_key: Annotated[Places, typer.Option(help="The ARN of a KMS key of either side. Repeatable.")] = None,
    partition: Annotated[str, typer.Option(help="aws, aws-cn or aws-us-gov.")] = "aws",
) -> None:
    """Print a CloudFormation stack: spot machines, a queue, a job definition, Redis and narrow roles."""
    import yaml

    from batch.aws.template import template as build
    from outhaul_core import urls

    stack = build(
        [urls.parse(typed) for typed in source],
        [urls.parse_target(typed) for typed in target],
        image=image,
        fargate=fargate,
        fusion=fusion,
        move=allow_move,
        prune=allow_prune,
        acl=allow_acl,
        kms_keys=kms_key or (),
        partition=partition,
    )
    # Through JSON, so that no object is shared: YAML would write an alias, which CloudFormation refuses.
    typer.echo(yaml.safe_dump(json.loads(json.dumps(stack)), sort_keys=False, width=1000), nl=False)


def _settings(given: dict[str, Any]) -> tuple["FleetOptions", "Connection"]:
    from pydantic import ValidationError

    from batch.settings import FleetOptions
    from outhaul_core.storage.store import Connection

    try:
        options = FleetOptions(**{name: given[name] for name in FleetOptions.model_fields if name in given})
    except ValidationError as error:
        first = error.errors()[0]
        flag = "--" + str(first["loc"][0]).replace("_", "-")
        raise RequestError(f"{flag} cannot be {first['input']!r}", first["msg"].lower()) from None
    return options, Connection(profile=given["profile"], region=given["region"])


def _find(given: dict[str, Any]) -> "Fleet":
    from batch.fleets import WorkerSpec, find_fleet

    options, connection = _settings(given)
    return find_fleet(
        options, given["name"], WorkerSpec("", folder=Path(given["state_dir"], "fleets")), connection
    )
