# SEAM: tests should import this from `responses`.
from outhaul_core.storage.s3.responses import object_info

__all__ = ["object_info"]
