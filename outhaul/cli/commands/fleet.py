"""`outhaul fleet`: workers that stand between runs, and the stack that they run in."""

import json
from collections import Counter
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from outhaul.cli.flags import Given, with_flags
from outhaul.cli.options import CONNECTION
from outhaul.console.terminal import printable
from outhaul.settings.load import load_settings
from outhaul_batch.settings import FleetOptions
from outhaul_core.errors import RequestError, warn
from outhaul_core.units import format_duration

if TYPE_CHECKING:
    from outhaul.settings.fields import Settings
    from outhaul_core.fleet import Fleet

STANDING_IDLE_EXIT_S = 30 * 60
TO_FIND = ["fleet", "job_queue", "batch_location", "profile", "region", "state_dir"]
TO_START = ["broker", "queue", "idle_exit", "allow", "fusion_mount", "state_dir", *FleetOptions.model_fields]

Name = Annotated[str, typer.Argument(help="The fleet's name. A run's own fleet has the run's id.")]

fleet = typer.Typer()


@fleet.callback()
def _fleet() -> None:
    """Start, watch and stop a standing fleet, or print its template.

    Examples:
      outhaul fleet up --workers 4 --broker redis://queue:6379/0
      outhaul fleet status
      outhaul fleet down
    """


@fleet.command()
@with_flags(TO_START, CONNECTION)
def up(
    name: Name = "standing",
    fusion: Annotated[bool, typer.Option("--fusion", help="Mount Fusion around AWS workers.")] = False,
    *,
    given: Given,
) -> None:
    """Start workers until the fleet has --workers. Publish to them with --broker alone.

    Each leaves after --idle-exit without a job: 30 minutes by default.

    Examples:
      outhaul fleet up --workers 4 --broker redis://queue:6379/0
      outhaul fleet up nightly --workers 20 --idle-exit 2h --config aws.toml
    """
    from outhaul.run.hooks.fleet import worker_spec
    from outhaul.run.wiring import with_broker
    from outhaul_batch.fleets import open_fleet
    from outhaul_publisher.ledger.database import state_folder

    settings = load_settings(given | ({"engine": "fusion"} if fusion else {}))
    if not (settings.broker or settings.broker_secret):
        raise RequestError("a fleet's workers need a broker", "give --broker or --broker-secret")
    if settings.fleet in (None, "local"):  # a cloud's workers read the secret themselves
        settings = with_broker(settings)
    worker = worker_spec(settings, state_folder(settings.state_dir), STANDING_IDLE_EXIT_S)
    opened = open_fleet(settings, name, worker, settings.connection)
    for warning in opened.warnings:
        warn(warning)
    found = _count_alive(opened)
    if missing := max(0, settings.max_workers - found):
        opened.start(missing)
    idle = format_duration(worker.idle_exit_s * 1000)
    print(printable(f"{name}: started {missing}, found {found}; each leaves after {idle} idle"))


@fleet.command()
@with_flags(TO_FIND, ["as_json"])
def status(name: Name = "standing", *, given: Given) -> None:
    """Count a fleet's workers by state, with the service's reasons.

    Examples:
      outhaul fleet status
      outhaul fleet status nightly --fleet aws-batch --job-queue spot --json
    """
    settings = load_settings(given)
    found = _find(name, settings)
    members = found.members()
    if settings.as_json:
        workers = [member._asdict() for member in members]
        print(json.dumps({"name": name, "fleet": found.kind, "workers": workers}))
        return
    for (state, reason), count in sorted(Counter((each.state, each.reason) for each in members).items()):
        print(printable(f"{name}: {count} {state}" + (f": {reason}" if reason else "")))
    if not members:
        print(printable(f"{name}: no workers on the {found.kind} fleet"))


@fleet.command()
@with_flags(TO_FIND)
def down(name: Name = "standing", *, given: Given) -> None:
    """Stop a fleet's workers, queued or running.

    Examples:
      outhaul fleet down
      outhaul fleet down 20270104-093012-k3f9 --fleet aws-batch --job-queue spot
    """
    found = _find(name, load_settings(given))
    alive = _count_alive(found)
    found.stop()
    print(printable(f"{name}: stopped {alive} on the {found.kind} fleet"))


@fleet.command()
@with_flags(["image"])
def template(
    cloud: Annotated[Literal["aws"], typer.Argument(help="The cloud to deploy on.")],
    source: Annotated[list[str], typer.Option(help="A bucket or folder to publish from. Repeatable.")],
    target: Annotated[list[str], typer.Option(help="A bucket or folder to publish to. Repeatable.")],
    fargate: Annotated[bool, typer.Option("--fargate", help="Use Fargate Spot instead of EC2 spot.")] = False,
    fusion: Annotated[
        bool, typer.Option("--fusion", help="Let workers mount Fusion, and remove their drafts.")
    ] = False,
    allow_move: Annotated[
        bool, typer.Option("--allow-move", help="Let the head node delete sources.")
    ] = False,
    allow_prune: Annotated[
        bool, typer.Option("--allow-prune", help="Let the head node delete targets.")
    ] = False,
    allow_acl: Annotated[bool, typer.Option("--allow-acl", help="Let workers set ACLs on targets.")] = False,
    kms_key: Annotated[
        list[str] | None, typer.Option(help="The ARN of a KMS key of either side. Repeatable.")
    ] = None,
    partition: Annotated[Literal["aws", "aws-cn", "aws-us-gov"], typer.Option(help="For ARNs.")] = "aws",
    *,
    given: Given,
) -> None:
    """Print a CloudFormation stack: spot machines, a queue, a job definition, Redis and narrow roles.

    Examples:
      outhaul fleet template aws --source s3://work/ --target s3://results/ > outhaul.yaml
      outhaul fleet template aws --source s3://work/ --target s3://results/ --fargate --allow-move
    """
    import yaml

    from outhaul_batch.aws.template import template as build
    from outhaul_core import urls

    stack = build(
        [urls.parse(typed) for typed in source],
        [urls.parse_target(typed) for typed in target],
        image=load_settings(given).image,
        fargate=fargate,
        fusion=fusion,
        move=allow_move,
        prune=allow_prune,
        acl=allow_acl,
        kms_keys=kms_key or (),
        partition=partition,
    )
    # Through JSON, so that no object is shared: YAML would write an alias, which CloudFormation refuses.
    print(yaml.safe_dump(json.loads(json.dumps(stack)), sort_keys=False, width=1000), end="")


def _find(name: str, settings: "Settings") -> "Fleet":
    from outhaul_batch.fleets import WorkerSpec, find_fleet
    from outhaul_publisher.ledger.database import state_folder

    folder = state_folder(settings.state_dir)
    return find_fleet(settings, name, WorkerSpec("", folder=folder / "fleets"), settings.connection)


def _count_alive(found: "Fleet") -> int:
    return sum(member.is_alive for member in found.members())
