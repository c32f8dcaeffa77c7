"""Running a job: the runner and its engines, the embedded executor, and both ends of the Celery wire."""
