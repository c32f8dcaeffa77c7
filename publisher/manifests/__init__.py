"""Manifests: files that list what to publish. docs/manifests.md describes the formats."""

from publisher.manifests.reader import FORMATS, read_manifest

__all__ = ["FORMATS", "read_manifest"]
