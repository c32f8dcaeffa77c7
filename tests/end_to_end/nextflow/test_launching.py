"""Turning the plugin on: by the wrapper, or by `install` and a line of config."""

import json
import os
import re
import signal
import zipfile
from pathlib import Path

import pytest

from tests.conftest import CHECKOUT
from tests.support.nextflow.runs import ALONE, WITH_OUTHAUL
from tests.support.nextflow.trees import make, on_disk

EXAMPLE = CHECKOUT / "examples" / "nextflow" / "main.nf"
PUBLISHED = {"counts/liver.counts", "counts/lung.counts"}
# It stands for a Nextflow whose plugin is compiled, and tells how it was started.
ECHO = """#!/bin/sh
printf '%s\\n' "$$" "$NXF_PLUGINS_DEFAULT" "$OUTHAUL_NEXTFLOW_LAUNCH" "$(cat)" "$@"
grep SigIgn /proc/$$/status
exit 42
"""


@pytest.fixture
def echo(command, one_release, tmp_path):
    assert command("nextflow", "install", env=one_release.env).code == 0
    (make(tmp_path / "bin", {"nextflow": ECHO}) / "nextflow").chmod(0o755)
    return one_release.env | {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}"}


@pytest.mark.parametrize(
    ("ours", "flags", "theirs"),
    [
        ([], {}, ["run", "a b.nf", "--broker", "theirs", "--help", "-h", "--", "-q", ""]),
        (["--run-name", "run", "--batch-size=5"], {"run_name": "run", "batch_size": "5"}, ["run", "main.nf"]),
        (["-q", "--"], {"quiet": True}, ["-log", "run", "run", "main.nf"]),
    ],
)
def test_nextflow_takes_the_wrappers_place_with_its_own_words(command, echo, ours, flags, theirs):
    process = command.start("nextflow", *ours, *theirs, env=echo | {"NXF_PLUGINS_DEFAULT": "nf-prov"})
    pid, plugins, launch, typed, *words, ignored = process.communicate("typed")[0].splitlines()

    assert (process.returncode, int(pid), typed, words) == (42, process.pid, "typed", theirs)
    assert re.fullmatch(r"nf-prov,nf-outhaul@[\d.]+", plugins) and json.loads(launch)["flags"] == flags
    assert not int(ignored.split()[1], 16) >> (signal.SIGPIPE - 1) & 1


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--batch-size", "many", "run", "main.nf"], "--batch-size"),
        (["--mode", "move", "run", "main.nf"], "--mode"),
        (["--batch-size", "5", "install"], "is for a run"),
        (["rnu", "main.nf"], "'run'"),
    ],
)
def test_a_mistake_in_our_words_is_told_before_nextflow_starts(command, words, said):
    ran = command("nextflow", *words)
    assert ran.code == 2 and said in ran.err


@pytest.mark.parametrize(
    ("nextflow", "said"),
    [({}, "no `nextflow` on PATH"), ({"nextflow": "#!/bin/sh\necho Cannot find Java\nexit 1"}, "find Java")],
)
def test_a_nextflow_that_is_absent_or_broken_is_named(command, tmp_path, nextflow, said):
    for name in nextflow:
        (make(tmp_path / "bin", nextflow) / name).chmod(0o755)

    ran = command("nextflow", "run", "main.nf", env={"PATH": f"{tmp_path}/bin", "NXF_HOME": str(tmp_path)})

    assert ran.code == 3 and said in ran.err and not (tmp_path / "plugins").exists()


def test_the_installed_plugin_and_its_zip_serve_a_plain_nextflow(command, start, one_release, tmp_path):
    ran = command("nextflow", "install", "--zip", "plugin.zip", env=one_release.env)
    [line] = re.findall(r"id 'nf-outhaul@.*'", ran.out)
    folder = Path(tmp_path, "plugins", line[4:-1].replace("@", "-"))
    zipfile.ZipFile(tmp_path / "plugin.zip").extractall(folder)
    env, config = one_release.env | {"NXF_PLUGINS_DIR": str(folder.parent)}, f"plugins {{ {line} }}\n"
    without_outhaul = {"PATH": f"{one_release.launcher.parent}:{os.defpath}"}

    runs = [
        start([*ALONE, "run", EXAMPLE], tmp_path / "on", env, config + "outhaul { runName = 'ours' }"),
        start([*ALONE, "run", EXAMPLE], tmp_path / "lost", env | without_outhaul, config),
    ]

    assert "2 copied" in runs[0].ends_with(0).said and "named ours" in runs[0].said
    assert "WARN" not in runs[0].said and on_disk(tmp_path / "on/results").keys() == PUBLISHED
    assert "put it on PATH" in runs[1].ends_with(1).said and "Submitted" not in runs[1].said


def test_enabled_false_leaves_publishing_to_nextflow(start, one_release, tmp_path):
    run = start([*WITH_OUTHAUL, "run", EXAMPLE], tmp_path, one_release.env, "outhaul.enabled = false")

    assert "copied" not in run.ends_with(0).said and not (tmp_path / ".outhaul").exists()
    assert on_disk(tmp_path / "results").keys() == PUBLISHED


def test_a_plugin_that_nextflow_infers_is_still_started(start, release, tmp_path):
    """NXF_PLUGINS_DEFAULT displaces those, and the wrapper sets it."""
    env = release.env | {"NXF_ENABLE_AWS_SES": "true"}
    run = start([*WITH_OUTHAUL, "run", EXAMPLE, "-preview"], tmp_path, env).ends_with(0)

    assert "Start plugin 'nf-amazon@" in (run.folder / ".nextflow.log").read_text()


def test_tasks_get_their_own_variables_and_not_the_wrappers(start, one_release, tmp_path):
    script = "process ENV {\ndebug true\nscript:\n'env'\n}\nworkflow { ENV() }\n"
    words = [*WITH_OUTHAUL, "--label", "hush", "run", make(tmp_path, {"main.nf": script}) / "main.nf"]

    said = start(words, tmp_path, one_release.env, "env.MINE = 'kept'").ends_with(0).said

    assert "MINE=kept" in said and "hush" not in said and "nf-outhaul@" not in said.partition("Launching")[2]
