"""What can be done with runs afterwards: verify, clean, ingest, trace provenance and predict."""
