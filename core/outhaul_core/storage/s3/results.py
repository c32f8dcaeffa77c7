# SEAM: tests should import this from `responses`.
from outhaul_core.storage.s3.responses import copy

__all__ = ["copy"]
