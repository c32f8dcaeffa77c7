"""The commands' part of docs/reference/commands.md. `python -m tests.support.reference` writes it again."""

import re
from pathlib import Path

from outhaul.cli.help import page_of
from outhaul.settings.load import field_of
from tests.support.commands import every_command

PAGE = Path(__file__).resolve().parents[2] / "docs/reference/commands.md"
MARKER = "<!-- The rest is written from the code by `python -m tests.support.reference`. -->\n"


def current_text():
    pages = {path: page_of(command, path) for path, command in every_command().items()}
    of_publish = {entry for entries in pages["outhaul publish"].sections.values() for entry in entries}
    blocks = []
    for path, page in pages.items():
        blocks += [f"### {path}", *map(_escaped, page.paragraphs), f"Usage: `{page.usage}`"]
        blocks.append("\n".join(["```sh", *page.examples, "```"]))
        if path == "outhaul publish":
            blocks += [
                _table(heading, entries, has_variables=True) for heading, entries in page.sections.items()
            ]
            continue
        entries = [entry for entries in page.sections.values() for entry in entries]
        if own := [entry for entry in entries if entry not in of_publish]:
            blocks.append(_table("Name", own))
        if shared := [f"`{entry.name}`" for entry in entries if entry in of_publish]:
            blocks.append(f"As for [publish](#outhaul-publish): {', '.join(shared)}.")
    return PAGE.read_text().partition(MARKER)[0] + MARKER + "\n" + "\n\n".join(blocks) + "\n"


def _table(heading, entries, has_variables=False):
    rows = [[heading, *["Variable"] * has_variables, "Default", "Meaning"]]
    rows.append(["---"] * len(rows[0]))
    for name, meaning, default in entries:
        variable = [_variable(name)] if has_variables else []
        rows.append([f"`{name}`", *variable, default and f"`{default}`", _escaped(meaning)])
    return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in rows)


def _variable(name):
    word = re.search(r"--(?:\[no-\])?([\w-]+)", name)[1]
    return "" if field_of(word) == "prune" else f"`OUTHAUL_{word.upper().replace('-', '_')}`"


def _escaped(text):
    """For Markdown, outside backticks."""
    return re.sub(r"`[^`]*`|([*<])", lambda found: "\\" + found[1] if found[1] else found[0], text)


if __name__ == "__main__":
    PAGE.write_text(current_text())
