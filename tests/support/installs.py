"""outhaul as a stranger gets it, with no extra, each way in a virtual environment under .tools/installs.

`python -m tests.support.installs` makes them afresh, with the versions in the lock.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
FOLDER = CHECKOUT / ".tools" / "installs"
FROM_WHEEL, FROM_GIT, OF_RELEASE = FOLDER / "wheel", FOLDER / "git", FOLDER / "release"
RELEASE_COMMIT = "deca0516383d4a9816d43c4ba0ca35650865db9f"

UV = sys.executable, "-m", "uv", "--quiet"
GIT = "git", "-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false"


def has_release_commit():
    """A shallow clone does not, nor does an unpacked archive."""
    asking = ["git", "cat-file", "-e", RELEASE_COMMIT]
    return subprocess.run(asking, cwd=CHECKOUT, capture_output=True).returncode == 0


def install_wheel_with_pip(source):
    """The wheel is built from the sdist, so a file that either leaves out is missed."""
    run(*UV, "build", "--python", sys.executable, "--no-build-isolation", cwd=source)
    [wheel] = source.glob("dist/*.whl")
    # uv brings the dependencies, in a tenth of pip's time.
    install(FROM_WHEEL, source, "--requirements", "pyproject.toml")
    pip = sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"
    run(*pip, "--python", FROM_WHEEL, "install", "--no-index", "--no-compile", wheel, cwd=source)


def install_git_url_with_uv(source):
    for step in ["init"], ["add", "."], ["commit", "--message", "The working tree"]:
        run(*GIT, *step, cwd=source)
    install(FROM_GIT, source, f"git+{source.as_uri()}")


def install_release(source):
    """With the dependencies that its own lock names."""
    source.mkdir()
    run("git", "archive", "--output", source / "release.tar", RELEASE_COMMIT, cwd=CHECKOUT)
    run("tar", "-xf", "release.tar", cwd=source)
    install(OF_RELEASE, source, "--compile-bytecode", ".")


def install(venv, source, *what):
    run(*UV, "venv", "--clear", "--python", sys.executable, venv, cwd=source)
    locked = "--constraints", "requirements.lock", "--build-constraints", "requirements.lock"
    run(*UV, "pip", "install", "--python", venv, *locked, *what, cwd=source)


def copy_working_tree(source):
    for package in "outhaul", "publisher", "workers", "batch", "telemetry", "core":
        shutil.copytree(CHECKOUT / package, source / package, ignore=shutil.ignore_patterns("__pycache__"))
    for name in "pyproject.toml", "requirements.lock", "README.md", "LICENSE", ".gitignore":
        shutil.copy(CHECKOUT / name, source)


def run(*command, cwd):
    ran = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    if ran.returncode:
        sys.exit(f"error: `{' '.join(map(str, command))}` failed:\n{ran.stdout}{ran.stderr}")


def main():
    with tempfile.TemporaryDirectory() as scratch:
        source = Path(scratch, "source")
        copy_working_tree(source)
        install_wheel_with_pip(source)
        install_git_url_with_uv(source)
        if has_release_commit() and not (done := OF_RELEASE / RELEASE_COMMIT).exists():
            install_release(Path(scratch, "release"))
            done.touch()


if __name__ == "__main__":
    main()
