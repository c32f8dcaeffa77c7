"""Starting a run, resuming one, and what comes of it."""
