"""What comes after the copies: sweeping up uploads, deleting moved sources, and pruning."""
