"""The head node: manifests, planning, batching, the coordinator and the ledger."""
