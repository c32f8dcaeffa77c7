"""From requests to transfers in the ledger."""
