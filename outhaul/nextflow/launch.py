"""Becoming the user's Nextflow, with the plugin turned on."""

import json
import os
import signal
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

from outhaul.nextflow.install import find_nextflow, install, plugin_spec


def become_nextflow(
    arguments: Sequence[str], flags: Mapping[str, Any], tell: Callable[[str], None]
) -> NoReturn:
    """Nextflow takes this process's place, so the terminal, the signals and the exit code are its own."""
    nextflow = find_nextflow()
    install(tell)
    # Unlike -plugins, this variable adds to the pipeline's list. The plugin puts the user's value back.
    theirs = os.environ.get("NXF_PLUGINS_DEFAULT")
    defaults = [] if theirs in (None, "", "true", "false") else [theirs]
    launch = {
        "command": [sys.executable, "-P", "-m", "outhaul"],
        "flags": flags,
        "pluginsDefault": theirs,
    }
    environment = os.environ | {
        "NXF_PLUGINS_DEFAULT": ",".join([*map(str, defaults), plugin_spec()]),
        "OUTHAUL_NEXTFLOW_LAUNCH": json.dumps(launch),
    }
    if environment.get("PYDANTIC_DISABLE_PLUGINS") == "__all__":  # ours, and tasks must not inherit it
        del environment["PYDANTIC_DISABLE_PLUGINS"]
    for number in signal.SIGPIPE, signal.SIGXFSZ:  # Python ignores these, and that too is inherited
        signal.signal(number, signal.SIG_DFL)
    os.execve(nextflow, [nextflow, *arguments], environment)
