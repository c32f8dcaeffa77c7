"""The head gives up on a reply that comes a byte at a time, and on nothing that is merely slow."""

import asyncio
import contextlib
import socket
import socketserver
import threading
import time
from urllib.parse import urlsplit

import pytest

from outhaul_core.errors import UnreachableError
from outhaul_core.pacer import RetryPolicy
from outhaul_core.storage.paced import PacedStores
from outhaul_core.storage.store import ANYTHING, Connection, Entry, Properties
from outhaul_core.storage.stores import Stores

STALL_S = 0.3


class Relay(socketserver.ThreadingTCPServer):
    """Passes on the replies to requests that hold `mark` in pieces of `piece` bytes, 50 ms apart."""

    daemon_threads = True
    mark, piece = b"nothing yet", 1

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), None)
        self.port, self.url = port, f"http://127.0.0.1:{self.server_address[1]}"
        self.is_over = False

    def finish_request(self, client, _):
        asked = [b""]

        def pass_requests():
            with contextlib.suppress(OSError):
                while data := client.recv(1 << 16):
                    asked[0] += data
                    upstream.sendall(data)
                upstream.shutdown(socket.SHUT_WR)

        with socket.create_connection(("127.0.0.1", self.port)) as upstream, contextlib.suppress(OSError):
            threading.Thread(target=pass_requests, daemon=True).start()
            while data := upstream.recv(1 << 20):
                is_marked = self.mark in asked[0]
                size = self.piece if is_marked else len(data)
                for start in range(0, len(data), size):
                    client.sendall(data[start : start + size])
                    time.sleep(0.05 * (is_marked and not self.is_over))


@pytest.fixture
def relay(standin, point_at, monkeypatch):
    standin.seed("s3://work/run/", {"a": 1, "b": 1})
    with Relay(urlsplit(point_at(standin).url).port) as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.is_over = True
        server.shutdown()


def with_stores(work, engine="native", stall_s=STALL_S, **options):
    async def run():
        stores = PacedStores(Stores(Connection(), engine), RetryPolicy(), stall_s, **options)
        try:
            return await work(stores)
        finally:
            await stores.aclose()

    return asyncio.run(run())


@pytest.mark.parametrize("mark", [b"list-type=2", b"?delete"])
def test_a_trickled_listing_or_delete_ends_the_run(relay, standin, cli, mark):
    relay.mark = mark
    target = f"s3://{standin.bucket()}/"
    ran = cli("publish", "s3://work/run/", target, "--mode", "move", "--stall-timeout", "1s")
    assert ran.code == 3 and "has had no whole answer" in ran.err, ran


@pytest.mark.parametrize("engine", ["native", "boto3"])
def test_any_request_of_the_heads_is_given_up(relay, engine):
    relay.mark, url = b"/work", "s3://work/run/a"

    def ask_all(stores):
        store = stores.source(url)
        return asyncio.gather(
            store.stat(url),
            store.read(Entry(url, 1, "etag", ""), 0, 1),
            store.list_level("s3://work/"),
            store.open_uploads(url, 0),
            store.write(url, b"receipt", ANYTHING, Properties()),
            return_exceptions=True,
        )

    assert [type(result) for result in with_stores(ask_all, engine)] == [UnreachableError] * 5


def test_first_contact_is_given_up_too(relay, monkeypatch):
    monkeypatch.setattr("outhaul_core.storage.paced.LEAST_CONTACT_S", 0)
    relay.mark = b"HEAD"
    with pytest.raises(UnreachableError, match=r"no answer in 0\.3 s"):
        with_stores(lambda stores: stores.make_contact([], ["s3://work/"]))


def test_a_long_page_that_keeps_coming_is_waited_for(relay, standin):
    standin.generate("s3://work/many/", 1000)
    relay.mark, relay.piece = b"list-type=2", 8000
    page = with_stores(lambda stores: stores.source("s3://work/").list("s3://work/many/"), stall_s=0.8)
    assert len(page.entries) == 1000


def test_waiting_for_a_turn_is_not_being_stuck(relay):
    url = "s3://work/run/a"
    assert with_stores(lambda stores: stores.source(url).stat(url), stall_s=0.5, max_rate=1.2)


def test_a_head_that_was_paused_goes_on(relay, standin):
    url = "s3://work/run/a"
    standin.fault("delay", operation="HeadObject", seconds=1.3)

    async def paused(stores):
        asyncio.get_running_loop().call_later(0.1, time.sleep, 1.1)
        return await stores.source(url).stat(url)

    assert with_stores(paused, stall_s=0.7)
