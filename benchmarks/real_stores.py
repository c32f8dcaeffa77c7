"""The same race with real bytes: on MinIO, or on buckets of your own."""

import os
import random
import secrets
import sys
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from benchmarks import tools
from benchmarks.measure import Run, measure
from benchmarks.minio import run_minio
from benchmarks.race import Options, Result, entrants, environment, median_run, scratch, speedup
from benchmarks.standin.seeding import shaped_keys
from benchmarks.tools import RCLONE, S5CMD, Tool, outhaul
from outhaul_core import urls
from outhaul_core.errors import RequestError


def minio(options: Options) -> Result:
    files, large = options.scaled(3000), options.scaled(4)
    sizes = dict.fromkeys(shaped_keys("hashed", files), 4096) | {
        f"bam/{n}.bam": 32 * 2**20 for n in range(large)
    }
    with run_minio(tools.program("minio")) as server, ThreadPoolExecutor(8) as pool:
        work, results, client = server.bucket("work"), server.bucket("results"), server.client

        def upload(key: str) -> None:
            client.put_object(Bucket=work, Key=f"run/{key}", Body=random.Random(key).randbytes(sizes[key]))

        list(pool.map(upload, sizes))
        runs = _race(
            options, client, environment(server), f"s3://{work}/run/", f"s3://{results}/", by_bytes=True
        )
    return Result(f"MinIO, real bytes: {files:,} files of 4 KiB, {large} of 32 MiB", runs, [speedup(runs)])


def own_buckets(options: Options, source: str, target: str) -> Result:
    """With your credentials and endpoint. Each run writes beneath a new prefix, which is emptied after it."""
    import boto3

    source, target = (url.removesuffix("/") + "/" for url in (urls.parse(source), urls.parse_target(target)))
    if not (source.startswith("s3://") and target.startswith("s3://")):
        raise RequestError("the benchmark copies from S3 to S3", "give two s3:// prefixes")
    if target.startswith(source):
        raise RequestError("the target lies inside the source", "choose another prefix")
    runs = _race(options, boto3.client("s3"), os.environ, source, target, by_bytes=False)
    return Result(f"{source} to {target}", runs, [speedup(runs)])


def _listed(client: Any, url: str) -> dict[str, dict[str, Any]]:
    bucket, prefix = urls.split(url)
    pages = client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix)
    return {entry["Key"][len(prefix) :]: entry for page in pages for entry in page.get("Contents", ())}


def _race(
    options: Options, client: Any, env: Mapping[str, str], source: str, parent: str, *, by_bytes: bool
) -> list[Run]:
    wanted = {key: entry for key, entry in _listed(client, source).items() if key and not key.endswith("/")}
    if not wanted:
        raise RequestError(f"{source} holds no files", "name a prefix that has some")
    endpoint = env.get("AWS_ENDPOINT_URL_S3") or env.get("AWS_ENDPOINT_URL")
    source_bucket, target_bucket = urls.split(source)[0], urls.split(parent)[0]

    def read(bucket: str, entry: dict[str, Any]) -> bytes:
        return client.get_object(Bucket=bucket, Key=entry["Key"])["Body"].read()

    def arrived(entry: dict[str, Any], copy: dict[str, Any] | None) -> bool:
        if copy is None or copy["Size"] != entry["Size"]:
            return False
        return (
            not by_bytes
            or copy["ETag"] == entry["ETag"]
            or read(target_bucket, copy) == read(source_bucket, entry)
        )

    def once(tool: Tool) -> Run:
        target = f"{parent}outhaul-bench-{secrets.token_hex(8)}/"
        print(f"  writing beneath {target}", file=sys.stderr)
        with scratch() as folder:
            run = measure(tool.name, tool.command(source, target, endpoint), env, folder)
        found = _listed(client, target)
        if bad := sum(not arrived(entry, found.get(key)) for key, entry in wanted.items()):
            run.problem = f"{bad:,} missing or wrong; {run.problem or 'exit 0'}"
        written = [{"Key": entry["Key"]} for entry in found.values()]
        for start in range(0, len(written), 1000):
            reply = client.delete_objects(
                Bucket=target_bucket, Delete={"Objects": written[start : start + 1000]}
            )
            if reply.get("Errors"):
                print(f"  could not empty {target}: {reply['Errors'][0]['Code']}", file=sys.stderr)
        return run

    candidates = entrants(options, [outhaul(), *S5CMD, *RCLONE])
    return [median_run(options, lambda tool=tool: once(tool)) for tool in candidates]
