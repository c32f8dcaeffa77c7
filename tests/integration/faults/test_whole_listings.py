"""On a real MinIO, which cuts a listing short when it is asked to start after a key."""

import asyncio
import io
import tarfile

import pytest

from outhaul_core.pacer import RetryPolicy
from outhaul_core.storage.paced import PacedStores
from outhaul_core.storage.s3.native import NativeTransport
from outhaul_core.storage.store import Connection
from outhaul_core.storage.stores import Stores
from outhaul_publisher.lookup.listing import walk
from outhaul_publisher.lookup.objects import look_up

QC = [f"run/qc/{n:04}" for n in range(250)]
SIBLINGS = [*(f"run/qc-raw/{n:04}" for n in range(950)), *QC]
ODD = ["run/qc.x", "run/qc0", "run/.a/x", "run/.b/x", "run/é +%2F&/x", "run/z[1]/x", "run/m"]
MARKERS = ["run/", "run/qc/", "run/empty/", "run/m/"]


def fill(minio, bucket, keys):
    """MinIO unpacks an archive much sooner than it takes as many uploads."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for key in keys:
            archive.addfile(tarfile.TarInfo(key))
    unpack = {"snowball-auto-extract": "true"}
    minio.client.put_object(Bucket=bucket, Key="all.tar", Body=packed.getvalue(), Metadata=unpack)


def keys_in(minio, bucket, prefix):
    pages = minio.client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix)
    return sorted(each["Key"] for page in pages for each in page.get("Contents", []))


def reaching(work):
    async def run():
        paced = PacedStores(Stores(Connection()), RetryPolicy())
        try:
            return await work(paced)
        finally:
            await paced.aclose()

    return asyncio.run(run())


@pytest.fixture(scope="module")
def _filled(minio):
    fill(minio, name := minio.bucket(), SIBLINGS + ODD)
    for marker in MARKERS:
        minio.client.put_object(Bucket=name, Key=marker)
    return name


@pytest.fixture
def bucket(_filled, minio, point_at):
    point_at(minio)
    return _filled


@pytest.fixture
def wire(monkeypatch):
    """Each request that is sent, with how many were then in flight."""
    sent, in_flight, send = [], [], NativeTransport.send

    async def watched(self, call, *rest):
        in_flight.append(call)
        sent.append((call, len(in_flight)))
        try:
            return await send(self, call, *rest)
        finally:
            in_flight.remove(call)

    monkeypatch.setattr(NativeTransport, "send", watched)
    return sent


def test_a_folder_beside_one_that_shares_its_stem_is_published_whole(bucket, standin, minio, cli, point_at):
    point_at(standin)
    target = standin.bucket()

    ran = cli("publish", f"s3://{bucket}/run/", f"s3://{target}/", "--source-endpoint-url", minio.url)

    assert ran.code == 0, ran
    assert keys_in(standin, target, "") == sorted(key.removeprefix("run/") for key in SIBLINGS + ODD)


def test_a_complete_target_loses_nothing_to_a_prune(bucket, minio, cli, tmp_path):
    for key in QC:
        (path := tmp_path / key).parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    (tmp_path / "run/qc/stale").touch()
    flags = "--prune", "--exclude", "qc-raw", "--overwrite", "false"

    ran = cli("publish", f"s3://{bucket}/run/", f"{tmp_path}/run/", *flags)

    assert ran.code == 0, ran
    assert sorted(f"run/qc/{path.name}" for path in (tmp_path / "run/qc").iterdir()) == QC


def test_a_listing_is_whole_and_parallel_and_never_starts_after_a_key(bucket, minio, wire):
    root = f"s3://{bucket}/"

    async def listed(paced):
        return [entry.url async for each in walk(paced.source(root), root + "run/") for entry in each.entries]

    assert sorted(reaching(listed)) == [root + key for key in keys_in(minio, bucket, "run/")]
    assert max(at_once for _, at_once in wire) >= 5
    assert not any("StartAfter" in call.params for call, _ in wire)


@pytest.mark.parametrize(
    "keys",
    [SIBLINGS + ODD, SIBLINGS[200:], QC[20:], ["run/.a/", "run/.b/"]],
    ids=lambda keys: keys[0],
)
def test_named_keys_are_all_found_in_a_few_requests(bucket, wire, keys):
    named = [f"s3://{bucket}/{key}" for key in keys]
    found = reaching(lambda paced: look_up(paced.source, [*named, named[-1] + "-absent"]))
    assert found.keys() == set(named) and not any(isinstance(each, Exception) for each in found.values())
    assert len(wire) <= 20
