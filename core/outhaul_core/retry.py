"""The retry policy's former home."""

from outhaul_core.pacer import RetryPolicy  # SEAM: import it from outhaul_core.pacer, and delete this file

__all__ = ["RetryPolicy"]
