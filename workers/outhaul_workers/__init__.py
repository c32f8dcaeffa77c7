"""Running a job: the runner and its engines, the embedded executor, and the distributed one on Celery."""
