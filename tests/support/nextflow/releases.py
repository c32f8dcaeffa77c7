"""Real Nextflow for the tests, put together in .tools/nextflow from the jars on Maven Central.

`python -m tests.support.nextflow.releases` fetches what is missing and prints each launcher's path.
The tests only use what it has left.

Each folder rig/plugins/ID becomes the installed plugin ID@0.0.0. It holds Groovy files and an
`extensions.idx` that names their extension classes. They are compiled against the oldest release, whose
classes the later ones can load.
"""

import fcntl
import hashlib
import os
import re
import shutil
import ssl
import struct
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from outhaul.demo import programs, servers
from outhaul_core.errors import OuthaulError

VERSIONS = ("24.10.0", "25.04.4")
JAVA_VERSIONS = range(17, 24)  # those that every release above accepts
PLUGIN_VERSION = "0.0.0"
S3_PLUGIN = "nf-amazon"

RIG = Path(__file__).resolve().parent / "rig"
TOOLS = RIG.parents[3] / ".tools"
FOLDER = TOOLS / "nextflow"
READY = FOLDER / "ready"

QUIET_ENV = {
    "NXF_OFFLINE": "true",
    "NXF_DISABLE_CHECK_LATEST": "true",
    "NXF_ANSI_LOG": "false",
    "AWS_EC2_METADATA_DISABLED": "true",
}


@dataclass(frozen=True)
class Release:
    """A Nextflow with the test plugins installed. Give `os.environ | release.env` to a child process."""

    version: str
    launcher: Path
    is_ours: bool
    env: dict[str, str]


def is_fetched() -> bool:
    """And from the rig as it is now."""
    return READY.exists() and READY.read_text() == _rig_digest()


def our_release(version: str) -> Release:
    home = FOLDER / "homes" / version
    launcher = FOLDER / version / "bin" / "nextflow"
    env = _environment(launcher.parent, home) | {"NXF_HOME": str(home)}
    return Release(version, launcher, True, env)


def named_release(launcher: Path, plugins: Path | None) -> Release:
    """Someone's own Nextflow. The plugins in `plugins` are linked, so that tests add nothing to that folder.

    Its NXF_HOME stays the default one, where the official launcher keeps the jar that it has downloaded.
    """
    home = FOLDER / "homes" / f"named-{_digest([str(launcher), str(plugins)])}"
    _install_plugins(home, dict.fromkeys(set(_plugin_ids()) - {S3_PLUGIN}, PLUGIN_VERSION))
    for plugin in plugins.iterdir() if plugins else ():
        if plugin.is_dir() and "outhaul" not in plugin.name:
            _link(home / "plugins" / plugin.name, plugin)
    # Whatever its file is called, it is the `nextflow` on PATH.
    folder = launcher.parent
    if launcher.name != "nextflow":
        folder = home / "bin"
        _link(folder / "nextflow", launcher)
    env = _environment(folder, home)
    said = _run([launcher, "-version"], env=os.environ | env)
    version = re.search(r"version (\S+)", said)
    if not version:
        raise OuthaulError(f"{launcher} does not say which Nextflow it is: {said}")
    return Release(version[1], launcher, False, env)


def fetch_release(version: str) -> Path:
    """The path of a release's launcher, once the release has run a pipeline."""
    folder, jars = FOLDER / version, fetch_jars(f"nextflow-{version}")
    launcher = folder / "bin" / "nextflow"

    def assemble() -> None:
        launcher.parent.mkdir(parents=True)
        shutil.copy(RIG / "launcher.sh", launcher)
        launcher.chmod(0o755)
        (folder / "lib").symlink_to(jars)
        (folder / "java").symlink_to(java())
        with tempfile.TemporaryDirectory() as scratch:
            # The JVM saves the classes that this run loads, and later starts map them ready parsed.
            saving = {"NXF_HOME": scratch, "NXF_OPTS": "-XX:ArchiveClassesAtExit=classes.jsa"}
            env = servers.isolated_environment() | QUIET_ENV | saving
            Path(scratch, "nextflow.config").write_text("trace.enabled = true\n")
            _run([launcher, "run", RIG / "warm-up.nf"], env=env, cwd=scratch)
            for archive in Path(scratch).glob("classes.jsa"):
                shutil.move(archive, folder)

    _build(folder, [jars.with_name(f"{jars.name}.done"), RIG / "launcher.sh", str(java())], assemble)
    return launcher


def fetch_jars(profile: str) -> Path:
    """The folder that holds the jars of one profile in rig/pom.xml."""
    folder = FOLDER / "jars" / profile

    def copy() -> None:
        print(f"fetching {profile} from Maven Central", file=sys.stderr)
        command = [
            *(programs.find_program("mvn", TOOLS), "--batch-mode", "--quiet", "--strict-checksums"),
            *("--file", RIG / "pom.xml", "--activate-profiles", profile),
            f"-Dmaven.repo.local={TOOLS / 'cache' / 'maven'}",
            "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies",
            *("-DincludeScope=runtime", f"-DoutputDirectory={folder}"),
        ]
        home = _java_properties(java())["java.home"]
        with (FOLDER / "maven.lock").open("w") as lock:  # lint may be fetching too, into the same repository
            fcntl.flock(lock, fcntl.LOCK_EX)
            _run([*command, *_trust_options()], env=os.environ | {"JAVA_HOME": home})

    _build(folder, [RIG / "pom.xml"], copy)
    return folder


@cache
def java() -> Path:
    """The Java that was chosen before, else the one on PATH if it will do, else conda-forge's."""
    link = FOLDER / "java"
    if not link.exists():
        found = shutil.which("java")
        version = _java_properties(Path(found)).get("java.specification.version") if found else None
        suits = version in map(str, JAVA_VERSIONS)
        _link(link, Path(found) if found and suits else programs.install_program("java", TOOLS))
    return link.readlink()


def install_our_plugins(version: str) -> None:
    with zipfile.ZipFile(FOLDER / version / "lib" / f"nextflow-{version}.jar") as jar:
        defaults = dict(line.split("@") for line in jar.read("META-INF/plugins-info.txt").decode().split())
    # Under the version that the release asks for, it starts by itself at the first s3:// path.
    versions = dict.fromkeys(_plugin_ids(), PLUGIN_VERSION) | {S3_PLUGIN: defaults[S3_PLUGIN]}
    _install_plugins(FOLDER / "homes" / version, versions)


def compile_plugin(plugin_id: str) -> None:
    sources, folder = RIG / "plugins" / plugin_id, FOLDER / "classes" / plugin_id
    groovy = sorted(sources.rglob("*.groovy"))

    def compile_sources() -> None:
        jars = [FOLDER / VERSIONS[0] / "lib", FOLDER / "jars" / S3_PLUGIN]
        class_path = os.pathsep.join(str(each / "*") for each in jars)
        compiler = "org.codehaus.groovy.tools.FileSystemCompiler"
        _run([java(), "-XX:TieredStopAtLevel=1", "-cp", class_path, compiler, "-d", folder, *groovy])
        (folder / "META-INF").mkdir()
        shutil.copy(sources / "extensions.idx", folder / "META-INF")

    _build(folder, [*groovy, sources / "extensions.idx"], compile_sources)


def _plugin_ids() -> list[str]:
    return sorted(folder.name for folder in (RIG / "plugins").iterdir() if any(folder.rglob("*.groovy")))


def _install_plugins(home: Path, versions: dict[str, str]) -> None:
    (home / "plugins").mkdir(parents=True, exist_ok=True)
    for plugin_id, version in versions.items():
        _install_plugin(home / "plugins" / f"{plugin_id}-{version}", plugin_id, version)


def _install_plugin(folder: Path, plugin_id: str, version: str) -> None:
    classes = FOLDER / "classes" / plugin_id

    def install() -> None:
        shutil.copytree(classes, folder / "classes")
        manifest = f"Manifest-Version: 1.0\nPlugin-Id: {plugin_id}\nPlugin-Version: {version}\n"
        (folder / "classes" / "META-INF" / "MANIFEST.MF").write_text(manifest)
        if plugin_id == S3_PLUGIN:
            (folder / "lib").symlink_to(FOLDER / "jars" / S3_PLUGIN)

    # Nextflow takes whatever it finds among the plugins for one, so the records are kept outside.
    _build(folder, [classes.with_name(f"{plugin_id}.done")], install, records=folder.parent.parent)


def _environment(launcher_folder: Path, home: Path) -> dict[str, str]:
    path = f"{launcher_folder}{os.pathsep}{os.environ.get('PATH', os.defpath)}"
    return QUIET_ENV | {"PATH": path, "NXF_PLUGINS_DIR": str(home / "plugins")}


def _build(
    folder: Path, inputs: Iterable[Path | str], make: Callable[[], None], records: Path | None = None
) -> None:
    """Make `folder` afresh unless it was finished from the same inputs. One process does, and others wait."""
    records = records or folder.parent
    records.mkdir(parents=True, exist_ok=True)
    done, digest = records / f"{folder.name}.done", _digest([str(folder), *inputs])
    with (records / f"{folder.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if folder.exists() and done.exists() and done.read_text() == digest:
            return
        done.unlink(missing_ok=True)
        shutil.rmtree(folder, ignore_errors=True)
        make()
        done.write_text(digest)


def _digest(inputs: Iterable[Path | str]) -> str:
    parts = (each.read_bytes() if isinstance(each, Path) else each.encode() for each in inputs)
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:16]


def _rig_digest() -> str:
    plugins = sorted(file for file in (RIG / "plugins").rglob("*") if file.is_file())
    return _digest([*VERSIONS, RIG / "pom.xml", RIG / "launcher.sh", *plugins])


def _link(link: Path, target: Path) -> None:
    link.parent.mkdir(parents=True, exist_ok=True)
    fresh = link.with_name(f".{link.name}.{os.getpid()}")
    fresh.symlink_to(target.absolute())
    fresh.replace(link)


def _java_properties(program: Path) -> dict[str, str]:
    said = subprocess.run([program, "-XshowSettings:properties", "-version"], capture_output=True, text=True)
    return dict(re.findall(r"^ +(\S+) = (.*)$", said.stderr, re.MULTILINE))


def _trust_options() -> list[str]:
    """conda-forge's Java knows only public authorities. Give it this machine's, which a proxy may need."""
    certificates = ssl.create_default_context().get_ca_certs(binary_form=True)
    if not certificates or not java().is_relative_to(TOOLS):
        return []
    # A JKS file, less the closing digest, which is read only if there is a password.
    content = struct.pack(">III", 0xFEEDFEED, 2, len(certificates))
    for number, der in enumerate(certificates):
        content += struct.pack(">IH4sQH5sI", 2, 4, b"%04d" % number, 0, 5, b"X.509", len(der)) + der
    (store := FOLDER / "trusted.jks").write_bytes(content)
    return [f"-Djavax.net.ssl.trustStore={store}", "-Djavax.net.ssl.trustStoreType=JKS"]


def _run(command: list[Path | str], env: dict[str, str] | None = None, cwd: str | None = None) -> str:
    ran = subprocess.run(command, env=env, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if ran.returncode:
        raise OuthaulError(f"{command[0]} ended with {ran.returncode}:\n{ran.stdout}{ran.stderr}")
    return ran.stdout


def main() -> int:
    try:
        fetch_jars(S3_PLUGIN)
        for version in VERSIONS:
            print(fetch_release(version))
        for plugin_id in _plugin_ids():
            compile_plugin(plugin_id)
        for version in VERSIONS:
            install_our_plugins(version)
        READY.write_text(_rig_digest())
    except OuthaulError as error:
        print(f"error: {error}", file=sys.stderr)
        return error.exit_code
    return 0


if __name__ == "__main__":
    sys.exit(main())
