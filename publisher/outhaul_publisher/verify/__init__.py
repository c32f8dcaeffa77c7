"""Checking a finished run against its targets and its sources."""
