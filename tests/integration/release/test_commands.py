"""The released command line still works as it did. Only what a user can type and read is used here."""

import re
from pathlib import Path

import pytest

from tests.support.promises import PROMISED, fields_of, lay_out

SETTINGS = PROMISED["settings"]


@pytest.mark.parametrize("name", PROMISED["flags"])
def test_a_command_has_its_flags(cli, name):
    """Parsing stops at the first unknown flag, so nothing runs. A switch that took a value would hide it."""
    command = name.split()[1:]
    assert cli(*command, "-h").code == cli(*command, "--help").code == 0
    for flag in PROMISED["flags"][name].split():
        words = [flag[:-1], "1"] if flag[1] != "-" and flag[-1] == "=" else [flag.replace("=", "=1")]
        ran = cli(*command, *words, "--zzzz", "--yyyy")
        assert ran.code == 2 and "--zzzz" in ran.err, f"{flag}: {ran.err}"


@pytest.mark.parametrize("name", PROMISED["defaults"])
def test_the_help_gives_the_same_defaults(cli, name):
    command = name.split()[1:]
    page = cli(*command, "--help").out
    if "--help-all" in page:
        page = cli(*command, "--help-all").out
    shown = {}
    for entry in re.split(r"\n  (?=-)", page)[1:]:
        unwrapped = " ".join(re.sub(r"-\n +", "-", entry).split())
        if default := re.search(r"\[default: (.*?)\]", unwrapped):
            shown["--" + re.search(r"--(?:\[no-\])?([\w-]+)", entry)[1]] = default[1]
    assert PROMISED["defaults"][name].items() <= shown.items()


def test_each_setting_is_a_key_of_the_file(cli):
    for name in SETTINGS["names"].split():
        Path("outhaul.toml").write_text(f"{name} = '1'\nzzzz = 1\n")
        ran = cli("publish", "a", "b")
        assert ran.code == 2 and "zzzz" in ran.err, f"{name}: {ran.err}"


def test_each_setting_is_a_variable(cli, monkeypatch):
    """A variable that is set to any text shows nothing, but one that is misspelt is warned of."""
    names = [f"OUTHAUL_{name.upper()}" for name in SETTINGS["names"].split()]
    for name in names:
        monkeypatch.setenv(f"{name}X", "1")
    suggested = set(re.findall(r"did you mean (\w+)", cli("publish", "a", "b", "--dry-run").err))
    assert suggested >= set(names) - {"OUTHAUL_TAG", "OUTHAUL_LABEL"}  # their plurals are suggested


def test_a_variables_value_is_read(cli, monkeypatch):
    for name in SETTINGS["strict_variables"].split():
        monkeypatch.setenv(name, "nonsense")
        ran = cli("publish", "a", "b")
        assert ran.code == 2 and name in ran.err, f"{name}: {ran.err}"
        monkeypatch.delenv(name)


def test_a_session_gives_the_same_exit_codes_and_fields(cli, s3):
    """JSON may gain keys, and a table may gain columns at its end."""
    lay_out(s3)
    for step in PROMISED["session"]:
        ran = cli(*step["run"].split())
        assert ran.code == step["exit"], f"{step['run']}: {ran.err}"
        if form := step.get("form"):
            promised, printed = step["fields"].split(), fields_of(ran.out, form)
            if form in ("csv", "tsv"):
                assert printed[: len(promised)] == promised, step["run"]
            else:
                assert not set(promised) - set(printed), step["run"]
