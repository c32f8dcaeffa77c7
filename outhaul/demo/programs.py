"""Find a program on PATH, or install conda-forge's build of it into a folder, without root.

`python -m outhaul.demo.programs FOLDER NAME...` does it ahead of time and prints each program's path.
"""

import asyncio
import fcntl
import os
import shutil
import sys
from pathlib import Path

from outhaul_core.errors import OuthaulError, RequestError, UnreachableError
from outhaul_core.extras import require_extra

PACKAGES = {
    "aws": "awscli 2.36.*",
    "docker-compose": "docker-compose",
    "java": "openjdk 17.*",
    "minio": "minio-server",
    "mvn": "maven 3.*",
    "node": "nodejs",
    "prometheus": "prometheus",
    "rclone": "rclone",
    "redis-server": "redis-server",
    "redis-server@6.2": "redis-server 6.2.*",  # the oldest that conda-forge has
    "s5cmd": "s5cmd",
    "valkey-server": "valkey-server",
    "weed": "seaweedfs",
}


def find_program(name: str, folder: Path) -> Path:
    """The path of a program: the one on PATH, else the one in `folder`/bin, which is installed if need be."""
    found = shutil.which(name)
    return Path(found) if found else install_program(name, folder)


def install_program(name: str, folder: Path) -> Path:
    """The path of a program in `folder`/bin, which is installed if need be, whatever PATH holds."""
    link = folder.absolute() / "bin" / name
    if shutil.which(link):
        return link
    if name not in PACKAGES:
        raise RequestError(f"cannot install {name!r}", f"choose from {', '.join(PACKAGES)}")
    try:
        link.parent.mkdir(parents=True, exist_ok=True)
        with (folder / "install.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not link.exists():
                program = _install(name, folder.absolute())
                # The link comes last, so an interrupted install is never taken for a finished one.
                link.unlink(missing_ok=True)
                link.symlink_to(os.path.relpath(program, link.parent))
    except OSError as error:
        raise UnreachableError(
            f"cannot install {name} into {folder}: {error.strerror or error}", f"put {name} on PATH"
        ) from error
    return link


def _install(name: str, folder: Path) -> Path:
    """Give each program an environment of its own: their libraries need not agree, nor reach PATH."""
    rattler = require_extra("demo", "rattler", f"{name} is not on PATH, and fetching it")
    prefix, cache = folder / "envs" / name, folder / "cache"

    async def solve_and_install() -> None:
        records = await rattler.solve(
            ["conda-forge"],
            [PACKAGES[name]],
            gateway=rattler.Gateway(cache_dir=cache / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, prefix, cache_dir=cache / "packages", show_progress=False)

    shutil.rmtree(prefix, ignore_errors=True)
    try:
        asyncio.run(solve_and_install())
    except Exception as error:  # rattler's errors share no base class
        cause = " ".join(str(error).split())
        raise UnreachableError(
            f"cannot install {name} from conda-forge: {cause}", f"check the network, or put {name} on PATH"
        ) from error
    # A Docker plugin lives outside bin.
    for program in (prefix / "bin" / name.partition("@")[0], *prefix.glob(f"lib*/docker/cli-plugins/{name}")):
        if program.exists():
            return program
    raise UnreachableError(f"conda-forge's {PACKAGES[name]} holds no {name}", f"put {name} on PATH")


def main(arguments: list[str]) -> int:
    if len(arguments) < 2:
        print("usage: python -m outhaul.demo.programs FOLDER NAME...", file=sys.stderr)
        return RequestError.exit_code
    folder, *names = arguments
    try:
        for name in names:
            print(find_program(name, Path(folder)))
    except OuthaulError as error:
        print(f"error: {error}", file=sys.stderr)
        return error.exit_code
    return 0


if __name__ == "__main__":
    code = main(sys.argv[1:])
    sys.stdout.flush()
    # rattler's threads cannot be stopped, and one that wakes while Python shuts down crashes it.
    os._exit(code)
