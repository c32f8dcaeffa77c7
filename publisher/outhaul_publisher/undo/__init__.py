"""Taking a run back on a versioned bucket, by new versions and delete markers alone."""
