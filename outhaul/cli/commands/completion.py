"""`outhaul completion`, and the answers to the script that it prints."""

import os
from typing import Annotated, Any, Literal

import typer

from outhaul_core.errors import warnings_to

VARIABLE = "_OUTHAUL_COMPLETE"


def completion(
    shell: Annotated[Literal["bash", "zsh", "fish"], typer.Argument(help="bash, zsh or fish.")],
) -> None:
    """Print a script that makes Tab complete commands, flags, their values and runs.

    Examples:
      outhaul completion bash >> ~/.bashrc
      outhaul completion zsh >> ~/.zshrc
      outhaul completion fish > ~/.config/fish/completions/outhaul.fish
    """
    from typer._completion_shared import get_completion_script

    print(get_completion_script(prog_name="outhaul", complete_var=VARIABLE, shell=shell))


def answer_shell(command: Any) -> int | None:
    """An exit code if the script is asking, else None."""
    if not (instruction := os.environ.get(VARIABLE)):
        return None
    from typer._completion_classes import completion_init
    from typer.completion import shell_complete

    completion_init()
    return shell_complete(command, {}, "outhaul", VARIABLE, instruction)


def known_runs(ctx: typer.Context) -> list[str]:
    from outhaul.settings.load import load_settings
    from outhaul_core.errors import OuthaulError
    from outhaul_publisher.ledger.database import state_folder
    from outhaul_publisher.ledger.ledger import Ledger

    try:
        with warnings_to(lambda _: None):
            settings = load_settings({key: ctx.params.get(key) for key in ("state_dir", "config")})
            folder = state_folder(settings.state_dir)
        with Ledger.existing(folder) as ledger:
            return list(dict.fromkeys(word for run in ledger.runs() for word in (run.name, run.run) if word))
    except OuthaulError:
        return []
