"""From pending transfers to jobs, and from their reports to outcomes."""
