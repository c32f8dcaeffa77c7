"""`outhaul fleet`: workers that stand between runs, and the stack that they run in."""

import json
from collections import Counter
from typing import TYPE_CHECKING, Any

import click

from outhaul.cli.command import Group
from outhaul.console.terminal import printable
from outhaul.settings.fields import Settings, fields_under
from outhaul.settings.load import Flags, load_settings, with_broker
from outhaul_core import urls
from outhaul_core.errors import RequestError, warn
from outhaul_core.units import format_duration

if TYPE_CHECKING:
    from outhaul_core.fleet import Fleet

STANDING_IDLE_EXIT_S = 30 * 60
_TO_FIND = "fleet", "job_queue", "batch_location", "profile", "region", "state_dir"
_TO_START = "broker", "queue", "idle_exit", "allow", "fusion_mount", "state_dir"

_name = click.argument(
    "name",
    default="standing",
    help="The fleet's name: standing by default. A run's own fleet has the run's id.",
)


@click.group(cls=Group)
def fleet() -> None:
    """Start, watch and stop a standing fleet, or print its template.

    Examples:
      outhaul fleet up --workers 4 --broker redis://queue:6379/0
      outhaul fleet status
      outhaul fleet down
    """


@fleet.command(settings=[*_TO_START, *fields_under("Fleet"), *fields_under("Connection")])
@_name
@click.option("--fusion", is_flag=True, help="Mount Fusion around AWS workers.")
def up(name: str, fusion: bool, **flags: Any) -> None:
    """Start workers until the fleet has --workers. Publish to them with --broker alone.

    Each leaves after --idle-exit without a job: 30 minutes by default.

    Examples:
      outhaul fleet up --workers 4 --broker redis://queue:6379/0
      outhaul fleet up nightly --workers 20 --idle-exit 2h --config aws.toml
    """
    from outhaul.run.hooks.fleet import worker_spec
    from outhaul_batch.fleets import open_fleet
    from outhaul_publisher.ledger.database import state_folder

    settings = load_settings(Flags(flags | {"engine": "fusion" if fusion else None}))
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


@fleet.command(settings=[*_TO_FIND, "as_json"])
@_name
def status(name: str, **flags: Any) -> None:
    """Count a fleet's workers by state, with the service's reasons.

    Examples:
      outhaul fleet status
      outhaul fleet status nightly --fleet aws-batch --job-queue spot --json
    """
    settings = load_settings(Flags(flags))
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


@fleet.command(settings=_TO_FIND)
@_name
def down(name: str, **flags: Any) -> None:
    """Stop a fleet's workers, queued or running.

    Examples:
      outhaul fleet down
      outhaul fleet down 20270104-093012-k3f9 --fleet aws-batch --job-queue spot
    """
    found = _find(name, load_settings(Flags(flags)))
    alive = _count_alive(found)
    found.stop()
    print(printable(f"{name}: stopped {alive} on the {found.kind} fleet"))


@fleet.command(settings=["image"])
@click.argument(
    "cloud",
    type=click.Choice(["aws"]),
    metavar="CLOUD",
    expose_value=False,
    help="The cloud to deploy on: aws.",
)
@click.option(
    "--source",
    metavar="URL",
    multiple=True,
    required=True,
    help="A bucket or folder to publish from. Repeatable.",
)
@click.option(
    "--target",
    metavar="URL",
    multiple=True,
    required=True,
    help="A bucket or folder to publish to. Repeatable.",
)
@click.option("--fargate", is_flag=True, help="Use Fargate Spot instead of EC2 spot.")
@click.option("--fusion", is_flag=True, help="Let workers mount Fusion, and remove their drafts.")
@click.option("--allow-move", "move", is_flag=True, help="Let the head node delete sources.")
@click.option("--allow-prune", "prune", is_flag=True, help="Let the head node delete targets.")
@click.option("--allow-acl", "acl", is_flag=True, help="Let workers set ACLs on targets.")
@click.option(
    "--kms-key", "kms_keys", metavar="ARN", multiple=True, help="A KMS key of either side. Repeatable."
)
@click.option(
    "--partition", type=click.Choice(["aws", "aws-cn", "aws-us-gov"]), default="aws", help="For ARNs."
)
def template(
    source: tuple[str, ...], target: tuple[str, ...], image: str | None, config: str | None, **choices: Any
) -> None:
    """Print a CloudFormation stack: spot machines, a queue, a job definition, Redis and narrow roles.

    Examples:
      outhaul fleet template aws --source s3://work --target s3://out > stack.yaml
      outhaul fleet template aws --source s3://work --target s3://out --allow-move
    """
    import yaml

    from outhaul_batch.aws.template import template as build

    sources, targets = list(map(urls.parse, source)), list(map(urls.parse_target, target))
    settings = load_settings(Flags({"image": image, "config": config}))
    stack = build(sources, targets, image=settings.image, **choices)
    # Through JSON, so that no object is shared: YAML would write an alias, which CloudFormation refuses.
    print(yaml.safe_dump(json.loads(json.dumps(stack)), sort_keys=False, width=1000), end="")


def _find(name: str, settings: Settings) -> "Fleet":
    from outhaul_batch.fleets import find_fleet
    from outhaul_batch.spec import WorkerSpec
    from outhaul_publisher.ledger.database import state_folder

    folder = state_folder(settings.state_dir)
    return find_fleet(settings, name, WorkerSpec("", folder=folder / "fleets"), settings.connection)


def _count_alive(found: "Fleet") -> int:
    return sum(member.is_alive for member in found.members())
