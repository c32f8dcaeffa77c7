"""The commands that are compared: outhaul with its defaults, and each peer at its best settings."""

import os
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from outhaul.demo.programs import find_program

CHECKOUT = Path(__file__).resolve().parent.parent
OUTHAUL = str(Path(sys.executable).with_name("outhaul"))
_RCLONE_TUNING = (
    "--transfers 256 --checkers 256 --fast-list --checksum --s3-no-check-bucket --s3-copy-cutoff 64M"
)


@dataclass(frozen=True)
class Tool:
    name: str
    command: Callable[[str, str, str | None], list[str]]  # from source, target and endpoint


def program(name: str) -> str:
    tools = CHECKOUT / ".tools"
    return str(shutil.which(tools / "bin" / name) or find_program(name, tools))


def _endpoint(flag: str, url: str | None) -> list[str]:
    return [flag, url] if url else []


def outhaul(*options: str) -> Tool:
    return Tool("outhaul", lambda source, target, _: [OUTHAUL, "publish", source, target, "--json", *options])


def s5cmd(workers: int, verb: str = "cp") -> Tool:
    def command(source: str, target: str, endpoint: str | None) -> list[str]:
        settings = ["--log", "error", "--numworkers", str(workers), *_endpoint("--endpoint-url", endpoint)]
        return [program("s5cmd"), *settings, verb, f"{source}*", target]

    return Tool(f"s5cmd, {workers:,} workers", command)


def s5cmd_in_parts(parts_at_once: int, part_mib: int) -> Tool:
    def command(source: str, target: str, endpoint: str | None) -> list[str]:
        *start, sources, target = s5cmd(256).command(source, target, endpoint)
        return [*start, "--concurrency", str(parts_at_once), "--part-size", str(part_mib), sources, target]

    return Tool(f"s5cmd, {parts_at_once} parts of {part_mib} MiB at once", command)


def local_rclone(transfers: int) -> Tool:
    def command(source: str, target: str, _: str | None) -> list[str]:
        return [program("rclone"), "copy", "--config", os.devnull, f"--transfers={transfers}", source, target]

    return Tool(f"rclone, {transfers} files at once", command)


def rclone(parts_at_once: int) -> Tool:
    def command(source: str, target: str, endpoint: str | None) -> list[str]:
        remote = ["--config", os.devnull, "--s3-env-auth", "--s3-provider", "Other" if endpoint else "AWS"]
        tuning = [*_RCLONE_TUNING.split(), "--s3-upload-concurrency", str(parts_at_once)]
        places = [url.replace("s3://", ":s3:", 1) for url in (source, target)]
        return [program("rclone"), "copy", *remote, *_endpoint("--s3-endpoint", endpoint), *tuning, *places]

    return Tool(f"rclone, {parts_at_once} parts at once", command)


def aws_cp() -> Tool:
    def command(source: str, target: str, endpoint: str | None) -> list[str]:
        return [program("aws"), "s3", "cp", "--only-show-errors", source, target]

    return Tool("aws s3 cp", command)


S5CMD = (s5cmd(256), s5cmd(1024))
RCLONE = (rclone(32), rclone(256))
