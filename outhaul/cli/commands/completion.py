"""`outhaul completion`, and the answers to the scripts that it prints.

Users keep these scripts in their own files, so the variables and the form of the answers must not change.
click's own scripts differ in both, and its script for bash needs a later one than macOS has.
"""

import os
import shlex

import click
from click.shell_completion import ShellComplete, split_arg_string

from outhaul.cli.command import Command

_SCRIPTS = {
    "bash": """\
_outhaul_completion() {
    local IFS=$'\\n'
    COMPREPLY=($(env _OUTHAUL_COMPLETE=complete_bash COMP_WORDS="${COMP_WORDS[*]}" COMP_CWORD=$COMP_CWORD $1))
}
complete -o default -F _outhaul_completion outhaul""",
    "zsh": """\
#compdef outhaul
_outhaul_completion() {
    eval "$(_OUTHAUL_COMPLETE=complete_zsh _TYPER_COMPLETE_ARGS="${words[1,$CURRENT]}" outhaul)"
}
compdef _outhaul_completion outhaul""",
    "fish": """\
function __outhaul_ask
    env _OUTHAUL_COMPLETE=complete_fish _TYPER_COMPLETE_FISH_ACTION=$argv \\
        _TYPER_COMPLETE_ARGS=(commandline -cp) outhaul
end
complete -c outhaul --no-files --condition '__outhaul_ask is-args' --arguments '(__outhaul_ask get-args)'""",
}


@click.command(cls=Command)
@click.argument("shell", type=click.Choice(_SCRIPTS), metavar="SHELL", help="bash, zsh or fish.")
def completion(shell: str) -> None:
    """Print a script that makes Tab complete commands, flags and runs.

    Examples:
      outhaul completion bash >> ~/.bashrc
      outhaul completion zsh >> ~/.zshrc
      outhaul completion fish > ~/.config/fish/completions/outhaul.fish
    """
    print(_SCRIPTS[shell])


def answer(outhaul: click.Group, shell: str) -> int:
    """Print what may come next on the shell's line. With nothing, each shell offers files."""
    if shell == "bash":
        words = [*split_arg_string(os.environ["COMP_WORDS"]), ""][: int(os.environ["COMP_CWORD"]) + 1]
    else:
        line = os.environ.get("_TYPER_COMPLETE_ARGS", "")
        words = split_arg_string(line) + ([""] if line.endswith(" ") or not line else [])
    completer = ShellComplete(outhaul, {"obj": words[:-1]}, "outhaul", "_OUTHAUL_COMPLETE")
    found = {each.value: each.help or "" for each in completer.get_completions(words[1:-1], words[-1])}
    if shell == "bash":
        print("\n".join(found))
    elif shell == "zsh":
        described = shlex.join(word.replace(":", r"\:") + f":{meaning}" for word, meaning in found.items())
        print(f"local -a found=({described}); _describe outhaul found" if found else "_files")
    elif os.environ.get("_TYPER_COMPLETE_FISH_ACTION") == "is-args":
        return 0 if found else 1
    else:
        print("\n".join(f"{word}\t{meaning}" for word, meaning in found.items()))
    return 0
