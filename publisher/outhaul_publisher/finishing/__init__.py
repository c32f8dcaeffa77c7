"""What comes after the copies: aborting stray uploads, deleting moved sources, and pruning."""
