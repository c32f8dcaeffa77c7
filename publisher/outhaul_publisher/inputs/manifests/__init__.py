"""Manifests: files that list what to publish. docs/reference/manifests.md describes the formats."""

from outhaul_publisher.inputs.manifests.reader import FORMATS, read_manifest

__all__ = ["FORMATS", "read_manifest"]
