"""What the head node, the workers and the fleets share."""
