from typing import ClassVar

import pytest

from outhaul_core.storage.azure import AzureStore
from outhaul_core.storage.cloud import CloudStore
from outhaul_core.storage.google import GoogleStore
from tests.support.emulators import azurite, gcs  # noqa: F401
from tests.support.store_contract import StoreContract

NO_SHA256 = dict.fromkeys(("write-checksum", "copy-checksum", "stored-checksum"), "the service has no SHA256")


@pytest.fixture(autouse=True)
def short_pages(monkeypatch):
    monkeypatch.setattr(CloudStore, "page_entries", 10)


class TestGoogle(StoreContract):
    page_entries = 10
    part_bytes = 70_000
    lacks: ClassVar = {
        **NO_SHA256,
        "tags": "GCS has none",
        "dot-segments": "the emulator keeps objects as paths",
    }

    @pytest.fixture
    def make_store(self, gcs, point_at):  # noqa: F811
        point_at(gcs)
        return GoogleStore

    @pytest.fixture
    def root(self, gcs):  # noqa: F811
        return f"gs://{gcs.bucket()}/"


class TestAzure(StoreContract):
    page_entries = 10
    part_bytes = 70_000
    lacks: ClassVar = {
        **NO_SHA256,
        "control": "Azurite cannot list it",
        **dict.fromkeys(("open-uploads", "abort"), "uncommitted blocks cannot be discarded; they expire"),
        **dict.fromkeys(("backslash", "dot-segments"), "Azure would take it for another name"),
    }

    @pytest.fixture
    def make_store(self, azurite, point_at):  # noqa: F811
        point_at(azurite)
        return AzureStore

    @pytest.fixture
    def root(self, azurite):  # noqa: F811
        return f"az://{azurite.bucket()}/"
