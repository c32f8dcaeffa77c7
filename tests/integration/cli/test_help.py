import subprocess

import pytest
import typer

import outhaul
from outhaul.cli.help import page_of
from tests.support.commands import calls_in, check_call, every_command


@pytest.mark.parametrize("path", every_command())
def test_every_command_explains_itself_with_examples_that_parse(path):
    page = page_of(every_command()[path], path)
    calls = [
        call for line in "\n".join(page.examples).replace("\\\n", "").splitlines() for call in calls_in(line)
    ]
    assert any(" ".join(["outhaul", *call]).startswith(path) for call in calls)
    for call in calls:
        check_call(call)
    assert all(entry.meaning for entries in page.sections.values() for entry in entries)


@pytest.mark.parametrize(
    "words", ["publish --no-such", "fleet sideways", "trace --format=xml", "nextflow --prune run main.nf"]
)
def test_the_check_of_examples_can_fail(words):
    with pytest.raises((AssertionError, typer.TyperException)):
        check_call(words.split())


@pytest.mark.parametrize("columns", [40, 80])
def test_help_fits_the_terminal_and_keeps_examples_whole(cli, monkeypatch, columns):
    monkeypatch.setenv("COLUMNS", str(columns))
    text = cli("publish", "--help").out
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
