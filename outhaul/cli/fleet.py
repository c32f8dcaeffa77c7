"""`outhaul fleet`: workers that stand between runs, and the stack that they run in."""

import json
from enum import StrEnum
from typing import Annotated

import typer

app = typer.Typer(
    help="Start, watch and stop a standing fleet, or print its deployment template.", no_args_is_help=True
)


class Cloud(StrEnum):
    AWS = "aws"


Places = list[str] | None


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
