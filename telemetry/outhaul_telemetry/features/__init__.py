"""What is known of a task beyond its trace: its inputs, its machine, and tables of both."""
