"""The former home of a worker's configuration."""

from outhaul_workers.execution.runner import WorkerConfig  # SEAM: import it from there, and delete this file

__all__ = ["WorkerConfig"]
