# SEAM: tests should import these from `errors` and `http`.
from outhaul_core.storage.s3.errors import BadReply
from outhaul_core.storage.s3.http import Reply

__all__ = ["BadReply", "Reply"]
