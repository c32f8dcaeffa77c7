# SEAM: tests should use `responses.copied` and `responses.read_body`.
from outhaul_core.storage.s3 import responses
from outhaul_core.storage.s3.http import Reply
from outhaul_core.storage.store import Written


def copy(reply: Reply) -> Written:
    return responses.copied(responses.read_body("CopyObject", reply))
