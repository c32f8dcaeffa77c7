import shlex
import subprocess

import click
import pytest

import outhaul
from tests.support.commands import calls_in, check_call, every_command, examples_of


@pytest.mark.parametrize("path", every_command())
def test_every_command_explains_itself_with_examples_that_parse(path):
    command = every_command()[path]
    calls = [call for line in examples_of(command) for call in calls_in(line)]
    assert any(" ".join(["outhaul", *call]).startswith(path) for call in calls)
    for call in calls:
        check_call(call)
    assert all(each.help for each in command.params if each.name not in ("paths", "arguments"))


@pytest.mark.parametrize("path", every_command())
def test_help_fits_one_screen_and_help_all_has_every_option(cli, monkeypatch, path):
    monkeypatch.setenv("COLUMNS", "80")
    short, whole = (cli("help", *path.split()[1:], *more).out for more in ([], ["--help-all"]))
    assert len(short.splitlines()) <= 40 and max(map(len, whole.splitlines())) <= 80
    assert ("--help-all" in short) == (short != whole)
    flags = [each.opts[0] for each in every_command()[path].params if isinstance(each, click.Option)]
    assert set(flags) <= set(whole.replace("[no-]", "").replace(",", "").split())


@pytest.mark.parametrize(
    "words", ["publish --no-such", "fleet sideways", "trace --format=xml", "nextflow --prune run main.nf"]
)
def test_the_check_of_examples_can_fail(words):
    with pytest.raises(click.UsageError):
        check_call(words.split())


@pytest.mark.parametrize("columns", [40, 80])
def test_help_fits_the_terminal_and_keeps_examples_whole(cli, monkeypatch, columns):
    monkeypatch.setenv("COLUMNS", str(columns))
    text = cli("publish", "--help-all").out
    assert "  outhaul publish s3://work/ab/qc s3://results/out/ --pattern '**.html'\n" in text
    assert all(len(line) <= columns for line in text.splitlines() if "outhaul publish" not in line)
    assert "--[no-]fail-on-error" in text and "350ms]" in text and "\x1b" not in text


@pytest.mark.parametrize("words", [[], ["-h"], ["help", "resume"], ["fleet"], ["predict", "train", "-h"]])
def test_every_way_to_ask_for_help_gives_it(cli, words):
    ran = cli(*words)
    assert ran.code == 0 and "Usage: outhaul" in ran.out and "Examples:" in ran.out


def test_a_mistyped_command_gets_the_nearest(cli):
    ran = cli("pubish")
    assert (ran.code, ran.err.count("\n")) == (2, 1) and "'publish'" in ran.err
    assert cli("--version").out.startswith("outhaul 0.")


def test_bash_completes_commands_flags_values_and_runs(s3, cli):
    outhaul.publish("s3://work/run/", "s3://results/out/", run_name="nightly")
    script = f"""{cli("completion", "bash").out}
    tab() {{
        COMP_WORDS=(outhaul "$@"); COMP_CWORD=$#
        _outhaul_completion outhaul; echo "${{COMPREPLY[@]}}"
    }}
    tab pub; tab publish --batch-w; tab publish --overwrite s; tab resume ni
    """
    ran = subprocess.run(["bash", "-c", script], capture_output=True, text=True, check=True)
    assert ran.stdout.splitlines() == ["publish", "--batch-wait", "standard sha256", "nightly"], ran.stderr


def test_zsh_and_fish_are_answered_in_the_form_that_their_installed_scripts_read(s3, cli, monkeypatch):
    outhaul.publish("s3://work/run/", "s3://results/out/", run_name="it's $HOME: two")

    def ask(shell, line, action=""):
        monkeypatch.setenv("_OUTHAUL_COMPLETE", f"complete_{shell}")
        monkeypatch.setenv("_TYPER_COMPLETE_ARGS", line)
        monkeypatch.setenv("_TYPER_COMPLETE_FISH_ACTION", action)
        return cli()

    assert ask("fish", "outhaul pub", "get-args").out == "publish\tCopy files to where they are published.\n"
    assert [ask("fish", line, "is-args").code for line in ("outhaul fleet ", "outhaul publish ./")] == [0, 1]
    assert ask("zsh", "outhaul publish ./").out == "_files\n"
    assert shlex.quote(r"it's $HOME\: two:") in ask("zsh", "outhaul status it").out
