"""Local files, and S3 through a Fusion mount, behind the `Store` protocol."""
