"""Telling our words from Nextflow's in `outhaul nextflow [OPTIONS] run ARGS`. Typer would read both."""

from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from outhaul.console import terminal
from outhaul_core.errors import warnings_to


def hand_over(words: Sequence[str]) -> None:
    """Returns only for `install`, help or a mistake."""
    for at, word in enumerate(words):
        if word in ("run", "--") and (flags := _flags_in(words[:at])) is not None:
            become_nextflow(words[at + (word == "--") :], flags)


def become_nextflow(arguments: Sequence[str], flags: Mapping[str, Any]) -> NoReturn:
    from outhaul.nextflow import launch

    if flags:  # so that a mistake is told now, and not once a JVM has started
        from outhaul.settings.load import load_settings

        with warnings_to(lambda _: None):  # the plugin's process tells them
            load_settings(flags)
    launch.become_nextflow(arguments, flags, lambda text: terminal.say(text, "outhaul:"))


def _flags_in(words: Sequence[str]) -> Mapping[str, Any] | None:
    if not words:
        return {}
    from outhaul.cli.options import OF_NEXTFLOW, read_plainly

    plain = read_plainly(words, OF_NEXTFLOW)
    return plain[1] if plain and not plain[0] else None
