"""What a delivery costs beyond its copies, with real bytes on MinIO: proof on a fresh head, and sums."""

import os
import shlex
from collections.abc import Callable, Sequence

from benchmarks import tools
from benchmarks.measure import Run, measure
from benchmarks.minio import run_minio
from benchmarks.race import Check, Options, Result, best, entrants, environment, middle_of, scratch, speedup
from benchmarks.real_bytes import MIB, upload_files, write_files
from benchmarks.standin.seeding import shaped_keys
from benchmarks.tools import Tool, outhaul
from outhaul.demo.servers import S3Server


def upload_again(options: Options) -> Result:
    """rclone too compares content. `s5cmd sync` goes by size and date, and reads no file."""
    sizes, workload = _files(options)
    with run_minio(tools.program("minio")) as server, scratch() as disk:
        write_files(disk, sizes)
        bucket, client = server.bucket("results"), server.client
        client.put_bucket_versioning(Bucket=bucket, VersioningConfiguration={"Status": "Enabled"})

        def once(tool: Tool) -> Run:
            prefix = f"{tool.name.split()[0]}/"
            command = tool.command(f"{disk}/", f"s3://{bucket}/{prefix}", server.url)
            if not client.list_objects_v2(Bucket=bucket, Prefix=prefix, MaxKeys=1)["KeyCount"]:
                _afresh(tool, command, server)
            run = _afresh(tool, command, server)
            pages = client.get_paginator("list_object_versions").paginate(Bucket=bucket, Prefix=prefix)
            if (writes := sum(len(page.get("Versions", ())) for page in pages)) != len(sizes):
                run.problem = f"{writes:,} writes of {len(sizes):,} files"
            return run

        runs = _in_turns(options, [outhaul(), tools.rclone(32), tools.s5cmd(16, "sync")], once)
    checks = [speedup(runs, "rclone"), speedup(runs, "s5cmd")]
    return Result(f"upload {workload} again, with no ledger", runs, checks)


def sums(options: Options) -> Result:
    sizes, workload = _files(options)
    with run_minio(tools.program("minio")) as server, scratch() as disk:
        wanted = {f"{digest}  {key}" for key, digest in write_files(disk, sizes).items()}
        source = upload_files(server, disk, list(sizes))

        def once(tool: Tool) -> Run:
            bucket = server.bucket("results")
            run = _afresh(tool, tool.command(source, f"s3://{bucket}/", server.url), server)
            if tool.name == "outhaul" and not run.problem:
                run.output = server.client.get_object(Bucket=bucket, Key="SHA256SUMS")["Body"].read().decode()
            if set(run.output.splitlines()) != wanted:
                run.problem = f"wrong sums; {run.problem or 'exit 0'}"
            return run

        runs = _in_turns(options, [Tool("outhaul", _with_sums), Tool("rclone", _copy_then_hash)], once)
    ours = best(runs, "outhaul")
    checks = [speedup(runs, "rclone"), Check("peak MB", ours and ours.peak_mb)]
    return Result(f"copy {workload}, with SHA-256 sums", runs, checks)


def _files(options: Options) -> tuple[dict[str, int], str]:
    small, large_mib = options.scaled(3000), options.scaled(512)
    sizes = dict.fromkeys(shaped_keys("hashed", small), 4096) | dict.fromkeys(("a", "b"), large_mib * MIB)
    return sizes, f"{small:,} files of 4 KiB and 2 of {large_mib} MiB on MinIO"


def _afresh(tool: Tool, command: Sequence[str], server: S3Server) -> Run:
    os.sync()
    with scratch() as folder:
        return measure(tool.name, command, environment(server), folder, whole_family=True)


def _in_turns(options: Options, candidates: Sequence[Tool], once: Callable[[Tool], Run]) -> list[Run]:
    rounds = [[once(tool) for tool in entrants(options, candidates)] for _ in range(options.repeats)]
    return [middle_of(runs) for runs in zip(*rounds, strict=True)]


def _with_sums(source: str, target: str, endpoint: str | None) -> list[str]:
    return outhaul("--sums", f"{target}SHA256SUMS").command(source, target, endpoint)


def _copy_then_hash(source: str, target: str, endpoint: str | None) -> list[str]:
    program, _, *settings, its_source, _ = copy = tools.rclone(32).command(source, target, endpoint)
    hashing = [program, "hashsum", "sha256", "--download", *settings, its_source]
    return ["sh", "-c", f"{shlex.join(copy)} && {shlex.join(hashing)}"]
