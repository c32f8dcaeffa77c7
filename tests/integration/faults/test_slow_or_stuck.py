"""Slow is not stuck, and stuck is not for ever."""

import asyncio
import os
import signal
import subprocess
import sys
import threading
import time

import pytest
import uvloop

import outhaul
from outhaul_core import progress
from outhaul_core.storage.azure import AzureStore
from outhaul_core.storage.google import GoogleStore
from outhaul_core.storage.store import ABSENT, Connection, Properties
from outhaul_core.storage.stores import Stores
from tests.support.cluster import Workers, wait_until
from tests.support.emulators import azurite, gcs
from tests.support.scene import MIB, Scene, plant, publish, tree

__all__ = ["azurite", "gcs"]


@pytest.fixture(autouse=True)
def _ledger_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def with_a_disk_that(monkeypatch, waits):
    """Each call copies one byte."""

    def copy_file_range(reader, writer, _):
        waits()
        return os.write(writer, os.read(reader, 1))

    monkeypatch.setattr(os, "copy_file_range", copy_file_range, raising=False)


def test_a_local_copy_that_outlasts_the_stall_timeout_is_made_once(tmp_path, monkeypatch):
    with_a_disk_that(monkeypatch, lambda: time.sleep(0.05))
    plant(tmp_path, {"src/a": bytes(range(32))})
    result = publish(tmp_path / "src/a", tmp_path / "dst/a", stall_timeout=1.5)
    assert tree(tmp_path / "dst") == {"a": bytes(range(32))}
    assert [record.status for record in result.trace()] == ["COMPLETED"]


def test_a_local_copy_that_hangs_ends_the_run_and_never_lands_late(tmp_path, monkeypatch):
    monkeypatch.setattr("outhaul_core.threads.ABANDON_AFTER_S", 0.1)
    monkeypatch.setattr("outhaul_workers.embedded.executor.GRACE_S", 0)
    mended, hanging = threading.Event(), set()
    with_a_disk_that(monkeypatch, lambda: (hanging.add(threading.current_thread()), mended.wait(60)))
    plant(tmp_path, {"src/a": b"a"})
    try:
        with pytest.raises(outhaul.UnreachableError, match="no progress"):
            publish(tmp_path / "src/a", tmp_path / "dst/a", stall_timeout=0.5)
        assert hanging and all(thread.is_alive() for thread in hanging)
    finally:
        mended.set()
    for thread in hanging:
        thread.join(60)
    assert not tree(tmp_path / "dst")


def test_a_call_that_hangs_does_not_keep_python_from_exiting():
    script = (
        "import asyncio, threading; from outhaul_core import threads; threads.ABANDON_AFTER_S = 0\n"
        "asyncio.run(asyncio.wait_for(threads.Threads(1, 'test').run(threading.Event().wait), 0.1))"
    )
    assert (
        "TimeoutError"
        in subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=60).stderr
    )


def on(kind, scenario):
    """`scenario` gets the store, and a way to count how often a request tells of progress."""

    async def signs_of(request):
        signs = []
        progress.listener.set(lambda: signs.append(1))
        return await request, len(signs)

    async def run():
        store = kind()
        try:
            return await scenario(store, signs_of)
        finally:
            await store.close()

    return uvloop.run(run())


@pytest.mark.parametrize(
    ("kind", "scheme", "server"), [(GoogleStore, "gs", "gcs"), (AzureStore, "az", "azurite")]
)
def test_a_large_body_tells_of_progress_both_ways(kind, scheme, server, request, point_at):
    url, data = f"{scheme}://{point_at(request.getfixturevalue(server)).bucket()}/a", os.urandom(2 * MIB)

    async def scenario(store, signs_of):
        written, going = await signs_of(store.write(url, data, ABSENT, Properties()))
        read, coming = await signs_of(store.read(url, written.etag, 0, len(data)))
        assert read == data and going > 4 and coming > 4

    on(kind, scenario)


def test_a_body_that_s3_takes_slowly_is_progress(monkeypatch):
    monkeypatch.setattr("outhaul_core.storage.s3.http.TICK_S", 0.01)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "key"), monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "secret")
    size, signs = 16 * MIB, []

    async def take_slowly(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        for _ in range(size // MIB):
            await reader.readexactly(MIB), await asyncio.sleep(0.03)
        writer.write(b'HTTP/1.1 200 OK\r\nETag: "e"\r\nContent-Length: 0\r\n\r\n')
        writer.close()

    async def upload():
        progress.listener.set(lambda: signs.append(1))
        async with await asyncio.start_server(take_slowly, "127.0.0.1") as server:
            stores = Stores(Connection(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"))
            await stores.target("s3://b/").write("s3://b/a", bytes(size), ABSENT, Properties())
            await stores.close()

    asyncio.run(upload())
    assert signs


def test_each_call_of_a_rewrite_is_progress(gcs, point_at):
    url = f"gs://{point_at(gcs).bucket()}/a"

    async def scenario(store, signs_of):
        written = await store.write(url, bytes(450_000), ABSENT, Properties())
        return (await signs_of(store.copy(url, written.etag, url + "2", ABSENT, Properties())))[1]

    assert on(GoogleStore, scenario) == 4


def test_a_pending_azure_copy_is_progress_only_when_its_bytes_grow(azurite, point_at, monkeypatch):
    """Azurite ends every copy at once, so its answers are altered."""
    from azure.storage.blob import BlobClient

    url, done = f"az://{point_at(azurite).bucket()}/a", iter(["1/9", "1/9", "1/9", "5/9"])
    start, look = BlobClient.start_copy_from_url, BlobClient.get_blob_properties

    def pending_look(blob):
        found = look(blob)
        if so_far := next(done, None):
            found.copy.status, found.copy.progress = "pending", so_far
        return found

    async def scenario(store, signs_of):
        written = await store.write(url, b"a", ABSENT, Properties())
        return (await signs_of(store.copy(url, written.etag, url + "2", ABSENT, Properties())))[1]

    monkeypatch.setattr(BlobClient, "get_blob_properties", pending_look)
    monkeypatch.setattr(
        BlobClient, "start_copy_from_url", lambda *a, **k: start(*a, **k) | {"copy_status": "pending"}
    )
    assert on(AzureStore, scenario) == 2


def test_a_head_that_was_paused_for_longer_than_the_stall_timeout_goes_on(
    standin, point_at, redis_server, command, tmp_path
):
    s3, workers = Scene(point_at(standin)), Workers(tmp_path, redis_server.url, None)
    s3.generate(s3.W, 1)
    s3.fault("stall", operation="CopyObject")
    heads = {}
    try:
        workers.add()
        for broker in "none", redis_server.url:
            target = f"{s3.R}{len(heads)}/"
            head = command.start("publish", s3.W, target, f"--broker={broker}", "--stall-timeout=2s")
            wait_until(lambda: s3.stats().stalled > len(heads))
            head.send_signal(signal.SIGSTOP)
            heads[target] = head
        time.sleep(2.1)
        for head in heads.values():
            head.send_signal(signal.SIGCONT)
        time.sleep(0.1)  # so that they wake to no news
        s3.clear_faults()
        s3.release()
        for target, head in heads.items():
            said = head.communicate(timeout=60)[1]
            assert head.returncode == 0 and "warning" not in said, said
            assert s3.compare(s3.W, target).identical
    finally:
        workers.teardown()
