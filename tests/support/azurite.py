"""Azurite's blob server, which `python -m tests.support.azurite` installs into .tools from npm."""

import os
import shutil
import subprocess
from pathlib import Path

from outhaul.demo.programs import install_program

PACKAGE = "azurite@3.35.0"  # the last that runs on Node 20
TOOLS = Path(__file__).resolve().parents[2] / ".tools"
FOLDER = TOOLS / "azurite"
INSTALLED = FOLDER / "installed"
SCRIPT = FOLDER / "node_modules" / ".bin" / "azurite-blob"


def install():
    node, npm = shutil.which("node"), shutil.which("npm")
    if not (node and npm):
        node = install_program("node", TOOLS).resolve()
        npm = node.with_name("npm")
    if not INSTALLED.exists():
        path = os.pathsep.join([os.path.dirname(node), os.environ["PATH"]])
        quick = ["--no-audit", "--no-fund", "--no-package-lock", "--ignore-scripts", "--prefer-offline"]
        command = [npm, "install", "--loglevel=error", "--prefix", FOLDER, *quick, PACKAGE]
        subprocess.run(command, env=os.environ | {"PATH": path}, stdout=subprocess.DEVNULL, check=True)
        INSTALLED.touch()


if __name__ == "__main__":
    install()
