from tests.support.cluster import site

__all__ = ["site"]
