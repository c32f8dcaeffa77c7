"""Both ends of the Celery wire. Celery hands jobs out; leases and reports go through Redis directly."""
