"""Benchmarks and fault runs, with the model of S3 that they use. Not part of the package."""
