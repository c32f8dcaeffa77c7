"""A marker goes whatever it holds, and a marker that stays is an error."""

import asyncio

import pytest

from outhaul_core.errors import StoreError
from outhaul_core.pacer import RetryPolicy
from outhaul_core.storage.paced import PacedStores
from outhaul_core.storage.store import Connection
from outhaul_core.storage.stores import Stores
from outhaul_publisher.gate import remove_marker
from tests.integration.publishing.conftest import s3

__all__ = ["s3"]


def remove(url):
    async def run():
        stores = PacedStores(Stores(Connection(), "native"), RetryPolicy())
        try:
            await remove_marker(stores.target(url), url)
        finally:
            await stores.aclose()

    asyncio.run(run())


def test_a_marker_is_removed_and_one_that_is_absent_is_no_error(s3, tmp_path):
    s3.seed(s3.R, {"DONE": b"1", "DONE.txt": b"2"})
    (tmp_path / "DONE").write_text("1")
    for url in 2 * [s3.R + "DONE", f"{tmp_path}/DONE", f"{tmp_path}/no/such/DONE"]:
        remove(url)
    assert s3.read(s3.R) == {"DONE.txt": b"2"} and not (tmp_path / "DONE").exists()


def test_a_marker_that_stays_is_an_error(s3):
    s3.seed(s3.R, {"DONE": b"1"})
    s3.fault("error", operation="DeleteObjects", code="AccessDenied")
    with pytest.raises(StoreError, match="AccessDenied"):
        remove(s3.R + "DONE")
