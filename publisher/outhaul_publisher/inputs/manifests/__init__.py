"""Manifests: files that list what to publish. docs/reference/manifests.md describes the formats."""
