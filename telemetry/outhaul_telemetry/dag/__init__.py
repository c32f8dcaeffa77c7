"""A run as a graph: inputs, tasks, copy jobs and published files."""
