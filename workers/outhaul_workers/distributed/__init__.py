"""Head and worker, apart. Celery hands jobs out; leases and reports go through Redis directly."""
