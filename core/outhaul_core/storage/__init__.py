"""The `Store` protocol and its implementations."""
