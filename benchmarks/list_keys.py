"""List a prefix with outhaul's parallel walk. Prints the number of keys and the seconds that it took."""

import json
import sys
import time

import uvloop

from outhaul_core.storage.s3.store import S3Store
from outhaul_core.storage.store import Connection
from outhaul_core.storage.stores import Stores
from outhaul_publisher.lookup.listing import walk


async def count_keys(url: str) -> dict[str, float]:
    stores = Stores(Connection())
    try:
        store, keys, start = stores.source(url), 0, time.perf_counter()
        assert isinstance(store, S3Store)
        async for page in walk(store, url):
            keys += len(page.entries)
        return {"keys": keys, "seconds": time.perf_counter() - start}
    finally:
        await stores.close()


if __name__ == "__main__":
    print(json.dumps(uvloop.run(count_keys(sys.argv[1]))))
