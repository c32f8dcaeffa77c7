"""Running a job: its steps, their engines, and what they cost."""
