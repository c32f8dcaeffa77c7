"""Compiling the plugin with the user's own Nextflow, which carries a Groovy compiler, and installing it."""

import fcntl
import hashlib
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path

from outhaul_core.errors import UnreachableError

PLUGIN_ID = "nf-outhaul"
OLDEST_NEXTFLOW = "24.04.0"
_SOURCE, _BUILDER = Path(__file__).with_name("plugin"), Path(__file__).with_name("builder")
_STAMP = "classes/META-INF/source.sha256"
# The compiling run is nobody's pipeline: it must not be reported, cached or sent to the cloud.
_NOT_FOR_THE_BUILDER = re.compile(
    r"TOWER_|NXF_(WORK|CLI_OPTS|CLOUDCACHE|CACHE_DIR|EXECUTOR|(PARAMS|LOG|CONFIG|PID)_FILE|UUID)"
)


def plugin_spec() -> str:
    """As Nextflow's config names it. With its version, an installed plugin needs no registry."""
    return f"{PLUGIN_ID}@{version('outhaul')}"


def find_nextflow() -> str:
    if not (found := shutil.which("nextflow")):
        raise UnreachableError("there is no `nextflow` on PATH", "install Nextflow, or load its module")
    return os.path.abspath(found)


def install(tell: Callable[[str], None]) -> Path:
    """The plugin's folder. Nothing is compiled if this very source is there already."""
    home = os.environ.get("NXF_HOME") or Path.home() / ".nextflow"
    name, stamp = plugin_spec().replace("@", "-"), _digest()
    if _holds(folder := Path(os.environ.get("NXF_PLUGINS_DIR") or Path(home, "plugins"), name), stamp):
        return folder
    nextflow = find_nextflow()
    tell(f"compiling {plugin_spec()} with {nextflow}, once")
    with tempfile.TemporaryDirectory(prefix="outhaul-") as scratch:
        # A cluster's launcher may set the folder for itself, so Nextflow is asked where it looks.
        plugins = _compile(nextflow, Path(scratch))
        _describe(Path(scratch, "built"), stamp)
        try:
            _put_in_place(Path(scratch, "built"), plugins / name, stamp)
        except OSError as error:
            raise UnreachableError(
                f"cannot install the plugin in {plugins}: {error.strerror}",
                "fix its permissions, or set NXF_PLUGINS_DIR to a folder of your own",
            ) from error
    return plugins / name


def write_zip(folder: Path, path: Path) -> None:
    """An installed plugin, as a registry or a container image takes it."""
    with tempfile.TemporaryDirectory(prefix="outhaul-") as scratch:
        shutil.move(shutil.make_archive(f"{scratch}/plugin", "zip", folder), path)


def _digest() -> str:
    sources = sorted([*_SOURCE.glob("*.groovy"), *_BUILDER.rglob("*.groovy")])
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


def _holds(folder: Path, stamp: str) -> bool:
    return (folder / _STAMP).is_file() and (folder / _STAMP).read_text() == stamp


def _compile(nextflow: str, scratch: Path) -> Path:
    """Into `built/classes`. Returns the folder of Nextflow's plugins."""
    shutil.copytree(_SOURCE, scratch / "source")
    (scratch / "empty.config").touch()
    environment = {k: v for k, v in os.environ.items() if not _NOT_FOR_THE_BUILDER.match(k)}
    for name in {"NXF_HOME", "NXF_PLUGINS_DIR"} & environment.keys():
        environment[name] = environment[name] and os.path.abspath(environment[name])
    done = subprocess.run(
        [nextflow, "-quiet", "-C", "empty.config", "run", _BUILDER / "main.nf"],
        cwd=scratch,
        env=environment | {"NXF_PLUGINS_DEFAULT": "false", "NXF_DISABLE_CHECK_LATEST": "true"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    if done.returncode or not (scratch / "plugins-folder").exists():
        said = " ".join(done.stdout.split())[:600] or f"it exited with {done.returncode}"
        raise UnreachableError(
            f"{nextflow} could not compile the plugin: {said}",
            f"check that `nextflow info` works, and is {OLDEST_NEXTFLOW} or later",
        )
    return Path((scratch / "plugins-folder").read_text(encoding="utf-8"))


def _describe(built: Path, stamp: str) -> None:
    manifest = {
        "Manifest-Version": "1.0",
        "Plugin-Id": PLUGIN_ID,
        "Plugin-Version": version("outhaul"),
        "Plugin-Class": "nextflow.outhaul.OuthaulPlugin",
        "Plugin-Provider": "outhaul",
        "Plugin-Requires": f">={OLDEST_NEXTFLOW}",
    }
    (meta := built / "classes/META-INF").mkdir()
    (meta / "MANIFEST.MF").write_text("".join(f"{key}: {value}\n" for key, value in manifest.items()))
    (meta / "extensions.idx").write_text("nextflow.outhaul.OuthaulFactory\n")
    (built / _STAMP).write_text(stamp)


def _put_in_place(built: Path, folder: Path, stamp: str) -> None:
    """Whole or not at all, since runs that start together share the folder."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with open(folder.parent / f".{PLUGIN_ID}.lock", "w") as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)
        if _holds(folder, stamp):
            return
        with tempfile.TemporaryDirectory(prefix=f".{PLUGIN_ID}.", dir=folder.parent) as beside:
            shutil.copytree(built, f"{beside}/new")
            if folder.exists():
                folder.rename(f"{beside}/old")
            os.rename(f"{beside}/new", folder)
