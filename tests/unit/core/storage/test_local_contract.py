from typing import ClassVar

import pytest

from outhaul_core.storage.local.store import FileSystemStore
from tests.support.store_contract import StoreContract

NOT_PATHS = ("long-segment", "double-slash", "dot-segments", "leading-slash", "trailing-slash")


class TestFileSystem(StoreContract):
    part_bytes = 70_000
    lacks: ClassVar = {
        **dict.fromkeys(("headers", "tags", "stored-checksum"), "a file keeps only its bytes"),
        **dict.fromkeys((*NOT_PATHS, "file-and-folder"), "no such path can exist"),
        "buckets": "there are none",
    }

    @pytest.fixture
    def make_store(self):
        return FileSystemStore

    @pytest.fixture
    def root(self, tmp_path):
        return f"{tmp_path}/"
