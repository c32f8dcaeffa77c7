"""Real bytes between this machine's disk and MinIO, or another folder. boto3 and hashlib check them."""

import hashlib
import os
import random
import shutil
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks import tools
from benchmarks.measure import Run, measure
from benchmarks.minio import run_minio
from benchmarks.race import Check, Options, Result, best, entrants, environment, middle_of, scratch, speedup
from benchmarks.standin.seeding import shaped_keys
from benchmarks.tools import Tool, outhaul
from outhaul.demo.servers import S3Server

MIB = 2**20
# On two cores, more workers only make MinIO slower.
SMALL_PEERS = tools.s5cmd(16), tools.s5cmd(256)
LARGE_PEERS = tools.s5cmd_in_parts(5, 50), tools.s5cmd_in_parts(8, 16)


def upload(options: Options) -> Result:
    return _small(options, "upload {} to MinIO", "disk", "s3", 1.3)


def download(options: Options) -> Result:
    return _small(options, "download {} from MinIO", "s3", "disk", 1.5)


def local_copy(options: Options) -> Result:
    sizes = _small_files(options)
    runs = _race(options, sizes, "disk", "disk", [tools.local_rclone(4), tools.local_rclone(32)])
    workload = f"copy {len(sizes):,} files of 4 KiB between local folders"
    return Result(workload, runs, [speedup(runs, "rclone", 0.7, 1)])


def upload_large(options: Options) -> Result:
    return _large(options, "upload {} to MinIO", "disk", "s3")


def download_large(options: Options) -> Result:
    return _large(options, "download {} from MinIO", "s3", "disk")


def _small_files(options: Options) -> dict[str, int]:
    return dict.fromkeys(shaped_keys("hashed", options.scaled(3000)), 4096)


def _small(options: Options, workload: str, source: str, target: str, aim: float) -> Result:
    sizes = _small_files(options)
    runs = _race(options, sizes, source, target, SMALL_PEERS)
    return Result(workload.format(f"{len(sizes):,} files of 4 KiB"), runs, [speedup(runs, "s5cmd", 1, aim)])


def _large(options: Options, workload: str, source: str, target: str) -> Result:
    size_mib = options.scaled(512)
    runs = _race(options, dict.fromkeys(("a.bam", "b.bam"), size_mib * MIB), source, target, LARGE_PEERS)
    ours, theirs = best(runs, "outhaul"), best(runs, "s5cmd")
    checks = [
        speedup(runs, "s5cmd", 1, 1.3),
        Check("peak MB", ours and ours.peak_mb, 200, 100, at_most=True),
        Check("peak MB, s5cmd", theirs and theirs.peak_mb),
    ]
    return Result(workload.format(f"2 files of {size_mib} MiB"), runs, checks)


def _race(
    options: Options, sizes: Mapping[str, int], source_on: str, target_on: str, peers: Sequence[Tool]
) -> list[Run]:
    """Each run begins with nothing left to write to the disk. One to a disk ends when `sync` returns."""
    with run_minio(tools.program("minio")) as server, scratch() as disk:
        wanted, source = write_files(disk / "work", sizes), f"{disk}/work/"
        if source_on == "s3":
            source = upload_files(server, disk / "work", list(sizes))

        def once(tool: Tool) -> Run:
            target = f"{disk}/results/" if target_on == "disk" else f"s3://{server.bucket('results')}/out/"
            command = tool.command(source, target, server.url)
            if target_on == "disk":
                command = ["sh", "-c", '"$@" && sync', "sh", *command]
            os.sync()
            with scratch() as folder:
                run = measure(tool.name, command, environment(server), folder, whole_family=True)
            found = _take_files(Path(target)) if target_on == "disk" else _take_objects(server, target)
            if bad := len({key for key, _ in wanted.items() ^ found.items()}):
                run.problem = f"{bad:,} missing, wrong or extra; {run.problem or 'exit 0'}"
            return run

        # In turns, since MinIO and the disk's cache drift by more than the tools differ.
        candidates = entrants(options, [outhaul(), *peers])
        rounds = [[once(tool) for tool in candidates] for _ in range(2 * options.repeats - 1)]
        return [middle_of(runs) for runs in zip(*rounds, strict=True)]


def write_files(folder: Path, sizes: Mapping[str, int]) -> dict[str, str]:
    """Gives each one's digest."""
    for key, size in sizes.items():
        (path := folder / key).parent.mkdir(parents=True, exist_ok=True)
        chance = random.Random(key)
        with path.open("wb") as file:
            file.writelines(chance.randbytes(min(MIB, left)) for left in range(size, 0, -MIB))
    return _digests(folder)


def _digests(folder: Path) -> dict[str, str]:
    def digest(path: Path) -> str:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    return {str(path.relative_to(folder)): digest(path) for path in folder.rglob("*") if path.is_file()}


def upload_files(server: S3Server, folder: Path, keys: list[str]) -> str:
    bucket, client = server.bucket("work"), server.client
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda key: client.upload_file(str(folder / key), bucket, f"run/{key}"), keys))
    return f"s3://{bucket}/run/"


def _take_files(folder: Path) -> dict[str, str]:
    """The digests of what a run wrote, which is then removed."""
    found = _digests(folder)
    shutil.rmtree(folder, ignore_errors=True)
    return found


def _take_objects(server: S3Server, url: str) -> dict[str, str]:
    client, (bucket, _, prefix) = server.client, url.removeprefix("s3://").partition("/")
    found = {}
    for page in client.get_paginator("list_objects_v2").paginate(Bucket=bucket):
        keys = [entry["Key"] for entry in page.get("Contents", ())]
        for key in keys:
            digest = hashlib.sha256()
            for chunk in client.get_object(Bucket=bucket, Key=key)["Body"].iter_chunks(MIB):
                digest.update(chunk)
            found[key.removeprefix(prefix)] = digest.hexdigest()
        if keys:
            client.delete_objects(Bucket=bucket, Delete={"Objects": [{"Key": key} for key in keys]})
    return found
