"""Real Nextflow. Give `os.environ | release.env` to a child process, and `nextflow` is on its PATH.

OUTHAUL_TEST_NEXTFLOW names a launcher to test in place of the fetched releases. Its own plugins, such as the
real nf-amazon, are taken from NXF_PLUGINS_DIR, or else from ~/.nextflow/plugins.
"""

import shutil
from functools import cache
from pathlib import Path

import pytest

from tests.support.nextflow import releases
from tests.support.nextflow.plugin import Plugin
from tests.support.nextflow.runs import Run
from tests.support.repeats import repeat

NAMED = "named"


def pytest_generate_tests(metafunc):
    if "release" in metafunc.fixturenames:
        *older, newest = [NAMED] if metafunc.config.named_nextflow else releases.VERSIONS
        is_needed = metafunc.definition.get_closest_marker("every_release")
        names = [*(older if is_needed else map(repeat, older)), newest]
        metafunc.parametrize("release", names, indirect=True, scope="session")


@cache
def _release(name, config):
    # A named Nextflow needs them too: they compile the test plugins.
    if not releases.is_fetched():
        pytest.skip(
            "Nextflow has not been fetched: run `make test`, or `python -m tests.support.nextflow.releases`"
        )
    if name != NAMED:
        return releases.our_release(name)
    start = config.invocation_params.dir
    launcher = shutil.which(start / config.named_nextflow) or shutil.which(config.named_nextflow)
    if not launcher:
        pytest.fail(f"OUTHAUL_TEST_NEXTFLOW names no program: {config.named_nextflow}", pytrace=False)
    plugins = start / (config.named_nextflow_plugins or Path.home() / ".nextflow" / "plugins")
    return releases.named_release(Path(launcher), plugins if plugins.is_dir() else None)


@pytest.fixture(scope="session")
def release(request):
    """Each release in turn, with `.version`, `.launcher`, `.is_ours` and `.env`."""
    return _release(request.param, request.config)


@pytest.fixture(scope="session")
def one_release(pytestconfig):
    """The newest release alone, for what does not depend on the release."""
    return _release(NAMED if pytestconfig.named_nextflow else releases.VERSIONS[-1], pytestconfig)


@pytest.fixture
def plugin(command, standin):
    """`plugin(config=, flags=, env=)` begins a run of the real bridge, aimed at the stand-in."""
    return lambda env=None, **hello: Plugin(command, standin.env | (env or {}), **hello)


@pytest.fixture
def start():
    """`start(words, folder, env, config)` begins a `Run`, which is killed when the test ends."""
    runs = []
    yield lambda *arguments: runs.append(Run(*arguments)) or runs[-1]
    for run in runs:
        run.close()
