"""Publish files from a work bucket to a results bucket, with a receipt for each."""
