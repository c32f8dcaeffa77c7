"""AWS Batch: the fleet, its job definition, what became of its jobs, and a stack to run them in."""
