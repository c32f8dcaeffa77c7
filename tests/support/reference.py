"""The written part of docs/reference/commands.md. `python -m tests.support.reference` writes it again."""

import inspect
import re
import textwrap
from pathlib import Path
from typing import get_args

import click

from outhaul.cli.command import Flag
from outhaul.settings.fields import OPTIONS, fields_under
from outhaul.settings.load import flag_of
from outhaul_core.options import Heading
from tests.support.commands import context_of, every_command, examples_of

PAGE = Path(__file__).resolve().parents[2] / "docs/reference/commands.md"
MARKER = "<!-- The rest is written from the code by `python -m tests.support.reference`. -->\n"
TITLES = {heading: "General" if heading == "Options" else heading for heading in get_args(Heading)}


def current_text():
    blocks = [block for path in every_command() for block in _command(path)]
    blocks += ["## Options", "Every command that takes one of these also takes `--config PATH`."]
    flags = {each.name: each for command in every_command().values() for each in _settings_of(command)}
    for heading, title in TITLES.items():
        rows = [_setting(flags[field]) for field in fields_under(heading)]
        blocks += [f"### {title}", _table(["Flag", "Variable", "Default", "Meaning"], rows)]
    return PAGE.read_text().partition(MARKER)[0] + MARKER + "\n" + "\n\n".join(blocks) + "\n"


def _command(path):
    command, context = every_command()[path], context_of(path)
    prose = inspect.cleandoc(command.help).partition("Examples:")[0]
    usage = " ".join([path, *command.collect_usage_pieces(context)])
    if path != "outhaul" and isinstance(command, click.Group) and not command.params:
        return  # its subcommands say it all
    yield f"### {path}"
    yield _filled(_escaped(prose))
    yield "\n".join(["```sh", f"# {usage}", *examples_of(command), "```"])
    own = [each for each in command.params if not isinstance(each, Flag) and each.name != "config"]
    rows = [
        (f"`{name}`", _escaped(meaning))
        for name, meaning in (each.get_help_record(context) for each in own)
        if meaning
    ]
    if path == "outhaul":
        rows[:0] = [
            (f"[`{name}`]({_link(name)})", each.get_short_help_str(110))
            for name, each in command.commands.items()
        ]
    if rows:
        yield _table(["Name", "Meaning"], rows)
    if fields := [each.name for each in _settings_of(command)]:
        yield _filled(f"[Options](#options): {_in_short(fields)}.")


def _link(name):
    command = every_command()[f"outhaul {name}"]
    has_section = not isinstance(command, click.Group) or command.params
    return f"#outhaul-{name}" if has_section else f"#outhaul-{name}-{next(iter(command.commands))}"


def _settings_of(command):
    return [each for each in command.params if isinstance(each, Flag)]


def _in_short(fields):
    """A heading stands for all that is under it."""
    whole = [heading for heading in TITLES if set(fields_under(heading)) <= set(fields)]
    links = [f"[{TITLES[heading]}](#{TITLES[heading].lower()})" for heading in whole]
    flags = [f"`{flag_of(field)}`" for field in fields if OPTIONS[field].heading not in whole]
    return "; ".join(filter(None, [", ".join(flags), links and f"all under {', '.join(links)}"]))


def _setting(flag):
    variable = "" if flag.name == "prune" else f"`OUTHAUL_{flag_of(flag.name)[2:].upper().replace('-', '_')}`"
    return (
        f"`{flag.spelling}`",
        variable,
        flag.shown_default and f"`{flag.shown_default}`",
        _escaped(flag.help),
    )


def _table(titles, rows):
    rows = [titles, ["---"] * len(titles), *rows]
    return "\n".join(
        "| " + " | ".join(cell.replace("|", r"\|").replace("  ", " ") for cell in row) + " |" for row in rows
    )


def _filled(text):
    return textwrap.fill(" ".join(text.split()), 120, break_on_hyphens=False)


def _escaped(text):
    """For Markdown, outside backticks."""
    return re.sub(r"`[^`]*`|([*<])", lambda found: "\\" + found[1] if found[1] else found[0], text)


if __name__ == "__main__":
    PAGE.write_text(current_text())
