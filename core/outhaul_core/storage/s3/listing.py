# SEAM: tests should use `read_page` of tests/support/fuzz/xml_target.py.
from outhaul_core.storage.s3 import responses
from outhaul_core.storage.s3.http import Reply
from outhaul_core.storage.store import Level


def read_page(body: bytes, root_url: str, prefix: str) -> Level:
    return responses.level(
        responses.read_body("ListObjectsV2", Reply(200, {}, body)).result, root_url, prefix
    )
