"""The ledger: SQLite on the head node, and the only truth about a run."""
