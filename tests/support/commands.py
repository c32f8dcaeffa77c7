"""The real command's tree, for checks of help and docs."""

import functools
import itertools
import shlex

import typer

from outhaul.cli import app


@functools.cache
def every_command():
    """Each command and group, by its words, such as `outhaul fleet up`."""

    def walk(path, command):
        yield path, command
        for name, each in getattr(command, "commands", {}).items():
            if not each.hidden:
                yield from walk(f"{path} {name}", each)

    return dict(walk("outhaul", typer.main.get_command(app.build())))


def calls_in(line):
    """The words of each call of outhaul in a line of shell."""
    lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    for is_operator, group in itertools.groupby(lexer, lambda word: word and not word.strip("();<>|&")):
        words = list(itertools.dropwhile(lambda word: "=" in word or word in ("$", "nohup"), group))
        if not is_operator and words and words[0].rpartition("/")[2] == "outhaul":
            yield words[1:]


def check_call(words):
    """Raises for a command, flag or choice that the real command does not have."""
    if words[:1] == ["nextflow"] and (theirs := [word for word in words if word in ("run", "--")]):
        ours = words[1 : words.index(theirs[0])]
        every_command()["outhaul nextflow"].make_context("outhaul nextflow", [*ours, "run"]).close()
        return
    path = "outhaul"
    while words and f"{path} {words[0]}" in every_command():
        path, words = f"{path} {words[0]}", words[1:]
    command = every_command()[path]
    if words := [word for word in words if word not in ("--help", "--version")]:
        assert not hasattr(command, "commands"), f"{path} has no {words[0]}"
        try:
            command.make_context(path, words).close()
        except typer.BadParameter as error:
            if "does not exist" not in error.format_message():  # an example's files need not
                raise
