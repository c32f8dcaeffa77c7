# SEAM: tests should import this from `responses`.
from outhaul_core.storage.s3.responses import read_page

__all__ = ["read_page"]
