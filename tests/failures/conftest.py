from tests.workers.cluster import site

__all__ = ["site"]
