"""One model for copy jobs and pipeline tasks. Nothing here knows the ledger."""
